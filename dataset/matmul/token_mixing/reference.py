import numpy as np


def reference(x, w):
    return x + np.maximum(w @ x, 0)
