import ml_dtypes
import numpy as np


def make_inputs(rng, V, T, D):
    return {
        "tokens": rng.integers(0, V, (T, 1), np.int32),
        "dy": rng.standard_normal((T, D), np.float32).astype(ml_dtypes.bfloat16),
        "table": rng.standard_normal((V, D), np.float32),
    }
