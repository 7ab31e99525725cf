import numpy as np


def reference(x_t, w, experts):
    x_t, w = (array.astype(np.float64) for array in (x_t, w))
    return x_t.swapaxes(1, 2) @ w[experts[0]]
