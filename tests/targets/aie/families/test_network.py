"""Whole networks on a tile, against the interpreter."""

import numpy as np
import pytest

from tests.support.aie import assert_exact, dense, graph_of, lower, random_values, requantize
from tests.support.precision import assign
from tilewright import Refusal
from tilewright.ir import Builder, DType, Quantization, Rounding, interpreter, ops
from tilewright.ir.ops import Reduction
from tilewright.ir.ops.integer import Lookup, Product, Requantize
from tilewright.passes.rewrite import name_every_node
from tilewright.targets.aie.families.network.scaling import with_short_factors


def set_network(rng, batch):
    """A mask, pooling that is spread back over the set, constant senders, a join and a window."""
    b = Builder("set")
    x = b.input("x", (batch, 6, 11), DType.I8)
    table = b.constant(random_values(rng, DType.U8, 256))
    mask = b.apply(Lookup(DType.U8, Quantization.of(DType.U8, 1)), b.slice_axis(x, 2, 3, 4), table)
    masked = b.apply(Product((-3, 5)), dense(rng, x, 20, "phi", relu=True), mask)
    h = requantize(b, [(masked, rng.integers(90, 300, 20))], shift=15, zero_point=-7)
    mean = requantize(b, [(b.reduce(Reduction.SUM, h, [1]), 70_000)], DType.I16, shift=14)
    most, least = (b.reduce(kind, h, [1]) for kind in (Reduction.MAX, Reduction.MIN))
    h = requantize(b, [(h, 900), (mean, 21)], shift=10, offset=77, rounding=Rounding.FLOOR)
    h = requantize(b, [(h, 5), (requantize(b, [(most, 3), (least, -2)], shift=2), 3)], shift=3)
    sent = b.swap_axes(
        dense(rng, b.swap_axes(b.concat([h, b.cast(x, DType.I8, h.quant)], 2), 1, 2), 9, "senders"), 1, 2
    )
    return graph_of(dense(rng, b.slice_axis(dense(rng, sent, 8, "rho"), 1, 2, 7), 5, "head"))


