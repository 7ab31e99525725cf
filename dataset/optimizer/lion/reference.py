import numpy as np


def reference(w, g, m):
    w, g, m = (array.astype(np.float64) for array in (w, g, m))
    return w - 0.01 * np.sign(7 * m + g), 0.99 * m + 0.01 * g
