"""Keras 2 and QKeras files, written here without Keras."""

import json

import h5py
import numpy as np
import pytest

from support.compiled import assert_compiles
from support.fuzz import count_refusals, damaged_bytes, damaged_json
from support.readers import assert_computes, evaluate, normal
from tilewright.errors import Refusal
from tilewright.frontends import read_model
from tilewright.frontends.keras import hdf5
from tilewright.frontends.keras.reader import build
from tilewright.frontends.keras.saved import Named, Saved
from tilewright.frontends.request import Request

X, KERNEL, BIAS = normal(3, 4), normal(4, 2) / 2, normal(2)
WEIGHTS = {"fc": [KERNEL, BIAS]}


def layer(kind, name, *inbound, **config):
    return {
        "class_name": kind,
        "name": name,
        "config": {"name": name, **config},
        "inbound_nodes": list(inbound),
    }


def sequential(*layers):
    layers[0]["config"]["batch_input_shape"] = [None, 4]
    return {"class_name": "Sequential", "config": list(layers), "keras_version": "2.1.6"}


def save(path, weights=WEIGHTS, config=None):
    with h5py.File(path, "w") as file:
        root = file.create_group("model_weights") if config else file
        if config:
            file.attrs["model_config"] = json.dumps(config)
        root.attrs["layer_names"] = [name.encode() for name in weights]
        for name, arrays in weights.items():
            group = root.create_group(name)
            group.attrs["weight_names"] = paths = [f"{name}/w{place}:0" for place in range(len(arrays))]
            for place, array in zip(paths, arrays, strict=True):
                group[place] = array
    return path


def read_in_process(path, config):
    return build(Saved("net", config, Named(hdf5.parse(path.read_bytes())), "2.4"), Request(batch=3))


FUNCTIONAL = {
    "class_name": "Functional",
    "config": {
        "layers": [
            layer("InputLayer", "x", batch_input_shape=[None, 4], dtype="float32"),
            layer("QDense", "fc", [["x", 0, 0, {}]], kernel_quantizer="quantized_bits(4, 0, alpha=1)"),
            layer("TFOpLambda", "half", ["fc", 0, 0, {"y": 0.5}], function="math.multiply"),
            layer("Reshape", "row", [["half", 0, 0, {}]], target_shape=[1, 2, 1]),
            layer(
                "AveragePooling2D",
                "pool",
                [["row", 0, 0, {}]],
                pool_size=[1, 1],
                strides=[1, 1],
                padding="same",
            ),
            layer("Concatenate", "both", [["row", 0, 0, {}], ["pool", 0, 0, {}]], axis=1),
        ],
        "input_layers": [["x", 0, 0]],
        "output_layers": [["both", 0, 0]],
    },
}


def test_a_functional_model_in_one_file(tmp_path):
    graph = read_model(save(tmp_path / "net.h5", config=FUNCTIONAL), batch=3)
    half = (X @ (np.clip(np.rint(KERNEL * 8), -8, 7) / 8) + BIAS) / 2
    assert (list(graph.inputs), list(graph.outputs)) == (["x"], ["both"])
    assert_computes(graph, [X], [np.stack([half, half], 1)[..., None]])


def test_json_and_weights_find_each_other(tmp_path):
    (tmp_path / "net.json").write_text(
        json.dumps(sequential(layer("Dense", "fc", activation="hard_sigmoid")))
    )
    with pytest.raises(Refusal, match=r"Put net_weights\.h5 beside it"):
        read_model(tmp_path / "net.json")
    for path in (save(tmp_path / "net_weights.h5"), tmp_path / "net.json"):
        assert_computes(read_model(path, batch=3), [X], [np.clip((X @ KERNEL + BIAS) / 5 + 0.5, 0, 1)])


@pytest.mark.parametrize(
    ("weights", "complaint"), [([KERNEL], "lacks some"), ([KERNEL, BIAS, BIAS], "has more")]
)
def test_weights_of_another_model_are_refused(tmp_path, weights, complaint):
    with pytest.raises(Refusal, match=f"fc: {complaint}"):
        read_in_process(save(tmp_path / "w.h5", {"fc": weights}), sequential(layer("Dense", "fc")))


@pytest.mark.parametrize(
    "call",
    [{"args": [["x", 0, 0]] * 2}, [["x", 0, 0, {"other": ["x", 0, 0]}]], [["x", 0, 0, {"training": True}]]],
)
def test_no_argument_of_a_call_is_ignored(tmp_path, call):
    layers = [FUNCTIONAL["config"]["layers"][0], layer("Softmax", "both", call, trainable=True)]
    config = {**FUNCTIONAL, "config": {**FUNCTIONAL["config"], "layers": layers}}
    with pytest.raises(Refusal, match="both: a layer that is called with"):
        read_in_process(save(tmp_path / "w.h5"), config)


