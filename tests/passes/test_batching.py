import numpy as np
import pytest

from support.canonical import assert_close, random_inputs, weights
from support.graphs import graph_of
from support.tangled_graphs import tangled_graph
from tilewright.errors import Refusal
from tilewright.ir import Builder, DType, Graph, Parameter, TensorType, interpreter
from tilewright.ir.ops import Reduction
from tilewright.passes.batching import rows_per_call
from tilewright.passes.rebatch import with_batch

b = Builder("layer")


def encoder(x):
    """Sequence first, with the batch merged into the heads, a class token and every size baked in."""
    rows = x.shape[0]
    tokens = b.swap_axes(b.concat([b.broadcast(weights(b, 1, 1, 6), [rows, 1, 6]), x], 1), 0, 1)
    heads = b.swap_axes(b.reshape(b.matmul(tokens, weights(b, 6, 6)), [5, rows * 2, 3]), 0, 1)
    mixed = b.attention(heads, heads, heads, 0.5, b.broadcast(weights(b, 5, 5), [rows * 2, 5, 5]))
    flat = b.matmul(b.reshape(b.swap_axes(mixed, 0, 1), [5 * rows, 6]), weights(b, 6, 2))
    return b.reshape(b.swap_axes(b.reshape(flat, [5, rows, 2]), 0, 1), [rows, 10])


def image(x):
    features = b.conv(b.reshape(x, [x.shape[0], 4, 6, 1]), weights(b, 3, 3, 1, 2))
    return b.softmax(b.reshape(b.slice_axis(features, 1, 1, None), [x.shape[0], 8]))


def running_product(x):
    return b.scan(x, b.constant(np.zeros(x.shape), DType.F32), 1, 1)


@pytest.mark.parametrize("build", [encoder, image, running_product])
@pytest.mark.parametrize(("old", "new"), [(1, 4), (2, 1), (2, 5), (6, 4)])
def test_a_new_batch_gives_what_an_export_at_that_batch_would(build, old, new):
    expected = graph_of(build, (new, 4, 6))
    inputs = random_inputs(expected)
    found = interpreter.run(with_batch(graph_of(build, (old, 4, 6)), new), inputs)
    assert_close(found, interpreter.run(expected, inputs))
    assert rows_per_call(expected) == new


ACROSS = [
    lambda x: b.softmax(x, 0),
    lambda x: b.sub(x, b.reduce(Reduction.MEAN, x, [0])),
    lambda x: b.matmul(x, b.swap_axes(x, 0, 1)),
    lambda x: b.scan(1, x, 0),
]
UNEQUAL = [lambda x: b.add(x, weights(b, 4, 1)), lambda x: b.slice_axis(x, 0, None, None, -1)]


@pytest.mark.parametrize(
    ("build", "rows"), [(f, rows) for f in ACROSS for rows in (1, 4)] + [(f, 4) for f in UNEQUAL]
)
def test_rows_that_interact_or_differ_keep_their_batch(build, rows):
    graph = graph_of(build, (rows, 4))
    assert rows_per_call(graph) is None
    with pytest.raises(Refusal, match=f"layer: .* rows of the batch.* cannot change from {rows} to 8"):
        with_batch(graph, 8)


def test_a_scalar_model_has_no_batch():
    with pytest.raises(Refusal, match="no input with a batch axis"):
        with_batch(graph_of(lambda x: b.cast(x, DType.F16), ()), 2)


def test_random_graphs_treat_each_half_of_a_doubled_batch_as_they_did_the_whole():
    doubled = 0
    for seed in range(400):
        graph, inputs = tangled_graph(seed, exact=seed % 2 == 1)
        halves = [inputs["x"], inputs["x"][::-1] / 2 + 0.25]
        try:
            large = with_batch(graph, 2 * len(halves[0]))
        except Refusal:
            continue
        doubled += 1
        first, second = (interpreter.run(graph, {"x": x}, exact=True) for x in halves)
        for name, found in interpreter.run(large, {"x": np.concatenate(halves)}, exact=True).items():
            axis = np.flatnonzero(np.not_equal(found.shape, first[name].shape))[0]
            assert np.allclose(found, np.concatenate([first[name], second[name]], axis)), f"seed {seed}"
    assert doubled > 50


@pytest.mark.parametrize(("stored", "rows"), [((1, 1, 4), 3), ((3, 1, 4), None)])
def test_absent_weights_are_not_read(stored, rows):
    b = Builder()
    x, token = b.input("x", (3, 2, 4)), b.apply(Parameter("token", TensorType(stored, DType.F32)))
    graph = Graph("absent", {"x": x}, {"y": b.concat([b.broadcast(token, (3, 1, 4)), x], 1)})
    assert rows_per_call(graph) == rows
