"""Quantized models lowered to integer ops, against exact evaluation of the source."""

import numpy as np
import pytest

from support.graphs import graph_of
from support.precision import (
    AIE,
    NEURON,
    assert_exact,
    assert_within_a_step,
    assign,
    is_all_integer,
    nodes_of,
    qdq,
    weights,
)
from support.random_graphs import CONVOLUTION, DENSE, VIEWS, random_case
from tilewright.errors import Refusal
from tilewright.ir import Builder, DType, Graph, Overflow, Quantization, Rounding, interpreter, ops
from tilewright.ir.ops import Fn, Reduction, integer

b = Builder("layer")
rng = np.random.default_rng(0)


def normal(*shape, scale=1.0):
    return {"x": rng.normal(0, scale, shape).astype(np.float32)}


def floats(values):
    return b.constant(values, DType.F32)


def first_call(case):
    return {name: values[0] for name, values in case.data.items()}


@pytest.mark.parametrize("capabilities", [AIE, NEURON], ids=["integers", "floats"])
@pytest.mark.parametrize("scheme", ["po2", "affine"])
def test_random_models_keep_the_contract(scheme, capabilities):
    for seed in range(20):
        case = random_case(seed, scheme)
        in_floats = not capabilities.integers or len(assign(case.graph).notes) > 1
        assert_within_a_step(case.graph, first_call(case), capabilities, identical=0 if in_floats else 0.99)


def test_random_power_of_two_models_are_exact():
    for seed in range(20):
        case = random_case(seed, "po2", DENSE + CONVOLUTION + VIEWS)
        assert is_all_integer(assert_exact(case.graph, first_call(case)))


@pytest.mark.parametrize("capabilities", [AIE, NEURON], ids=["integers", "floats"])
@pytest.mark.parametrize("overflow", Overflow)
@pytest.mark.parametrize("rounding", Rounding)
def test_every_rounding_and_overflow_mode_is_exact(rounding, overflow, capabilities):
    w, bias = weights(rng.integers(-3, 4, (6, 16)), 0.25), floats(rng.integers(-64, 64, 16) / 64)
    modes = {"rounding": rounding, "overflow": overflow, "low": -8, "high": 7}
    graph = graph_of(lambda x: qdq(b.matmul(qdq(x, 0.5), w, bias), 0.5, **modes), (64, 6))
    assert_exact(graph, normal(64, 6, scale=2), capabilities)


def test_power_of_two_scales_need_only_a_shift():
    w, bias = (
        weights(rng.integers(-99, 99, (32, 16)), 2**-7),
        weights(rng.integers(-999, 999, 16), 2**-12, 0, DType.I32),
    )
    graph = graph_of(lambda x: qdq(b.relu(b.matmul(qdq(x, 2**-5, 3), w, bias)), 2**-4, -9), (8, 32))
    (node,) = nodes_of(assert_exact(graph, normal(8, 32)), integer.Requantize)
    assert node.op.is_shift(node)
    assert (node.op.shift, node.op.low, node.op.zero_point) == (8, -9, -9)


def test_a_float_bias_between_the_accumulators_steps_still_breaks_ties():
    w, bias = weights(np.eye(4), 1.0), floats([1e-6, -1e-6, 0, 0.5])
    assert_exact(
        graph_of(lambda x: qdq(b.matmul(qdq(x, 1.0), w, bias), 2.0), (40, 4)), normal(40, 4, scale=9)
    )


def test_free_scales_get_short_multipliers_where_those_suffice():
    def multiplier_type(scales):
        w = weights(rng.integers(-127, 128, (64, 32)), scales)
        graph = graph_of(lambda x: qdq(b.matmul(qdq(x, 0.031), w), 0.043), (64, 64))
        assert_within_a_step(graph, normal(64, 64))
        return nodes_of(assign(graph).graph, integer.Requantize)[0].inputs[2].dtype

    assert multiplier_type(0.0031) is DType.I16
    assert multiplier_type(np.geomspace(1e-5, 0.01, 32)) is DType.I32


