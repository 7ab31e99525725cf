import ml_dtypes
import numpy as np


def make_inputs(rng, S, H, D):
    return {
        "q": rng.standard_normal((S, H, D), np.float32).astype(ml_dtypes.bfloat16),
        "cos": rng.uniform(-1, 1, (S, 1, D // 2)).astype(np.float32),
        "sin": rng.uniform(-1, 1, (S, 1, D // 2)).astype(np.float32),
    }
