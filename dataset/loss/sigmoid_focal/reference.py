import numpy as np


def reference(logits, targets):
    logits, targets = (array.astype(np.float64) for array in (logits, targets))
    wrong = logits * (1 - 2 * targets)
    return (np.logaddexp(0, wrong) / (1 + np.exp(-wrong)) ** 2).sum(1, keepdims=True)
