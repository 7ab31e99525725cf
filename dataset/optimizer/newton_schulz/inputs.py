import numpy as np


def make_inputs(rng, R, C):
    return {"x": rng.standard_normal((R, C), np.float32) * (4 * C) ** (-0.5)}
