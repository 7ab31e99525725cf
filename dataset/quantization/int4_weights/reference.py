import numpy as np


def reference(x_t, w, scale):
    x_t, scale = (array.astype(np.float64) for array in (x_t, scale))
    codes = np.concatenate([w & 15, w >> 4], 1) - 8.0
    return x_t.T @ (codes * scale.repeat(128, 0))
