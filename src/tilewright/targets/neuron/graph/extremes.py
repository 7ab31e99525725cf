"""The greatest or least of large integers, which the engines would compare as FP32.

FP32 finds the extreme roughly. Exact integer arithmetic then measures every element from a point just short
of it, which leaves numbers that FP32 holds.
"""

from tilewright.ir import DType, Node, Op, Shape, ops
from tilewright.ir.ops import Fn, Reduction
from tilewright.passes.rewrite import Rewriter, rule

_MARGIN = 1024
"""More than the 128 by which FP32 can miss a 32-bit integer."""


def is_exact_extreme(node: Node) -> bool:
    """Whether the node picks one extreme of 32-bit or wider integers."""
    op = node.op
    picks = isinstance(op, ops.Reduce) and op.kind in (Reduction.MAX, Reduction.MIN)
    if not (picks or (isinstance(op, ops.TopK) and op.count == 1)):
        return False
    return node.inputs[0].dtype.is_integer and node.inputs[0].dtype.itemsize >= 4


@rule(ops.Reduce, ops.TopK)
def exact_extreme(b: Rewriter, node: Node, op: Op) -> Node | None:
    if not is_exact_extreme(node):
        return None
    x = b.cast(node.inputs[0], DType.U32 if node.inputs[0].dtype is DType.U32 else DType.I32)
    if isinstance(op, ops.TopK):
        return b.apply(op, _from_near_extreme(b, x, (op.axis,), op.largest)[1])
    assert isinstance(op, ops.Reduce)
    origin, distances = _from_near_extreme(b, x, op.axes, op.kind is Reduction.MAX)
    extreme = b.add(b.cast(b.apply(op, distances), DType.I32), b.cast(origin, DType.I32))
    return b.cast(extreme, node.dtype, node.quant)


def _from_near_extreme(b: Rewriter, x: Node, axes: Shape, largest: bool) -> tuple[Node, Node]:
    """An origin, and in FP32 how far each element lies beyond it, or zero if it falls short."""
    kind, pick = (Reduction.MAX, Fn.MAX) if largest else (Reduction.MIN, Fn.MIN)
    rough = b.cast(b.reduce(kind, b.cast(x, DType.F32), axes), x.dtype, saturate=True)
    low, high = x.dtype.bounds
    if largest:
        origin = b.sub(b.map(pick, rough, low + _MARGIN), _MARGIN)
    else:
        origin = b.add(b.map(pick, rough, high - _MARGIN), _MARGIN)
    return origin, b.cast(b.cast(b.sub(b.map(pick, x, origin), origin), DType.I32), DType.F32)
