import numpy as np


def make_inputs(rng, B, C, P):
    return {
        "x": rng.standard_normal((B, C, P), np.float32),
        "down": rng.standard_normal((C, C // 4), np.float32),
        "up": rng.standard_normal((C // 4, C), np.float32) * 0.5,
    }
