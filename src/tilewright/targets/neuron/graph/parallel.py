"""Tensor parallelism: the one graph that each of several ranks runs on its share of the weights.

A dense layer whose input every rank has is split by output channels. Its result stays split through
elementwise work, views and attention, until a layer consumes the split axis and the ranks add up their
partial sums. Anything else first gathers its operands. These ops never appear in a stored graph.
"""

import math
from dataclasses import dataclass, replace

from tilewright.ir import Array, Builder, Graph, Node, Op, Parameter, Shape, TensorType, ops
from tilewright.ir.parameter import folded

_LEAST_SPLIT_ELEMENTS = 1 << 10


class Shard(Parameter):
    """A rank's part of a constant. It stands for every rank's, so no code may depend on its values."""

    def __init__(self, whole: Node, axis: int, ranks: int) -> None:
        self.whole, self._axis, self._size = whole, axis, whole.shape[axis] // ranks
        first = self.of_rank(0)
        super().__init__(whole.layer, first.type, first)

    def of_rank(self, rank: int) -> Node:
        whole, shape = self.whole, _resized(self.whole.shape, self._axis, self._size)
        part = ops.Slice(_resized((0,) * whole.rank, self._axis, rank * self._size), (1,) * whole.rank, shape)
        return Node(part, (Builder().cast(whole, whole.dtype),), TensorType(shape, whole.dtype))


def on_rank(constant: Node, rank: int) -> Node:
    """What a constant that was made from shards is on one rank."""
    op = constant.op
    if isinstance(op, Shard):
        return folded(op.of_rank(rank))
    if not isinstance(op, Parameter) or not isinstance(recipe := op.source, Node):
        return constant
    operands = tuple(on_rank(operand, rank) for operand in recipe.inputs)
    return constant if operands == recipe.inputs else folded(recipe.renamed("", operands))


def on_all_ranks(node: Node) -> Node:
    """A constant with the elements that other ranks hold."""
    return node.op.whole if isinstance(node.op, Shard) else node


@dataclass(frozen=True)
class Collective(Op):
    ranks: int
    axis: int

    def evaluate(self, node: Node, *operands: Array) -> Array:
        raise AssertionError("one rank alone cannot evaluate a collective")


@dataclass(frozen=True)
class AllReduce(Collective):
    def infer(self, *operands: TensorType) -> TensorType:
        return operands[0]


@dataclass(frozen=True)
class AllGather(Collective):
    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        return replace(x, shape=_resized(x.shape, self.axis, x.shape[self.axis] * self.ranks))


def rank_graph(graph: Graph, ranks: int) -> Graph:
    return _Sharder(graph, ranks).result


class _Sharder:
    def __init__(self, graph: Graph, ranks: int) -> None:
        self._ranks = ranks
        self._whole: dict[Node, Node] = {}
        self._split: dict[Node, tuple[Node, int]] = {}
        """A rank's part of a value, and the axis along which the parts lie."""
        for node in graph.nodes:
            if not (node.inputs and self._shard(node)):
                self._whole[node] = replace(node, inputs=tuple(map(self._gathered, node.inputs)))
        inputs, outputs = (
            {n: self._gathered(v) for n, v in p.items()} for p in (graph.inputs, graph.outputs)
        )
        self.result = Graph(graph.name, inputs, outputs)

    def _gathered(self, node: Node) -> Node:
        if node not in self._whole:
            part, axis = self._split[node]
            self._whole[node] = Builder(node.layer).apply(AllGather(self._ranks, axis), part).named(node.name)
        return self._whole[node]

    def _part(self, node: Node, axis: int) -> Node | None:
        """An operand as a split op needs it, if that takes no exchange. `axis` counts from the end."""
        if node in self._split:
            part, own = self._split[node]
            return part if own == node.rank + axis else None
        if -axis > node.rank or node.shape[axis] == 1:
            return self._whole[node]
        if not node.is_constant or node.shape[axis] % self._ranks:
            return None
        return Builder(node.layer).apply(Shard(node, node.rank + axis, self._ranks))

    def _shard(self, node: Node) -> bool:
        op, b = node.op, Builder(node.layer)
        if isinstance(op, ops.MatMul | ops.Conv) and node.inputs[1].is_constant:
            return self._shard_weights(b, node)
        source = next((operand for operand in node.inputs if operand in self._split), None)
        if source is None or (node.quant and node.quant.axis is not None):
            return False
        axis = self._split[source][1] - source.rank
        moved = _follow(node, axis, self._ranks)
        if moved is None:
            return False
        parts = [self._part(operand, axis) for operand in node.inputs]
        if None in parts:
            return False
        self._split[node] = b.apply(moved[0], *filter(None, parts)), node.rank + moved[1]
        return True

    def _shard_weights(self, b: Builder, node: Node) -> bool:
        x, weights = node.inputs
        if weights.type.size < _LEAST_SPLIT_ELEMENTS or getattr(node.op, "groups", 1) > 1:
            return False
        if x in self._split and (part := self._part(x, -1)) and (rows := self._part(weights, -2)):
            partial = b.apply(node.op, part, rows)
            self._whole[node] = b.apply(AllReduce(self._ranks, node.rank - 1), partial).named(node.name)
            return True
        if weights.shape[-1] == 1 or (columns := self._part(weights, -1)) is None:
            return False
        self._split[node] = b.apply(node.op, self._gathered(x), columns), node.rank - 1
        return True


def _follow(node: Node, axis: int, ranks: int) -> tuple[Op, int] | None:
    """The op for parts that are split along `axis`, and the result's split axis; both from the end."""
    op, source = node.op, node.inputs[0]
    match op:
        case ops.Elementwise() | ops.Cast():
            return op, axis
        case ops.MatMul() | ops.Attention() if axis < -2:
            return op, axis
        case ops.Pool() if axis == -1:
            return op, axis
        case ops.Softmax(along) | ops.Scan(along) if along != node.rank + axis:
            return op, axis
        case ops.Reduce(_, axes) | ops.Normalize(axes) if node.rank + axis not in axes:
            return op, axis
        case ops.Transpose(order):
            return op, order.index(node.rank + axis) - node.rank
        case ops.Slice() if op.shape[axis] == source.shape[axis]:
            return replace(op, shape=_resized(op.shape, axis, op.shape[axis] // ranks)), axis
        case ops.Reshape(shape):
            before = math.prod(source.shape[:axis])
            for place, size in enumerate(shape):
                if math.prod(shape[:place]) == before and size % ranks == 0:
                    return ops.Reshape(_resized(shape, place, size // ranks)), place - len(shape)
    return None


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)
