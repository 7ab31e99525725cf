"""A quantized model for a target that multiplies only floats: its codes travel in floats that hold them."""

import numpy as np

from tilewright.ir import Array, Builder, DType, Graph, Node, Overflow, Rounding, ops
from tilewright.ir.ops import Fn
from tilewright.passes.rewrite import rebuild, with_operands
from tilewright.precision.affine import code_range, compact, constant_value
from tilewright.precision.codes.sums import Weights, is_padded
from tilewright.precision.rewrites import prepare

_WHOLE_NUMBERS = {DType.BF16: 256, DType.F16: 2048}
"""Every integer up to this magnitude is a number of the type."""


def lower(graph: Graph) -> Graph:
    source = prepare.with_codes_moving(graph)
    carried: dict[Node, Node] = {}

    def translate(b: Builder, node: Node, operands: tuple[Node, ...]) -> Node:
        carried[node] = _translate(b, node, operands, carried)
        return carried[node]

    result = rebuild(source, translate)
    outputs = {
        name: Builder(node.layer).cast(result.outputs[name], node.dtype, node.quant)
        for name, node in source.outputs.items()
    }
    return Graph(graph.name, result.inputs, outputs)


def _translate(b: Builder, node: Node, operands: tuple[Node, ...], carried: dict[Node, Node]) -> Node:
    op = node.op
    if isinstance(op, ops.Quantize):
        return _quantize(b, b.cast(operands[0], DType.F32), op).named(node.name)
    if isinstance(op, ops.Dequantize):
        return _dequantize(b, node, operands[0])
    if isinstance(op, ops.MatMul | ops.Conv) and (layer := _layer(b, node, op, operands, carried)):
        return layer.named(node.name)
    if isinstance(op, ops.Cast) and op.quant and op.dtype.is_integer:
        return b.cast(operands[0], _carrier(*op.dtype.bounds), op.quant).named(node.name)
    if isinstance(op, ops.Concat) and node.quant:
        widest = _carrier(*node.dtype.bounds) if node.dtype.is_integer else node.dtype
        return with_operands(b, node, tuple(b.cast(x, widest, node.quant) for x in operands))
    if not prepare.selects(node) and not isinstance(op, ops.TopK):
        operands = tuple(
            b.cast(x, old.dtype, old.quant) for x, old in zip(operands, node.inputs, strict=True)
        )
    return with_operands(b, node, operands)


def _carrier(low: int, high: int) -> DType:
    return next((dtype for dtype, most in _WHOLE_NUMBERS.items() if max(-low, high) <= most), DType.F32)


def _quantize(b: Builder, x: Node, op: ops.Quantize) -> Node:
    codes = codes_as_floats(b, x, op)
    if op.dtype.is_float:
        return b.cast(codes, op.dtype, op.quant, saturate=True)
    return b.cast(codes, _carrier(op.quant.low, op.quant.high), op.quant)


def codes_as_floats(b: Builder, x: Node, op: ops.Quantize) -> Node:
    """What is left to cast of a quantizer, by float32 arithmetic alone."""
    quant = op.quant
    scales, zero_points = map(compact, quant.arrays(x.rank))
    if quant.is_power_of_two or quant.rounding.is_to_nearest:
        steps = _folded_scale(b, x, 1 / scales) or _times(b, x, 1 / scales)
    else:
        steps = b.div(x, b.constant(scales, DType.F32))
    if op.dtype.is_float:
        return steps
    codes = _plus(b, _rounded(b, steps, quant.rounding), zero_points)
    if quant.overflow is Overflow.WRAP:
        size = quant.high - quant.low + 1
        return b.sub(codes, b.mul(b.map(Fn.FLOOR, b.div(b.sub(codes, quant.low), size)), size))
    return b.clip(codes, quant.low, quant.high)


def _rounded(b: Builder, x: Node, mode: Rounding) -> Node:
    match mode:
        case Rounding.HALF_EVEN:
            return b.map(Fn.ROUND, x)
        case Rounding.FLOOR:
            return b.map(Fn.FLOOR, x)
        case Rounding.HALF_UP:
            return b.map(Fn.FLOOR, b.add(x, 0.5))
        case Rounding.CEIL | Rounding.HALF_DOWN:
            mirrored = Rounding.FLOOR if mode is Rounding.CEIL else Rounding.HALF_UP
            return b.mul(_rounded(b, b.mul(x, -1), mirrored), -1)
    of_magnitude = {
        Rounding.HALF_AWAY: Rounding.HALF_UP,
        Rounding.HALF_TO_ZERO: Rounding.HALF_DOWN,
        Rounding.AWAY: Rounding.CEIL,
        Rounding.TO_ZERO: Rounding.FLOOR,
    }
    return b.mul(_rounded(b, b.map(Fn.ABS, x), of_magnitude[mode]), b.map(Fn.SIGN, x))


