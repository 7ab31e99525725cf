import ml_dtypes
import numpy as np


def make_inputs(rng, R, C):
    return {
        "w": rng.standard_normal((R, C), np.float32),
        "g": rng.standard_normal((R, C), np.float32).astype(ml_dtypes.bfloat16),
        "m": rng.standard_normal((R, C), np.float32).astype(ml_dtypes.bfloat16).astype(np.float32),
    }
