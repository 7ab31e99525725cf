import ml_dtypes
import numpy as np


def make_inputs(rng, R, C):
    return {
        "logits": (rng.standard_normal((R, C), np.float32) * 2).astype(ml_dtypes.bfloat16),
        "targets": (rng.random((R, C)) < 0.1).astype(ml_dtypes.bfloat16),
    }
