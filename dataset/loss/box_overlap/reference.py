import numpy as np


def reference(a, b):
    common = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0).prod(0)
    return common / ((a[2:] - a[:2]).prod(0) + (b[2:] - b[:2]).prod(0) - common)
