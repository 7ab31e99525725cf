import numpy as np
import pytest

# The ranges of the variables that are not weights. The integer bits are few, so that values overflow.
RANGES = {"f": (2, 6), "i": (-1.4, 2.4), "b": (0, 7), "m": (1, 4), "e": (1, 3), "moving_variance": (0.3, 2)}


def trained(model):
    random = np.random.default_rng(0)
    for variable in model.weights:
        if "softmax" in variable.path and variable.name in "bif":
            variable.assign(np.full(variable.shape, {"b": 10, "i": 4, "f": 6}[variable.name]))
        elif variable.name == "k":
            variable.assign((random.random(variable.shape) < 0.8).astype(np.uint8))
        elif variable.shape:
            variable.assign(random.uniform(*RANGES.get(variable.name, (-1, 1)), variable.shape))
    return model


def import_hgq(keras):
    """HGQ2 0.2 takes these from a private module of Keras, which they left in 3.16."""
    moved = {
        "convert_to_tensor": keras.ops.convert_to_tensor,
        "epsilon": keras.backend.epsilon,
        "standardize_dtype": keras.backend.standardize_dtype,
    }
    for name, function in moved.items():
        vars(keras.src.backend).setdefault(name, function)
    return pytest.importorskip("hgq")
