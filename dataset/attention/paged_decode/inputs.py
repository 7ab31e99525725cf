import ml_dtypes
import numpy as np


def make_inputs(rng, B, PAGES, G, D):
    pool = B * PAGES + 4
    return {
        "q_t": rng.standard_normal((B, D, G), np.float32).astype(ml_dtypes.bfloat16),
        "k_t": rng.standard_normal((pool, D, 128), np.float32).astype(ml_dtypes.bfloat16),
        "v": rng.standard_normal((pool, 128, D), np.float32).astype(ml_dtypes.bfloat16),
        "table": rng.permutation(pool)[: B * PAGES].reshape(B, PAGES).astype(np.int32),
    }
