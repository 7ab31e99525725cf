import numpy as np


def reference(weights, share):
    weights, share = (array.astype(np.float64) for array in (weights, share))
    return (weights.cumsum(1) <= share * weights.sum(1, keepdims=True)).sum(1, keepdims=True)
