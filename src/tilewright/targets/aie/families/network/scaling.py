"""Scaling with 16-bit factors alone.

The multiplier takes 16 bits at a time, so scaling 32-bit sums costs more than a small layer's products. Where
scales are free, the numerical contract lets one code in a hundred differ by a step, and this spends that.
"""

import numpy as np

from tilewright.ir import Array, Builder, DType, Graph, Node, Overflow, Quantization, Rounding, ops
from tilewright.ir.ops.integer import Product, Requantize
from tilewright.ir.parameter import values_of
from tilewright.passes.rewrite import rebuild, with_operands

_FACTOR_BITS = 15
_MOST_CHANGED = 0.007
"""The expected share of codes that may move by a step."""


def with_short_factors(graph: Graph) -> Graph:
    def translate(b: Builder, node: Node, operands: tuple[Node, ...]) -> Node:
        node = with_operands(b, node, operands)
        return (isinstance(node.op, Requantize) and _shortened(b, node, node.op)) or node

    return rebuild(graph, translate)


def _shortened(b: Builder, node: Node, op: Requantize) -> Node | None:
    """Sums are first rounded to 16 bits, multipliers are cut to 16, and the zero point joins the offset."""
    is_free = not op.quant.is_power_of_two and op.quant.overflow is Overflow.SATURATE
    terms = node.inputs[1::2]
    if (
        not is_free
        or op.quant.rounding is not Rounding.HALF_EVEN
        or op.dtype.itemsize > 1
        or op.is_shift(node)
    ):
        return None
    if any(x.dtype.itemsize > (4 if len(terms) == 1 else 2) for x in terms):
        return None
    offset = values_of(node.inputs[0]) * 2.0 ** (op.offset_shift - op.shift) + op.zero_point
    gains = [values_of(x) * 2.0**-op.shift for x in node.inputs[2::2]]
    # A ReLU clamps every negative sum, so the others need no bit for a sign.
    is_rectified = op.low >= 0 and not offset.any() and (gains[0] >= 0).all()
    rounded = DType.U16 if is_rectified else DType.I16
    drop = _spare_bits(terms[0], gains[0], offset, op, rounded) if terms[0].dtype.itemsize == 4 else 0
    gains = [gain * 2.0**drop for gain in gains]
    shift = _FACTOR_BITS - int(np.frexp(max(np.abs(gain).max() for gain in gains) * 1.0001)[1])
    factors = [np.rint(gain * 2.0**shift) for gain in gains]
    # An error of up to half a unit moves a code across a step with a quarter of a unit's chance.
    changed = np.abs(gains[0]).mean() / 4 * bool(drop)
    for x, gain, factor in zip(terms, gains, factors, strict=True):
        typical = np.minimum(_bound(x) / 2**drop, (op.high - op.low) / np.maximum(np.abs(gain), 1e-30)) / 2
        changed += np.mean(np.abs(factor * 2.0**-shift - gain) * typical)
    start = np.rint(offset * 2.0**shift)
    if changed > _MOST_CHANGED or not 0 <= shift <= 31 or np.abs(start).max() > DType.I32.bounds[1]:
        return None
    if terms[0].dtype.itemsize == 4:
        narrow = Requantize(rounded, Quantization.of(rounded, 1), drop, *rounded.bounds)
        terms = (b.apply(narrow, b.constant(0, DType.I32), terms[0], b.constant(1, DType.I16)),)
    pairs = (
        x for term, factor in zip(terms, factors, strict=True) for x in (term, b.constant(factor, DType.I16))
    )
    shorter = Requantize(op.dtype, op.quant, shift, op.low, op.high)
    return b.apply(shorter, b.constant(start, DType.I32), *pairs).named(node.name)


def _spare_bits(sums: Node, gains: Array, offset: Array, op: Requantize, rounded: DType) -> int:
    """The least shift after which only those sums saturate `rounded` whose codes are clamped anyway."""
    clamped = np.maximum(op.high - offset, offset - op.low) + 1
    reach = np.minimum(_bound(sums), clamped / np.maximum(np.abs(gains), 1e-30)).max()
    return max(0, int(reach + 1).bit_length() - int(rounded.bounds[1]).bit_length())


def _bound(node: Node) -> Array | float:
    """Of the size of its values, for each channel where that is known."""
    op, operands = node.op, node.inputs
    if isinstance(op, ops.MatMul | ops.Conv) and all(x.is_constant for x in operands[1:]):
        weights = np.abs(values_of(operands[1]).astype(np.float64)).reshape(-1, node.shape[-1])
        bias = np.abs(values_of(operands[2]).astype(np.float64)) if operands[2:] else 0
        return np.asarray(_type_bound(operands[0]) * weights.sum(0) + bias)
    if isinstance(op, ops.Reduce) and op.kind is ops.Reduction.SUM:
        return _type_bound(operands[0]) * operands[0].type.size / node.type.size
    if isinstance(op, Product):
        first, second = (_type_bound(x) + abs(zero) for x, zero in zip(operands, op.zero_points, strict=True))
        return first * second
    return _type_bound(node)


def _type_bound(node: Node) -> float:
    return float(max(map(abs, node.dtype.bounds)))
