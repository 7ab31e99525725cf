"""Prepares a step of decoding, whose activations are a few vectors and whose time goes into reading weights.

Both cores compute everything, each in its own SBUF, so that no value needs a trip through HBM. They divide
only the reading of large weights and caches, and those kernels end by exchanging their sums.
"""

import math
from dataclasses import dataclass
from functools import reduce

import numpy as np

from tilewright.ir import Builder, DType, Graph, Node, TensorType, ops
from tilewright.ir.ops import Fn, Reduction
from tilewright.passes.rewrite import Rewriter, rebuild, rewrite, rule, with_operands
from tilewright.targets.neuron.geometry import PARTITIONS
from tilewright.targets.neuron.graph.decoding import BlockedAttention
from tilewright.targets.neuron.graph.kinds import is_weights
from tilewright.targets.neuron.graph.shards import AllReduce

MOST_VECTORS = 32
"""A product with more rows than this is worth dividing by them."""
_MOST_TERMS = 8


@dataclass(frozen=True)
class VectorMatMul(ops.MatMul):
    """A few rows times a matrix of weights. It is never stored."""

    heights: tuple[int, int] = (PARTITIONS, PARTITIONS)
    """At which its operand and its result are folded. Beside attention that is the size of a head."""


@dataclass(frozen=True)
class PackedMatMul(VectorMatMul):
    """With the operands of an `Unpack` in place of the weights, and a row of scales for each tile of rows."""

    def infer(self, *operands: TensorType) -> TensorType:
        x, _, scales = operands
        return TensorType((*x.shape[:-1], scales.shape[-1]), DType.F32)


@dataclass(frozen=True)
class FoldedAllReduce(AllReduce):
    """Of a few vectors, which the kernel itself takes through HBM."""


def is_decoding(graph: Graph) -> bool:
    batches = [node.shape[0] for node in graph.nodes if isinstance(node.op, BlockedAttention)]
    return bool(batches) and max(batches) <= MOST_VECTORS


def with_vector_ops(graph: Graph) -> Graph:
    graph = rewrite(graph, [silu_by_exponential, short_sum])

    def translate(b: Builder, node: Node, operands: tuple[Node, ...]) -> Node:
        if isinstance(node.op, AllReduce) and _is_few_rows(node):
            return b.apply(FoldedAllReduce(node.op.ranks, node.op.axis), *operands).named(node.name)
        if type(node.op) is not ops.MatMul or not _is_few_rows_by_weights(node):
            return with_operands(b, node, operands)
        heights = _head_before(node.inputs[0]) or PARTITIONS, _head_after(graph, node) or PARTITIONS
        x, weights = operands
        if not isinstance(weights.op, ops.Unpack):
            return b.apply(VectorMatMul(node.op.accumulator, heights), x, weights).named(node.name)
        codes, scales = weights.inputs
        block = weights.shape[0] // scales.shape[0]
        if block % heights[0] or heights[1] % 2:
            return with_operands(b, node, operands)
        # Each tile of rows gets its scales, in the shape of the sums that they multiply.
        each = b.broadcast(b.unsqueeze(scales, [1]), (scales.shape[0], block // heights[0], scales.shape[1]))
        op = PackedMatMul(node.op.accumulator, heights)
        return b.apply(op, x, codes, b.reshape(each, (-1, scales.shape[1]))).named(node.name)

    return rebuild(graph, translate)


@rule(ops.Elementwise)
def silu_by_exponential(b: Rewriter, node: Node, op: ops.Elementwise) -> Node | None:
    """For so few numbers, loading another table into the Scalar engine takes longer than this."""
    if op.fn is not Fn.SILU or node.dtype is not DType.F32:
        return None
    (x,) = node.inputs
    return b.mul(x, b.map(Fn.RECIPROCAL, b.add(b.map(Fn.EXP, b.mul(x, -1)), 1)))


@rule(ops.Reduce)
def short_sum(b: Rewriter, node: Node, op: ops.Reduce) -> Node | None:
    """Of the results of a few experts. As elementwise work it takes all of a vector at once."""
    (x,), (axis, *others) = node.inputs, op.axes
    if (
        op.kind is not Reduction.SUM
        or others
        or axis == x.rank - 1
        or x.shape[axis] > _MOST_TERMS
        or x.dtype is not DType.F32
    ):
        return None
    return reduce(b.add, (b.slice_axis(x, axis, place, place + 1) for place in range(x.shape[axis])))


def _is_few_rows(x: Node) -> bool:
    rows = [size for size in x.shape[:-1] if size > 1]
    return len(rows) <= 1 and math.prod(rows) <= MOST_VECTORS


def _is_few_rows_by_weights(node: Node) -> bool:
    x, weights = node.inputs
    return is_weights(weights) and weights.rank == 2 and weights.literal is None and _is_few_rows(x)


def _head_before(x: Node) -> int | None:
    width = x.shape[-1]
    while isinstance(x.op, ops.Cast | ops.Reshape | ops.Transpose):
        x = x.inputs[0]
    return _as_head(x.shape[-1], width) if isinstance(x.op, BlockedAttention | ops.Attention) else None


def _head_after(graph: Graph, node: Node) -> int | None:
    for user in graph.users[node]:
        if isinstance(user.op, ops.Reshape) and (head := _as_head(user.shape[-1], node.shape[-1])):
            return head
        passes = isinstance(user.op, ops.Elementwise | ops.Cast) and user.shape == node.shape
        if passes and graph.sole_user(node) and (head := _head_after(graph, user)):
            return head
    return None


def _as_head(size: int, width: int) -> int | None:
    return size if 1 < size <= PARTITIONS and width % size == 0 else None


def with_rotations_as_products(graph: Graph) -> Graph:
    return rewrite(graph, [rotation_is_product])


@rule(ops.Concat)
def rotation_is_product(b: Rewriter, node: Node, op: ops.Concat) -> Node | None:
    """A rotary embedding exchanges the halves of a head. Across partitions, a product does that best."""
    size = node.shape[-1]
    if op.axis != node.rank - 1 or len(node.inputs) != 2 or size > PARTITIONS or node.dtype is not DType.F32:
        return None
    negated, low = node.inputs
    if negated.op != ops.Elementwise(Fn.NEG) or not isinstance(low.op, ops.Slice) or node.rank < 2:
        return None
    (high,), (x,), half = negated.inputs, low.inputs, size // 2
    halves = [b.slice_axis(x, -1, start, start + half).op for start in (0, half)]
    if x.shape != node.shape or high.inputs != (x,) or [low.op, high.op] != halves:
        return None
    return b.apply(
        ops.MatMul(DType.F32), x, b.constant(np.eye(size, k=half) - np.eye(size, k=-half), DType.F32)
    )
