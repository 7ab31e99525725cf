import numpy as np


def reference(x_t, w, scale):
    x_t, scale = (array.astype(np.float64) for array in (x_t, scale))
    return x_t.T @ w * scale
