import numpy as np


def reference(x, delta, a, b, c):
    x, delta, a, b, c = (array.astype(np.float64) for array in (x, delta, a, b, c))
    state, y = np.zeros(a.shape), np.zeros(x.shape)
    for t in range(x.shape[1]):
        state = np.exp(delta[:, t, None] * a) * state + np.outer(delta[:, t] * x[:, t], b[:, t])
        y[:, t] = state @ c[:, t]
    return y
