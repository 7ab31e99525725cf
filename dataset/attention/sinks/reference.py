import numpy as np


def reference(q, k, v, sinks):
    scores = q @ k.swapaxes(1, 2) / np.sqrt(q.shape[2])
    weights = np.exp(scores)
    return weights / (weights.sum(-1, keepdims=True) + np.exp(sinks)) @ v
