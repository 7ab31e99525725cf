import ml_dtypes
import numpy as np


def make_inputs(rng, R, C):
    return {
        "gate": (rng.standard_normal((R, C), np.float32) * 2).astype(ml_dtypes.bfloat16),
        "up": rng.standard_normal((R, C), np.float32).astype(ml_dtypes.bfloat16),
        "dy": rng.standard_normal((R, C), np.float32).astype(ml_dtypes.bfloat16),
    }
