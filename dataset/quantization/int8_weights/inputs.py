import ml_dtypes
import numpy as np


def make_inputs(rng, M, K, N):
    return {
        "x_t": rng.standard_normal((K, M), np.float32).astype(ml_dtypes.bfloat16),
        "w": rng.integers(-127, 128, (K, N), np.int8),
        "scale": rng.uniform(0.5, 1.5, (1, N)).astype(np.float32) / (64 * K**0.5),
    }
