import json

import numpy as np
import pytest

from support.graphs import graph_of
from support.random_graphs import SCHEMES, random_case
from tilewright.ir import Builder, DType, Graph, InvalidNode, Quantization, interpreter, serialize, to_text


def test_the_text_form():
    b = Builder("fc")
    weights = b.constant(np.ones((8, 5)), DType.I8, Quantization.of(DType.I8, 0.25))
    graph = graph_of(lambda x: b.softmax(b.relu(b.matmul(x, b.dequantize(weights)))), (2, 8))
    assert to_text(graph).splitlines() == [
        "%0 = input('x') : float32[2,8]",
        "%1 = dequantize(const int8[8,5]<0.25, 0, -128..127>) : float32[8,5]  # 'fc'",
        "%2 = matmul(%0, %1) : float32[2,5]  # 'fc'",
        "%3 = max(%2, 0) : float32[2,5]  # 'fc'",
        "%4 = softmax(%3, axis=1) : float32[2,5]  # 'fc'",
        "output 'y' = %4",
    ]
    assert graph.operations == 2 * 2 * 8 * 5


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_stored_graph_comes_back_the_same(scheme):
    case = random_case(0, scheme, chains=12)
    structure, constants = serialize.encode(case.graph)
    arrays = {name: constant.data for name, constant in constants.items()}
    restored = serialize.decode(json.loads(json.dumps(structure)), arrays)
    assert to_text(restored) == to_text(case.graph)
    inputs = {name: values[0] for name, values in case.data.items()}
    np.testing.assert_equal(interpreter.run(restored, inputs), interpreter.run(case.graph, inputs))


def test_a_deep_graph_needs_no_recursion():
    b = Builder()
    x = y = b.input("x", (1,))
    for _ in range(5000):
        y = b.add(y, 1)
    assert interpreter.run(Graph("deep", {"x": x}, {"y": y}), {"x": [0]})["y"].item() == 5000


def test_every_input_must_be_a_port():
    b = Builder()
    x = b.input("x", (1,))
    with pytest.raises(InvalidNode):
        Graph("stray", {"x": x}, {"y": b.add(x, b.input("other", (1,)))})
