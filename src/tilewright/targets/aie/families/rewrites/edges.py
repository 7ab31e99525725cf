"""Keeps infinities out of the padding that a sum of products meets.

Such a kernel reads past the edge of its operand and multiplies what it finds by zero. Past the edge of a
slice lie the elements that were cut off, so those must be finite, or else be cleared first.
"""

from tilewright.ir import Builder, DType, Graph, Node, ops
from tilewright.ir.ops import Fn
from tilewright.passes.rewrite import rebuild, with_operands

_UNBOUNDED = (Fn.LOG, Fn.DIV, Fn.RECIPROCAL, Fn.SQRT, Fn.RSQRT, Fn.POW, Fn.EXP)


def with_finite_edges(graph: Graph) -> Graph:
    exposed = _risky_slices(graph)

    def translate(b: Builder, node: Node, operands: tuple[Node, ...]) -> Node:
        same = with_operands(b, node, operands)
        # An elementwise kernel writes zeros past the edges of its result.
        return b.add(same, -0.0) if node in exposed else same

    return rebuild(graph, translate) if exposed else graph


def _risky_slices(graph: Graph) -> set[Node]:
    """Slices that a sum of products reads, of values that a sound model may fill with infinities or NaN."""
    unbounded: set[Node] = set()
    for node in graph.nodes:
        if node.dtype not in (DType.BF16, DType.F32):
            continue
        if isinstance(node.op, ops.Elementwise | ops.View | ops.Cast | ops.Pool):
            made = isinstance(node.op, ops.Elementwise) and node.op.fn in _UNBOUNDED
            if made or any(x in unbounded or _holds_infinity(x) for x in node.inputs):
                unbounded.add(node)
    return {node for node in unbounded if isinstance(node.op, ops.Slice) and _is_multiplied(node, graph)}


def _holds_infinity(node: Node) -> bool:
    """The device's multiply takes a float beyond BF16's range for infinite."""
    return node.is_constant and not all(abs(bound) <= DType.BF16.bounds[1] for bound in node.extremes)


def _is_multiplied(node: Node, graph: Graph) -> bool:
    return any(
        isinstance(user.op, ops.MatMul | ops.Conv)
        or (isinstance(user.op, ops.View | ops.Pool) and _is_multiplied(user, graph))
        for user in graph.users[node]
    )
