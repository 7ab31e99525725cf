import ml_dtypes
import numpy as np


def make_inputs(rng, H, S, D):
    return {
        "q_t": rng.standard_normal((H, D, S), np.float32).astype(ml_dtypes.bfloat16),
        "k_t": rng.standard_normal((H, D, S), np.float32).astype(ml_dtypes.bfloat16),
        "dy": rng.standard_normal((H, S, D), np.float32).astype(ml_dtypes.bfloat16),
        "log_sums": rng.uniform(6, 7, (H, S, 1)).astype(np.float32),
    }
