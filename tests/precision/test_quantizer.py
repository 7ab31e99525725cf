"""Calibration of float models, and the search for the layers to keep wide."""

import re

import numpy as np
import pytest

from support.graphs import graph_of
from support.precision import AIE, NEURON, assign, cosine, is_all_integer, nodes_of, qdq, spread_sqnr
from support.random_graphs import random_case
from tilewright.errors import Refusal
from tilewright.frontends.lowerings.activations import log_softmax
from tilewright.ir import Builder, DType, Graph, interpreter, ops
from tilewright.ir.ops import Fn, integer
from tilewright.passes.rewrite import name_every_node
from tilewright.precision import to_integers
from tilewright.precision.calibration.ranges import spread


def mlp(widths=(24, 48, 48, 80)):
    rng = np.random.default_rng(0)

    def build(x):
        for n, width in enumerate(widths[1:]):
            b = Builder(f"fc{n}")
            w = rng.normal(0, x.shape[-1] ** -0.5, (x.shape[-1], width)) * rng.uniform(0.3, 2, width)
            x = b.matmul(
                x,
                b.constant(w, DType.F32),
                b.constant(rng.normal(0, 0.2, width), DType.F32),
            )
            x = b.relu(x) if n < len(widths) - 2 else x
        return x

    return name_every_node(graph_of(build, (16, widths[0])))


def samples(count, shape=(16, 24), seed=1, gain=1.0):
    values = np.random.default_rng(seed).normal(size=(count, *shape)) * gain
    return [{"x": x} for x in values.astype(np.float32)]


def sqnr(machine, source, calls):
    found, expected = (np.stack([interpreter.run(g, call)["y"] for call in calls]) for g in (machine, source))
    return 10 * np.log10(np.square(expected).sum() / max(np.square(found - expected).sum(), 1e-30))


@pytest.mark.parametrize(("quantize", "least"), [("int8", 0.995), ("int16x8", 0.9998), ("int16", 0.99995)])
def test_every_operator_is_quantized(quantize, least):
    for seed in range(16):
        case = random_case(seed, "float")
        calls = [{name: values[n] for name, values in case.data.items()} for n in range(2)]
        expected = interpreter.run(case.graph, calls[0])["y0"]
        machine = assign(case.graph, (AIE, NEURON)[seed % 4 == 3], calls, quantize=quantize).graph
        assert cosine(interpreter.run(machine, calls[0])["y0"], expected) > least, seed
        assert is_all_integer(machine) or seed % 4 == 3 or nodes_of(machine, ops.Scan), seed


def test_int8_layers_are_fused_and_use_the_cheap_multiply(monkeypatch):
    # A stretched tensor would give up its name.
    monkeypatch.setattr(to_integers, "equalized", lambda graph, *_: graph)
    source = mlp()
    result = assign(source, calibration=samples(16))
    assert sqnr(result.graph, source, samples(8, seed=2)) > 30
    requantizers = nodes_of(result.graph, integer.Requantize)
    assert [node.inputs[2].dtype for node in requantizers] == [DType.I16] * 3
    assert all(node.inputs[0].scalar == 0 and node.dtype.itemsize == 1 for node in requantizers)
    assert [node.name for node in requantizers] == ["fc0:1", "fc1:1", "fc2"]
    stated = float(re.search(r"signal-to-noise ratio is (\S+) dB", result.notes[-1])[1])
    assert stated == pytest.approx(spread_sqnr(result.graph, source, samples(16)), abs=0.1)


def test_a_freak_sample_costs_the_others_nothing():
    source, calls, fresh = mlp(), samples(16), samples(8, seed=2)
    clean = sqnr(assign(source, calibration=calls).graph, source, fresh)
    calls[3]["x"][5, 7] = 1e6
    assert sqnr(assign(source, calibration=calls).graph, source, fresh) > clean - 1


def test_among_a_few_samples_a_large_one_is_kept():
    source = graph_of(lambda x: Builder("scale").mul(x, 2), (1, 100))
    calls = [*samples(2, (1, 100)), *samples(1, (1, 100), gain=30)]
    assert sqnr(assign(source, calibration=calls).graph, source, calls) > 25


def test_the_bias_makes_up_for_the_weights_rounding():
    source = mlp((64, 32))
    calls = [{"x": call["x"] + 20} for call in samples(8, (16, 64))]
    machine = assign(source, calibration=calls, quantize="int16x8").graph
    error = np.concatenate(
        [interpreter.run(machine, c)["y"] - interpreter.run(source, c)["y"] for c in calls]
    )
    # Uncorrected, the mean error would be 20 times the spread.
    assert np.abs(error.mean(0)).mean() < 0.2 * error.std(0).mean()


