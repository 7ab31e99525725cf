import numpy as np


def reference(x):
    x = x.astype(np.float64)
    return x.reshape(len(x), x.shape[1] // 2, 2, -1, 2).mean((2, 4))
