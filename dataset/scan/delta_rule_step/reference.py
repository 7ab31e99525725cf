import numpy as np


def reference(state, k, v, q):
    state, k, v, q = (array.astype(np.float64) for array in (state, k, v, q))
    new = 0.9 * state + (v - 0.9 * (state * k).sum(2, keepdims=True)) * k
    return new, (new * q).sum(2, keepdims=True)
