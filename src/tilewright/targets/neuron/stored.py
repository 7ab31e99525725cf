"""The graph that an artifact keeps, which has no loops, and the way to it from the nodes of a design."""

import math
from collections.abc import Iterable

from tilewright.ir import Graph, Node, loops, ops
from tilewright.targets.neuron.interface import Recorded
from tilewright.targets.neuron.tuning.design import Design


class StoredGraph:
    """A design's nodes have their indices in `planned` as their names."""

    def __init__(self, planned: Graph) -> None:
        self._planned, unrolled = planned, loops.unroll(planned)
        self.graph, self._copies = unrolled.graph, unrolled.copies

    def indices(self, nodes: Iterable[Node]) -> tuple[int, ...]:
        return tuple(sorted({index for node in nodes for index in self._each(node).values()}))

    def recorded(self, built: Design) -> tuple[Recorded, ...]:
        found = {}
        for node, view in built.schedule.values.items():
            tensors = built.emitted.tensors.get(view.buffer)
            if not tensors or math.prod(view.shape) != view.elements:
                continue
            each = self._each(node)
            loop = self._planned.bodies.get(self._origin(node)) if each else None
            for iteration, index in each.items():
                if self.graph.nodes[index].name:
                    step = view.stepping.stride * loop.place(iteration) if loop and view.stepping else 0
                    tensor = tensors[iteration % len(tensors)]
                    found[index] = Recorded(index, tensor, view.offset + step, view.strides)
        return tuple(found[index] for index in sorted(found))

    def _origin(self, node: Node) -> Node:
        return self._planned.nodes[int(node.name)]

    def _each(self, node: Node) -> dict[int, int]:
        """By iteration. What only hands a value across the edge of a loop has no node of its own."""
        if not node.name or isinstance(self._origin(node).op, ops.LoopOp):
            return {}
        index = self.graph.index
        return {
            turn: index[copy] for turn, copy in enumerate(self._copies[self._origin(node)]) if copy in index
        }
