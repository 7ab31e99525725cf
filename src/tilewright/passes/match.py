"""What rules ask about a node."""

from collections.abc import Iterator

from tilewright.ir import Node, ops
from tilewright.ir.ops import Fn, Reduction


def fn_of(node: Node) -> Fn | None:
    return node.op.fn if isinstance(node.op, ops.Elementwise) else None


def either_way(node: Node, fn: Fn) -> Iterator[tuple[Node, Node]]:
    """The operands in both orders, if the node is this function of two."""
    if fn_of(node) is fn:
        first, second = node.inputs
        yield first, second
        yield second, first


def is_reduce(node: Node, kind: Reduction) -> bool:
    return isinstance(node.op, ops.Reduce) and node.op.kind is kind


def is_plain(node: Node) -> bool:
    """Whether it is a constant that holds values, not codes."""
    return node.is_constant and not node.quant


def is_weight(node: Node) -> bool:
    """Whether it is a constant, quantized or not."""
    return (node.inputs[0] if isinstance(node.op, ops.Dequantize) else node).is_constant


def is_float_cast(node: Node) -> bool:
    """Whether it goes between float types of 16 bits or more, and so changes values only by rounding."""
    if not isinstance(node.op, ops.Cast) or node.op.saturate:
        return False
    return all(x.dtype.is_float and x.dtype.itemsize > 1 and not x.quant for x in (node, *node.inputs))


def is_own_rounding(node: Node) -> bool:
    """Whether it casts to a narrow float, other than to give a 16-bit product the type of its operands."""
    if not isinstance(node.op, ops.Cast) or node.quant or not node.dtype.is_float:
        return False
    (x,) = node.inputs
    of_product = isinstance(x.op, ops.MatMul | ops.Conv) and x.inputs[0].dtype is node.dtype
    return node.dtype.itemsize == 1 or (node.dtype.itemsize == 2 <= x.dtype.itemsize and not of_product)


def is_self_comparison(node: Node) -> bool:
    """x == x, which is how a graph asks whether x is a number."""
    return fn_of(node) is Fn.EQUAL and node.inputs[0] is node.inputs[1]
