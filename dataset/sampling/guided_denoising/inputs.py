import numpy as np


def make_inputs(rng, B, N):
    return {
        "x": rng.standard_normal((B, N), np.float32),
        "free": rng.standard_normal((B, N), np.float32),
        "guided": rng.standard_normal((B, N), np.float32),
    }
