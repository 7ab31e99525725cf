import numpy as np


def reference(logits, labels, log_sums):
    logits, log_sums = (array.astype(np.float64) for array in (logits, log_sums))
    columns = logits.shape[1]
    return np.exp(logits - log_sums) - 0.9 * (labels == np.arange(columns)) - 0.1 / columns
