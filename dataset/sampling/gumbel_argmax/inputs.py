import ml_dtypes
import numpy as np


def make_inputs(rng, R, C):
    return {
        "logits": (rng.standard_normal((R, C), np.float32) * 3).astype(ml_dtypes.bfloat16),
        "uniform": rng.uniform(0.001, 0.999, (R, C)).astype(np.float32),
        "coolness": rng.uniform(0.5, 2, (R, 1)).astype(np.float32),
    }
