"""Models made by Keras itself, live and through each kind of file."""

import numpy as np
import pytest

import tilewright
from support.readers import assert_computes, evaluate, normal, problems_of
from tilewright.errors import Refusal
from tilewright.frontends import operators, read_model

pytestmark = pytest.mark.frameworks


def trained(model):
    """No two weights alike, and variances positive."""
    for seed, variable in enumerate(model.weights):
        values = normal(*variable.shape, seed=seed) / 2
        variable.assign((np.abs(values) if "variance" in variable.name else values).astype(variable.dtype))
    for layer in model.layers:
        getattr(layer, "finalize_state", tuple)()
    return model


def predict(keras, model, *inputs):
    found = model(list(inputs) if len(inputs) > 1 else inputs[0])
    return [keras.ops.convert_to_numpy(x) for x in keras.tree.flatten(found)]


def images(keras):
    L, x = keras.layers, keras.Input((7, 6, 4), name="image")
    first = {"data_format": "channels_first"}
    layers = [
        L.Conv2D(4, (3, 2), (2, 1), "same", activation="relu"),
        L.Conv2D(6, 2, dilation_rate=2, groups=2, use_bias=False),
        L.DepthwiseConv2D(3, depth_multiplier=2),
        L.SeparableConv2D(3, 2, 2, "same"),
        L.Conv2DTranspose(2, (3, 4), 2, "same"),
        L.Conv2DTranspose(2, (2, 3), 3),
        L.Conv2DTranspose(2, 2, 3, "same"),
        L.Conv2DTranspose(2, 3, 2, "same", output_padding=1),
        L.Conv2DTranspose(2, 3, 2, output_padding=1),
        L.MaxPooling2D(3, 2, "same"),
        L.AveragePooling2D((2, 3), padding="same"),
        L.GlobalAveragePooling2D(**first),
        L.GlobalMaxPooling2D(keepdims=True),
        L.ZeroPadding2D(((1, 0), (2, 3)), **first),
        L.Cropping2D(((1, 0), (2, 1))),
        L.UpSampling2D((2, 3)),
        L.UpSampling2D(2, interpolation="bilinear"),
        L.SpatialDropout2D(0.5),
        L.Flatten(**first),
        L.BatchNormalization(axis=1, scale=False),
        L.LayerNormalization(axis=[1, 3]),
        L.GroupNormalization(2),
        L.RMSNormalization(),
        L.Normalization(),
        L.Normalization(mean=[1, 2, 3, 4], variance=[4] * 4, invert=True),
        L.Rescaling([1, 2, 3, 4], 0.5),
        L.ReLU(1, 0.1, 0.5),
        L.ReLU(1),
        L.LeakyReLU(0.1),
        L.PReLU(shared_axes=[1]),
        L.ELU(0.5),
        L.Softmax(2),
        L.Reshape((-1, 3)),
        L.Permute((3, 1, 2)),
        L.TimeDistributed(L.Conv1D(2, 3)),
    ]
    return keras.Model(x, [layer(x) for layer in layers])


def sequences(keras):
    L, x, ids = keras.layers, keras.Input((5, 4), name="steps"), keras.Input((3,), dtype="int32", name="ids")
    words, whole = L.Embedding(9, 4)(ids), {"return_sequences": True}
    _, *state = L.LSTM(3, return_state=True)(words)
    outputs = [
        L.LSTM(3, **whole, go_backwards=True)(x, initial_state=state),
        L.GRU(3, recurrent_activation="hard_sigmoid")(x),
        L.GRU(3, reset_after=False)(x),
        L.SimpleRNN(2, use_bias=False)(x),
        L.Bidirectional(L.GRU(2, **whole))(x),
        L.Bidirectional(L.SimpleRNN(2), "ave")(x),
        L.MultiHeadAttention(2, 3, 5)(x, words),
        L.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True),
        L.Conv1D(2, 3, padding="causal", dilation_rate=2)(x),
        L.ZeroPadding1D((1, 2))(x),
        L.Cropping1D(1)(x),
        L.UpSampling1D(2)(x),
        L.MaxPooling1D()(x),
        L.Dot(2)([x, words]),
        L.EinsumDense("abc,cde->abde", (5, 2, 3), bias_axes="e", activation="relu")(x),
        L.UnitNormalization()(x),
        *L.MultiHeadAttention(1, 2)(x, words, return_attention_scores=True)[1:],
    ]
    return keras.Model([x, ids], outputs)


