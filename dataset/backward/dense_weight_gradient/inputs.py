import ml_dtypes
import numpy as np


def make_inputs(rng, B, K, N):
    return {
        "x": rng.standard_normal((B, K), np.float32).astype(ml_dtypes.bfloat16),
        "dy": rng.standard_normal((B, N), np.float32).astype(ml_dtypes.bfloat16),
        "y": rng.standard_normal((B, N), np.float32).astype(ml_dtypes.bfloat16),
        "total": rng.standard_normal((K, N), np.float32),
    }
