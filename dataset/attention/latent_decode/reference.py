import numpy as np


def reference(q_t, cache):
    q_t, cache = (array.astype(np.float64) for array in (q_t, cache))
    scores = (cache @ q_t).swapaxes(1, 2) / np.sqrt(q_t.shape[1])
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ cache
