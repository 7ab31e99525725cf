import numpy as np


def reference(x, dy, y, total):
    x, dy, y, total = (array.astype(np.float64) for array in (x, dy, y, total))
    return total + x.T @ (dy * (y > 0))
