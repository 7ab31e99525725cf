import numpy as np


def reference(logits):
    plan = np.exp(logits)
    for _ in range(3):
        plan /= plan.sum(1, keepdims=True)
        plan /= plan.sum(0)
    return plan
