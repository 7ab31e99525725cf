import ml_dtypes
import numpy as np


def make_inputs(rng, L, F, T):
    angles = 2 * np.pi * np.outer(np.arange(L), np.arange(F)) / L
    return {
        "frames": (rng.standard_normal((L, T), np.float32) * L ** (-0.5)).astype(ml_dtypes.bfloat16),
        "cos": np.cos(angles).astype(ml_dtypes.bfloat16),
        "sin": np.sin(angles).astype(ml_dtypes.bfloat16),
    }
