import numpy as np


def make_inputs(rng, H, S, D):
    return {
        "q": rng.standard_normal((H, S, D), np.float32),
        "k": rng.standard_normal((H, S, D), np.float32),
        "v": rng.standard_normal((H, S, D), np.float32),
        "sinks": rng.uniform(3, 6, (H, 1, 1)).astype(np.float32),
    }
