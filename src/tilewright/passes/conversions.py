"""Drops casts and quantizers that change nothing."""

from dataclasses import replace

from tilewright.ir import DType, Node, Overflow, Quantization, ops
from tilewright.ir.ops import Fn
from tilewright.passes.match import is_float_cast
from tilewright.passes.rewrite import Rewriter, rule

# Up to here, float32 takes a code to its value and back without moving it by half a step.
_LARGEST_SAFE_CODE = 1 << 21


@rule(ops.Cast)
def merge_casts(b: Rewriter, node: Node, op: ops.Cast) -> Node | None:
    (x,) = node.inputs
    if x.type == node.type and not op.saturate:
        return x
    if not isinstance(x.op, ops.Cast) or not _keeps_values(x):
        return None
    return b.cast(x.inputs[0], op.dtype, op.quant, saturate=op.saturate)


@rule(ops.Dequantize)
def drop_second_label(b: Rewriter, node: Node, op: ops.Dequantize) -> Node | None:
    (x,) = node.inputs
    if isinstance(x.op, ops.Cast) and _keeps_values(x) and _same_grid(x.quant, x.inputs[0].quant):
        return b.apply(op, x.inputs[0])
    return None


@rule(ops.Quantize)
def drop_round_trip(b: Rewriter, node: Node, op: ops.Quantize) -> Node | None:
    (x,) = node.inputs
    if not isinstance(x.op, ops.Dequantize) or x.dtype not in (DType.F32, DType.F64):
        return None
    (codes,), new = x.inputs, op.quant
    old = codes.quant
    if not (old and _same_grid(old, new) and codes.dtype.is_integer and op.dtype.is_integer):
        return None
    fits = max(new.low, -_LARGEST_SAFE_CODE) <= old.low and old.high <= min(new.high, _LARGEST_SAFE_CODE)
    if fits and (new.rounding.is_to_nearest or new.is_power_of_two):
        return b.cast(codes, op.dtype, new)
    return None


@rule(ops.Elementwise)
def clip_into_code_range(b: Rewriter, node: Node, op: ops.Elementwise) -> Node | None:
    """Brevitas writes a narrow quantizer as an 8-bit one and a Clip of its codes."""
    if op.fn not in (Fn.MAX, Fn.MIN) or not node.dtype.is_integer:
        return None
    x, bound = node.inputs[0], node.inputs[1].scalar
    if isinstance(x.op, ops.Cast) and x.dtype is x.inputs[0].dtype:
        (x,) = x.inputs
    if not isinstance(x.op, ops.Quantize) or bound is None or x.shape != node.shape:
        return None
    quant = x.op.quant
    if quant.overflow is not Overflow.SATURATE or not quant.low <= bound <= quant.high:
        return None
    narrower = replace(quant, low=int(bound)) if op.fn is Fn.MAX else replace(quant, high=int(bound))
    return b.cast(b.quantize(x.inputs[0], x.dtype, narrower), x.dtype)


RULES = (merge_casts, drop_second_label, drop_round_trip, clip_into_code_range)


def _same_grid(first: Quantization | None, second: Quantization | None) -> bool:
    if not first or not second:
        return False
    return (first.scales, first.zero_points, first.axis) == (second.scales, second.zero_points, second.axis)


def _keeps_values(cast: Node) -> bool:
    (x,) = cast.inputs
    if x.dtype.is_float or cast.dtype.is_float:
        return is_float_cast(cast) and cast.dtype.itemsize > x.dtype.itemsize and cast.dtype is not DType.TF32
    (low, high), (least, greatest) = x.dtype.bounds, cast.dtype.bounds
    return least <= low and high <= greatest
