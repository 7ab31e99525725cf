"""Spectra, resizing, sampling on a grid and scatters, against ONNX Runtime."""

import itertools

import numpy as np
import pytest

from support.canonical import matches_onnxruntime
from support.compiled import compiles_as_onnxruntime
from support.onnx_models import Model
from support.readers import normal
from tilewright.errors import Refusal
from tilewright.frontends import read_model
from tilewright.frontends.lowerings import sampling

EDGES = np.array([4, 0, 4, -1, 2, 0, 4])


@pytest.mark.parametrize(("size", "hop", "onesided"), [(16, 4, 1), (10, 3, 0), (8, 11, 1)])
def test_a_spectrogram_that_feeds_a_layer(size, hop, onesided):
    m = Model()
    spectrum = m.STFT(m.input("x", [2, 50, 1]), hop, m.HannWindow(size), size, onesided=onesided)
    power = m.ReduceSumSquare(spectrum, [-1], keepdims=0)
    compiles_as_onnxruntime(m.build(y=m.MatMul(power, normal(size // 2 + 1 if onesided else size, 3))))


@pytest.mark.parametrize(("parts", "length", "inverse"), [(1, 6, 0), (2, 9, 0), (2, 4, 1)])
def test_a_fourier_transform_of_any_length(parts, length, inverse):
    m = Model()
    compiles_as_onnxruntime(m.build(y=m.DFT(m.input("x", [2, 6, 3, parts]), length, 1, inverse=inverse)))


@pytest.mark.parametrize("coordinates", ["asymmetric", "half_pixel", "align_corners"])
@pytest.mark.parametrize("rounding", ["floor", "round_prefer_floor", "round_prefer_ceil"])
def test_nearest_resizing_picks_the_same_pixels_at_every_scale(coordinates, rounding):
    m, x = Model(), np.arange(30, dtype=np.float32).reshape(1, 1, 1, 30)
    m.input("x", x.shape)
    attributes = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    sized = {f"y{n}": m.Resize("x", None, [1, 1, 1, n / 10], **attributes) for n in range(1, 27)}
    matches_onnxruntime(m.build(**sized), {"x": x}, tolerance=0)


def test_a_model_that_only_resizes():
    m = Model()
    compiles_as_onnxruntime(
        m.build(y=m.Resize(m.input("x", [1, 2, 5, 10]), None, [1, 1, 2, 0.8])), tolerance=0
    )


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_shrinking_with_antialiasing(mode):
    m = Model()
    y = m.Resize(m.input("x", [1, 2, 12, 10]), None, None, [1, 2, 4, 7], mode=mode, antialias=1)
    compiles_as_onnxruntime(m.build(y=y))


@pytest.mark.parametrize("grid", ["constant", "input", "large"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_grid_sampling_with_every_padding(mode, grid, monkeypatch):
    if grid == "large":
        monkeypatch.setattr(sampling, "_LARGEST_PRODUCT", 0)
    m, points = Model(), normal(2, 3, 4, 2)
    x, places = m.input("x", [2, 3, 5, 4]), points if grid == "constant" else m.input("grid", points.shape)
    outputs = {
        f"{padding}{aligned}": m.GridSample(x, places, mode=mode, padding_mode=padding, align_corners=aligned)
        for padding, aligned in itertools.product(["zeros", "border", "reflection"], [0, 1])
    }
    matches_onnxruntime(m.build(**outputs))


@pytest.mark.parametrize("is_learned", [True, False])
@pytest.mark.parametrize("sizes", [(5, 4), (3, 4, 2)])
def test_a_spatial_transformer(sizes, is_learned):
    m, rank = Model(), len(sizes)
    x, theta = m.input("x", [1, 2, *sizes]), np.eye(rank, rank + 1, dtype=np.float32)[None] * 0.8
    if is_learned:
        change = m.MatMul(m.Flatten(x), normal(2 * np.prod(sizes), theta.size) / 40)
        theta = m.Add(m.Reshape(change, theta.shape), theta)
    sampled = m.GridSample(x, m.AffineGrid(theta, [1, 2, *sizes]))
    compiles_as_onnxruntime(m.build(y=m.Conv(sampled, normal(3, 2, *[2] * rank))))


@pytest.mark.parametrize("reduction", ["add", "max"])
@pytest.mark.parametrize("are_inputs", [False, True])
def test_message_passing_between_layers(are_inputs, reduction):
    m = Model()
    nodes = m.Relu(m.MatMul(m.input("x", [5, 3]), normal(3, 4)))
    edges = {"senders": EDGES[::-1].copy(), "receivers": EDGES}
    senders, receivers = (m.input(name, [7], np.int64) if are_inputs else x for name, x in edges.items())
    messages = m.MatMul(m.Gather(nodes, senders), normal(4, 4))
    places = m.Expand(m.Unsqueeze(receivers, [1]), [7, 4])
    total = m.ScatterElements(np.zeros((5, 4), np.float32), places, messages, reduction=reduction)
    compiles_as_onnxruntime(m.build(y=m.MatMul(total, normal(4, 2))), edges if are_inputs else None)


@pytest.mark.parametrize("reduction", ["none", "add", "mul", "max", "min"])
@pytest.mark.parametrize("are_inputs", [False, True])
def test_scatters_with_every_reduction(are_inputs, reduction):
    m = Model()
    x, updates = m.input("x", [3, 5, 2]), m.input("updates", [2, 7, 2])
    elements = np.random.default_rng(0).integers(-5, 5, (2, 7, 2))
    places = {"elements": elements, "rows": np.stack([elements[..., 0] % 3, elements[..., 1]], -1)}
    each, rows = (m.input(name, x.shape, np.int64) if are_inputs else x for name, x in places.items())
    model = m.build(
        by_element=m.ScatterElements(x, each, updates, axis=1, reduction=reduction),
        by_row=m.ScatterND(x, rows, updates, reduction=reduction),
    )
    inputs = {"x": normal(3, 5, 2), "updates": normal(2, 7, 2)}
    matches_onnxruntime(model, inputs | places if are_inputs else inputs)


def test_a_scatter_outside_the_tensor_is_refused():
    m = Model()
    with pytest.raises(Refusal, match=r"ScatterND.*(range|outside)"):
        read_model(m.build(y=m.ScatterND(m.input("x", [5, 3]), [[5]], normal(1, 3), reduction="add")))
