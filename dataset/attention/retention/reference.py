import numpy as np


def reference(q, k, v, decay):
    scores = q @ k.swapaxes(1, 2) / np.sqrt(q.shape[2])
    return scores * decay @ v
