import ml_dtypes
import numpy as np


def make_inputs(rng, S, H, D):
    return {"x": rng.standard_normal((S, H, D), np.float32).astype(ml_dtypes.bfloat16)}
