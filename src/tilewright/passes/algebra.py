"""One spelling for arithmetic that exporters write in several ways."""

import math

import numpy as np

from tilewright.ir import DType, Graph, Node, ops
from tilewright.ir.ops import Fn, Reduction
from tilewright.passes.match import fn_of, is_plain, is_weight
from tilewright.passes.rewrite import Rewriter, rule

_COMMUTATIVE = (Fn.ADD, Fn.MUL, Fn.MAX, Fn.MIN, Fn.AND, Fn.OR, Fn.EQUAL)
_NEUTRAL = {
    Fn.ADD: 0, Fn.SUB: 0, Fn.MUL: 1, Fn.DIV: 1, Fn.POW: 1, Fn.MAX: -math.inf, Fn.MIN: math.inf, Fn.AND: 1,
    Fn.OR: 0,
}  # fmt: skip
_ROOTS = {0.5: Fn.SQRT, -0.5: Fn.RSQRT, -1.0: Fn.RECIPROCAL}
_STEPWISE = (Fn.FLOOR, Fn.CEIL, Fn.ROUND, Fn.SIGN, Fn.REM)
_SHIFT_TOLERANCE = 1e-4
_LARGEST_SCALED_SHIFT = 64
"""(x - mean) * k is exact where x * k - mean * k cancels. Up to this, FP32 loses under 1e-5 of a unit."""


@rule(ops.Elementwise)
def constant_second(b: Rewriter, node: Node, op: ops.Elementwise) -> Node | None:
    if op.fn in _COMMUTATIVE and is_weight(node.inputs[0]) and not is_weight(node.inputs[1]):
        return b.apply(op, *reversed(node.inputs))
    return None


@rule(ops.Elementwise)
def drop_neutral(b: Rewriter, node: Node, op: ops.Elementwise) -> Node | None:
    x = node.inputs[0]
    return (
        x if op.fn in _NEUTRAL and x.type == node.type and node.inputs[1].scalar == _NEUTRAL[op.fn] else None
    )


@rule(ops.Elementwise)
def add_instead_of_subtract(b: Rewriter, node: Node, op: ops.Elementwise) -> Node | None:
    if op.fn is not Fn.SUB or not node.dtype.is_float or not is_plain(node.inputs[1]):
        return None
    return b.add(node.inputs[0], b.map(Fn.NEG, node.inputs[1]))


@rule(ops.Elementwise)
def simplify_power(b: Rewriter, node: Node, op: ops.Elementwise) -> Node | None:
    if op.fn is not Fn.POW or not node.dtype.is_float or node.inputs[0].shape != node.shape:
        return None
    x, exponent = node.inputs[0], node.inputs[1].scalar
    if exponent in (2, 3):
        return b.mul(x, x) if exponent == 2 else b.mul(b.mul(x, x), x)
    return b.map(_ROOTS[exponent], x) if exponent in _ROOTS else None


@rule(ops.Elementwise)
def simplify_reciprocal(b: Rewriter, node: Node, op: ops.Elementwise) -> Node | None:
    x, *rest = node.inputs
    if op.fn is Fn.RECIPROCAL and fn_of(x) is Fn.SQRT:
        return b.map(Fn.RSQRT, x.inputs[0])
    if op.fn is Fn.DIV and node.dtype.is_float and x.scalar == 1 and rest[0].shape == node.shape:
        return b.map(Fn.RECIPROCAL, rest[0])
    return None


@rule(ops.Elementwise)
def simplify_selection(b: Rewriter, node: Node, op: ops.Elementwise) -> Node | None:
    if op.fn is Fn.NOT and fn_of(node.inputs[0]) is Fn.NOT:
        return node.inputs[0].inputs[0]
    if op.fn is not Fn.WHERE:
        return None
    condition, chosen, other = node.inputs
    if condition.scalar is not None and not (chosen.quant or other.quant):
        return b.broadcast(chosen if condition.scalar else other, node.shape)
    return b.apply(op, condition.inputs[0], other, chosen) if fn_of(condition) is Fn.NOT else None