def wiring(keras):
    L, x = keras.layers, keras.Input((4,), name="features")
    inner_input = keras.Input((4,))
    inner = keras.Model(inner_input, L.Dense(4)(L.BatchNormalization()(L.Dense(5)(inner_input))))
    shared, chain = L.Dense(4), keras.Sequential([keras.Input((4,)), L.Dense(3), L.Dropout(0.5), L.Dense(4)])
    a = shared(L.Dense(4)(shared(x)))
    b = inner(chain(inner(a)))
    merges = (L.Add, L.Subtract, L.Multiply, L.Maximum, L.Minimum, L.Average, L.Concatenate)
    names = "elu selu softmax log_softmax softsign softplus mish hard_sigmoid hard_silu hard_tanh"
    outputs = [
        *(merge()([a, b]) for merge in merges),
        L.Add()([L.RepeatVector(3)(a), b]),
        L.Dot(1, normalize=True)([a, b]),
        *(
            L.Activation(name)(x)
            for name in [
                *names.split(),
                "exponential",
                "gelu",
                "silu",
                "tanh",
                "sigmoid",
                "relu6",
                "leaky_relu",
            ]
        ),
    ]
    return keras.Model(x, outputs)


def masks(keras):
    L, ids = keras.layers, keras.Input((3,), dtype="int32", name="ids")
    words, whole = L.Embedding(9, 2, mask_zero=True)(ids), {"return_sequences": True}
    unmasked, others = words + 1, L.Masking()(L.ReLU()(-words))

    def mean(x):
        return L.GlobalAveragePooling1D()(x)

    outputs = [
        mean(L.LSTM(2, **whole)(L.Dense(2)(words))),
        L.GRU(2, **whole, go_backwards=True, zero_output_for_mask=True)(words),
        L.GRU(2, **whole)(words, initial_state=mean(words)),
        L.Bidirectional(L.SimpleRNN(2, **whole))(words),
        L.SimpleRNN(2)(others),
        *(merge()([words, others]) for merge in (L.Multiply, L.Maximum)),
        *(mean(merge()([words, x])) for merge in (L.Add, L.Concatenate) for x in (others, unmasked)),
        L.MultiHeadAttention(2, 2)(asking := L.Dense(2)(words), L.Dense(2)(others)),
        mean(asking),
        mean(L.Add()([block := L.Dense(2)(words), L.MultiHeadAttention(1, 2)(block, block)])),
        L.MultiHeadAttention(1, 2, dropout=0.5)(own := L.Dense(2)(words), own, use_causal_mask=True),
        mean(L.Attention(use_scale=True)([words, others])),
        L.AdditiveAttention()([words, words]),
        L.Softmax()(mean(L.RepeatVector(2)(L.Dense(3)(mean(words)))), mask=keras.ops.not_equal(ids, 0)),
    ]
    return keras.Model(ids, outputs)


def reshaping(keras):
    x, ops = keras.Input((3, 4), name="x"), keras.ops
    outputs = [
        x[:, None, ..., 1:],
        ops.concatenate([x, ops.abs(x)], -1),
        ops.stack(ops.split(x, 2, -1), 1),
        ops.split(x, [1], 1)[1],
        ops.matmul(x, ops.transpose(x, [0, 2, 1])),
        ops.squeeze(ops.max(ops.expand_dims(x, 1), 2), 1),
        ops.reshape(ops.clip(x, -1, 0.5), [-1, 12]),
        ops.where(x > 0, x, ops.square(x)),
        ops.cast(ops.any(x < 0, -1), "float32"),
    ]
    return keras.Model(x, outputs)


def operations(keras):
    x = keras.Input((3, 4), name="x")
    y = keras.layers.Dense(2, dtype="mixed_float16", use_bias=False)(x)
    return keras.Model(
        x, {"a": keras.ops.mean((3 - x) * x / 2 + -x, axis=1), "b": x[..., 1::2][:, -1], "c": y}
    )


