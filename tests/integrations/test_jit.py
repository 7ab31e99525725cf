import numpy as np
import pytest

import tilewright
from support.readers import normal

pytestmark = pytest.mark.frameworks
EXACT = {"target": "trn2", "auto_cast": "none"}
X, WEIGHTS = normal(2, 4), normal(4, 3)


def test_a_jax_function_compiles_once_for_each_kind_of_call():
    jax = pytest.importorskip("jax")

    @tilewright.jit(**EXACT)
    def layer(x, *, shift, gain=1.0):
        """A layer."""
        y = jax.numpy.tanh(x @ WEIGHTS) * gain + shift
        return {"y": y, "parts": (y.sum(1), "label")}

    for x, gain, compiled in [(X, 1.0, 1), (-X, 1.0, 1), (X[:1], 1.0, 2), (X, 2.0, 3), (X, 1.0, 3)]:
        found, expected = layer(x, shift=WEIGHTS[0], gain=gain), np.tanh(x @ WEIGHTS) * gain + WEIGHTS[0]
        assert isinstance(found["y"], jax.Array) and found["parts"][1] == "label"
        np.testing.assert_allclose(found["y"], expected, atol=1e-5)
        np.testing.assert_allclose(found["parts"][0], expected.sum(1), atol=1e-5)
        assert len(layer.models) == compiled
    assert layer.__doc__ == "A layer." and layer.models[-1].profile().latency_us > 0


def test_a_keras_model_with_named_ports_follows_its_weights():
    keras = pytest.importorskip("keras")
    a, b = keras.Input((4,), name="a"), keras.Input((3,), name="b")
    dense = keras.layers.Dense(3, use_bias=False)
    difference = keras.layers.Subtract()([dense(a), b])
    jitted = tilewright.jit(keras.Model({"a": a, "b": b}, {"z": difference, "y": dense(a)}), **EXACT)
    for weights in (WEIGHTS, -WEIGHTS):
        dense.set_weights([weights])
        found = jitted({"b": X[:, :3], "a": X})
        np.testing.assert_allclose(found["y"], X @ weights, atol=1e-5)
        np.testing.assert_allclose(found["z"], X @ weights - X[:, :3], atol=1e-5)


def test_a_tf_function_follows_its_variables():
    tf = pytest.importorskip("tensorflow")
    weights = tf.Variable(WEIGHTS)
    jitted = tilewright.jit(tf.function(lambda x: tf.nn.relu(x @ weights)), **EXACT)
    for sign in (1, -1):
        weights.assign(sign * WEIGHTS)
        np.testing.assert_allclose(
            jitted(tf.constant(X)).numpy(), np.maximum(X @ WEIGHTS * sign, 0), atol=1e-5
        )


def test_options_are_checked_at_once():
    with pytest.raises(tilewright.Refusal, match=r"(?s)'trn2'.*'auto_cast'.*follows from each call"):
        tilewright.jit(abs, target="trn22", autocast="none", batch=2)
    with pytest.raises(tilewright.Refusal, match="outputs: would change what the call takes or gives"):
        tilewright.jit(abs, target="trn2", outputs=["output"])
