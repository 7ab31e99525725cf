"""Anomaly scores, which are calibrated on background and used far beyond it."""

import numpy as np
import pytest

from support.graphs import graph_of
from support.precision import AIE, NEURON, assign, dense, results
from tilewright.ir import Builder, ops
from tilewright.ir.ops import Fn
from tilewright.passes.rewrite import name_every_node
from tilewright.precision.analysis.scores import Scores

b = Builder("score")


def total(x, kind=ops.Reduction.SUM):
    return b.reduce(kind, x, [1], keep=False)


def square(x):
    return b.mul(x, x)


DISTANCES = {
    "energy": lambda x, z: total(square(z)),
    "norm": lambda x, z: b.map(Fn.SQRT, total(square(z))),
    "reconstruction": lambda x, z: total(square(b.sub(dense("decoder", z, 12), x)), ops.Reduction.MEAN),
    "largest": lambda x, z: total(b.map(Fn.ABS, z), ops.Reduction.MAX),
}
LINEAR = {"head": lambda x, z: dense("head", b.relu(z), 1)}


def detector(score):
    def build(x):
        return score(x, dense("fc1", Builder("relu").relu(dense("fc0", x, 16)), 6))

    return name_every_node(graph_of(build, (128, 12)))


def events(size=1.0, seed=1):
    return [{"x": np.random.default_rng(seed).normal(0, size, (128, 12)).astype(np.float32)}]


def worst_error(machine, source, calls):
    expected = results(source, calls)
    return np.abs(results(machine, calls) - expected).max() / np.abs(expected).max()


@pytest.mark.parametrize("capabilities", [AIE, NEURON], ids=["aie", "neuron"])
@pytest.mark.parametrize("kind", DISTANCES)
def test_a_distance_follows_anomalies_far_beyond_the_background(kind, capabilities, caplog):
    source = detector(DISTANCES[kind])
    result = assign(source, capabilities, events())
    for size in (1, 4, 10):
        assert worst_error(result.graph, source, events(size, seed=2)) < 0.03
    assert result.notes[1].startswith("In int16x8, so that the score 'y' has room") and not caplog.text


@pytest.mark.parametrize("capabilities", [AIE, NEURON], ids=["aie", "neuron"])
@pytest.mark.parametrize("kind", DISTANCES | LINEAR)
def test_in_int8_the_clipping_is_reported_and_each_remedy_works(kind, capabilities, caplog):
    source, anomalies = detector((DISTANCES | LINEAR)[kind]), events(4, seed=2)
    narrow = assign(source, capabilities, events(), quantize="int8")
    assert worst_error(narrow.graph, source, anomalies) > 0.1
    assert "--quantize int16x8 has room" in (caplog.text if kind in DISTANCES else narrow.notes[1])
    wide = assign(source, capabilities, events(), quantize="int16x8")
    assert worst_error(wide.graph, source, anomalies) < 0.03
    informed = assign(source, capabilities, events() + anomalies, quantize="int8")
    assert worst_error(informed.graph, source, anomalies) < 0.03


def test_a_rare_anomaly_in_the_calibration_data_is_no_freak():
    source, calls = detector(DISTANCES["energy"]), events()
    calls[0]["x"][7] *= 12
    assert worst_error(assign(source, AIE, calls, quantize="int8").graph, source, calls) < 0.03


def test_a_threshold_beyond_the_background_still_fires():
    source = detector(lambda x, z: b.map(Fn.LESS, 60, total(square(z))))
    anomalies = events(4, seed=2)
    assert not results(source, events()).any() and results(source, anomalies).mean() > 0.1
    found = results(assign(source, AIE, events()).graph, anomalies)
    assert np.mean(found == results(source, anomalies)) > 0.98


@pytest.mark.parametrize(
    "last",
    [
        lambda x, z: z,
        lambda x, z: b.map(Fn.SIGMOID, dense("head", z, 1)),
        lambda x, z: b.top_k(z, 1),
        lambda x, z: b.div(z, b.reduce(ops.Reduction.SUM, square(z), [1])),
    ],
    ids=["logits", "probability", "class", "embedding"],
)
def test_other_outputs_are_no_scores(last):
    assert Scores.of(detector(last)).names == ()