@pytest.mark.parametrize("make", [images, sequences, wiring, masks, reshaping])
def test_layers_live_and_saved(keras, tmp_path, untraced, make):
    model = trained(make(keras))
    inputs = [
        normal(2, *x.shape[1:]) if "float" in x.dtype else np.int32([[1, 8, 0], [0, 2, 5]])
        for x in model.inputs
    ]
    expected = predict(keras, model, *inputs)
    for name in ("model.keras", "model.h5"):
        model.save(tmp_path / name)
    for source in (model, tmp_path / "model.keras", tmp_path / "model.h5"):
        graph = read_model(source, batch=2)
        assert list(graph.inputs) == [x.name for x in model.inputs]
        assert list(graph.outputs) == model.output_names
        assert_computes(graph, inputs, expected, tolerance=2e-5)


def test_operations_between_layers_and_named_outputs(keras, tmp_path):
    model, x = trained(operations(keras)), normal(1, 3, 4)
    model.save(tmp_path / "model.keras")
    graph = read_model(tmp_path / "model.keras")
    assert list(graph.outputs) == ["a", "b", "c"]
    assert_computes(graph, [x], predict(keras, model, x), tolerance=2e-3)


def test_json_with_its_weights_and_an_open_shape(keras, tmp_path, untraced):
    model = trained(keras.Sequential([keras.Input((None, 2), name="x"), keras.layers.Conv1D(3, 2)]))
    (tmp_path / "net.json").write_text(model.to_json())
    model.save_weights(tmp_path / "net.weights.h5")
    x = normal(2, 7, 2)
    for graph in (
        read_model(tmp_path / "net.json", input_shape={"x": x.shape}),
        read_model(model, example_inputs=x),
    ):
        assert_computes(graph, [x], predict(keras, model, x))


def test_code_is_traced_in_a_live_model_and_refused_in_a_file(keras, tmp_path):
    class Gate(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(4)

        def call(self, x):
            return self.dense(x) * keras.ops.sigmoid(x)

    L, x = keras.layers, normal(2, 4)
    model = keras.Sequential(
        [
            keras.Input((4,), name="x"),
            L.Lambda(lambda y: y * y, name="mine"),
            L.Dense(3),
            L.Lambda(keras.ops.sin, name="unit"),
        ]
    )
    assert_computes(read_model(model, batch=2), [x], predict(keras, model, x))
    gate = Gate()
    assert_computes(read_model(gate, example_inputs=x), [x], predict(keras, gate, x))
    model.save(tmp_path / "model.keras")
    with pytest.raises(Refusal) as refusal:
        read_model(tmp_path / "model.keras")
    assert list(problems_of(refusal)) == ["mine", "unit"]
    assert "Lambda" not in operators()["Keras"]


def test_a_functional_model_with_code_is_traced(keras):
    x = keras.Input((4,), name="x")
    model = keras.Model(x, keras.layers.Lambda(lambda y: y * y)(keras.layers.Dense(3)(x)))
    assert_computes(read_model(model, batch=2), [normal(2, 4)], predict(keras, model, normal(2, 4)))


def test_the_published_resnet(keras, shared):
    path, x = shared / "models/resnet8/pretrainedResnet.h5", np.abs(normal(1, 32, 32, 3)) * 80
    assert_computes(read_model(path), [x], predict(keras, keras.saving.load_model(path, compile=False), x))


def test_a_masked_bidirectional_lstm_fits_the_array(keras):
    L, ids = keras.layers, np.int32([[3, 0, 5, 1, 0, 0]])
    layers = [L.Embedding(9, 5, mask_zero=True), L.Bidirectional(L.LSTM(4)), L.Dense(2)]
    model = trained(keras.Sequential([keras.Input((6,), dtype="int32"), *layers]))
    (wanted,) = predict(keras, model, ids)
    # Building a hundred kernels is slow, so the values come from the graph that they implement.
    (found,) = evaluate(tilewright.compile(model, target="vek280").program.graph, ids)
    np.testing.assert_allclose(found, wanted, atol=0.02 * np.abs(wanted).max())
