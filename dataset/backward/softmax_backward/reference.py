import numpy as np


def reference(p, dy):
    p, dy = (array.astype(np.float64) for array in (p, dy))
    return p * (dy - (p * dy).sum(1, keepdims=True))
