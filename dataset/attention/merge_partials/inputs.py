import ml_dtypes
import numpy as np


def make_inputs(rng, P, R, D):
    return {
        "parts": rng.standard_normal((P, R, D), np.float32).astype(ml_dtypes.bfloat16),
        "log_sums": rng.standard_normal((R, P), np.float32) * 2,
    }
