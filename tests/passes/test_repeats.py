"""Loops: what they mean, how they are found, and how the batch goes through them."""

import numpy as np
import pytest

from benchmarks import neuron_networks as networks
from support.loops import lstm, repeated_blocks
from support.neuron import normal
from tilewright.ir import Builder, Graph, InvalidNode, Loop, interpreter, loops
from tilewright.passes import canonicalize
from tilewright.passes import loops as policy
from tilewright.passes.batching import rows_per_call
from tilewright.passes.rebatch import with_batch
from tilewright.passes.repeats import find_repeats


def assert_same(first, second, tolerance=0):
    data = {name: normal(*node.shape) for name, node in first.inputs.items()}
    wanted, found = interpreter.run(first, data), interpreter.run(second, data)
    assert list(found) == list(wanted)
    for name in wanted:
        np.testing.assert_allclose(found[name], wanted[name], 0, tolerance)


def counts(graph):
    return [node.op.loop.count for node in loops.repeats(graph)]


@pytest.mark.parametrize("reverse", [False, True])
def test_a_loop_is_a_running_sum(reverse):
    b = Builder()
    x = b.input("x", (5, 3))
    loop = loops.LoopBuilder(b, Loop(5, reverse))
    total = b.add(loop.carried(b.constant(np.zeros(3, np.float32))), loop.sliced(x))
    (last,), (sums,), (each,) = loop.close([total], [total], [total])
    graph = Graph("sum", {"x": x}, {"last": last, "sums": sums, "second": each[1]})
    data = np.arange(15, dtype=np.float32).reshape(5, 3)
    way = -1 if reverse else 1
    wanted = np.cumsum(data[::way], 0)
    for form in (graph, loops.unrolled(graph)):
        found = interpreter.run(form, {"x": data})
        np.testing.assert_equal(found, {"last": wanted[-1], "sums": wanted[::way], "second": wanted[1]})


def test_a_loop_may_not_change_a_shape():
    b = Builder()
    loop = loops.LoopBuilder(b, Loop(2))
    with pytest.raises(InvalidNode, match="changes a value's type"):
        loop.close([b.reshape(loop.carried(b.input("x", (2, 3))), (6,))])


@pytest.mark.parametrize("seed", range(30))
def test_found_loops_mean_the_same(seed, monkeypatch):
    monkeypatch.setattr(policy, "_LEAST_NODES_SAVED", 1)
    graph = repeated_blocks(seed)
    rolled = find_repeats(graph)
    assert counts(rolled)
    assert rolled.operations == graph.operations
    assert_same(graph, rolled)
    assert_same(graph, loops.unrolled(rolled))
    assert_same(graph, canonicalize(rolled), 1e-4)


def test_a_deep_model_is_no_larger_than_a_shallow_one():
    shallow, deep = (find_repeats(networks.encoder(4, 16, depth=depth)) for depth in (8, 48))
    assert (counts(shallow), counts(deep)) == ([8], [48])
    assert len(deep.nodes) == len(shallow.nodes)
    assert not counts(find_repeats(networks.encoder(4, 16, depth=2)))


@pytest.mark.parametrize(("rows", "batch"), [(1, 3), (2, 5), (4, 1)])
def test_the_batch_changes_through_a_loop(rows, batch):
    graph = lstm(4, rows, masked=True)
    assert rows_per_call(graph) == rows
    changed = with_batch(graph, batch)
    assert counts(changed) == [4, 4]
    assert_same(lstm(4, batch, masked=True), changed)
