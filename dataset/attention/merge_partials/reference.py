import numpy as np


def reference(parts, log_sums):
    parts, log_sums = (array.astype(np.float64) for array in (parts, log_sums))
    weights = np.exp(log_sums)
    return np.einsum("prd,rp->rd", parts, weights / weights.sum(1, keepdims=True))
