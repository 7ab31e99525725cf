import numpy as np


def make_inputs(rng, V, D, B, N):
    return {"names": rng.integers(0, V, (B, N), np.int32), "table": rng.standard_normal((V, D), np.float32)}
