import numpy as np


def make_inputs(rng, H, S, D):
    return {
        "q": rng.standard_normal((H, S, D), np.float32),
        "k": rng.standard_normal((H, S, D), np.float32),
        "v": rng.standard_normal((H, S, D), np.float32),
        "documents": np.sort(rng.integers(0, 4, (1, S), np.int32)),
    }
