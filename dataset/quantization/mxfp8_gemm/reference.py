import numpy as np


def reference(left_t, right):
    left_t, right = (array.astype(np.float64) for array in (left_t, right))
    return np.tensordot(left_t, right, ([0, 2], [0, 2]))
