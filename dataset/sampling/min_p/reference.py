import numpy as np


def reference(logits):
    logits = logits.astype(np.float64)
    weights = np.exp(logits - logits.max(1, keepdims=True))
    weights *= weights >= 0.05
    return weights / weights.sum(1, keepdims=True)
