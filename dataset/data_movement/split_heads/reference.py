import numpy as np


def reference(x):
    x = x.astype(np.float64)
    return x.swapaxes(0, 1)
