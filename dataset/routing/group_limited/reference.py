import numpy as np


def reference(logits):
    best = logits.max(2, keepdims=True)
    kept = (best == best.max(1, keepdims=True)) / (1 + np.exp(-logits))
    return kept / kept.sum((1, 2), keepdims=True)
