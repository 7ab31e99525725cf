import numpy as np


def reference(x, mask):
    x, mask = (array.astype(np.float64) for array in (x, mask))
    total = (x * mask).sum(1)
    return total / np.linalg.norm(total, axis=1, keepdims=True)
