"""Changes the batch size of a graph whose shapes are all fixed, whatever sizes its Reshapes have baked in.

The new graph does to each row what the old one did, or it is refused.
"""

from dataclasses import replace

import numpy as np

from tilewright.errors import Refusal
from tilewright.ir import Builder, Graph, InvalidNode, Node, Shape, ops
from tilewright.passes.batching import BatchFlow, RowsInteract
from tilewright.passes.rewrite import with_operands


def with_batch(graph: Graph, batch: int) -> Graph:
    """The batch is axis 0 of the first input, and of every other input that is as long."""
    rows = next((node.shape[0] for node in graph.inputs.values() if node.rank), 0)
    if not rows:
        raise Refusal("the model has no input with a batch axis", "Leave out --batch.")
    try:
        return graph if rows == batch else _Rebatcher(BatchFlow(graph, rows), batch).run(graph)
    except RowsInteract as error:
        raise Refusal(
            f"{error}, so the batch cannot change from {rows} to {batch}",
            "Keep the model's batch, or export it again with a dynamic one.",
            error.node.layer,
        ) from error


class _Rebatcher:
    def __init__(self, flow: BatchFlow, batch: int) -> None:
        self._flow, self._batch = flow, batch
        self._new: dict[Node, Node] = {}

    def run(self, graph: Graph) -> Graph:
        for node in graph.nodes:
            try:
                self._new[node] = self._translate(Builder(node.layer), node)
            except InvalidNode as error:
                raise RowsInteract(node, "has an operand that cannot follow the batch") from error
        inputs = {port: self._new[node] for port, node in graph.inputs.items()}
        return Graph(graph.name, inputs, {port: self._output(node) for port, node in graph.outputs.items()})

    def _translate(self, b: Builder, node: Node) -> Node:
        op = node.op
        if node.inputs and not node.type.size:
            return b.constant(np.zeros(node.shape), node.dtype, node.quant)
        if isinstance(op, ops.LoopOp):
            return b.apply(op, *self._across_edge(b, node)).named(node.name)
        if node not in self._flow.strides:
            return with_operands(b, node, tuple(self._new[x] for x in node.inputs))
        if isinstance(op, ops.Input):
            return b.input(op.port, self._resized(node.shape, 0), node.dtype)
        if isinstance(op, ops.Reshape):
            # The shape is chosen when a user says on which axis it wants the batch.
            return self._new[node.inputs[0]]
        if isinstance(op, ops.Slice | ops.Broadcast):
            op = replace(op, shape=self._resized(op.shape, self._flow.chosen[node].axis))
        return b.apply(op, *(self._operand(b, node, p) for p in range(len(node.inputs)))).named(node.name)

    def _across_edge(self, b: Builder, node: Node) -> list[Node]:
        """The operands of a loop's op. They take their shapes now, since a loop needs them to agree."""
        flow = self._flow
        if isinstance(node.op, ops.Argument) and node in flow.strides:
            axis, inner = flow.places(node)[0]
            return [self._following(b, x, axis + x.rank - node.rank, inner) for x in node.inputs]
        return [
            self._following(b, x, *flow.places(x)[0]) if x in flow.strides else self._new[x]
            for x in node.inputs
        ]

    def _operand(self, b: Builder, node: Node, position: int) -> Node:
        old, own = node.inputs[position], self._flow.operand_axis(node, position)
        if own is None or (
            old not in self._flow.strides and old.shape[own] == 1 and not _sets_the_shape(node, position)
        ):
            return self._new[old]
        return self._following(b, old, own, self._flow.chosen[node].inner)

    def _following(self, b: Builder, old: Node, axis: int, inner: int) -> Node:
        """The value with the new batch on this axis."""
        x = self._new[old]
        if old not in self._flow.strides:
            # It was repeated to fit the old batch, as a class token is.
            before, after = old.shape[:axis], [inner, *old.shape[axis + 1 :]]
            by_row = b.reshape(x, [*before, -1, self._flow.rows, *after])
            x = b.broadcast(
                b.slice_axis(by_row, axis + 1, 0, 1), [*by_row.shape[: axis + 1], self._batch, *after]
            )
        return b.reshape(x, self._resized(old.shape, axis))

    def _output(self, node: Node) -> Node:
        flow = self._flow
        if node not in flow.strides:
            return self._new[node]
        axes = [a for a, _ in flow.places(node) if flow.is_outermost(node) or node.shape[a] == flow.rows]
        if not axes:
            raise RowsInteract(node, "gives an output with no batch axis")
        return Builder(node.layer).reshape(self._new[node], self._resized(node.shape, axes[0]))

    def _resized(self, shape: Shape, axis: int) -> Shape:
        return (*shape[:axis], shape[axis] // self._flow.rows * self._batch, *shape[axis + 1 :])


def _sets_the_shape(node: Node, position: int) -> bool:
    """Whether the op does not broadcast this operand."""
    whole = {ops.Scan: 1, ops.Normalize: 0}.get(type(node.op))
    return position == whole or isinstance(node.op, ops.Concat | ops.GatherElements)
