import numpy as np


def reference(x, w):
    x, w = (array.astype(np.float64) for array in (x, w))
    last = x.shape[1] - 2
    return np.maximum(sum(w[tap].T @ x[:, tap : tap + last : 2] for tap in range(3)), 0)
