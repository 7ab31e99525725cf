import numpy as np


def reference(gate, up, dy):
    gate, up, dy = (array.astype(np.float64) for array in (gate, up, dy))
    s = 1 / (1 + np.exp(-gate))
    return dy * up * s * (1 + gate * (1 - s)), dy * gate * s
