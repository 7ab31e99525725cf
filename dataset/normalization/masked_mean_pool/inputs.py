import ml_dtypes
import numpy as np


def make_inputs(rng, B, S, D):
    return {
        "x": rng.standard_normal((B, S, D), np.float32).astype(ml_dtypes.bfloat16),
        "mask": (np.arange(S)[:, None] < rng.integers(1, S, (B, 1, 1))).astype(ml_dtypes.bfloat16),
    }