SAMPLE = np.float32([[0.9, -0.11], [-0.45, 0.02], [0.2, 0.06], [-1.7, 0.0]])


@pytest.mark.parametrize(
    ("quantizer", "expected"),
    [
        ("quantized_bits(3, 0, alpha=1)", [[0.75, 0], [-0.5, 0], [0.25, 0], [-1, 0]]),
        ("quantized_bits(3, 1, 1, alpha=1)", [[1, 0], [-0.5, 0], [0, 0], [-1.5, 0]]),
        ("quantized_bits(3)", [[1, -3 / 32], [-0.5, 1 / 32], [0, 2 / 32], [-1.5, 0]]),
        ("binary(alpha=1)", [[1, -1], [-1, 1], [1, 1], [-1, 1]]),
        ("binary(alpha='auto')", [[0.8125, -0.0475], [-0.8125, 0.0475], [0.8125, 0.0475], [-0.8125, 0.0475]]),
        ("ternary(alpha=1)", [[1, 0], [-1, 0], [0, 0], [-1, 0]]),
        ("ternary", [[1, -1 / 16], [0, 0], [0, 1 / 16], [-1, 0]]),
    ],
)
def test_qkeras_kernels(tmp_path, quantizer, expected):
    config = sequential(layer("QDense", "fc", use_bias=False, kernel_quantizer=quantizer))
    graph = read_in_process(save(tmp_path / "w.h5", {"fc": [SAMPLE]}), config)
    assert_computes(graph, [X], [X @ np.float32(expected)])


def test_qkeras_folds_a_batch_norm_before_it_quantizes(tmp_path):
    gain, shift, mean, variance = np.float32([[2, -1], [0.3, 0], [1, 0.5], [3, 15]])
    path = save(
        tmp_path / "w.h5", {"fc": [KERNEL[None, None], BIAS, gain, shift, np.int64(9), mean, variance]}
    )
    conv = layer("QConv2DBatchnorm", "fc", epsilon=1, kernel_quantizer="quantized_bits(8, 3, alpha=1)")
    graph = read_in_process(path, sequential(layer("Reshape", "pixel", target_shape=[1, 1, 4]), conv))
    factor = gain / np.float32([2, 4])
    expected = X @ (np.rint(KERNEL * factor * 16) / 16) + (BIAS - mean) * factor + shift
    assert_computes(graph, [X], [expected.reshape(3, 1, 1, 2)])


def test_qkeras_activations(tmp_path):
    path = save(tmp_path / "w.h5")
    relu = {"class_name": "quantized_relu", "config": {"bits": 3, "integer": 1, "negative_slope": 0.0}}
    graph = read_in_process(path, sequential(layer("QActivation", "q", activation=relu)))
    assert_computes(graph, [X], [np.clip(np.rint(X * 4), 0, 7) / 4], tolerance=0)
    relu["config"]["qnoise_factor"] = 0.25
    with pytest.raises(Refusal, match="qnoise_factor"):
        read_in_process(path, sequential(layer("QActivation", "q", activation=relu)))


def rounded(x, step, low, high):
    return np.float32(np.clip(np.rint(x / step), low, high) * step)


def nearest_power(x, least, most):
    return np.float32(np.sign(x) * np.exp2(np.clip(np.rint(np.log2(np.abs(x))), least, most)))


@pytest.mark.parametrize(
    ("quantizer", "expected"),
    [
        ("quantized_tanh(4)", lambda x: rounded(x, 1 / 8, -8, 7)),
        ("quantized_tanh(4, use_real_tanh=True)", lambda x: rounded(np.tanh(x), 1 / 8, -8, 7)),
        ("quantized_sigmoid(3)", lambda x: rounded(x / 2 + 0.5, 1 / 8, 0, 7)),
        ("quantized_relu(5, 1, negative_slope=0.25)", lambda x: rounded(np.maximum(x, x / 4), 1 / 8, -4, 15)),
        ("quantized_po2(4)", lambda x: nearest_power(x, -4, 3)),
    ],
)
def test_qkeras_activations_between_layers(tmp_path, quantizer, expected):
    config = sequential(
        layer("QActivation", "first", activation="quantized_bits(8, 2, alpha=1)"),
        layer("QDense", "fc", use_bias=False, kernel_quantizer="quantized_po2(3)"),
        layer("QActivation", "q", activation=quantizer),
    )
    graph = read_in_process(save(tmp_path / "w.h5", {"fc": [KERNEL]}), config)
    sums = rounded(X, 1 / 32, -128, 127) @ nearest_power(KERNEL, -2, 1)
    assert_compiles(graph, [X], [expected(sums)], tolerance=0)


