import numpy as np


def reference(w, g, m, v):
    w, g, m, v = (array.astype(np.float64) for array in (w, g, m, v))
    m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g * g
    return 0.999 * w - 0.01 * m / (np.sqrt(v) + 1e-8), m, v
