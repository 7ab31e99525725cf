import numpy as np


def make_inputs(rng, B, S, C):
    return {
        "x": rng.standard_normal((B, S, C), np.float32),
        "w": rng.standard_normal((S, S), np.float32) * S ** (-0.5),
    }