def test_a_branch_spends_no_codes_on_what_the_relu_after_the_sum_cuts_off():
    def build(x):
        b = Builder("branch")
        bias = b.constant(np.where(np.arange(24) < 4, -100, 0), DType.F32)
        return b.relu(b.add(x, b.matmul(x, b.constant(np.eye(24)[::-1], DType.F32), bias)))

    source = name_every_node(graph_of(build, (16, 24)))
    machine = assign(source, calibration=samples(16), quantize="int8").graph
    assert sqnr(machine, source, samples(8, seed=2)) > 33


@pytest.mark.parametrize(("capabilities", "has_zero_point"), [(AIE, True), (NEURON, False)])
def test_a_padded_convolution_reads_lopsided_codes_where_its_kernel_writes_the_border(
    capabilities, has_zero_point
):
    b = Builder("conv")
    taps = b.constant(np.random.default_rng(0).normal(size=(3, 3, 4, 4)), DType.F32)
    source = graph_of(lambda x: b.conv(x, taps, pads=[(1, 1)] * 2), (1, 8, 8, 4))
    calls = [{"x": np.abs(call["x"]) - 0.3} for call in samples(8, (1, 8, 8, 4))]
    machine = assign(source, capabilities, calls, quantize="int8").graph
    assert bool(nodes_of(machine, ops.Conv)[0].op.fill) == has_zero_point
    assert sqnr(machine, source, calls) > 35 + 5 * has_zero_point


def test_calls_that_cycle_through_classes_are_sampled_from_all():
    calls = [{"class": number % 4} for number in range(128)]
    assert {call["class"] for call in spread(calls, mlp(), 1e9, 32)} == {0, 1, 2, 3}


@pytest.mark.parametrize(("growth", "is_exact"), [(0.5, True), (4, False)])
def test_residual_sums_round_nothing_unless_the_stream_grows_much(growth, is_exact):
    def build(x):
        for n in range(3):
            b, matrix = Builder(f"block{n}"), np.random.default_rng(n).normal(0, growth / 5, (24, 24))
            x = b.add(x, b.matmul(x, b.constant(matrix, DType.F32)))
        return Builder("head").matmul(x, b.constant(np.eye(24), DType.F32))

    source = name_every_node(graph_of(build, (16, 24)))
    machine = assign(source, calibration=samples(16), quantize="int8").graph
    sums = [node for node in nodes_of(machine, integer.Requantize) if len(node.inputs) == 5]
    whole = [x.scalar % 2**node.op.shift == 0 for node in sums for x in node.inputs[2::2]]
    assert len(sums) == 3 and all(whole) == is_exact
    assert sqnr(machine, source, samples(8, seed=2)) > 29


def test_an_embedding_keeps_the_rows_that_calibration_missed():
    b = Builder("embed")
    table = np.random.default_rng(0).normal(size=(10, 80)) * np.arange(1, 11)[:, None]
    graph = graph_of(lambda ids: b.add(b.gather(b.constant(table, DType.F32), ids), 0.5), (3,), DType.I64)
    (gather,) = nodes_of(assign(graph, calibration=[{"x": np.array([0, 1, 0])}]).graph, ops.Gather)
    stored = gather.inputs[0]
    assert cosine(stored.type.real_values(stored.constant), table) > 0.999


@pytest.mark.parametrize("form", ["added", "chosen"])
def test_a_mask_works_though_calibration_masked_nothing(form):
    b = Builder("attention")
    x, keep = b.input("x", (6, 6)), b.input("keep", (1, 6))
    scores, lowest = b.matmul(x, b.swap_axes(x, 0, 1)), float(np.finfo(np.float32).min)
    if form == "added":
        scores = b.add(scores, b.mul(b.sub(1, keep), lowest))
    else:
        scores = b.map(Fn.WHERE, b.map(Fn.LESS, keep, 0.5), -np.inf, scores)
    graph = Graph("test", {"x": x, "keep": keep}, {"y": b.softmax(scores)})
    calls = [{**call, "keep": np.ones((1, 6), np.float32)} for call in samples(20, (6, 6))]
    call = {**calls[0], "keep": np.array([[1, 0, 1, 1, 0, 0]], np.float32)}
    found = interpreter.run(assign(graph, calibration=calls).graph, call)["y"]
    assert not found[:, [1, 4, 5]].any()
    np.testing.assert_allclose(found, interpreter.run(graph, call)["y"], atol=0.04)


def scores_masked(form, x, keep):
    b = Builder("masking")
    scores = b.matmul(x, b.swap_axes(x, 0, 1))
    if form == "constant":
        return b.add(scores, b.constant(np.triu(np.full((6, 6), -1e9), 1), DType.F32))
    if form == "added":
        return b.add(scores, b.mul(b.sub(1, keep), -1e9))
    return b.map(Fn.WHERE, b.map(Fn.LESS, keep, 0.5), {"chosen": -1e9, "infinite": -np.inf}[form], scores)


