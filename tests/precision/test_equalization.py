"""Equalization of channels across layers."""

import numpy as np
import pytest

from support.graphs import graph_of
from support.precision import AIE, NEURON, assign, dense, results, spread_sqnr
from tilewright.ir import Builder, DType, ops
from tilewright.ir.ops import Fn
from tilewright.passes.rewrite import name_every_node
from tilewright.precision import to_integers
from tilewright.precision.analysis import weights
from tilewright.precision.calibration.equalization import equalized
from tilewright.precision.calibration.ranges import Observed, observe

SIZES = np.geomspace(0.005, 1, 8)
b = Builder("between")


def conv(name, x, size, groups=1, rows=1.0, columns=1.0):
    rng, depth = np.random.default_rng(list(name.encode())), x.shape[-1] // groups
    matrix = rng.normal(0, (size * size * depth) ** -0.5, (size, size, depth, 8))
    matrix = matrix * weights.by_input(matrix, rows * np.ones(x.shape[-1])) * columns
    operands = (b.constant(values, DType.F32) for values in (matrix, rng.normal(0, 0.2, 8) * columns))
    return Builder(name).conv(x, *operands, pads=[(size // 2,) * 2] * 2, groups=groups)


def separable(between, groups=8):
    def build(x):
        x = between(conv("expand", x, 1, columns=SIZES))
        x = between(conv("depthwise", x, 3, groups, rows=1 / SIZES, columns=SIZES[::-1]))
        return conv("project", x, 1, rows=1 / SIZES[::-1])

    return name_every_node(graph_of(build, (4, 6, 6, 4)))


def images(seed):
    return [{"x": np.random.default_rng(seed).normal(size=(4, 6, 6, 4)).astype(np.float32)}]


BETWEEN = {
    "relu": b.relu,
    "capped relu": lambda x: b.clip(x, 0, 2),
    "leaky relu": lambda x: b.map(Fn.PRELU, x, 0.1),
    "pool": lambda x: b.pool(ops.Reduction.MAX, b.relu(x), (2, 2)),
}


@pytest.mark.parametrize(("kind", "groups"), [*((kind, 8) for kind in BETWEEN), ("relu", 2)])
def test_equalizing_keeps_the_function_and_saves_small_channels(kind, groups, monkeypatch):
    source, calls = separable(BETWEEN[kind], groups), images(0)
    evened = equalized(source, observe(source, calls), 8)
    np.testing.assert_allclose(results(evened, images(1)), results(source, images(1)), atol=1e-4)

    def accuracy(capabilities):
        return spread_sqnr(assign(source, capabilities, calls, quantize="int8").graph, source, images(1))

    assert min(map(accuracy, (AIE, NEURON))) > 25
    monkeypatch.setattr(to_integers, "equalized", lambda graph, *_: graph)
    assert accuracy(AIE) < 15


def test_a_residual_stream_is_equalized_as_a_whole():
    def build(x):
        x = dense("stem", x, 8, columns=SIZES)
        branch = dense("up", b.relu(dense("down", x, 8, rows=1 / SIZES)), 8, columns=SIZES)
        return dense("head", b.relu(b.add(x, branch)), 4, rows=1 / SIZES)

    source = name_every_node(graph_of(build, (4, 6, 6, 4)))
    assert spread_sqnr(assign(source, AIE, images(0), quantize="int8").graph, source, images(1)) > 25


@pytest.mark.parametrize("between", [lambda x: b.map(Fn.TANH, x), lambda x: b.clip(x, 0.1), b.softmax])
def test_a_step_that_does_not_commute_is_left_alone(between):
    source = separable(between)
    assert equalized(source, observe(source, images(0)), 8) is source


def test_a_smooth_channel_is_not_given_the_long_tail_of_a_spiky_one():
    rng = np.random.default_rng(0)
    x = np.stack([rng.uniform(1, 2, (4, 32, 32)), rng.standard_t(2, (4, 32, 32))], -1).astype(np.float32)

    def build(x):
        hidden = b.relu(Builder("first").matmul(x, b.constant(np.eye(2), DType.F32)))
        return Builder("second").matmul(hidden, b.constant([[30, -30], [1, 1]], DType.F32))

    source = graph_of(build, x.shape)
    evened = equalized(source, observe(source, [{"x": x}]), 8)
    hidden = observe(evened, [{"x": x}])[evened.outputs["y"].inputs[0]].channels
    assert hidden.peak[0] > 0.6 * hidden.peak[1]


def test_equalized_channels_have_room_for_what_each_may_yet_reach():
    values = np.random.default_rng(0).exponential(size=(2, 32, 1, 512)).astype(np.float32)
    seen, fresh = values / values[0].max(0)
    observed = Observed()
    observed.add(seen)
    assert (fresh > 1).mean() > 0.02
    assert (fresh > observed.best_range(255, symmetric=False)[1]).mean() < 0.002
