import ml_dtypes
import numpy as np


def make_inputs(rng, M, K, N):
    return {
        "x_t": rng.standard_normal((K, M), np.float32).astype(ml_dtypes.bfloat16),
        "w": rng.integers(0, 256, (K, N // 2), np.uint8),
        "scale": rng.uniform(0.5, 1.5, (K // 128, N)).astype(np.float32) / (4 * K**0.5),
    }
