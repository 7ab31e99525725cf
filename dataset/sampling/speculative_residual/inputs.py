import ml_dtypes
import numpy as np


def make_inputs(rng, R, C):
    return {
        "target": rng.uniform(0, 2 / C, (R, C)).astype(np.float32).astype(ml_dtypes.bfloat16),
        "draft": rng.uniform(0, 2 / C, (R, C)).astype(np.float32).astype(ml_dtypes.bfloat16),
    }
