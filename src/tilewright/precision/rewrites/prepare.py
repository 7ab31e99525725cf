"""Rewrites that bring a graph to the few shapes that integer and row kernels take."""

import math

from tilewright.ir import Builder, Graph, Node, Overflow, ops
from tilewright.passes.rewrite import Rewriter, rewrite, rule
from tilewright.precision.affine import constant_value


def for_integers(graph: Graph) -> Graph:
    return rewrite(graph, [_open_quantized_attention, _quantize_before_moving])


def with_codes_moving(graph: Graph) -> Graph:
    return rewrite(graph, [_quantize_before_moving])


def along_last_axis(graph: Graph) -> Graph:
    """Softmax and normalization run along rows; views bring any other axes there."""
    if all(_is_along_rows(node) for node in graph.nodes):
        return graph
    return rewrite(graph, [_softmax_along_rows, _normalize_along_rows])


def selects(node: Node) -> bool:
    """Whether each element of the result is one of the first operand's (or, for Concat, of any operand's)."""
    if isinstance(node.op, ops.Pool | ops.Reduce):
        return node.op.kind in (ops.Reduction.MAX, ops.Reduction.MIN)
    return isinstance(node.op, ops.View | ops.Gather | ops.GatherElements)


@rule(ops.Attention)
def _open_quantized_attention(b: Rewriter, node: Node, op: ops.Attention) -> Node | None:
    """Integers carry 16 bits between its steps, which is enough only for an 8-bit model."""
    quantized = all(
        isinstance(x.op, ops.Dequantize) and x.inputs[0].dtype.itemsize == 1 for x in node.inputs[:3]
    )
    return op.expand(b, *node.inputs) if quantized else None


@rule(ops.Quantize)
def _quantize_before_moving(b: Rewriter, node: Node, op: ops.Quantize) -> Node | None:
    """Rounding keeps order, so it commutes with whatever only picks elements, and then fewer bytes move."""
    (moved,) = node.inputs
    if not selects(moved) or b.is_shared(moved) or op.quant.axis is not None or not op.dtype.is_integer:
        return None
    if op.quant.overflow is Overflow.WRAP and isinstance(moved.op, ops.Pool | ops.Reduce):
        return None
    if isinstance(moved.op, ops.Concat):
        return b.apply(moved.op, *(b.apply(op, part) for part in moved.inputs))
    first, *others = moved.inputs
    if isinstance(moved.op, ops.Pad):
        fill = b.apply(op, b.constant(moved.op.fill, moved.dtype)).constant
        assert fill is not None
        return b.pad(b.apply(op, first), moved.op.pads, int(fill))
    return b.apply(moved.op, Builder(first.layer).apply(op, first), *others)


def _is_along_rows(node: Node) -> bool:
    if isinstance(node.op, ops.Softmax):
        return node.op.axis == node.rank - 1
    return not isinstance(node.op, ops.Normalize) or node.op.axes == (node.rank - 1,)


@rule(ops.Softmax)
def _softmax_along_rows(b: Rewriter, node: Node, op: ops.Softmax) -> Node | None:
    if _is_along_rows(node):
        return None
    return b.move_axis(b.softmax(b.move_axis(node.inputs[0], op.axis, -1)), -1, op.axis)


@rule(ops.Normalize)
def _normalize_along_rows(b: Rewriter, node: Node, op: ops.Normalize) -> Node | None:
    if _is_along_rows(node):
        return None
    order = [*(axis for axis in range(node.rank) if axis not in op.axes), *op.axes]
    moved = [node.shape[axis] for axis in order]
    kept = node.rank - len(op.axes)
    rows = [*moved[:kept], math.prod(moved[kept:])]

    def as_rows(x: Node) -> Node:
        if x.scalar is not None:
            return b.constant(x.scalar, x.dtype)
        x = b.transpose(b.unsqueeze(x, range(node.rank - x.rank)), order)
        return b.reshape(b.broadcast(x, [*x.shape[:kept], *moved[kept:]]), [*x.shape[:kept], rows[-1]])

    x, gain, bias = (as_rows(_folded(b, operand)) for operand in node.inputs)
    result = b.normalize(x, [-1], op.epsilon, gain, bias, centered=op.centered)
    return b.transpose(b.reshape(result, moved), [order.index(axis) for axis in range(node.rank)])


def _folded(b: Builder, node: Node) -> Node:
    values = constant_value(node)
    return node if values is None else b.constant(values, node.dtype)
