import math

import numpy as np


def reference(x, bias, dy):
    x, bias, dy = (array.astype(np.float64) for array in (x, bias, dy))
    h = x + bias
    erf = np.vectorize(math.erf)(h / math.sqrt(2))
    dx = dy * ((1 + erf) / 2 + h * np.exp(-h * h / 2) / math.sqrt(2 * math.pi))
    return dx, dx.sum(1, keepdims=True)
