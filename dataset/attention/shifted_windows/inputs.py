import numpy as np


def make_inputs(rng, S, D):
    return {"x": rng.standard_normal((S, S, D), np.float32) * 0.5}
