import pytest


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
