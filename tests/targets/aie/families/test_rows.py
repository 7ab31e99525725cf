"""Softmax, normalization and reductions, through the emitted C++. Many small models share each build."""

import itertools

import numpy as np
import pytest

from support.aie import assert_exact, graph_of, lower, random_values
from support.precision import assign, qdq
from tilewright.ir import Builder, DType, Quantization, interpreter
from tilewright.ir.ops import Fn, Reduction
from tilewright.passes.rewrite import name_every_node

TARGETS = ["vek280", "vek385"]
WIDE = {"dtype": DType.I16, "scale": 3e-4}
_ports = itertools.count()
b = Builder("layer")


def port(*shape, dtype):
    return b.input(f"x{next(_ports)}", shape, dtype)


def real(*shape, dtype=DType.I8, scale=0.05, zero_point=0):
    return b.dequantize(b.cast(port(*shape, dtype=dtype), dtype, Quantization.of(dtype, scale, zero_point)))


def norm(x, *, centered=True, epsilon=1e-5):
    rng = np.random.default_rng(x.type.size)
    gain, bias = (b.constant(rng.normal(mean, 0.3, x.shape[-1]), x.dtype) for mean in (1, 0))
    return b.normalize(x, [-1], epsilon, gain, bias, centered=centered)


def check(outputs, target, kind, *, assigned=True, **options):
    """Three calls: random rows, rows that barely vary, and rows of the types' extremes."""
    graph = graph_of(*outputs)
    graph = assign(name_every_node(graph)).graph if assigned else graph
    rng, inputs = np.random.default_rng(0), {}
    for name, node in graph.inputs.items():
        values = inputs[name] = random_values(rng, node.dtype, (3, *node.shape))
        if node.dtype.is_integer:
            values[1] = 100 + (rng.random(node.shape) < 0.05)
            values[2] = rng.choice(node.dtype.bounds, node.shape)
    summary = assert_exact(graph, target, inputs=inputs, **options).summary
    assert not summary.host_ops
    assert {layer.kind for layer in summary.layers} == {kind}


@pytest.mark.parametrize("target", TARGETS)
def test_integer_softmax_equals_the_interpreter(target):
    outputs = [
        qdq(b.softmax(real(1, 5)), 1 / 256, -128),
        qdq(b.softmax(real(2, 19, 64, dtype=DType.U8, zero_point=7)), 0.002, 0, DType.U8),
        qdq(b.softmax(real(6, 50, **WIDE)), 1 / 255, 0, DType.U8),
        qdq(b.softmax(real(3, 1000)), 1 / 256, -128),
        qdq(b.softmax(real(5, 40, **WIDE)), 1 / 65535, 0, DType.U16),
    ]
    check(outputs, target, "softmax")


@pytest.mark.parametrize("target", TARGETS)
def test_integer_normalization_equals_the_interpreter(target):
    outputs = [
        qdq(norm(real(2, 17, 128, zero_point=-20)), 0.03, 4),
        qdq(norm(real(3, 21, dtype=DType.U8, zero_point=130), centered=False), 0.03, 128, DType.U8),
        qdq(norm(real(5, 48, **WIDE), epsilon=1e-12), 2e-4, 0, DType.I16),
        qdq(norm(real(2, 2000, dtype=DType.U16, scale=1e-4, zero_point=9), centered=False), 0.04),
        qdq(norm(real(4, 10, scale=1e-4), epsilon=1e-3), 0.01),
    ]
    check(outputs, target, "norm")


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.slow
def test_bytes_are_normalized_four_rows_at_a_time(target):
    unsigned = {"dtype": DType.U8, "zero_point": 130}
    outputs = [
        qdq(norm(real(4, 64)), 0.03),
        qdq(norm(real(12, 41, **unsigned), centered=False), 0.03, 128, DType.U8),
        qdq(norm(real(32, 90, **unsigned)), 2e-4, 0, DType.I16),
    ]
    check(outputs, target, "norm", optimize="tiles")


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "target"), [(DType.BF16, "vek385"), (DType.F32, "vek280")])
def test_float_softmax_and_normalization(dtype, target):
    scores = b.mul(port(18, 21, dtype=dtype), 8)
    mask = b.constant(np.triu(np.full((18, 21), -np.inf), 1), dtype)
    graph = graph_of(
        b.softmax(port(1, 5, dtype=dtype)),
        b.softmax(b.add(scores, mask)),
        b.normalize(b.add(port(7, 100, dtype=dtype), 3), [-1], 1e-5),
        b.relu(norm(wide := port(2, 16, 32, dtype=dtype), centered=False)),
        b.normalize(level := port(8, 41, dtype=dtype), [-1], 1e-12),
    )
    rng = np.random.default_rng(0)
    inputs = {name: random_values(rng, dtype, (2, *x.shape)) for name, x in graph.inputs.items()}
    # Rows that do not vary, and two whose variance overflows.
    inputs[level.op.port][0, 1:] = np.array([1, 2, 4, 7, 13, 14, 15])[:, None]
    inputs[level.op.port][1, 0] *= 1e25
    inputs[wide.op.port][1, 0, 0, 0] = float(dtype.bounds[0])
    assert not assert_exact(graph, target, inputs=inputs).summary.host_ops


