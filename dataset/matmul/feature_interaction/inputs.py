import numpy as np


def make_inputs(rng, B, N, D):
    return {"x": rng.standard_normal((B, N, D), np.float32)}
