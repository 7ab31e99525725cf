import ml_dtypes
import numpy as np


def make_inputs(rng, C, F, T):
    return {
        "x": rng.standard_normal((C, 2 * T + 1), np.float32).astype(ml_dtypes.bfloat16),
        "w": (rng.standard_normal((3, C, F), np.float32) * (3 * C) ** (-0.5)).astype(ml_dtypes.bfloat16),
    }