def test_a_ratio_next_to_a_short_binary_fraction_makes_no_false_ties():
    def build(x):
        rows = qdq(x, 1.0, 0, DType.I16)
        return qdq(b.matmul(rows, b.transpose(rows, (1, 0))), 2**17 / 5.0000003, 0, DType.I16)

    x = np.concatenate([np.full(16, -32768), rng.integers(-32768, 32768, 48)]).astype(np.float32)
    assert_within_a_step(graph_of(build, (64, 1)), {"x": x.reshape(64, 1)})


def test_products_next_to_a_simple_fraction_break_their_near_ties_rightly():
    """One in eighty of these products is an odd multiple of 99."""

    def build(x):
        codes = qdq(x, 1.0)
        return qdq(b.mul(b.slice_axis(codes, 0, 0, 1), b.slice_axis(codes, 0, 1, 2)), 197.9995)

    x = np.random.default_rng(1).integers(-128, 128, (2, 40_000)).astype(np.float32)
    assert_exact(graph_of(build, x.shape), {"x": x})


def test_a_chain_of_changes_of_scale_is_exact_for_every_code():
    def build(x):
        for scale in 0.03 * 1.0913 ** np.arange(8):
            x = qdq(x, scale, 0, DType.U8)
        return x

    assert_exact(graph_of(build, (4, 256)), {"x": np.tile(np.arange(256, dtype=np.float32) * 0.03, (4, 1))})


def test_dead_channels_give_their_bias():
    codes = rng.integers(-127, 128, (16, 4)) * [1, 0, 1, 1]
    w, bias = weights(codes, [0.01, 1.0, 1e-12, 0.02]), floats([0.1, -0.7, 1.3, 0])
    graph = graph_of(lambda x: qdq(b.matmul(qdq(x, 0.03, 11), w, bias), 0.1), (9, 16))
    y = interpreter.run(assign(graph).graph, normal(9, 16))["y"]
    np.testing.assert_allclose(y[:, 1:3], np.tile([-0.7, 1.3], (9, 1)), atol=1e-6)


def test_weights_with_a_zero_point_widen_only_if_they_must():
    for zero_point, dtype in ((128, DType.I8), (100, DType.I16)):
        w = weights(np.arange(256).reshape(16, 16), 0.004, zero_point, DType.U8)
        graph = graph_of(lambda x, w=w: qdq(b.matmul(qdq(x, 0.03, 120, DType.U8), w), 0.05), (50, 16))
        assert_within_a_step(graph, normal(50, 16))
        assert nodes_of(assign(graph).graph, ops.MatMul)[0].inputs[1].dtype is dtype


@pytest.mark.parametrize(("depth", "accumulator"), [(516, DType.I32), (517, DType.I64)])
def test_an_accumulator_widens_exactly_when_it_could_wrap(depth, accumulator):
    w = weights(np.full((depth, 2), 127), [2**-7, 2**-8])
    graph = graph_of(
        lambda x: qdq(b.matmul(qdq(x, 2**-15, 0, DType.I16), w), 2**-5, 0, DType.I16), (2, depth)
    )
    machine = assert_exact(graph, {"x": np.array([[-1], [1]], np.float32).repeat(depth, 1)})
    assert nodes_of(machine, ops.MatMul)[0].dtype is accumulator
    (proof,) = assign(graph).proofs
    assert f"{8 * accumulator.itemsize}-bit" in proof and f"needs {depth - 484} bits" in proof


def test_wide_sums_with_a_scale_per_channel_round_once():
    w = weights(rng.integers(-32767, 32768, (300, 32)), 2.0 ** rng.integers(-17, -14, 32), 0, DType.I16)
    graph = graph_of(
        lambda x: qdq(b.matmul(qdq(x, 2**-13, 0, DType.I16), w), 2**-9, 0, DType.I16), (400, 300)
    )
    (node,) = nodes_of(assert_exact(graph, normal(400, 300)), integer.Requantize)
    assert node.op.pre_shift > 0


def test_a_mean_of_six_breaks_its_ties_to_even():
    graph = graph_of(lambda x: qdq(b.pool(Reduction.MEAN, qdq(x, 0.25, 5), (2, 3)), 0.25), (1, 20, 20, 4))
    assert is_all_integer(assert_exact(graph, normal(1, 20, 20, 4, scale=5)))


