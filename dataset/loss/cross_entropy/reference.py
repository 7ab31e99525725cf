import numpy as np


def reference(logits, labels):
    logits = logits.astype(np.float64)
    return np.log(np.exp(logits).sum(1, keepdims=True)) - np.take_along_axis(logits, labels, 1)
