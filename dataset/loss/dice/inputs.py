import numpy as np


def make_inputs(rng, K, P):
    return {
        "logits": rng.standard_normal((K, P), np.float32),
        "truth": (rng.integers(0, K, P) == np.arange(K)[:, None]).astype(np.float32),
    }