@pytest.mark.parametrize("target", TARGETS)
def test_reductions(target):
    outputs = [
        qdq(b.reduce(Reduction.MEAN, real(2, 7, 7, 24, zero_point=-128), [1, 2]), 0.04, -128),
        qdq(b.reduce(Reduction.SUM, real(5, 37, **WIDE), [1]), 0.5),
        qdq(b.reduce(Reduction.MEAN, real(1, 48, 48, 8), [1, 2]), 0.01),
        b.reduce(Reduction.MAX, port(3, 9, 5, 20, dtype=DType.U8), [1]),
        b.reduce(Reduction.MIN, port(20, 3, dtype=DType.I16), [1]),
        b.reduce(Reduction.MEAN, port(4, 6, 33, dtype=DType.F32), [0, 2]),
        b.reduce(Reduction.MAX, port(6, 50, dtype=DType.BF16), [1]),
        b.reduce(Reduction.SUM, port(2, 10, 16, dtype=DType.BF16), [1]),
    ]
    check(outputs, target, "reduce")


def test_reductions_of_a_prime_number_of_values():
    graph = graph_of(
        b.reduce(Reduction.MEAN, b.add(port(1031, 5, dtype=DType.F32), 1), [0]),
        b.reduce(Reduction.SUM, port(2, 14341, dtype=DType.I16), [1]),
        b.reduce(Reduction.MAX, port(1801, 8, dtype=DType.I8), [0]),
    )
    inputs = {n: random_values(np.random.default_rng(0), x.dtype, x.shape) for n, x in graph.inputs.items()}
    program = assert_exact(
        graph, inputs={n: x[None] for n, x in inputs.items()}, optimize="tiles", optlevel=1
    )
    assert not program.summary.host_ops
    rewritten = interpreter.run(program.graph, inputs)
    for name, expected in interpreter.run(graph, inputs).items():
        np.testing.assert_allclose(
            rewritten[name], expected, 2.0**-18 * (expected.dtype.kind == "f"), strict=True
        )


def test_a_row_of_floats_too_long_for_a_tile_is_taken_in_stages():
    program = lower(graph_of(b.normalize(port(2, 20000, dtype=DType.F32), [-1], 1e-5)), optlevel=1)
    assert "reduce" in {layer.kind for layer in program.summary.layers}
    assert not program.summary.host_ops


def test_rows_past_the_last_are_cleared_with_no_mask_as_large_as_the_tensor():
    sizes = b.map(Fn.SQRT, b.reduce(Reduction.SUM, port(2999, 2, dtype=DType.F32), [1]))
    assert [layer.kind for layer in lower(graph_of(sizes), optimize="tiles").summary.layers] == ["reduce"]
    # The product reads rows beyond the 1,009th, where the logarithm of the padding is infinite.
    logarithms = b.map(Fn.LOG, b.map(Fn.ABS, port(1009, 24, dtype=DType.BF16)))
    weights = b.constant(np.full((1009, 8), 2.0**-10), DType.BF16)
    assert_exact(graph_of(b.matmul(b.transpose(logarithms, (1, 0)), weights)), optimize="tiles", optlevel=1)
