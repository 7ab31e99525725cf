import ml_dtypes
import numpy as np


def make_inputs(rng, B, S, C):
    return {
        "x": rng.standard_normal((B, S, C), np.float32).astype(ml_dtypes.bfloat16),
        "scale": rng.standard_normal((B, 1, C), np.float32) * 0.3,
        "shift": rng.standard_normal((B, 1, C), np.float32),
    }
