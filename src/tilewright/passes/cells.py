"""Finds the loops that are a plain LSTM or GRU over an input of the model, and makes each one op."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tilewright.ir import Array, Builder, Graph, Node, ops
from tilewright.ir.loops import repeats
from tilewright.ir.ops import Fn
from tilewright.ir.ops.loops import Flow, back_edges, yielded
from tilewright.ir.ops.recurrent import Cell, Recurrent
from tilewright.passes.match import either_way, fn_of, is_plain
from tilewright.passes.rewrite import rebuild, with_operands


class _Drive(NamedTuple):
    """Each step's share of a dense layer over the whole sequence."""

    argument: Node
    sequence: Node
    rows: Array
    """Its weights, and below them its bias."""


def with_whole_cells(graph: Graph) -> Graph:
    """Only where the state starts from zeros, and nothing but the last hidden state is used."""
    fused: dict[Node, Node] = {}
    for repeat in repeats(graph):
        fused |= _fused(repeat, graph)
    return rebuild(graph, lambda b, node, operands: fused.get(node) or with_operands(b, node, operands))


def _fused(repeat: Node, graph: Graph) -> dict[Node, Node]:
    assert isinstance(repeat.op, ops.Repeat)
    loop, edges = repeat.op.loop, back_edges(repeat)
    arguments = [x for x, own in graph.bodies.items() if own is loop and isinstance(x.op, ops.Argument)]
    drives = [_drive(x) for x in arguments if x not in edges]
    starts_empty = all(is_plain(x.inputs[0]) and x.inputs[0].extremes == (0, 0) for x in edges)
    if loop.reverse or not starts_empty or len(drives) != 1 or drives[0] is None:
        return {}
    for hidden, after in edges.items():
        found = next(_Body(drives[0], hidden).cells(edges), None)
        if found and (uses := _last_state_uses(repeat, after, graph)):
            (cell, parts), x, b = found, drives[0].sequence, Builder(repeat.layer)
            rows, depth = np.stack(parts, 1), x.shape[2]
            weights = (b.constant(each, x.dtype) for each in (rows[:depth], rows[depth + 1 :], rows[depth]))
            state = b.apply(Recurrent(cell), x, *weights)
            return {use: b.reshape(state, use.shape) for use in uses}
    return {}


def _last_state_uses(repeat: Node, hidden: Node, graph: Graph) -> list[Node]:
    """Empty unless they are all the uses."""
    uses = []
    for result in graph.users[repeat]:
        if not isinstance(result.op, ops.Result) or yielded(repeat)[result.op.slot] is not hidden:
            return []
        if result.op.slot.flow is Flow.CARRIED:
            uses.append(result)
            continue
        last = np.arange(result.type.size - hidden.type.size, result.type.size)
        for user in graph.users[result] if result not in graph.outputs.values() else [result]:
            if not np.array_equal(_origins(user, result), last):
                return []
            uses.append(user)
    return uses


def _origins(node: Node, base: Node) -> Array:
    """For each element of a view, its index in `base`."""
    if node is base:
        return np.arange(base.type.size)
    if not isinstance(node.op, ops.Reshape | ops.Transpose | ops.Slice):
        return np.zeros(0, np.int64)
    return node.op.evaluate(node, _origins(node.inputs[0], base).reshape(node.inputs[0].shape)).ravel()


def _beneath_views(node: Node) -> Node:
    return _beneath_views(node.inputs[0]) if isinstance(node.op, ops.Reshape | ops.Transpose) else node


def _drive(argument: Node) -> _Drive | None:
    layer = _beneath_views(argument.inputs[0])
    if not (isinstance(layer.op, ops.MatMul) and (rows := _weights(layer)) is not None):
        return None
    x, width = _beneath_views(layer.inputs[0]), layer.shape[-1]
    if not (isinstance(x.op, ops.Input) and x.rank == 3 and x.dtype is layer.dtype):
        return None
    read = _origins(layer.inputs[0], x).reshape(-1, len(rows) - 1)
    steps, columns = np.divmod(_origins(argument.inputs[0], layer), width)
    time_major = np.arange(x.type.size).reshape(x.shape).swapaxes(0, 1)
    fits = argument.inputs[0].shape == (*time_major.shape[:2], width) and len(rows) - 1 == x.shape[2]
    fits = fits and bool((columns.reshape(-1, width) == np.arange(width)).all())
    fits = fits and bool((np.ptp(steps.reshape(-1, width), 1) == 0).all())
    return (
        _Drive(argument, x, rows)
        if fits and (read[steps[::width]].ravel() == time_major.ravel()).all()
        else None
    )


