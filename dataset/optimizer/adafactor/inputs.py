import numpy as np


def make_inputs(rng, R, C):
    return {"g": rng.standard_normal((R, C), np.float32)}
