import ml_dtypes
import numpy as np


def make_inputs(rng, R, C):
    return {
        "logits": (rng.standard_normal((R, C), np.float32) * 2).astype(ml_dtypes.bfloat16),
        "labels": rng.integers(0, C, (R, 1), np.int32),
        "log_sums": rng.uniform(8, 10, (R, 1)).astype(np.float32),
    }
