import numpy as np


def make_inputs(rng, R, C):
    return {
        "normal": rng.standard_normal((R, C), np.float32),
        "dy": rng.standard_normal((R, C), np.float32),
        "factor": rng.uniform(0.5, 1.5, (1, C)).astype(np.float32),
    }
