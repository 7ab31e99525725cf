import ml_dtypes
import numpy as np


def make_inputs(rng, N, L, D):
    return {
        "query_t": (rng.standard_normal((D, 128), np.float32) * D ** (-0.5)).astype(ml_dtypes.bfloat16),
        "documents_t": rng.standard_normal((N, D, L), np.float32).astype(ml_dtypes.bfloat16),
    }
