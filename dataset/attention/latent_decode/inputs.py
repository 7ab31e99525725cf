import ml_dtypes
import numpy as np


def make_inputs(rng, B, S, D):
    return {
        "q_t": rng.standard_normal((B, D, 128), np.float32).astype(ml_dtypes.bfloat16),
        "cache": rng.standard_normal((B, S, D), np.float32).astype(ml_dtypes.bfloat16),
    }
