import numpy as np


def reference(logits):
    logits = logits.astype(np.float64)
    shares = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    return -(shares * np.log(shares)).sum(1, keepdims=True)
