import numpy as np


def reference(q_t, k_t, v, table):
    q_t, k_t, v = (array.astype(np.float64) for array in (q_t, k_t, v))
    keys = k_t[table].swapaxes(1, 2).reshape(*q_t.shape[:2], -1)
    scores = q_t.swapaxes(1, 2) @ keys / np.sqrt(q_t.shape[1])
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v[table].reshape(len(table), -1, v.shape[2])
