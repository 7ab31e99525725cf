import numpy as np


def make_inputs(rng, T, G, E):
    return {"logits": rng.standard_normal((T, G, E), np.float32)}
