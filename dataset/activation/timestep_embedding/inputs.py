import numpy as np


def make_inputs(rng, B, F):
    return {
        "steps": rng.uniform(0, 100, (B, 1)).astype(np.float32),
        "rates": np.geomspace(1, 0.0001, F, dtype=np.float32),
    }
