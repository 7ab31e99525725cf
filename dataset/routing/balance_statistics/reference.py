import numpy as np


def reference(logits):
    logits = logits.astype(np.float64)
    shares = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    return shares.sum(0, keepdims=True), (logits == logits.max(1, keepdims=True)).sum(0, keepdims=True)
