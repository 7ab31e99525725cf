import numpy as np


def make_inputs(rng, B, P, C):
    return {"x": rng.standard_normal((B, P, C), np.float32), "gain": rng.standard_normal((C,), np.float32)}
