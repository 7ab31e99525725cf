"""Elementwise formulas, through the emitted C++. Many small models share each build."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from support.aie import assert_exact, graph_of, lower, random_values, requantize
from support.precision import assign, qdq
from tilewright.ir import Builder, DType, Overflow, Quantization, Rounding, ops
from tilewright.ir.ops import Fn
from tilewright.options import Options
from tilewright.passes.rewrite import name_every_node
from tilewright.runtime.aie import AieExecutor

TARGETS = ["vek280", "vek385"]
_ports = itertools.count()
b = Builder("layer")


def port(*shape, dtype=DType.I8):
    return b.input(f"x{next(_ports)}", shape, dtype)


def real(*shape, dtype=DType.I8, scale=0.03, zero_point=0):
    return b.dequantize(b.cast(port(*shape, dtype=dtype), dtype, Quantization.of(dtype, scale, zero_point)))


def lowered(*outputs):
    return assign(name_every_node(graph_of(*outputs))).graph


def kinds(program):
    assert not program.summary.host_ops
    return [layer.kind for layer in program.summary.layers]


@pytest.mark.parametrize("target", TARGETS)
def test_codes_add_multiply_and_look_up_bit_for_bit(target):
    rng = np.random.default_rng(0)
    gain = b.constant(rng.uniform(-1.5, 1.5, 21), DType.F32)
    positions = b.constant(rng.normal(0, 1, (50, 40)), DType.F32)
    wide = {"dtype": DType.I16, "scale": 2e-4}
    program = assert_exact(
        lowered(
            qdq(b.relu(b.add(real(9, 24), real(9, 24, dtype=DType.U8, zero_point=99))), 0.05, -7),
            qdq(b.sub(real(2, 5, 33, **wide), real(2, 1, 33)), 3e-4, 30000, DType.U16),
            qdq(b.mul(real(3, 6, 16, zero_point=5), real(3, 6, 1, zero_point=-9)), 0.07, 120, DType.U8),
            qdq(b.mul(real(1, 5, **wide), real(1, 5, **wide)), 1e-3, 0, DType.I16),
            qdq(b.mul(real(7, 21), gain), 0.02),
            qdq(b.add(real(3, 50, 40), positions), 0.04),
            qdq(b.map(Fn.GELU, real(5, 48, zero_point=11)), 0.02, -100),
            qdq(b.map(Fn.SOFTPLUS, real(4, 7, dtype=DType.U8, zero_point=128)), 1e-4, 0, DType.U16),
            qdq(b.map(Fn.SILU, real(40, 64, **wide)), 2e-4, 0, DType.I16),
            qdq(b.map(Fn.TANH, real(6, 16, dtype=DType.U16, scale=1e-4, zero_point=30000)), 1 / 128),
            qdq(b.mul(real(4, 20), 3.0), 0.03, low=-32, high=31, overflow=Overflow.WRAP),
        ),
        target,
    )
    assert {"add", "mul", "table", "convert"} == set(kinds(program))


def test_every_rounding_mode_from_integers_and_from_floats():
    ties = np.resize(np.arange(-40, 40) / 4, (2, 4, 32)).astype(np.float32)
    x, floats = port(4, 32, dtype=DType.I32), b.map(Fn.NEG, port(4, 32, dtype=DType.F32))
    outputs = [requantize(b, [(x, 3)], shift=2, rounding=mode) for mode in Rounding]
    grids = [Quantization((1.0,), (3,), -8, 7, rounding=mode) for mode in Rounding]
    graph = graph_of(
        *outputs, *(b.quantize(b.map(Fn.NEG, floats.inputs[0]), DType.I8, grid) for grid in grids)
    )
    assert_exact(graph, inputs=dict(zip(graph.inputs, [(4 * ties).astype(np.int32), ties], strict=True)))


def test_a_stored_float_is_divided_by_a_free_scale_to_the_last_bit():
    scales = np.random.default_rng(3).uniform(1e-3, 3, 32).astype(np.float32)
    ties = (np.arange(-32000, 32000, 1000, dtype=np.float32)[:, None] + 0.5) * scales
    x = np.stack([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
    x[0, :2] = [[3e38], [-1e-20]]
    assert (np.rint(ties / scales) != np.rint(ties * (1 / scales))).any()
    stored = b.map(Fn.NEG, port(64, 32, dtype=DType.F32))
    codes = b.quantize(stored, DType.I16, Quantization.of(DType.I16, scales, 0, axis=1))
    graph = graph_of(stored, b.map(Fn.MIN, b.cast(codes, DType.I16), 32000))
    assert_exact(graph, inputs=dict.fromkeys(graph.inputs, x))


UNARY = list(Fn)[: list(Fn).index(Fn.NOT)]
POSITIVE = (Fn.SQRT, Fn.RSQRT, Fn.LOG)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "target"), [(DType.F32, "vek385"), (DType.BF16, "vek280")])
def test_float_functions_are_accurate_to_their_type(dtype, target):
    signed, positive, other = (port(6, 37, dtype=dtype) for _ in range(3))
    graph = graph_of(
        *(b.map(fn, positive if fn in POSITIVE else signed) for fn in UNARY),
        b.div(signed, positive),
        b.map(Fn.POW, positive, other),
        b.map(Fn.POW, signed, 3),
        b.map(Fn.PRELU, b.clip(b.mul(signed, other), -1, 2), 0.25),
        b.map(Fn.WHERE, b.map(Fn.LESS, signed, other), signed, 5),
    )
    rng = np.random.default_rng(1)
    values = {node: random_values(rng, dtype, (2, 6, 37)) for node in (signed, other)}
    values[signed] = dtype.store(values[signed] * np.array([3, 0.01]).reshape(2, 1, 1))
    values[positive] = dtype.store(np.exp(rng.normal(0, 1.5, (2, 6, 37))))
    assert_exact(graph, target, inputs={node.op.port: data for node, data in values.items()})


def test_float_functions_keep_their_limits():
    x = port(1, 16, dtype=DType.F32)
    extremes = [-3e38, -1e20, -200, -88, -30, -1e-20, 0, 1e-20, 30, 87, 89, 200, 1e20, 3e38, 1, -1]
    saturating = (Fn.SIGMOID, Fn.TANH, Fn.ERF)
    linear = [b.clip(b.map(fn, x), None, 50) for fn in (Fn.EXP, Fn.SOFTPLUS, Fn.GELU, Fn.GELU_TANH, Fn.SILU)]
    graph = graph_of(*(b.map(fn, x) for fn in saturating), *linear)
    assert_exact(graph, inputs={x.op.port: np.array([[extremes]], np.float32)})


@pytest.mark.slow
def test_whole_quotients_and_roots_are_not_truncated_to_the_number_below():
    x, y, square, base, exponent = (port(8, 32, dtype=DType.F32) for _ in range(5))
    whole, divisors = np.random.default_rng(0).integers(1, 2000, (2, 1, 8, 32)).astype(np.float32)
    products, squares = whole * divisors, whole * whole
    products[0, 0], squares[0, 0, 0], divisors[0, 1, :2] = -products[0, 0], 0, (np.inf, 3e38)
    products[0, 2], products[0, 3] = (
        (whole[0, 2] + 0.5) * divisors[0, 2],
        (whole[0, 3] + 5e6) * divisors[0, 3],
    )
    powers = [
        (5, 4),
        (3, 15),
        (10, 10),
        (-7, 3),
        (2, 126),
        (-1, 16777215),
        (-1, 1e10),
        (0, 0),
        (7, 0.5),
        (2, -3),
    ]
    bases, exponents = (np.resize(np.float32(each), (1, 8, 32)) for each in zip(*powers, strict=True))
    graph = graph_of(
        b.map(Fn.FLOOR, b.div(x, y)),
        b.map(Fn.CEIL, b.transpose(b.div(x, b.map(Fn.MIN, y, 2000)), (1, 0))),
        b.map(Fn.MAX, b.cast(b.map(Fn.SQRT, square), DType.I32), 0),
        b.map(Fn.MAX, b.cast(b.map(Fn.ROUND, b.div(x, b.map(Fn.MIN, y, 2001))), DType.I32), 0),
        b.map(Fn.MAX, b.cast(b.map(Fn.POW, base, exponent), DType.I32, saturate=True), -999),
    )
    values = {x: products, y: divisors, square: squares, base: bases, exponent: exponents}
    inputs = {node.op.port: data for node, data in values.items()}
    assert_exact(graph, inputs=inputs, optimize="tiles")


@pytest.mark.slow
def test_roots_logarithms_and_casts_of_extremes():
    x, huge, modest = (port(1, 16, dtype=DType.F32) for _ in range(3))
    types = DType.I8, DType.U8, DType.I16, DType.U16, DType.I32
    casts = [b.cast(b.map(Fn.NEG, huge), dtype, saturate=True) for dtype in types]
    casts += [b.cast(b.map(Fn.NEG, modest), dtype) for dtype in types]
    graph = graph_of(
        *(b.map(fn, x) for fn in POSITIVE), *(b.map(Fn.MAX, y, y.dtype.bounds[0] + 1) for y in casts)
    )
    values = {
        x: [0, np.inf, 4, -1, -np.inf, np.nan],
        huge: [3e9, -3e9, 2**31, -(2**31), 128 - 2**31, np.inf, -np.inf, np.nan, -300.7, 1.5, -4e4, -7e4],
        modest: [1.5, -1.5, -300.7, 129, -4e4, 7e4],
    }
    inputs = {node.op.port: np.resize(np.float32(data), (1, 1, 16)) for node, data in values.items()}
    assert not assert_exact(graph, inputs=inputs, optimize="tiles").summary.host_ops


def test_sine_and_cosine_are_right_up_to_their_limit_and_nan_beyond():
    peaks, far = np.arange(2048) * np.pi / 2, np.linspace(-(2**20) + 1, 2**20 - 1, 2048)
    beyond = np.geomspace(2**20, 3e38, 2048) * np.resize([1, -1], 2048)
    angles, x = np.float32([peaks, far, beyond]), port(128, 16, dtype=DType.F32)
    program = lower(graph_of(b.map(Fn.SIN, x), b.map(Fn.COS, x)), optimize="tiles")
    found = AieExecutor(program, Options(target="vek280")).run({x.op.port: angles.reshape(3, 128, 16)}, 3)
    for name, function in (("y0", np.sin), ("y1", np.cos)):
        values = found[name].reshape(3, -1)
        np.testing.assert_allclose(values[:2], function(np.float64(angles[:2])), rtol=0, atol=2e-6)
        assert np.abs(values[:2]).max() == 1
        assert np.isnan(values[2]).all()


def test_conversions_between_precisions_run_on_the_array():
    def between(convert, dtype):
        """A conversion that the host cannot take, as there is work before and after it."""
        result = convert(b.map(Fn.MAX, port(5, 40, dtype=dtype), -100))
        return b.map(Fn.MIN, result, 90) if result.dtype.itemsize > 1 else result

    grid = Quantization.of(DType.I16, 2.0**-9, 77)
    graph = graph_of(
        between(lambda x: b.dequantize(b.cast(x, DType.I16, grid), DType.BF16), DType.I8),
        between(lambda x: b.quantize(x, DType.I16, grid), DType.BF16),
        between(lambda x: b.cast(b.mul(x, 50), DType.I32), DType.F32),
        between(lambda x: b.cast(x, DType.F32), DType.I32),
        between(lambda x: b.cast(b.mul(x, 512), DType.F8E4M3FN, saturate=True), DType.BF16),
    )
    assert len(kinds(assert_exact(graph, "vek385"))) == 5


def test_a_large_broadcast_is_spread_over_tiles_and_time():
    bias = b.constant(np.random.default_rng(2).normal(0, 1, (70, 1)), DType.F32)
    scaled = qdq(b.mul(real(2, 300, 72), real(2, 1, 72)), 0.1)
    logarithm = b.map(Fn.LOG, b.map(Fn.ABS, b.add(port(3, 70, 50, dtype=DType.F32), bias)))
    program = assert_exact(lowered(scaled, logarithm), calls=1)
    assert not any(isinstance(node.op, ops.Broadcast) for node in program.graph.nodes)


@pytest.mark.slow
def test_a_formula_of_many_constants_gets_a_stack_that_holds_their_spills():
    y = port(2, 16, dtype=DType.F32)
    for n in range(20):
        y = b.map(Fn.MAX, b.add(y, n + 0.5), -n - 1)
    program = lower(graph_of(y), optimize="tiles", optlevel=1)
    executor = AieExecutor(program, Options(target="vek280"))
    assert not any("stack" in warning for warning in executor.profile(1).warnings)

    (kernel,) = executor.netlist.kernels
    small = program.sources["src/graph.h"].replace(f", {kernel.stack_bytes}, ", ", 2048, ")
    cramped = replace(program, sources={**program.sources, "src/graph.h": small})
    warnings = AieExecutor(cramped, Options(target="vek280")).profile(1).warnings
    assert any("and it has 2,048" in warning for warning in warnings)
