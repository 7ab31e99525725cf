import numpy as np


def make_inputs(rng, R):
    bits = np.arange(32)[:, None] >> np.arange(5) & 1
    return {
        "x": rng.standard_normal((R, 32, 32), np.float32),
        "signs": (1 - 2 * (bits @ bits.T % 2)).astype(np.float32),
    }
