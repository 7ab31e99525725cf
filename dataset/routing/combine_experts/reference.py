import numpy as np


def reference(rows, places, gates):
    rows, gates = (array.astype(np.float64) for array in (rows, gates))
    return (rows[places] * gates[..., None]).sum(1)
