import numpy as np


def reference(logits, uniform, coolness):
    logits, uniform, coolness = (array.astype(np.float64) for array in (logits, uniform, coolness))
    return (logits * coolness - np.log(-np.log(uniform))).argmax(1, keepdims=True)
