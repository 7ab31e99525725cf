import ml_dtypes
import numpy as np


def make_inputs(rng, M, K, N):
    return {
        "x_t": rng.standard_normal((K, M), np.float32).astype(ml_dtypes.bfloat16),
        "gate": (rng.standard_normal((K, N), np.float32) * K ** (-0.5)).astype(ml_dtypes.bfloat16),
        "up": (rng.standard_normal((K, N), np.float32) * K ** (-0.5)).astype(ml_dtypes.bfloat16),
    }
