"""Follows the batch index through a graph, to learn whether the model treats its rows alike and apart.

Only then may the batch size be changed, or the runtime cut any number of rows into calls and pad the last.
The index is followed as a stride in each tensor's row-major order, which reshaping leaves unchanged.
"""

import math
from typing import NamedTuple

import numpy as np

from tilewright.ir import Graph, Node, Parameter, in_order, interpreter, loops, ops
from tilewright.ir.ops import integer
from tilewright.ir.ops.recurrent import IntegerRecurrent, Recurrent
from tilewright.ir.ops.state_space import SelectiveScan
from tilewright.ir.parameter import is_absent

_ARITHMETIC_ACROSS_AXES = (ops.MatMul, ops.Reduce, ops.Scan, ops.Composite)


class RowsInteract(Exception):
    def __init__(self, node: Node, reason: str) -> None:
        super().__init__(reason)
        self.node = node


class Place(NamedTuple):
    """The axis that holds the batch index, and the index's stride within that axis."""

    axis: int
    inner: int


class BatchFlow:
    """Where the batch is in each node that depends on it. It starts on axis 0 of the inputs of `rows`."""

    def __init__(self, graph: Graph, rows: int) -> None:
        self.rows = rows
        unrolled = loops.unroll(graph) if graph.bodies else None
        graph = unrolled.graph if unrolled else graph
        self.strides = {x: x.type.size // rows for x in graph.inputs.values() if x.shape[:1] == (rows,)}
        self.chosen: dict[Node, Place] = {}
        """For each op but Reshape, the place at which it lets the batch through."""
        for node in graph.nodes:
            if not node.type.size or not any(x in self.strides for x in node.inputs):
                continue
            if isinstance(node.op, ops.Reshape):
                self.strides[node] = self.strides[node.inputs[0]]
            else:
                axis, inner = self.chosen[node] = self._choose(node)
                self.strides[node] = inner * math.prod(node.shape[axis + 1 :])
        # A first iteration may start from constants, so a body's nodes take after their later copies.
        for node, copies in unrolled.copies.items() if unrolled else ():
            if copy := next((x for x in reversed(copies) if x in self.strides), None):
                self.strides[node] = self.strides[copy]
                self.chosen |= {node: self.chosen[copy]} if copy in self.chosen else {}

    def places(self, node: Node) -> list[Place]:
        """Likeliest first. Only a batch of one has several: an axis of size 1, or an end of another."""
        if node.quant and node.quant.axis is not None and node in self.chosen:
            return [self.chosen[node]]
        found = []
        for axis, size in enumerate(node.shape):
            inner, rest = divmod(self.strides[node], math.prod(node.shape[axis + 1 :]) or 1)
            if inner and not rest and size % (inner * self.rows) == 0:
                found.append(Place(axis, inner))
        return [place for place in found if node.shape[place.axis] == self.rows] or found[::-1]

    def is_outermost(self, node: Node) -> bool:
        return self.strides.get(node) == node.type.size // self.rows

    def operand_axis(self, node: Node, position: int) -> int | None:
        """The axis of an operand that lines up with the batch in the result."""
        axes = range(node.inputs[position].rank)
        return next(
            (own for own in axes if _result_axis(node, position, own) == self.chosen[node].axis), None
        )

    def _choose(self, node: Node) -> Place:
        first, *others = (self._landings(node, p) for p, x in enumerate(node.inputs) if x in self.strides)
        place = next((found for found in first if all(found in other for other in others)), None)
        if place is None:
            raise RowsInteract(node, "works across the rows of the batch")
        self.chosen[node] = place
        for position, x in enumerate(node.inputs):
            own = None if x in self.strides or self.rows == 1 else self.operand_axis(node, position)
            if (
                own is not None
                and x.shape[own] > 1
                and not _same_for_every_row(x, own, self.rows, place.inner)
            ):
                raise RowsInteract(node, "treats the rows of the batch differently")
        return place

    def _landings(self, node: Node, position: int) -> list[Place]:
        x = node.inputs[position]
        return [
            Place(axis, inner)
            for own, inner in self.places(x)
            if (axis := _result_axis(node, position, own)) is not None
            and node.shape[axis] == x.shape[own]
            and not (node.quant and node.quant.axis == axis)
        ]


def rows_per_call(graph: Graph) -> int | None:
    """The batch size, if axis 0 of every port is a batch of independent rows."""
    leading = {node.shape[:1] for node in (*graph.inputs.values(), *graph.outputs.values())}
    if graph.state or len(leading) != 1 or leading & {(), (0,)}:
        return None
    ((rows,),) = leading
    if rows == 1:
        return rows if _single_row_is_alone(loops.unrolled(graph)) else None
    try:
        flow = BatchFlow(graph, rows)
    except RowsInteract:
        return None
    return rows if all(map(flow.is_outermost, graph.outputs.values())) else None


def _same_for_every_row(operand: Node, axis: int, rows: int, inner: int) -> bool:
    if any(isinstance(source.op, ops.Input) for source in in_order([operand])):
        return False
    if any(map(is_absent, in_order([operand]))):
        # Without their values, weights are known to be alike only where they were broadcast.
        recipe = operand.op.source if isinstance(operand.op, Parameter) else None
        if not (isinstance(recipe, Node) and isinstance(recipe.op, ops.Broadcast)):
            return False
        return ((1,) * operand.rank + recipe.inputs[0].shape)[axis - operand.rank] == 1
    value = interpreter.compute([operand], {})[operand]
    by_row = np.moveaxis(value, axis, -1).reshape(-1, rows, inner)
    return bool((by_row == by_row[:, :1]).all())


def _single_row_is_alone(graph: Graph) -> bool:
    """A batch of one cannot show mixing in its values, but arithmetic along its axis gives it away."""
    axes = dict.fromkeys(graph.inputs.values(), 0)
    for node in graph.nodes:
        if isinstance(node.op, ops.Reshape):
            (x,) = node.inputs
            if axes.get(x) == 0 and all(n.shape[:1] == (1,) and n.shape[1:2] != (1,) for n in (x, node)):
                axes[node] = 0
            continue
        found = {_result_axis(node, place, axes[x]) for place, x in enumerate(node.inputs) if x in axes}
        if isinstance(node.op, _ARITHMETIC_ACROSS_AXES) and (None in found or len(found) > 1):
            return False
        if len(found) == 1 and (axis := found.pop()) is not None and node.shape[axis] == 1:
            axes[node] = axis
    return True


def _result_axis(node: Node, position: int, axis: int) -> int | None:
    """Where an operand's axis goes in the result, or None if the op works along it."""
    operand = node.inputs[position]
    aligned, from_end = axis + node.rank - operand.rank, axis - operand.rank
    match node.op:
        case ops.Elementwise() | ops.Cast() | ops.Quantize() | ops.Dequantize() | ops.Broadcast():
            untouched = True
        case integer.Requantize() | integer.Product() | integer.Wrap():
            untouched = True
        case integer.Lookup() | integer.Interpolate():
            untouched = position == 0
        case integer.IntegerSoftmax() | integer.Standardize() | integer.ByteNormalize():
            untouched = position == 0 and from_end != -1
        case SelectiveScan():
            untouched = axis == 0 and position < 4
        case ops.Transpose(order):
            return order.index(axis)
        case ops.MatMul() | integer.ZeroPointMatMul():
            untouched = from_end != (-1, -2, None)[position]
        case ops.Attention():
            untouched = from_end < -2 or (position, from_end) in ((0, -2), (2, -1), (3, -2))
        case Recurrent() | IntegerRecurrent():
            return 0 if position == axis == 0 else None
        case ops.Conv() | ops.Pool():
            untouched = position == axis == 0
        case ops.Reduce(axes=axes) | ops.Normalize(axes=axes):
            untouched = aligned not in axes
        case ops.Softmax(along) | ops.Scan(along) | ops.Concat(along) | ops.TopK(along):
            untouched = aligned != along
        case ops.GatherElements(along):
            untouched = aligned != along
        case ops.Gather(along):
            if position == 1:
                return along + axis
            return axis if axis < along else aligned if axis > along else None
        case ops.Slice(steps=steps):
            untouched = node.shape[axis] == operand.shape[axis] and steps[axis] == 1
        case ops.Pad(pads):
            untouched = pads[axis] == (0, 0)
        case _:
            untouched = False
    return aligned if untouched else None
