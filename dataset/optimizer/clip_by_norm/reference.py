import numpy as np


def reference(g):
    g = g.astype(np.float64)
    return g * min(1, 100 / np.linalg.norm(g))
