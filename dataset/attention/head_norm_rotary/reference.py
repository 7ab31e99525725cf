import numpy as np


def reference(q, cos, sin):
    q, cos, sin = (array.astype(np.float64) for array in (q, cos, sin))
    a, b = np.split(q / np.sqrt((q * q).mean(2, keepdims=True) + 1e-6), 2, 2)
    return np.concatenate([a * cos - b * sin, b * cos + a * sin], 2)
