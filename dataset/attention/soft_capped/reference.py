import numpy as np


def reference(q_t, k_t, v):
    q_t, k_t, v = (array.astype(np.float64) for array in (q_t, k_t, v))
    scores = 20 * np.tanh(q_t.swapaxes(1, 2) @ k_t / np.sqrt(q_t.shape[1]) / 20)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v
