import numpy as np


def reference(x, w):
    value, gate = np.split(w[..., 0] @ x[..., :-8] + w[..., 1] @ x[..., 8:], 2, 1)
    return np.tanh(value) / (1 + np.exp(-gate))
