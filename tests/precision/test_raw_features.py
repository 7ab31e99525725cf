"""Features of very different size and offset keep their precision, however the model standardizes them."""

import numpy as np
import pytest

from support.graphs import graph_of
from support.precision import AIE, NEURON, assign, cosine, dense, is_all_integer, nodes_of, spread_sqnr
from tilewright.ir import Builder, DType, interpreter, ops
from tilewright.ir.ops import Fn
from tilewright.passes import canonicalize
from tilewright.passes.rewrite import name_every_node

MEANS = np.array([2020, 47.6, 0.003, -9e4, 1, 0])
DEVIATIONS = np.array([3, 0.02, 0.001, 2e4, 0.001, 1])
ROWS = 64
TARGETS = pytest.mark.parametrize("capabilities", [AIE, NEURON], ids=["aie", "neuron"])
b = Builder("scaler")


def floats(values):
    return b.constant(values, DType.F32)


def standardized(x):
    return b.div(b.sub(x, floats(MEANS)), floats(DEVIATIONS))


def folded(x):
    layer = dense("fc0", x, 16, rows=1 / DEVIATIONS)
    return b.add(layer, floats(-MEANS @ layer.inputs[1].constant))


def by_column(x):
    columns = (b.slice_axis(x, 1, n, n + 1) for n in range(len(MEANS)))
    return b.concat([b.div(b.sub(c, m), d) for c, m, d in zip(columns, MEANS, DEVIATIONS, strict=True)], 1)


def as_sequence(x):
    """A padded convolution reads it channels first, as PyTorch's does."""
    x = b.transpose(b.reshape(x, (-1, 4, 6)), (0, 2, 1))
    x = b.div(b.sub(x, floats(MEANS[:, None])), floats(DEVIATIONS[:, None]))
    weights = floats(np.random.default_rng(0).normal(0, 0.3, (3, 6, 8)))
    return Builder("conv").conv(b.transpose(x, (0, 2, 1)), weights, pads=[(1, 1)])


AFFINE = {
    "sub and div": lambda x: dense("fc0", standardized(x), 16),
    "mul and add": lambda x: dense(
        "fc0", b.add(b.mul(x, floats(1 / DEVIATIONS)), floats(-MEANS / DEVIATIONS)), 16
    ),
    "batch norm": lambda x: dense("fc0", b.add(b.mul(standardized(x), floats([1, -2] * 3)), 0.5), 16),
    "centred only": lambda x: dense("fc0", b.sub(x, floats(MEANS)), 16, rows=1 / DEVIATIONS),
    "folded": folded,
    "sequence": as_sequence,
}
OTHERS = {
    "by column": lambda x: dense("fc0", by_column(x), 16),
    "clipped": lambda x: dense("fc0", b.clip(standardized(x), -3, 3), 16),
    "squashed": lambda x: dense("fc0", b.map(Fn.TANH, standardized(x)), 16),
    "skipping": lambda x: b.sub(dense("fc0", standardized(x), 6), standardized(x)),
}
FIRST_LAYERS = AFFINE | OTHERS


def model(first):
    return name_every_node(canonicalize(graph_of(lambda x: dense("fc1", b.relu(first(x)), 4), (ROWS, 6))))


def raw(count, seed=1):
    values = np.random.default_rng(seed).normal(MEANS, DEVIATIONS, (count, ROWS, 6))
    return [{"x": x} for x in values.astype(np.float32)]


@TARGETS
@pytest.mark.parametrize("form", FIRST_LAYERS)
def test_int8_keeps_every_feature(form, capabilities):
    source = model(FIRST_LAYERS[form])
    machine = assign(source, capabilities, raw(4), quantize="int8").graph
    assert spread_sqnr(machine, source, raw(2, seed=2)) > 27
    if capabilities is AIE:
        assert {x.inputs[0].dtype.itemsize for x in nodes_of(machine, ops.MatMul, ops.Conv)} == {1}
        assert form in OTHERS or all(x.dtype.is_integer for x in nodes_of(machine, ops.Elementwise))
        assert form in OTHERS or is_all_integer(machine)


@TARGETS
@pytest.mark.parametrize("form", FIRST_LAYERS)
def test_bf16_keeps_every_feature(form, capabilities):
    source, (call,) = model(FIRST_LAYERS[form]), raw(1)
    result = assign(source, capabilities, auto_cast="all")
    assert cosine(*(interpreter.run(graph, call)["y"] for graph in (result.graph, source))) > 0.9999
    assert nodes_of(result.graph, ops.MatMul)[-1].inputs[0].dtype is DType.BF16
    assert result.notes[-1].startswith("In FP32, to take large offsets off the inputs: ")


def test_the_scaler_of_an_image_stays_narrow():
    source = graph_of(lambda x: dense("fc", b.div(b.sub(x, 0.45), 0.22), 4), (2, 3))
    assert {x.dtype for x in nodes_of(assign(canonicalize(source)).graph, ops.Elementwise)} == {DType.BF16}


def test_fp32_takes_the_mean_off_before_it_scales():
    source, (call,) = graph_of(standardized, (ROWS, 6)), raw(1)
    found, expected = (interpreter.run(graph, call)["y"] for graph in (canonicalize(source), source))
    np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_feature_that_never_varied_still_counts():
    source, calls = model(folded), raw(4)
    for call in calls:
        call["x"][:, 5] = 0
    fresh = [{"x": call["x"] * np.float32([1, 1, 1, 1, 1, 0.3])} for call in raw(1, seed=2)]
    assert spread_sqnr(assign(source, calibration=calls).graph, source, fresh) > 27


@TARGETS
def test_outputs_in_raw_units_keep_every_channel(capabilities):
    def build(x):
        return b.add(b.mul(dense("fc", standardized(x), 6), floats(DEVIATIONS)), floats(MEANS))

    source, calls = name_every_node(canonicalize(graph_of(build, (ROWS, 6)))), raw(4)
    machine = assign(source, capabilities, calls, quantize="int8").graph
    found, expected = (interpreter.run(graph, calls[0])["y"] for graph in (machine, source))
    assert ((found - expected).std(0) < 0.03 * expected.std(0)).all()
