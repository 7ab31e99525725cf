import numpy as np


def reference(target, draft):
    target, draft = (array.astype(np.float64) for array in (target, draft))
    excess = np.maximum(target - draft, 0)
    return excess / excess.sum(1, keepdims=True)
