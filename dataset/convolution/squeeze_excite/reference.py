import numpy as np


def reference(x, down, up):
    return x / (1 + np.exp(-np.maximum(x.mean(2) @ down, 0) @ up))[..., None]
