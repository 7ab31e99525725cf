import numpy as np


def reference(images_t, texts_t):
    images_t, texts_t = (array.astype(np.float64) for array in (images_t, texts_t))
    scores = 10 * images_t.T @ texts_t
    return np.log(np.exp(scores).sum(1, keepdims=True)) - np.diag(scores)[:, None]
