import numpy as np


def make_inputs(rng, H, D):
    return {
        "state": rng.standard_normal((H, D, D), np.float32),
        "k": rng.standard_normal((H, 1, D), np.float32) * D ** (-0.5),
        "v": rng.standard_normal((H, D, 1), np.float32),
        "q": rng.standard_normal((H, 1, D), np.float32) * D ** (-0.5),
    }
