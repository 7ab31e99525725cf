import numpy as np


def reference(a, b, gate):
    return np.einsum("ikc,jkc->ijc", a / (1 + np.exp(-gate)), b)
