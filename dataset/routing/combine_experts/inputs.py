import ml_dtypes
import numpy as np


def make_inputs(rng, T, D):
    return {
        "rows": rng.standard_normal((2 * T, D), np.float32).astype(ml_dtypes.bfloat16),
        "places": rng.permutation(2 * T).reshape(T, 2).astype(np.int32),
        "gates": rng.uniform(0, 1, (T, 2)).astype(np.float32),
    }
