import numpy as np


def reference(x, dy, gain, inverse):
    x, dy, gain, inverse = (array.astype(np.float64) for array in (x, dy, gain, inverse))
    g = dy * gain
    return inverse * (g - x * inverse**2 * (g * x).mean(1, keepdims=True))
