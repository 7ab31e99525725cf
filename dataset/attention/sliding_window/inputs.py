import ml_dtypes
import numpy as np


def make_inputs(rng, H, S, D):
    return {
        "q_t": rng.standard_normal((H, D, S), np.float32).astype(ml_dtypes.bfloat16),
        "k_t": rng.standard_normal((H, D, S), np.float32).astype(ml_dtypes.bfloat16),
        "v": rng.standard_normal((H, S, D), np.float32).astype(ml_dtypes.bfloat16),
    }