@rule(ops.Elementwise)
def mean_of_sum(b: Rewriter, node: Node, op: ops.Elementwise) -> Node | None:
    if op.fn not in (Fn.MUL, Fn.DIV) or not node.dtype.is_float:
        return None
    total, factor = node.inputs[0], node.inputs[1].scalar
    if not isinstance(total.op, ops.Reduce | ops.Pool) or total.op.kind is not Reduction.SUM or not factor:
        return None
    (x,) = total.inputs
    if isinstance(total.op, ops.Reduce):
        count, mean = x.type.size // total.type.size, b.reduce(Reduction.MEAN, x, total.op.axes)
    elif any(map(any, total.op.window.pads)):
        return None
    else:
        count, mean = math.prod(total.op.window.size), b.apply(ops.Pool(Reduction.MEAN, total.op.window), x)
    wanted = count if op.fn is Fn.DIV else node.dtype.store(1 / max(count, 1))
    return mean if factor == wanted and mean.type == node.type else None


@rule(ops.Reduce)
def drop_reduction_of_one(b: Rewriter, node: Node, op: ops.Reduce) -> Node | None:
    return node.inputs[0] if node.inputs[0].type == node.type else None


@rule(ops.Pool)
def pool_of_whole_image(b: Rewriter, node: Node, op: ops.Pool) -> Node | None:
    (x,) = node.inputs
    if op.window.size == op.window.reach == x.shape[1:-1] and not any(map(any, op.window.pads)):
        return b.reduce(op.kind, x, range(1, x.rank - 1))
    return None


RULES = (
    constant_second, drop_neutral, add_instead_of_subtract, simplify_power, simplify_reciprocal,
    simplify_selection, mean_of_sum, drop_reduction_of_one, pool_of_whole_image,
)  # fmt: skip


@rule(ops.Elementwise)
def multiply_instead_of_divide(b: Rewriter, node: Node, op: ops.Elementwise) -> Node | None:
    if op.fn is not Fn.DIV or not node.dtype.is_float or not is_plain(node.inputs[1]):
        return None
    inverse = b.map(Fn.RECIPROCAL, node.inputs[1])
    return b.mul(node.inputs[0], inverse) if _is_ordinary(inverse) else None


@rule(ops.Elementwise)
def merge_scales_and_shifts(b: Rewriter, node: Node, op: ops.Elementwise) -> Node | None:
    """Any run of them becomes one MUL and one ADD."""
    inner = node.inputs[0]
    if not {op.fn, fn_of(inner)} <= {Fn.ADD, Fn.MUL} or (op.fn, fn_of(inner)) == (Fn.ADD, Fn.MUL):
        return None
    (x, first), second = inner.inputs, node.inputs[1]
    if b.is_shared(inner) or not (node.dtype.is_float and is_plain(first) and is_plain(second)):
        return None
    if math.prod(np.broadcast_shapes(first.shape, second.shape)) > max(first.type.size, second.type.size):
        return None
    merged = b.map(op.fn, first, second)
    if not _is_ordinary(merged) or (inner.op == op and _loses_a_step(op.fn, first, second, merged)):
        return None
    if inner.op == op:
        return b.map(op.fn, x, merged)
    cancels = max(map(abs, merged.extremes)) > _LARGEST_SCALED_SHIFT
    return None if cancels else b.add(b.mul(x, second), merged)


REGROUPING_RULES = (multiply_instead_of_divide, merge_scales_and_shifts)
"""These may change the last bit of a result."""


def has_steps(graph: Graph) -> bool:
    """Whether it rounds somewhere, so that a change in the last bit of a float could become a whole step."""
    return any(
        isinstance(node.op, ops.Quantize)
        or (fn_of(node) in _STEPWISE and node.dtype.is_float)
        or (isinstance(node.op, ops.Cast) and node.dtype.is_integer and node.inputs[0].dtype.is_float)
        for node in graph.nodes
    )


def _loses_a_step(fn: Fn, first: Node, second: Node, merged: Node) -> bool:
    """As in x - least + 1e-8, whose second shift rounds away, and x + 2**23 - 2**23, which rounds x."""
    if merged.scalar == 0:
        return True
    if fn is not Fn.ADD or not second.scalar:
        return False
    if merged.literal is None or first.literal is None:
        return True
    kept = merged.literal.astype(np.float64) - first.literal
    return not np.allclose(kept, second.scalar, rtol=_SHIFT_TOLERANCE, atol=0)


def _is_ordinary(constant: Node) -> bool:
    """Whether a computed constant neither overflowed nor lost its precision in a narrow type."""
    return constant.dtype in (DType.F32, DType.F64) and constant.is_finite
