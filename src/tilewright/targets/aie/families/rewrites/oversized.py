"""Rewrites for rows and constants that no tile can hold. They cost time, so only a last resort uses them."""

from dataclasses import replace

from tilewright.counting import divisors
from tilewright.ir import DType, Graph, Node, Op, ops
from tilewright.passes.rewrite import Rewriter, rewrite, rule
from tilewright.targets.aie.families.common import formula
from tilewright.targets.aie.families.common.blocks import LANES
from tilewright.targets.aie.model.spills import rebuilt

_LONGEST_ROW = 3500
"""Of a softmax or a normalization. A tile has room for a little more in FP32."""
_WIDEST_BYTES = 16 << 10
"""Of all that one row of results needs. A formula's rows are shared among eight tiles at most."""
_NARROW_BYTES = 4 << 10
_MOST_CONSTANT_BYTES = 16 << 10


def with_short_rows(graph: Graph) -> Graph:
    return rewrite(graph, [_in_several_layers])


def with_narrow_rows(graph: Graph) -> Graph:
    return rewrite(graph, [_folded_rows])


def with_constants_from_the_host(graph: Graph) -> Graph:
    """A view of a constant is no constant, so the host sends it with each call. A rewrite would fold it."""

    def can_stream(user: Node) -> bool:
        variables = {x for x in user.inputs if not x.is_constant or x.type.nbytes > _MOST_CONSTANT_BYTES}
        return (
            isinstance(user.op, ops.Elementwise | ops.integer.Requantize)
            and len(variables) <= formula.MOST_READS
        )

    large = (node for node in graph.nodes if node.is_constant and node.type.nbytes > _MOST_CONSTANT_BYTES)
    views = {
        node: Node(ops.Reshape(node.shape), (node,), node.type, node.layer)
        for node in large
        if isinstance(user := graph.sole_user(node), Node) and can_stream(user) and _is_term(node, user)
    }
    if not views:
        return graph
    return replace(graph, outputs=rebuilt(graph.outputs, views | {x: x for x in graph.inputs.values()}))


def _is_term(constant: Node, user: Node) -> bool:
    """A Requantize needs its offset and its multipliers to be constants."""
    return isinstance(user.op, ops.Elementwise) or constant not in user.inputs[::2]


@rule(ops.Softmax, ops.Normalize)
def _in_several_layers(b: Rewriter, node: Node, op: ops.Composite) -> Node | None:
    """Reductions can go in stages, which one kernel for the whole row cannot."""
    if node.shape[-1] <= _LONGEST_ROW or node.dtype not in (DType.F32, DType.BF16):
        return None
    return b.cast(op.expand(b, *(b.cast(x, DType.F32) for x in node.inputs)), node.dtype)


@rule(*formula.OPS, ops.Reduce)
def _folded_rows(b: Rewriter, node: Node, op: Op) -> Node | None:
    """Each long row becomes several short ones."""
    values = (node, *node.inputs)
    width, itemsize = node.shape[-1] if node.rank else 1, max(x.dtype.itemsize for x in values)
    if isinstance(op, ops.Reduce):
        itemsize *= node.inputs[0].type.size // node.type.size * (node.rank - 1 not in op.axes)
    if width * itemsize <= _WIDEST_BYTES or any(x.quant and x.quant.axis is not None for x in values):
        return None
    most = max(_NARROW_BYTES // itemsize, LANES)
    if not (sizes := [n for n in divisors(width) if LANES <= n < width]):
        return None
    size = max((n for n in sizes if n <= most), key=lambda n: (n % LANES == 0, n), default=min(sizes))

    def folded(x: Node) -> Node:
        return b.reshape(x, [*x.shape[:-1], -1, min(size, x.shape[-1])]) if x.type.size > 1 else x

    if isinstance(op, ops.Broadcast):
        op = ops.Broadcast((*node.shape[:-1], width // size, size))
    has_tables = isinstance(op, ops.integer.Lookup | ops.integer.Interpolate)
    operands = node.inputs[:1] if has_tables else node.inputs
    return b.reshape(b.apply(op, *map(folded, operands), *node.inputs[len(operands) :]), node.shape)
