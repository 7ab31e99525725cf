import ml_dtypes
import numpy as np


def make_inputs(rng, C, H, W):
    return {"x": rng.standard_normal((C, H, W), np.float32).astype(ml_dtypes.bfloat16)}
