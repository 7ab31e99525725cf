"""HGQ2 models, against HGQ2 itself and bit for bit."""

import numpy as np
import pytest

import tilewright
from support.hgq import trained
from support.precision import AIE, NEURON, assign
from support.readers import assert_computes, evaluate, normal
from tilewright.errors import Refusal
from tilewright.frontends import read_model
from tilewright.passes import canonicalize

pytestmark = [pytest.mark.frameworks, pytest.mark.usefixtures("untraced")]


def predict(keras, model, x):
    return [keras.ops.convert_to_numpy(y) for y in keras.tree.flatten(model(x))]


def quantizers(keras, hgq):
    x, Config = keras.Input((8,)), hgq.config.QuantizerConfig
    roundings = ["TRN", "RND", "S_RND_CONV", "TRN_ZERO", "RND_ZERO", "RND_MIN_INF", "RND_INF"]
    modes = [*zip(roundings, ["WRAP", "SAT", "SAT_SYM"] * 3, strict=False), ("RND", "WRAP_SM")]
    configs = [
        Config(["kif", "kbi"][n % 2], "datalane", round_mode=rounding, overflow_mode=overflow)
        for n, (rounding, overflow) in enumerate(modes)
    ]
    minifloat = Config("float", "datalane")
    # HGQ2 0.2 passes this to a class that does not take it.
    minifloat.config.pop("is_weight", None)
    configs += [
        minifloat,
        Config("kif", "datalane", heterogeneous_axis=(), homogeneous_axis=None, scaler=0.5, affine=(2, 1)),
    ]
    return keras.Model(x, [hgq.layers.Quantizer(config)(x) for config in configs])


def layers(keras, hgq):
    Q, x = hgq.layers, keras.Input((4, 3))
    a = Q.QBatchNormalization()(Q.QConv1D(3, 2, padding="same", activation="relu")(x))
    outputs = [
        Q.QBatchNormDense(2, enable_oq=True)(Q.QGlobalAveragePooling1D()(a)),
        Q.QMeanPow2(axes=2)(Q.QEinsumDenseBatchnorm("bnc,nN->bNc", (2, 3), bias_axes="N")(x)),
        Q.QAveragePow2()([a, x]),
        Q.QEinsum("bic,bjc->bij")([a, x]),
        Q.QUnaryFunctionLUT("tanh")(x),
        Q.QSoftmax()(x),
    ]
    return keras.Model(x, outputs)


def sequences(keras, hgq):
    Q, x = hgq.layers, keras.Input((2, 3))
    outputs = [
        Q.QMultiHeadAttention(2, 2, fuse="kv")(x, x),
        Q.QGRU(3, unroll=True)(x),
        Q.QSimpleRNN(3, unroll=True)(x),
    ]
    return keras.Model(x, outputs)


@pytest.mark.parametrize("make", [quantizers, layers, sequences])
def test_live_and_saved_models_in_the_arithmetic_of_both_targets(keras, hgq, tmp_path, make):
    model = trained(make(keras, hgq))
    x = np.rint(normal(40, *model.inputs[0].shape[1:]) * 256) / 128
    expected = predict(keras, model, x)
    assert all(len(np.unique(y)) > 2 for y in expected)
    model.save(tmp_path / "model.keras")
    assert_computes(read_model(model, batch=40), [x], expected, tolerance=0)
    graph = canonicalize(read_model(tmp_path / "model.keras", batch=40))
    for target in (AIE, NEURON):
        for found, wanted in zip(evaluate(assign(graph, target).graph, x), expected, strict=True):
            np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("target", ["trn2", "vek280"])
def test_emitted_code(keras, hgq, target):
    Q = hgq.layers
    stack = [Q.QDense(8, activation="relu"), Q.QDense(6), Q.QUnaryFunctionLUT("tanh"), Q.QDense(3)]
    model, x = trained(keras.Sequential([keras.Input((6,), name="x"), *stack])), normal(64, 6) * 2
    (found,) = tilewright.load(tilewright.compile(model, target=target, batch=8)).run({"x": x}).values()
    np.testing.assert_array_equal(found, predict(keras, model, x)[0])
    assert len(np.unique(found)) > 20


def test_the_older_file_is_refused_with_advice_that_works(keras, hgq, tmp_path):
    model = keras.Sequential([keras.Input((4,)), hgq.layers.QDense(2)])
    model.save(tmp_path / "model.h5")
    with pytest.raises(Refusal, match=r"model\.save\('model\.keras'\)"):
        read_model(tmp_path / "model.h5")
    model.save(tmp_path / "model.keras")
    x = normal(1, 4)
    assert_computes(read_model(tmp_path / "model.keras"), [x], predict(keras, model, x), tolerance=0)
