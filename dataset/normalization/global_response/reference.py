import numpy as np


def reference(x, gain):
    norms = np.sqrt((x * x).sum(1, keepdims=True))
    return x + gain * x * norms / norms.mean(2, keepdims=True)
