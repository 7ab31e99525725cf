import numpy as np


def reference(x, free, guided):
    noise = free + 5 * (guided - free)
    return x - 0.1 * noise * np.sqrt((guided**2).mean(1, keepdims=True) / (noise**2).mean(1, keepdims=True))
