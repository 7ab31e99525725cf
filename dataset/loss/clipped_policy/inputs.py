import ml_dtypes
import numpy as np


def make_inputs(rng, R, C):
    return {
        "new": (rng.standard_normal((R, C), np.float32) * 0.2).astype(ml_dtypes.bfloat16),
        "old": (rng.standard_normal((R, C), np.float32) * 0.2).astype(ml_dtypes.bfloat16),
        "advantage": rng.standard_normal((R, C), np.float32).astype(ml_dtypes.bfloat16),
    }
