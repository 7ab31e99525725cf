import numpy as np


def make_inputs(rng, C, T):
    return {
        "x": rng.standard_normal((1, C, T + 8), np.float32),
        "w": rng.standard_normal((2 * C, C, 2), np.float32) * (2 * C) ** (-0.5),
    }
