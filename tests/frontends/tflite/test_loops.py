"""Branches, loops and fused recurrent operators, against LiteRT."""

import numpy as np
import pytest

import tilewright
from support.compiled import assert_compiles
from support.readers import assert_computes, normal
from support.tflite_models import Model, run_litert
from tilewright.errors import Refusal
from tilewright.frontends import read_model

TANH = 4


def lstm(path, shape, *features, **options):
    """Six cells, which a projection brings to four outputs."""
    m, width = Model(), 4 if "projection" in features else 6

    def each_gate(seed, *shape, gates=4):
        found = [normal(*shape, seed=seed + gate) for gate in range(gates)]
        return [-1, *found[1:]] if "coupled" in features else found

    batch = shape[1 if options.get("timeMajor") else 0]
    operands = [
        m.input("x", shape),
        *each_gate(0, 6, shape[2]),
        *each_gate(4, 6, width),
        *(each_gate(8, 6, gates=3) if "peepholes" in features else [-1] * 3),
        *each_gate(12, 6),
        *([normal(4, 6), normal(4)] if "projection" in features else [-1] * 2),
        m.state([batch, width]),
        m.state([batch, 6]),
        *(each_gate(16, 6) if "norm" in features else [-1] * 4),
    ]
    y = m.tensor("y", [*shape[:2], width])
    options = {"fusedActivationFunction": TANH} | options
    m.apply("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, y, "UnidirectionalSequenceLSTM", **options)
    return m.save(path, y)


@pytest.mark.parametrize(
    ("features", "options"),
    [
        (["coupled"], {"timeMajor": True, "fusedActivationFunction": 3}),
        (["peepholes", "projection"], {"cellClip": 0.6, "projClip": 0.9}),
        (["norm", "peepholes"], {}),
    ],
)
def test_the_forms_of_an_lstm(tmp_path, features, options):
    path, x = lstm(tmp_path / "m.tflite", [2, 4, 3], *features, **options), normal(2, 4, 3)
    assert_computes(read_model(path), [x], run_litert(path, x))


def test_an_lstm_takes_another_batch_and_says_that_it_keeps_no_state(tmp_path, caplog):
    path, x = lstm(tmp_path / "m.tflite", [1, 3, 5], cellClip=10.0), normal(2, 3, 5)
    expected = np.concatenate([run_litert(path, row[None])[0] for row in x])
    assert_compiles(read_model(path, batch=2), [x], [expected])
    assert "y: the state starts from zero at every call" in caplog.text


def test_an_lstm_in_int8(tmp_path):
    m, random = Model(), np.random.default_rng(0)

    def each_gate(shape, dtype, reach, scale):
        return [
            m.constant(random.integers(-reach, reach, shape).astype(dtype), scale=scale) for _ in range(4)
        ]

    hidden = {"dtype": "int8", "scale": 1 / 140, "zero_point": -7}
    operands = [
        m.input("x", [2, 4, 3], "int8", 0.02, 5),
        *each_gate((6, 3), np.int8, 127, 0.01),
        *each_gate((6, 6), np.int8, 127, 0.005),
        *[-1] * 3,
        *each_gate(6, np.int32, 3000, 0.02 * 0.01),
        *[-1] * 2,
        m.state([2, 6], **hidden),
        m.state([2, 6], "int16", 2**-12),
        *[-1] * 4,
    ]
    y = m.tensor("y", [2, 4, 6], **hidden)
    m.apply(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        operands,
        y,
        "UnidirectionalSequenceLSTM",
        fusedActivationFunction=TANH,
    )
    m.graph.operators[0].intermediates = [m.tensor("inner", [1], **hidden) for _ in range(5)]
    path, x = m.save(tmp_path / "m.tflite", y), random.integers(-128, 128, (2, 4, 3), np.int8)
    assert_computes(read_model(path), [x], run_litert(path, x), steps=1)
    assert tilewright.check(tilewright.compile(path, target="trn2"), path, x).passed


def test_a_simple_recurrence(tmp_path):
    m, x = Model(), normal(2, 4, 3)
    operands = [m.input("x", x.shape), normal(5, 3), normal(5, 5), normal(5), m.state([2, 5])]
    y = m.apply(
        "UNIDIRECTIONAL_SEQUENCE_RNN", operands, m.tensor("y"), "SequenceRNN", fusedActivationFunction=TANH
    )
    path = m.save(tmp_path / "m.tflite", y)
    assert_computes(read_model(path), [x], run_litert(path, x))


def counted_loop(path, steps=None, stride=1):
    """Applies a layer `steps` times; without them, as often as an input says."""
    m = Model()
    condition, body = m.subgraph(), m.subgraph()

    def carried(graph):
        return [graph.input("count", [], "int32"), graph.input("x", [2, 4])]

    going = condition.tensor("going", [], "bool")
    condition.graph.outputs = [condition.apply("GREATER", [carried(condition)[0], np.int32(0)], going)]
    count, x = carried(body)
    body.graph.outputs = [
        body.apply("SUB", [count, np.int32(stride)], body.tensor("left", [], "int32"), "Sub"),
        body.apply(
            "FULLY_CONNECTED", [x, normal(4, 4), normal(4)], body.tensor("y", [2, 4]), "FullyConnected"
        ),
    ]
    operands = [m.input("steps", [], "int32") if steps is None else np.int32(steps), m.input("x", [2, 4])]
    results = [m.tensor("loop", [], "int32"), m.tensor("y", [2, 4])]
    bodies = {"condSubgraphIndex": condition.number, "bodySubgraphIndex": body.number}
    return m.save(path, m.apply("WHILE", operands, results, "While", **bodies)[1])


def test_a_loop_of_fixed_length(tmp_path):
    path, x = counted_loop(tmp_path / "m.tflite", 3), normal(2, 4)
    assert_compiles(read_model(path), [x], run_litert(path, x))


def test_a_loop_whose_length_is_an_input_is_refused_with_advice_that_works(tmp_path):
    path, x = counted_loop(tmp_path / "m.tflite"), normal(2, 4)
    with pytest.raises(Refusal, match=r"loop: WHILE ends .* --fix-input steps=VALUE"):
        read_model(path)
    assert_computes(read_model(path, fix_input={"steps": 2}), [x], run_litert(path, np.array(2, np.int32), x))


def test_a_loop_that_never_ends_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("tilewright.frontends.tflite.loops.MOST_STEPS", 20)
    with pytest.raises(Refusal, match="21 iterations or more"):
        read_model(counted_loop(tmp_path / "m.tflite", 1, stride=0))


@pytest.mark.parametrize("flag", [True, False])
def test_a_branch_on_an_input(tmp_path, flag):
    m, x, flag = Model(), normal(2, 4), np.array([flag])
    for kind in ("ABS", "TANH"):
        body = m.subgraph()
        body.graph.outputs = [body.apply(kind, [body.input("x", x.shape)], body.tensor("y", x.shape))]
    operands = [m.input("flag", [1], "bool"), m.input("x", x.shape)]
    y = m.apply("IF", operands, m.tensor("y", x.shape), "If", thenSubgraphIndex=1, elseSubgraphIndex=2)
    path = m.save(tmp_path / "m.tflite", y)
    assert_computes(read_model(path), [flag, x], run_litert(path, flag, x))
    assert_computes(read_model(path, fix_input={"flag": flag}), [x], run_litert(path, flag, x))
