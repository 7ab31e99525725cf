import numpy as np


def reference(logits, totals):
    scores = (logits - np.log(np.exp(logits).sum(2, keepdims=True)) + totals).reshape(len(logits), -1)
    places = np.argsort(-scores, 1)[:, : logits.shape[1]]
    return np.take_along_axis(scores, places, 1), places
