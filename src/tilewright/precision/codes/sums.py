"""Integer sums and products. Each accumulator's range is proved from the weights and the inputs' ranges."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tilewright.ir import Array, Builder, DType, Node, Op, ops
from tilewright.precision.affine import Affine, compact

_WEIGHT_TYPES = (DType.I8, DType.I16, DType.I32)


@dataclass(frozen=True)
class Codes:
    """An operand of at most 16 bits: the stored integers in [low, high] stand for (x - zero) * scale."""

    node: Node
    scale: Array
    zero: int
    low: int
    high: int

    @property
    def centered(self) -> tuple[int, int]:
        return self.low - self.zero, self.high - self.zero


@dataclass(frozen=True)
class Weights:
    """Constant integers with no zero point, and their scales, which broadcast."""

    integers: Array
    scale: Array

    @staticmethod
    def of(node: Node) -> "Weights | None":
        """The weights behind `Dequantize(constant)`."""
        stored = node.inputs[0] if isinstance(node.op, ops.Dequantize) else node
        if stored.constant is None or stored.quant is None or not stored.dtype.is_integer:
            return None
        scales, zero_points = stored.quant.arrays(stored.rank)
        return Weights(
            stored.constant - zero_points if zero_points.any() else stored.constant, compact(scales)
        )

    @property
    def totals(self) -> Array:
        """The sum of each output channel's integers."""
        return np.asarray(self.integers.reshape(-1, self.integers.shape[-1]).sum(0, dtype=np.int64))

    def codes(self, b: Builder) -> Codes:
        low, high = int(self.integers.min(initial=0)), int(self.integers.max(initial=0))
        dtype = next((t for t in _WEIGHT_TYPES if t.bounds[0] <= low and high <= t.bounds[1]), DType.I64)
        return Codes(b.constant(self.integers, dtype), self.scale, 0, low, high)


def weighted_sum(b: Builder, op: ops.MatMul | ops.Conv, x: Codes, weights: Weights, bias: Array) -> Affine:
    """A dense or convolution layer. The scale of x is a scalar, and the weights' vary by output at most."""
    columns = weights.integers.reshape(-1, weights.integers.shape[-1])
    positive = np.maximum(columns, 0).sum(0, dtype=np.int64)
    negative = np.minimum(columns, 0).sum(0, dtype=np.int64)
    # With zero and the padding among the inputs, these bound every partial sum too, in any order.
    least, greatest = min(x.low, x.zero, 0), max(x.high, x.zero, 0)
    low, high = positive * least + negative * greatest, positive * greatest + negative * least
    accumulator = _accumulator(low, high)

    unit = x.scale * weights.scale
    start = bias / unit - x.zero * (positive + negative)
    whole = np.rint(start)
    room = DType.I32.bounds[1] - (np.maximum(-low, high) if accumulator is DType.I32 else 0)
    whole = np.where(np.abs(whole) <= room, whole, 0)

    op = replace(op, accumulator=accumulator)
    if isinstance(op, ops.Conv) and is_padded(op):
        op = replace(op, fill=x.zero)
    extra = [b.constant(whole, accumulator)] if whole.any() else []
    total = b.apply(op, x.node, weights.codes(b).node, *extra)
    return Affine.single(total, unit, (start - whole) * unit, low + whole, high + whole)


def matrix_product(b: Builder, left: Codes, right: Codes) -> Affine:
    """A product with no constant matrix on the right. Neither scale varies along the summed axis."""
    depth = left.node.shape[-1]
    low, high = (depth * end for end in _product_range(left, right))
    # A kernel may sum the raw products and the zero points' shares apart.
    reach = depth * math.prod(max(-x.low, x.high) + abs(x.zero) for x in (left, right))
    accumulator = _accumulator(np.array(-reach), np.array(reach))
    zeros = left.zero, right.zero
    op = ops.integer.ZeroPointMatMul(accumulator, zeros) if any(zeros) else ops.MatMul(accumulator)
    return Affine.single(b.apply(op, left.node, right.node), left.scale * right.scale, 0, low, high)


def product(b: Builder, left: Codes, right: Codes) -> Affine | None:
    """An elementwise product. None if it could exceed 32 bits."""
    low, high = _product_range(left, right)
    if _accumulator(np.array(low), np.array(high)) is not DType.I32:
        return None
    op = ops.integer.Product((left.zero, right.zero))
    return Affine.single(b.apply(op, left.node, right.node), left.scale * right.scale, 0, low, high)


def window_sum(b: Builder, op: ops.Pool | ops.Reduce, x: Codes) -> Affine | None:
    """A sum or a mean, over windows or over whole axes. None if it could exceed 32 bits."""
    if isinstance(op, ops.Reduce):
        counts = compact(math.prod(x.node.shape[axis] for axis in op.axes))
    else:
        ones = np.ones((1, *x.node.shape[1:-1], 1))
        counts = compact(np.maximum(sum(met for _, met in op.window.taps(ones, 0)), 0))
    low, high = counts * min(x.low, 0), counts * max(x.high, 0)
    if _accumulator(low, high) is not DType.I32 or not counts.all():
        return None
    weight = x.scale / counts if op.kind is ops.Reduction.MEAN else x.scale
    total = b.apply(replace(op, kind=ops.Reduction.SUM), x.node)
    return Affine.single(total, weight, -weight * counts * x.zero, low, high)


def is_padded(op: Op) -> bool:
    return isinstance(op, ops.Conv) and (bool(op.input_dilations) or any(map(any, op.window.pads)))


def _product_range(left: Codes, right: Codes) -> tuple[int, int]:
    corners = [0, *(p * q for p in left.centered for q in right.centered)]
    return min(corners), max(corners)


def _accumulator(low: Array, high: Array) -> DType:
    least, greatest = DType.I32.bounds
    return DType.I32 if least <= low.min(initial=0) and high.max(initial=0) <= greatest else DType.I64
