import ml_dtypes
import numpy as np


def make_inputs(rng, R, C):
    return {
        "x": rng.standard_normal((R, C), np.float32).astype(ml_dtypes.bfloat16),
        "dy": rng.standard_normal((R, C), np.float32).astype(ml_dtypes.bfloat16),
        "gain": rng.uniform(0.5, 1.5, (1, C)).astype(np.float32),
        "inverse": rng.uniform(0.8, 1.2, (R, 1)).astype(np.float32),
    }
