import numpy as np


def reference(logits, counts):
    logits, counts = (array.astype(np.float64) for array in (logits, counts))
    lowered = np.where(logits > 0, logits / 1.25, logits * 1.25)
    return np.where(counts > 0, lowered, logits) - 0.25 * counts
