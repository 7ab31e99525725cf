import numpy as np


def reference(density, colour):
    return (np.exp(density - density.cumsum(1)) * (1 - np.exp(-density)) * colour).sum(2)
