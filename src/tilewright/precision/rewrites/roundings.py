"""A model's own casts to a narrower float. Where a target lacks the type, FP32 steps round as it does."""

import math

import ml_dtypes

from tilewright.ir import Builder, DType, Graph, Node, ops
from tilewright.ir.ops import Fn
from tilewright.passes.match import is_own_rounding
from tilewright.passes.rewrite import rebuild, with_operands
from tilewright.precision.rewrites.prepare import selects


def deliberate(graph: Graph) -> set[Node]:
    """Casts to FP8, and casts to 16 bits that are cast again: the others only set a type to compute in."""
    recast: set[Node] = set()
    for node in reversed(graph.nodes):
        if isinstance(node.op, ops.Cast) or (node in recast and selects(node)):
            recast.update(node.inputs)
    return {x for x in graph.nodes if is_own_rounding(x) and (x.dtype.itemsize == 1 or x in recast)}


def without_foreign_types(graph: Graph, native: tuple[DType, ...]) -> Graph:
    """Spells out each cast to a type that is not native and straight back."""

    def translate(b: Builder, node: Node, operands: tuple[Node, ...]) -> Node:
        narrow = operands[0] if isinstance(node.op, ops.Cast) else None
        if narrow is None or not is_own_rounding(narrow):
            return with_operands(b, node, operands)
        assert isinstance(narrow.op, ops.Cast)
        # What an AI Engine makes of a value too large for FP8 is not documented.
        if narrow.dtype in native and (narrow.dtype.itemsize > 1 or narrow.op.saturate):
            return with_operands(b, node, operands)
        rounded = _rounded(b, b.cast(narrow.inputs[0], DType.F32), narrow.op)
        return (rounded if rounded.type == node.type else b.apply(node.op, rounded)).named(node.name)

    return rebuild(graph, translate)


def _rounded(b: Builder, x: Node, cast: ops.Cast) -> Node:
    facts = ml_dtypes.finfo(cast.dtype.numpy)
    top, least = float(facts.max), float(facts.smallest_normal)
    reach = top if cast.saturate else 2 * top
    spare = 2.0 ** (ml_dtypes.finfo(DType.F32.numpy).nmant - facts.nmant)
    x = b.clip(x, -reach, reach)
    # Veltkamp's split: a sum this much larger has no room for the spare bits, and ties go to even.
    lifted = b.add(b.mul(x, spare), x)
    normal = b.sub(lifted, b.sub(lifted, x))
    offset = 1.5 * spare * least
    subnormal = b.sub(b.add(x, offset), offset)
    result = b.map(Fn.WHERE, b.map(Fn.LESS, b.map(Fn.ABS, x), least), subnormal, normal)
    if cast.saturate:
        return result
    overflowed = b.mul(result, float(cast.dtype.store(math.inf)))
    return b.map(Fn.WHERE, b.map(Fn.LESS, top, b.map(Fn.ABS, result)), overflowed, result)
