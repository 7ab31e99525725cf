import ml_dtypes
import numpy as np


def make_inputs(rng, R, C):
    return {
        "x": rng.standard_normal((R, C), np.float32).astype(ml_dtypes.bfloat16),
        "bias": rng.standard_normal((R, 1), np.float32),
        "dy": rng.standard_normal((R, C), np.float32).astype(ml_dtypes.bfloat16),
    }
