import numpy as np


def reference(normal, dy, inverse):
    normal, dy, inverse = (array.astype(np.float64) for array in (normal, dy, inverse))
    return inverse * (dy - dy.mean(1, keepdims=True) - normal * (dy * normal).mean(1, keepdims=True))
