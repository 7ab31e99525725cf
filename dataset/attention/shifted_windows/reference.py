import numpy as np


def reference(x):
    count, depth = len(x) // 8, x.shape[2]
    v = np.roll(x, (-4, -4), (0, 1)).reshape(count, 8, count, 8, depth).swapaxes(1, 2).reshape(-1, 64, depth)
    scores = v @ v.swapaxes(1, 2) / np.sqrt(depth)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    return weights @ v
