import numpy as np


def make_inputs(rng, B, BEAMS, V):
    return {
        "logits": rng.standard_normal((B, BEAMS, V), np.float32) * 3,
        "totals": rng.standard_normal((B, BEAMS, 1), np.float32),
    }
