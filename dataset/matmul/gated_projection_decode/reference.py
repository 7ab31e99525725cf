import numpy as np


def reference(x_t, gate, up):
    x_t, gate, up = (array.astype(np.float64) for array in (x_t, gate, up))
    g = gate.T @ x_t
    return g / (1 + np.exp(-g)) * (up.T @ x_t)