def _weights(layer: Node) -> Array | None:
    weights, *bias = (x.constant if is_plain(x) else None for x in layer.inputs[1:])
    if weights is None or weights.ndim != 2 or any(each is None for each in bias):
        return None
    return np.vstack([weights, bias[0] if bias and bias[0] is not None else np.zeros(weights.shape[1])])


class _Body:
    """An affine function of a step is a matrix, with rows for the input, a one, and the hidden state."""

    def __init__(self, drive: _Drive, hidden: Node) -> None:
        self._drive, self._hidden = drive, hidden
        self._depth = len(drive.rows)

    def cells(self, edges: dict[Node, Node]) -> Iterator[tuple[Cell, list[Array]]]:
        after, others = edges[self._hidden], [x for x in edges if x is not self._hidden]
        options = self._gru(after) if not others else self._lstm(after, others[0], edges[others[0]])
        shape = self._depth + self._hidden.shape[-1], self._hidden.shape[-1]
        for parts in options if len(others) < 2 else ():
            if len(found := [x for x in parts if x is not None and x.shape == shape]) == 4:
                yield (Cell.LSTM if others else Cell.GRU), found

    def _lstm(self, after: Node, memory: Node, new_memory: Node) -> Iterator[list[Array | None]]:
        for output, squashed in either_way(after, Fn.MUL):
            if fn_of(squashed) is Fn.TANH and squashed.inputs[0] is new_memory:
                yield from (
                    [
                        self._under(x, Fn.TANH if x is candidate else Fn.SIGMOID)
                        for x in (gate, forget, candidate, output)
                    ]
                    for kept, added in either_way(new_memory, Fn.ADD)
                    for forget, old in either_way(kept, Fn.MUL)
                    if old is memory
                    for gate, candidate in either_way(added, Fn.MUL)
                )

    def _gru(self, after: Node) -> Iterator[list[Array | None]]:
        mixes = (
            (update, candidate)
            for new, kept in either_way(after, Fn.ADD)
            for update, old in either_way(kept, Fn.MUL)
            for rest, candidate in either_way(new, Fn.MUL)
            if old is self._hidden and fn_of(candidate) is Fn.TANH and fn_of(rest) is Fn.SUB
            if rest.inputs[0].scalar == 1 and rest.inputs[1] is update
        )
        for update, candidate in mixes:
            for fresh, gated in either_way(candidate.inputs[0], Fn.ADD):
                for reset, recalled in either_way(gated, Fn.MUL):
                    ours, theirs = self._affine(fresh), self._affine(recalled)
                    if (
                        ours is None
                        or theirs is None
                        or ours[self._depth :].any()
                        or theirs[: self._depth - 1].any()
                    ):
                        continue
                    yield [self._under(update, Fn.SIGMOID), self._under(reset, Fn.SIGMOID), ours, theirs]

    def _under(self, node: Node, fn: Fn) -> Array | None:
        """The affine function of which the node is `fn`."""
        if isinstance(node.op, ops.Slice):
            return _columns(node, self._under(node.inputs[0], fn))
        return self._affine(node.inputs[0]) if fn_of(node) is fn else None

    def _affine(self, node: Node) -> Array | None:
        if node is self._drive.argument:
            return np.pad(self._drive.rows, [(0, self._hidden.shape[-1]), (0, 0)])
        if isinstance(node.op, ops.Slice):
            return _columns(node, self._affine(node.inputs[0]))
        if isinstance(node.op, ops.MatMul) and node.inputs[0] is self._hidden:
            rows = _weights(node)
            return None if rows is None else np.pad(np.roll(rows, 1, 0), [(self._depth - 1, 0), (0, 0)])
        if fn_of(node) is Fn.ADD:
            first, second = map(self._affine, node.inputs)
            return None if first is None or second is None else first + second
        return None


def _columns(node: Node, rows: Array | None) -> Array | None:
    assert isinstance(node.op, ops.Slice)
    if rows is None or node.shape[0] != node.inputs[0].shape[0] or node.op.steps != (1, 1):
        return None
    return rows[:, node.op.starts[1] :][:, : node.shape[1]]
