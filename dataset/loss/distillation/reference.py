import numpy as np


def reference(student, teacher):
    student, teacher = (array.astype(np.float64) for array in (student, teacher))
    s, t = (x / 2 - np.log(np.exp(x / 2).sum(1, keepdims=True)) for x in (student, teacher))
    return (np.exp(t) * (t - s)).sum(1, keepdims=True)