def test_qkeras_quantizes_the_parts_of_a_batch_norm(tmp_path):
    gain, shift, mean, variance = parts = [normal(4, seed=1), normal(4, seed=2), normal(4), normal(4) ** 2]
    quantizers = {f"{role}_quantizer": "quantized_po2(5)" for role in ("gamma", "beta", "mean")}
    config = sequential(layer("QBatchNormalization", "norm", axis=[1], epsilon=0.1, **quantizers))
    gain, shift, mean = (nearest_power(x, -8, 7) for x in (gain, shift, mean))
    expected = (X - mean) * gain / np.sqrt(variance + 0.1) + shift
    assert_compiles(read_in_process(save(tmp_path / "w.h5", {"norm": parts}), config), [X], [expected])


def test_qkeras_quantizes_a_recurrent_state(tmp_path):
    bits, recall = "quantized_bits(4, 0, alpha=1)", normal(2, 2)
    quantizers = {f"{role}_quantizer": bits for role in ("kernel", "recurrent", "bias", "state")}
    config = sequential(
        layer("Reshape", "steps", target_shape=[4, 1]),
        layer("QSimpleRNN", "rnn", units=2, activation="quantized_tanh(6)", **quantizers),
    )
    graph = read_in_process(save(tmp_path / "w.h5", {"rnn": [KERNEL[:1], recall, BIAS]}), config)
    kernel, recall, bias = (rounded(x, 1 / 8, -8, 7) for x in (KERNEL[:1], recall, BIAS))
    state = np.zeros((3, 2))
    for step in X.T:
        state = rounded(
            step[:, None] @ kernel + bias + rounded(state, 1 / 8, -8, 7) @ recall, 1 / 32, -32, 31
        )
    assert_compiles(graph, [X], [state])


def test_a_slice_of_keras_2(tmp_path):
    key = {"slice_spec": [{"start": None, "stop": None, "step": None}, {"start": 1, "stop": None, "step": 2}]}
    layers = [FUNCTIONAL["config"]["layers"][0], layer("SlicingOpLambda", "both", ["x", 0, 0, key])]
    layers[1]["config"]["function"] = "__operators__.getitem"
    config = {**FUNCTIONAL, "config": {**FUNCTIONAL["config"], "layers": layers}}
    assert_computes(read_in_process(save(tmp_path / "w.h5"), config), [X], [X[:, 1::2]])


def test_the_published_qkeras_tagger_equals_its_published_conversion(shared):
    folder, x = shared / "models/jet-qkeras", normal(50, 16)
    expected = evaluate(read_model(folder / "qkeras_jettagging.onnx", batch=50), x)
    assert_computes(read_model(folder / "qkeras_3layer.json", batch=50), [x], expected, tolerance=1e-6)


def test_weights_must_be_in_the_file(tmp_path):
    with h5py.File(save(tmp_path / "linked.h5"), "a") as file:
        file["extra"] = h5py.ExternalLink("other.h5", "/")
    with h5py.File(save(tmp_path / "hollow.h5"), "a") as file:
        file.create_dataset("extra", (1 << 20, 1 << 10), "f4", chunks=True)
    with pytest.raises(Refusal, match="by a link"):
        read_model(tmp_path / "linked.h5")
    with pytest.raises(Refusal, match="bytes of weights"):
        hdf5.parse((tmp_path / "hollow.h5").read_bytes())


def test_damaged_files_are_read_or_refused(tmp_path):
    weights = Named(hdf5.parse(save(tmp_path / "w.h5").read_bytes()))

    def read_config(seed):
        build(Saved("net", damaged_json(FUNCTIONAL, seed), weights, "2.4"), Request())

    assert count_refusals(read_config, range(600)) > 100
    path = save(tmp_path / "net.h5", config=FUNCTIONAL)
    whole = path.read_bytes()

    def read(content):
        path.write_bytes(content)
        read_model(path)

    assert count_refusals(read, [whole[:-500], json.dumps(FUNCTIONAL).encode()[:-9]]) == 2
    count_refusals(lambda seed: read(damaged_bytes(whole, seed)), range(2))
