import ml_dtypes
import numpy as np


def make_inputs(rng, BLOCKS, E, K, N):
    return {
        "x_t": rng.standard_normal((BLOCKS, K, 128), np.float32).astype(ml_dtypes.bfloat16),
        "w": (rng.standard_normal((E, K, N), np.float32) * K ** (-0.5)).astype(ml_dtypes.bfloat16),
        "experts": np.sort(rng.integers(0, E, (1, BLOCKS), np.int32)),
    }
