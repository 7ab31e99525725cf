import numpy as np


def reference(logits, truth):
    shares = np.exp(logits) / np.exp(logits).sum(0)
    return 2 * (shares * truth).sum(1) / (shares + truth).sum(1)
