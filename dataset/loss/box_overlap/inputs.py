import numpy as np


def make_inputs(rng, M, N):
    return {
        "a": rng.uniform(0, 1, (4, M, 1)).astype(np.float32) + np.float32([0, 0, 1, 1])[:, None, None],
        "b": rng.uniform(0, 1, (4, 1, N)).astype(np.float32) + np.float32([0, 0, 1, 1])[:, None, None],
    }
