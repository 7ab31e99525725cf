import numpy as np


def reference(new, old, advantage):
    new, old, advantage = (array.astype(np.float64) for array in (new, old, advantage))
    ratio = np.exp(new - old)
    return np.minimum(ratio * advantage, ratio.clip(0.8, 1.2) * advantage).sum(1, keepdims=True)