@pytest.mark.parametrize(("target", "tiles"), [("vek280", 4), ("vek385", 2)])
def test_a_set_network_is_exact_in_copies_and_stages(target, tiles):
    program = assert_exact(set_network(np.random.default_rng(0), 6), target, copies=2, max_tiles=tiles)
    assert [layer.kind for layer in program.summary.layers] == ["network"] * (tiles // 2)
    assert program.summary.usage[0].used == tiles


def test_a_padded_convolution_is_a_band_of_a_matrix():
    rng, b = np.random.default_rng(1), Builder("conv")
    x = b.input("x", (4, 7, 5, 2), DType.U8)
    window = ops.Window((3, 2), (2, 1), ((1, 1), (0, 1)), (1, 1))
    weights = b.constant(random_values(rng, DType.I8, (3, 2, 2, 3)))
    sums = b.apply(ops.Conv(DType.I32, window, fill=9), x, weights, b.constant([5, -900, 70], DType.I32))
    codes = requantize(b, [(sums, [30, 50, 70])], DType.I16, shift=9)
    assert_exact(graph_of(dense(rng, b.reshape(codes, (4, -1)), 3)), copies=1)


@pytest.mark.parametrize(
    ("build", "options", "words"),
    [
        (lambda b, x: [b.reduce(Reduction.MAX, x, [2])], {"copies": 2}, "a whole set"),
        (lambda b, x: [x, requantize(b, [(x, 3)], shift=2)], {"copies": 2}, "several outputs"),
        (lambda b, x: [x], {"copies": 3}, "--batch 3"),
        (lambda b, x: [x], {"copies": 4, "region": (5, 0, 3, 1)}, "more tiles"),
        (lambda b, x: [x], {"copies": 1, "region": (36, 0, 3, 1)}, "reaches beyond"),
    ],
)
def test_what_cannot_be_copied_is_refused(build, options, words):
    b = Builder("odd")
    x = dense(np.random.default_rng(2), b.input("x", (4, 3, 8), DType.I8), 8)
    with pytest.raises(Refusal, match=words):
        lower(graph_of(*build(b, x)), **options)


@pytest.mark.parametrize(("scale", "is_shortened"), [(0.03, True), (0.25, False)])
def test_short_factors_keep_the_contract_and_leave_powers_of_two_exact(scale, is_shortened):
    rng, b = np.random.default_rng(3), Builder("dense")
    x = b.input("x", (500, 24), DType.I8)
    sums = b.apply(ops.MatMul(DType.I32), x, b.constant(random_values(rng, DType.I8, (24, 16))))
    op = Requantize(DType.I8, Quantization.of(DType.I8, scale, -5), 39, -128, 127, -5)
    multipliers = b.constant(rng.integers(2**30, 2**31, 16), DType.I32)
    graph = graph_of(b.apply(op, b.constant(0, DType.I32), sums, multipliers))
    shorter, inputs = with_short_factors(graph), {"x": random_values(rng, DType.I8, x.shape)}
    assert (shorter is not graph) == is_shortened
    before, after = (interpreter.run(each, inputs)["y0"].astype(int) for each in (graph, shorter))
    assert {-128, 127} <= set(before.ravel())
    assert np.abs(before - after).max() <= 1
    assert np.mean(before == after) >= 0.99


def test_rectified_sums_are_shortened_without_a_sign():
    """The least gain is so small that a sign would cost too many codes."""
    rng, b = np.random.default_rng(3), Builder("dense")
    x = b.input("x", (64, 64), DType.I8)
    sums = b.apply(ops.MatMul(DType.I32), x, b.constant(random_values(rng, DType.I8, (64, 16))))
    op = Requantize(DType.U8, Quantization.of(DType.U8, 0.03), 39, 0, 255)
    multipliers = b.constant([2**28 + 2**20, *rng.integers(2**30, 2**31, 15)], DType.I32)
    graph = graph_of(b.apply(op, b.constant(0, DType.I32), sums, multipliers))
    shorter, inputs = with_short_factors(graph), {"x": random_values(rng, DType.I8, x.shape)}
    assert DType.U16 in {node.dtype for node in shorter.nodes}
    before, after = (interpreter.run(each, inputs)["y0"].astype(int) for each in (graph, shorter))
    assert {0, 255} <= set(before.ravel())
    assert np.abs(before - after).max() <= 1 and np.mean(before == after) >= 0.99


def test_a_sum_of_squares_stays_in_codes():
    b = Builder("score")
    x = b.input("x", (4, 10), DType.I16)
    values = b.dequantize(b.cast(x, DType.I16, Quantization.of(DType.I16, 0.003, 7)))
    graph = graph_of(b.reduce(Reduction.MEAN, b.mul(values, values), [1]))
    inputs = {"x": random_values(np.random.default_rng(4), DType.I16, x.shape)}
    in_codes = lower(graph, copies=1).graph
    assert sum(node.dtype.is_float for node in in_codes.nodes) == 1
    np.testing.assert_allclose(
        *(interpreter.run(each, inputs)["y0"] for each in (graph, in_codes)), rtol=1e-6
    )


@pytest.mark.parametrize(("target", "rows", "count"), [("vek280", 6, 13), ("vek385", 16, 24)])
def test_softmax_and_norms_work_in_panels(target, rows, count):
    """Two heads. With 6 rows the last group of blocks is not full, and with 13 columns the last panel."""
    rng, b = np.random.default_rng(3), Builder("rows")
    x = b.input("x", (2, rows, 2 * count), DType.F32)
    gain, bias = (b.constant(rng.normal(size=2 * count), DType.F32) for _ in range(2))
    h = b.matmul(x, b.constant(rng.normal(size=(2 * count, 2 * count)), DType.F32))
    h = b.normalize(b.normalize(h, [-1], 1e-5, gain, bias), [-1], 1e-5, gain, centered=False)
    width = -(-count // 8) * 8
    h = b.matmul(h, b.constant(rng.normal(size=(2 * count, 2 * width)) / 4, DType.F32))
    heads = b.slice_axis(b.transpose(b.reshape(h, (2, rows, 2, width)), (0, 2, 1, 3)), 3, 0, count)
    shares = b.reshape(b.transpose(b.softmax(heads), (0, 2, 1, 3)), (2, rows, 2 * count))
    y = b.matmul(shares, b.constant(rng.normal(size=(2 * count, 8)), DType.F32))
    graph = name_every_node(graph_of(y))
    calls = [{"x": rng.standard_normal(x.shape, np.float32)}]
    program = assert_exact(assign(graph, calibration=calls, quantize="int8").graph, target, copies=1)
    code = "".join(text for path, text in program.sources.items() if path.endswith(".cpp"))
    assert (code.count("tw::net::normalize<"), code.count("tw::net::softmax<")) == (2, 1)
