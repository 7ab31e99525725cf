import numpy as np


def reference(codes, scale, offset):
    scale, offset = (array.astype(np.float64) for array in (scale, offset))
    return codes * scale.repeat(128, 1) + offset.repeat(128, 1)
