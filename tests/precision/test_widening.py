"""A loss is never silent: layers that would ruin the outputs are widened, or a warning's remedy works."""

import re

import numpy as np
import pytest

from support.graphs import graph_of
from support.precision import AIE, NEURON, assign, dense, nodes_of, results, spread_sqnr
from tilewright.errors import Refusal
from tilewright.ir import Builder, DType, ops
from tilewright.ir.ops import Fn
from tilewright.passes.rewrite import name_every_node

TARGETS = pytest.mark.parametrize("capabilities", [AIE, NEURON], ids=["aie", "neuron"])
b = Builder("last")


def samples(count, rows=64, seed=1):
    return [{"x": x} for x in np.random.default_rng(seed).normal(size=(count, rows, 8)).astype(np.float32)]


def ruined(last=lambda x: x, offset=300.0):
    """Between two layers, one channel has an offset that the second takes off again."""

    def build(x):
        shift = np.where(np.arange(16) == 0, offset, 0)
        x = Builder("relu0").relu(dense("fc0", x, 16))
        x = Builder("fc1").add(dense("fc1", x, 16), b.constant(shift, DType.F32))
        x = dense("fc2", x, 16)
        x = Builder("fc2").add(x, b.constant(-shift @ x.inputs[1].constant, DType.F32))
        return last(dense("fc3", Builder("relu2").relu(x), 4))

    return name_every_node(graph_of(build, (64, 8)))


def classes(x):
    return b.top_k(x, 1)


def remedy_in(text):
    return {"min_sqnr": float(re.search(r"which is poor\. --min-sqnr (\d+) widens", text)[1])}


@TARGETS
def test_the_layer_that_would_ruin_the_outputs_is_widened_and_named(capabilities, caplog):
    source = ruined()
    result = assign(source, capabilities, samples(2))
    assert spread_sqnr(result.graph, source, samples(2, seed=2)) > 24
    (note,) = [note for note in result.notes if "would ruin" in note]
    assert re.fullmatch(r"In int16(x8)?, as int8 would ruin the outputs: fc2\.", note)
    assert result.losses["y"].sqnr_db >= 30 and not caplog.text


@TARGETS
def test_with_quantize_it_is_a_warning_whose_remedy_works(capabilities, caplog):
    source, calls = ruined(), samples(2)
    result = assign(source, capabilities, calls, quantize="int8")
    assert spread_sqnr(result.graph, source, calls) < 15
    assert result.notes[-1] in caplog.text
    mended = assign(source, capabilities, calls, quantize="int8", **remedy_in(caplog.text))
    assert spread_sqnr(mended.graph, source, calls) > 29.9
    assert next(note for note in mended.notes if note.startswith("In int16")).endswith(": fc2.")


@pytest.mark.parametrize("options", [{}, {"quantize": "int8"}, {"auto_cast_type": "fp8_e4m3"}], ids=str)
def test_classes_are_measured_and_min_sqnr_serves_them(options, caplog):
    source, calls = ruined(classes), samples(2)
    result = assign(source, NEURON, calls, **options)
    if options:
        assert result.losses["y"].agreement < 0.9
        result = assign(source, NEURON, calls, **options, **remedy_in(caplog.text))
    agreement = np.mean(results(result.graph, calls) == results(source, calls))
    assert agreement == result.losses["y"].agreement > 0.99


def test_where_integers_cannot_do_the_remedy_is_floats(caplog):
    source, calls = ruined(offset=3e4), samples(2)
    assign(source, AIE, calls, quantize="int16x8")
    assert "--auto-cast none, with no other option for precision, keeps FP32" in caplog.text
    assert spread_sqnr(assign(source, AIE, calls, auto_cast="none").graph, source, calls) > 40
    assert spread_sqnr(assign(source, AIE, calls).graph, source, calls) > 24


def test_an_offset_of_the_outputs_does_not_hide_their_loss(caplog):
    assign(ruined(lambda x: b.add(x, 1000)), AIE, samples(2), quantize="int8")
    assert "which is poor" in caplog.text


def test_fp16_that_overflows_on_one_sample_of_many_is_widened():
    source = name_every_node(graph_of(lambda x: dense("fc1", dense("fc0", x, 8, rows=1e3), 4), (1, 8)))
    calls = samples(300, rows=1)
    calls[151]["x"] *= 100
    result = assign(source, NEURON, calls, auto_cast_type="fp16")
    assert "In FP32, or the outputs would hold NaN or infinity: fc1." in result.notes
    assert np.isfinite(results(result.graph, calls[151:152])).all()
    assert nodes_of(result.graph, ops.MatMul)[0].inputs[0].dtype is DType.F16


def ratio(x):
    positive = Builder("exp").map(Fn.EXP, dense("fc", x, 4, columns=2))
    return b.div(positive, Builder("shift").mul(positive, positive))


@TARGETS
def test_a_division_by_a_code_of_zero_is_kept_out(capabilities):
    source, calls = name_every_node(graph_of(ratio, (64, 8))), samples(1)
    assert np.isfinite(results(assign(source, capabilities, calls, quantize="int8").graph, calls)).all()


def test_a_nan_that_directives_insist_on_is_refused():
    def build(x):
        return b.div(x, Builder("exp").map(Fn.EXP, dense("fc", x, 8, columns=4)))

    with pytest.raises(Refusal, match="output 'y': would hold NaN or infinity"):
        source = name_every_node(graph_of(build, (64, 8)))
        assign(source, AIE, samples(1), directives={"precision": {"*": "int8"}})
