import numpy as np


def make_inputs(rng, H, S, D):
    age = np.subtract.outer(np.arange(S), np.arange(S))
    return {
        "q": rng.standard_normal((H, S, D), np.float32),
        "k": rng.standard_normal((H, S, D), np.float32),
        "v": rng.standard_normal((H, S, D), np.float32),
        "decay": np.tril(0.9 ** np.abs(age)).astype(np.float32),
    }
