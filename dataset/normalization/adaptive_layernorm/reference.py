import numpy as np


def reference(x, scale, shift):
    x, scale, shift = (array.astype(np.float64) for array in (x, scale, shift))
    return (x - x.mean(2, keepdims=True)) / np.sqrt(x.var(2, keepdims=True) + 1e-6) * (1 + scale) + shift
