import ml_dtypes
import numpy as np


def make_inputs(rng, R, C):
    return {
        "weights": rng.integers(0, 16, (R, C)).astype(ml_dtypes.bfloat16),
        "share": (rng.integers(0, 256, (R, 1)) / 256).astype(np.float32),
    }
