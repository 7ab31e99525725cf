import numpy as np


def reference(q_t, k_t, dy, log_sums):
    q_t, k_t, dy, log_sums = (array.astype(np.float64) for array in (q_t, k_t, dy, log_sums))
    weights = np.exp(q_t.swapaxes(1, 2) @ k_t / np.sqrt(q_t.shape[1]) - log_sums)
    return weights.swapaxes(1, 2) @ dy
