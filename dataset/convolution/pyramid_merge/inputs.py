import numpy as np


def make_inputs(rng, C, S):
    return {
        "coarse": rng.standard_normal((1, C, S, S), np.float32),
        "fine": rng.standard_normal((1, 2 * C, 2 * S, 2 * S), np.float32),
        "w": rng.standard_normal((C, 2 * C, 1, 1), np.float32) * (2 * C) ** (-0.5),
    }
