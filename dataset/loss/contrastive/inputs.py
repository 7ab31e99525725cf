import ml_dtypes
import numpy as np


def make_inputs(rng, N, D):
    return {
        "images_t": (rng.standard_normal((D, N), np.float32) * D ** (-0.5)).astype(ml_dtypes.bfloat16),
        "texts_t": (rng.standard_normal((D, N), np.float32) * D ** (-0.5)).astype(ml_dtypes.bfloat16),
    }
