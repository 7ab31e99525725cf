import numpy as np


def reference(q, k, v, dy):
    scores = q @ k.swapaxes(1, 2) / np.sqrt(q.shape[2])
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    g = dy @ v.swapaxes(1, 2)
    return weights * (g - (weights * g).sum(-1, keepdims=True)) @ k / np.sqrt(q.shape[2])
