"""An LSTM or a GRU as one looped kernel."""

import numpy as np
import pytest

import tilewright
from tests.support.aie import assert_exact, graph_of
from tilewright.frontends.lowerings import recurrent
from tilewright.ir import Builder, DType, interpreter
from tilewright.ir.ops import Fn
from tilewright.ir.ops.recurrent import IntegerRecurrent, Recurrent
from tilewright.passes.cells import with_whole_cells
from tilewright.passes.loops import without_idle_slots
from tilewright.passes.rewrite import expand, rewrite


def model(cell, steps=5, units=12, *, keep=-1, start=0, reverse=False, gate=Fn.SIGMOID, reset_after=True):
    rng, b, parts = np.random.default_rng(0), Builder("rnn"), 4 if cell == "lstm" else 3

    def weights(*shape):
        return b.constant(rng.uniform(-0.4, 0.4, shape), DType.F32)

    x = b.input("x", (2, steps, 3))
    drive = b.swap_axes(b.matmul(x, weights(3, parts * units), weights(parts * units)), 0, 1)
    functions = (lambda x: b.map(gate, x)), (lambda x: b.map(Fn.TANH, x))
    states, first = weights(units, parts * units), b.constant(np.full(units, start), DType.F32)
    if cell == "lstm":
        step, state = recurrent.lstm_cell(b, states, "iofc", *functions, functions[1]), (first, first)
    else:
        bias = weights(parts * units)
        step, state = recurrent.gru_cell(b, states, bias, *functions, reset_after=reset_after), (first,)
    outputs, _ = recurrent.recur(b, step, drive, state, reverse=reverse)
    last = b.reshape(b.slice_axis(outputs, 0, keep % steps, keep % steps + 1), (2, units))
    return graph_of(b.matmul(last, weights(units, 2)))


def fused(graph):
    return with_whole_cells(without_idle_slots(graph))


def samples(steps):
    return np.random.default_rng(1).standard_normal((32, steps, 3)).astype(np.float32)


@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_the_op_and_its_expansion_equal_the_loop(cell):
    graph, inputs = model(cell), {"x": samples(5)[:2]}
    whole = fused(graph)
    assert any(isinstance(node.op, Recurrent) for node in whole.nodes)
    for form in (whole, rewrite(whole, [expand(Recurrent)])):
        np.testing.assert_allclose(
            interpreter.run(form, inputs)["y0"], interpreter.run(graph, inputs)["y0"], atol=1e-6
        )


@pytest.mark.parametrize(
    "change", [{"keep": 3}, {"start": 0.5}, {"reverse": True}, {"gate": Fn.TANH}, {"reset_after": False}]
)
def test_other_loops_are_left_alone(change):
    assert not any(isinstance(node.op, Recurrent) for node in fused(model("gru", **change)).nodes)


@pytest.mark.parametrize(
    ("cell", "units", "target", "options"), [("lstm", 40, "vek280", {"copies": 1}), ("gru", 12, "vek385", {})]
)
def test_the_kernel_is_exact_and_close_to_the_source(cell, units, target, options):
    source, data = model(cell, 30, units), samples(30)
    artifact = tilewright.compile(source, target=target, calibrate=data, optlevel=1, **options)
    assert any(isinstance(node.op, IntegerRecurrent) for node in artifact.program.graph.nodes)
    assert artifact.source.losses["y0"].sqnr_db > 25
    inputs = {"x": data[:4].reshape(2, 2, 30, 3)}
    assert_exact(artifact.program.graph, target, inputs=inputs, optlevel=1, **options)
    assert tilewright.check(artifact, source, data[:8]).passed


def test_the_code_does_not_grow_with_the_steps():
    def kernel(steps):
        artifact = tilewright.compile(
            model("lstm", steps), target="vek280", calibrate=samples(steps), copies=2
        )
        return artifact.program.sources["src/kernels/network_0.cpp"]

    assert kernel(20).replace("kSteps = 20", "kSteps = 200") == kernel(200)


def test_a_budget_keeps_the_loop_at_the_batch_that_it_chooses():
    artifact = tilewright.compile(
        model("gru"), target="vek280", calibrate=samples(5), io="stream", min_rate=6e6
    )
    assert artifact.options.batch > 2
    assert any(isinstance(node.op, IntegerRecurrent) for node in artifact.program.graph.nodes)
