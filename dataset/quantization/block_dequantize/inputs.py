import numpy as np


def make_inputs(rng, R, C):
    return {
        "codes": rng.integers(-128, 128, (R, C), np.int8),
        "scale": rng.uniform(0.01, 0.02, (R, C // 128)).astype(np.float32),
        "offset": rng.standard_normal((R, C // 128), np.float32),
    }
