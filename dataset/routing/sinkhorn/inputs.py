import numpy as np


def make_inputs(rng, T, E):
    return {"logits": rng.standard_normal((T, E), np.float32)}
