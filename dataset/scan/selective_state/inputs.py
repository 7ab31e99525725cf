import numpy as np


def make_inputs(rng, C, T, N):
    return {
        "x": rng.standard_normal((C, T), np.float32),
        "delta": rng.uniform(0.01, 0.5, (C, T)).astype(np.float32),
        "a": rng.uniform(-2, -0.5, (C, N)).astype(np.float32),
        "b": rng.standard_normal((N, T), np.float32),
        "c": rng.standard_normal((N, T), np.float32),
    }
