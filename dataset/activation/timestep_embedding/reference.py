import numpy as np


def reference(steps, rates):
    return np.concatenate([np.sin(steps * rates), np.cos(steps * rates)], 1)