def _dequantize(b: Builder, node: Node, codes: Node) -> Node:
    if (constant := constant_value(node)) is not None:
        return b.constant(constant, node.dtype)
    assert codes.quant
    scales, zero_points = map(compact, codes.quant.arrays(codes.rank))
    real = b.mul(_plus(b, b.cast(codes, DType.F32), -zero_points), b.constant(scales, DType.F32))
    return b.cast(real, node.dtype).named(node.name)


def _layer(
    b: Builder, node: Node, op: ops.MatMul | ops.Conv, operands: tuple[Node, ...], carried: dict[Node, Node]
) -> Node | None:
    """A product of codes, which is exact while its sums stay below 2**24, and then its scale and bias."""
    left, right = (_activation_codes(operand, carried) for operand in node.inputs[:2])
    weights = Weights.of(node.inputs[1])
    if left is None or left.quant is None or op.accumulator is not DType.F32:
        return None
    zero, bias = left.quant.zero_point, np.zeros(())
    if weights and weights.scale.ndim <= 1:
        constant = weights.codes(b)
        right, scale = constant.node, left.quant.scale * weights.scale
        reach = max(-constant.low, constant.high)
        foldable = right.rank == 2 if isinstance(op, ops.MatMul) else not is_padded(op)
        if foldable and left.dtype is DType.BF16 is _carrier(0, reach):
            bias = -zero * scale * weights.totals
            zero = 0
    elif right and right.quant:
        scale = np.array(left.quant.scale * right.quant.scale)
        reach = _reach(node.inputs[1].inputs[0], right.quant.zero_point)
        right = _less(b, right, right.quant.zero_point)
    else:
        return None
    dtype = _carrier(0, max(reach, _reach(node.inputs[0].inputs[0], zero)))
    total = _times(b, b.apply(op, b.cast(_less(b, left, zero), dtype), b.cast(right, dtype)), scale)
    given = constant_value(node.inputs[2]) if len(operands) > 2 else np.zeros(())
    if given is None:
        return b.add(_plus(b, total, bias), operands[2])
    return _plus(b, total, bias + given)


def _activation_codes(node: Node, carried: dict[Node, Node]) -> Node | None:
    codes = node.inputs[0] if isinstance(node.op, ops.Dequantize) else None
    if codes and codes.quant and codes.quant.axis is None and codes.dtype.is_integer:
        return carried[codes] if not codes.is_constant else None
    return None


def _reach(codes: Node, zero: int) -> int:
    low, high = code_range(codes)
    return max(zero - low, high - zero)


def _less(b: Builder, codes: Node, zero: int) -> Node:
    return b.add(b.cast(codes, DType.F32), -zero) if zero else codes


def _plus(b: Builder, x: Node, amount: Array) -> Node:
    return b.add(x, b.constant(compact(amount), DType.F32)) if amount.any() else x


def _times(b: Builder, x: Node, factor: Array) -> Node:
    return b.mul(x, b.constant(compact(factor), DType.F32))


def _folded_scale(b: Builder, x: Node, factor: Array) -> Node | None:
    """x times a positive factor, if a chain of constant steps leads back to a multiplication to join."""
    if not isinstance(x.op, ops.Elementwise) or x.op.fn not in (Fn.MUL, Fn.ADD, Fn.MAX, Fn.MIN):
        return None
    inner, constant = x.inputs[0], x.inputs[1].constant
    if constant is None:
        return None
    scaled = constant.astype(np.float64) * factor
    if np.abs(scaled).max() > DType.F32.bounds[1]:
        # A mask's constant would become infinite, and the zeros that it multiplies NaN.
        return None
    if x.op.fn is Fn.MUL:
        return _times(b, inner, scaled)
    joined = _folded_scale(b, inner, factor)
    return joined and b.map(x.op.fn, joined, b.constant(compact(scaled), DType.F32))
