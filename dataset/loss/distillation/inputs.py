import ml_dtypes
import numpy as np


def make_inputs(rng, R, C):
    return {
        "student": (rng.standard_normal((R, C), np.float32) * 3).astype(ml_dtypes.bfloat16),
        "teacher": (rng.standard_normal((R, C), np.float32) * 3).astype(ml_dtypes.bfloat16),
    }
