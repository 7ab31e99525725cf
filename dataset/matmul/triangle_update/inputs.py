import numpy as np


def make_inputs(rng, S, C):
    return {
        "a": rng.standard_normal((S, S, C), np.float32),
        "b": rng.standard_normal((S, S, C), np.float32),
        "gate": rng.standard_normal((S, S, C), np.float32),
    }
