import numpy as np


def reference(frames, cos, sin):
    frames, cos, sin = (array.astype(np.float64) for array in (frames, cos, sin))
    return np.log((cos.T @ frames) ** 2 + (sin.T @ frames) ** 2 + 0.01)
