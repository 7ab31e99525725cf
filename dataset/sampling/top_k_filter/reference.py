import numpy as np


def reference(logits):
    logits = logits.astype(np.float64)
    least = np.partition(logits, -16, 1)[:, -16:-15]
    return np.where(logits >= least, logits, -30000)