@pytest.mark.parametrize("form", ["constant", "added", "chosen", "infinite"])
@pytest.mark.parametrize(
    ("use", "tolerance"),
    [
        (lambda b, scores: scores, 0.3),
        (lambda b, scores: b.reduce(ops.Reduction.MAX, scores, [1]), 0.3),
        (lambda b, scores: b.map(Fn.SIGMOID, scores), 0.04),
        (lambda b, scores: b.softmax(b.mul(scores, 1 / 64)), 0.004),
    ],
    ids=["output", "maximum", "sigmoid", "cooled softmax"],
)
def test_a_mask_costs_the_other_values_nothing(form, use, tolerance):
    b = Builder("reader")
    x, keep = b.input("x", (6, 6)), b.input("keep", (1, 6))
    graph = Graph("test", {"x": x, "keep": keep}, {"y": use(b, scores_masked(form, x, keep))})
    calls = [{**call, "keep": np.array([[1, 0, 1, 1, 0, 0]], np.float32)} for call in samples(20, (6, 6))]
    result = assign(graph, calibration=calls)
    found = interpreter.run(result.graph, calls[0])["y"]
    np.testing.assert_allclose(found, interpreter.run(graph, calls[0])["y"], rtol=1e-6, atol=tolerance)
    assert re.search(r"ratio is [3-7]\d\.\d dB", result.notes[-1])


def test_a_large_offset_on_the_way_to_a_layer_is_no_mask():
    b = Builder("layer")
    offset, w = b.constant([-2e4, 0, 0, 0], DType.F32), b.constant(np.eye(4), DType.F32)
    graph = graph_of(lambda x: b.matmul(b.add(x, offset), w), (6, 4))
    assert is_all_integer(assign(graph, calibration=samples(4, (6, 4), gain=1e4)).graph)


def test_min_sqnr_widens_casts_too():
    source, calls = mlp(), samples(4)
    result = assign(source, NEURON, calls, auto_cast_type="fp8_e4m3", min_sqnr=25)
    types = {node.inputs[0].dtype for node in nodes_of(result.graph, ops.MatMul)}
    assert types == {DType.F8E4M3, DType.BF16}
    assert sqnr(result.graph, source, calls) >= 25


def test_directives_mix_precisions_in_one_graph():
    source, pins = mlp((32, 48, 48, 48, 80)), {"fc*": "int16", "fc1": "bf16", "fc2": "int8x4", "fc3": "int8"}
    calls = samples(8, (16, 32))
    machine = assign(source, calibration=calls, directives={"precision": pins}).graph
    layers = nodes_of(machine, ops.MatMul)
    assert [node.inputs[1].dtype for node in layers] == [DType.I16, DType.BF16, DType.I8, DType.I8]
    assert np.abs(layers[2].inputs[1].constant).max() == 7
    assert sqnr(machine, source, calls) > 17


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantize": "int8", "calibration": None}, "--quantize: needs typical inputs"),
        ({"min_sqnr": 30, "calibration": None}, "--min-sqnr: needs typical inputs"),
        ({"quantize": "int8", "auto_cast": "all"}, "cannot be combined with auto-cast"),
        ({"min_sqnr": 200}, r"at its widest the outputs reach only \d+"),
        (
            {"directives": {"precision": {"fc9": "int8", "fc0": "int9"}}},
            "(?s)no layer is called 'fc9'.*'int8'",
        ),
        ({"calibration": [{"x": np.full((16, 24), np.inf, np.float32)}]}, "x: gives NaN or infinity"),
        ({"auto_cast_type": "tf32"}, "vek385 cannot multiply tf32. Choose from: bf16, fp8_e4m3"),
    ],
)
def test_bad_requests_are_refused(options, message):
    with pytest.raises(Refusal, match=message):
        assign(mlp(), **{"calibration": samples(2), **options})


def test_a_quantized_model_is_not_quantized_again():
    with pytest.raises(Refusal, match="quantized already"):
        assign(graph_of(lambda x: qdq(x, 0.1), (16, 24)), calibration=samples(1), quantize="int16")


def test_the_log_of_a_softmax_keeps_its_small_probabilities():
    b = Builder("layer")
    graph, calls = graph_of(lambda x: b.map(Fn.LOG, b.softmax(x)), (4, 16)), samples(8, (4, 16), gain=4)
    found = interpreter.run(assign(graph, calibration=calls).graph, calls[0])["y"]
    np.testing.assert_allclose(found, interpreter.run(graph, calls[0])["y"], atol=0.3)


@pytest.mark.parametrize("last", [Builder.softmax, log_softmax])
def test_a_mask_in_a_bias_costs_the_other_channels_nothing(last):
    b = Builder("layer")
    w, bias = b.constant(np.eye(8), DType.F32), b.constant([0.5] * 6 + [0.5 - 1e4] * 2, DType.F32)
    graph, calls = graph_of(lambda x: last(b, b.matmul(x, w, bias)), (4, 8)), samples(8, (4, 8))
    found = interpreter.run(assign(graph, calibration=calls).graph, calls[0])["y"]
    np.testing.assert_allclose(found, interpreter.run(graph, calls[0])["y"], atol=0.05)
