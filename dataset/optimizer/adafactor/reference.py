import numpy as np


def reference(g):
    squares = g * g
    return g / np.sqrt(squares.mean(1, keepdims=True) * squares.mean(0) / squares.mean())