def test_a_chain_of_functions_is_one_exact_table():
    def build(x):
        x = qdq(x, 0.04, -3)
        return qdq(b.mul(b.mul(x, 0.5), b.add(b.map(Fn.ERF, b.div(x, 1.4142135)), 1)), 0.02, -110)

    machine = assert_exact(graph_of(build, (256,)), {"x": np.arange(-125, 131, dtype=np.float32) * 0.04})
    assert [type(node.op) for node in machine.nodes if node.inputs] == [
        ops.Quantize,
        integer.Lookup,
        ops.Dequantize,
    ]


@pytest.mark.parametrize(("fn", "by_table"), [(Fn.GELU, True), (Fn.SIGMOID, True), (Fn.FLOOR, False)])
def test_sixteen_bit_functions_are_within_a_step_or_stay_float(fn, by_table):
    graph = graph_of(lambda x: qdq(b.map(fn, qdq(x, 2.4e-4, 0, DType.I16)), 2**-13, 0, DType.I16), (2**16,))
    assert_within_a_step(graph, {"x": np.arange(-(2**15), 2**15, dtype=np.float32) * 2.4e-4})
    assert is_all_integer(assign(graph).graph) == by_table


def awkward_rows(count):
    """Flat rows, rows with one peak or one dent, and rows of every spread."""
    rows = rng.normal(0, 1, (60, count)) * np.geomspace(0.003, 4, 60)[:, None] + rng.normal(0, 1, (60, 1))
    lone = (
        np.outer(np.linspace(-16, 16, 65), np.arange(count) == 1)
        + np.where(np.arange(65) > 32, -8, 8)[:, None]
    )
    return {"x": np.concatenate([rows, lone, lone / 256 + 3]).astype(np.float32)}


WIDTHS = [(DType.I8, DType.U8), (DType.I16, DType.U8), (DType.I8, DType.I16), (DType.I16, DType.U16)]


@pytest.mark.parametrize(("source", "result"), WIDTHS)
@pytest.mark.parametrize("count", [2, 60, 200, 1000])
def test_softmax_is_within_a_step(count, source, result):
    inputs, top = awkward_rows(count), result.bounds[1]
    graph = graph_of(
        lambda x: qdq(b.softmax(qdq(x, 8 / source.bounds[1], 1, source)), 1 / top, 0, result),
        inputs["x"].shape,
    )
    assert_within_a_step(graph, inputs)
    assert is_all_integer(assign(graph).graph)


@pytest.mark.parametrize(("source", "result"), WIDTHS)
@pytest.mark.parametrize(
    ("count", "centered", "epsilon"),
    [(3, True, 1e-5), (128, True, 1e-12), (77, False, 1e-2), (4096, True, 1e-12)],
)
def test_normalization_is_within_a_step(count, centered, epsilon, source, result):
    inputs, (low, high) = awkward_rows(count), result.bounds
    gain, bias = floats(rng.uniform(-1.5, 1.5, count)), floats(rng.normal(0, 0.5, count))

    def build(x):
        x = qdq(x, 8 / source.bounds[1], -7, source)
        y = b.normalize(x, [-1], epsilon, gain, bias, centered=centered)
        return qdq(y, 10 / (high - low), (low + high) // 2, result)

    graph = graph_of(build, inputs["x"].shape)
    assert_within_a_step(graph, inputs)
    assert is_all_integer(assign(graph).graph)


def test_normalization_over_other_axes_and_after_an_unquantized_sum():
    gain = floats(rng.uniform(0.5, 1.5, (4, 1, 6)))

    def build(x):
        total = b.add(qdq(x, 0.03), qdq(b.swap_axes(x, 0, 1), 0.041, 9))
        return qdq(b.normalize(total, [2, 3], 1e-5, gain), 0.03)

    graph = graph_of(build, (4, 4, 5, 6))
    assert_within_a_step(graph, normal(4, 4, 5, 6))
    assert is_all_integer(assign(graph).graph)


def test_attention_between_quantizers_is_integer_and_its_mask_holds():
    mask = floats(np.triu(np.full((12, 12), -np.inf), 1))
    graph = graph_of(lambda x: qdq(b.attention(*[qdq(x, 0.02, 4)] * 3, 0.25, mask), 0.02, 4), (2, 12, 16))
    inputs = normal(2, 12, 16)
    assert_within_a_step(graph, inputs)
    machine = assign(graph).graph
    assert is_all_integer(machine)
    np.testing.assert_allclose(
        interpreter.run(machine, inputs)["y"][:, 0], inputs["x"][:, 0].clip(-2.64, 2.46), atol=0.011
    )


@pytest.mark.parametrize("depth", [-1e4, -1e9, -3e38])
def test_a_constant_mask_on_codes_leaves_the_other_values_whole(depth):
    mask, x = floats(np.triu(np.full((8, 8), depth), 1)), normal(8, 8)
    weighed = graph_of(lambda x: qdq(b.softmax(b.add(qdq(x, 0.03), mask)), 1 / 256, 0, DType.U8), (8, 8))
    assert_within_a_step(weighed, x)
    assert is_all_integer(assign(weighed).graph)
    given = graph_of(lambda x: b.add(qdq(x, 0.03), mask), (8, 8))
    found, expected = (interpreter.run(graph, x)["y"] for graph in (assign(given).graph, given))
    np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-4)


