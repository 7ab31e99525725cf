import numpy as np


def make_inputs(rng, R, N):
    return {
        "density": rng.uniform(0, 0.1, (R, N)).astype(np.float32),
        "colour": rng.uniform(0, 1, (3, R, N)).astype(np.float32),
    }
