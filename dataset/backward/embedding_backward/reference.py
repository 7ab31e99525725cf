import numpy as np


def reference(tokens, dy, table):
    dy, table = (array.astype(np.float64) for array in (dy, table))
    total = table.copy()
    np.add.at(total, tokens[:, 0], dy)
    return total
