import ml_dtypes
import numpy as np


def make_inputs(rng, R, C):
    return {
        "p": rng.uniform(0, 2 / C, (R, C)).astype(np.float32).astype(ml_dtypes.bfloat16),
        "dy": rng.standard_normal((R, C), np.float32).astype(ml_dtypes.bfloat16),
    }