def test_bipolar_layers_and_a_float_final_layer_are_exact():
    def sign(x):
        step = Quantization((1.0,), (0,), -1, 0, rounding=Rounding.FLOOR)
        return b.add(b.mul(b.dequantize(b.quantize(x, DType.I8, step)), 2), 1)

    first, second = (weights(rng.choice([-1, 1], shape), 1.0) for shape in ((20, 24), (24, 10)))
    thresholds = floats(rng.integers(-3, 4, 24) * 2)
    graph = graph_of(lambda x: b.matmul(sign(b.sub(b.matmul(sign(x), first), thresholds)), second), (30, 20))
    machine = assert_exact(graph, normal(30, 20))
    assert is_all_integer(machine)
    assert len(nodes_of(machine, integer.Requantize)) == 2


def test_a_slope_for_each_channel_stays_integer():
    slopes = floats(rng.uniform(0, 0.5, 16))
    graph = graph_of(lambda x: qdq(b.map(Fn.PRELU, qdq(x, 0.03, 7), slopes), 0.0217, -40), (90, 16))
    assert_within_a_step(graph, normal(90, 16))
    assert is_all_integer(assign(graph).graph)


def test_a_gap_that_integers_cannot_follow_stays_fp32_and_is_announced():
    def build(x):
        return qdq(Builder("ratio").div(qdq(x, 0.03), b.add(qdq(b.map(Fn.ABS, x), 0.03), 1)), 0.00917)

    graph = graph_of(build, (40, 8))
    assert_within_a_step(graph, normal(40, 8))
    assert "In floating point: ratio." in assign(graph).notes


def test_a_view_before_an_output_adds_no_arithmetic():
    graph = graph_of(lambda x: b.swap_axes(qdq(b.relu(qdq(x, 0.5)), 0.25, -3), 0, 1), (4, 6))
    machine = assert_exact(graph, normal(4, 6))
    assert [type(node.op) for node in machine.nodes[-3:]] == [
        integer.Requantize,
        ops.Transpose,
        ops.Dequantize,
    ]


def test_integer_ports_keep_their_types():
    x, grid = b.input("x", (5, 8), DType.U8), Quantization.of(DType.U8, 0.5, 100)
    y = b.quantize(b.relu(b.dequantize(b.cast(x, DType.U8, grid))), DType.I8, Quantization.of(DType.I8, 1.0))
    graph = Graph("test", {"x": x}, {"y": y})
    for capabilities in (AIE, NEURON):
        machine = assert_exact(graph, {"x": rng.integers(0, 256, (5, 8))}, capabilities)
        assert machine.outputs["y"].type == y.type


def test_scales_that_no_multiplier_can_span_are_refused():
    w = weights(np.ones((4, 2)), [1e9, 1e-3])
    graph = graph_of(lambda x: qdq(b.matmul(qdq(x, 0.3), w), 0.007), (3, 4))
    with pytest.raises(Refusal, match="layer: its scales differ too much"):
        assign(graph)
