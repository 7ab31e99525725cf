"""StableHLO's arithmetic, and the table of every operation that can be read."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tilewright.errors import Refusal
from tilewright.frontends.damage import unsupported
from tilewright.frontends.lowerings import activations, einsum, norms
from tilewright.frontends.lowerings.wide import without_overflow
from tilewright.frontends.stablehlo.movement import MOVEMENT, expanded, flipped, padded
from tilewright.frontends.stablehlo.operation import Converter, Operation
from tilewright.frontends.stablehlo.reductions import REDUCTIONS
from tilewright.ir import Builder, DType, Node, ops
from tilewright.ir.ops import Fn, Reduction
from tilewright.ir.ops.elementwise import broadcast_shapes

_FUNCTIONS = {
    "abs": Fn.ABS, "add": Fn.ADD, "and": Fn.AND, "ceil": Fn.CEIL, "cosine": Fn.COS, "divide": Fn.DIV,
    "erf": Fn.ERF, "exponential": Fn.EXP, "floor": Fn.FLOOR, "log": Fn.LOG, "logistic": Fn.SIGMOID,
    "maximum": Fn.MAX, "minimum": Fn.MIN, "multiply": Fn.MUL, "negate": Fn.NEG, "not": Fn.NOT, "or": Fn.OR,
    "power": Fn.POW, "remainder": Fn.REM, "round_nearest_even": Fn.ROUND, "rsqrt": Fn.RSQRT,
    "select": Fn.WHERE, "sign": Fn.SIGN, "sine": Fn.SIN, "sqrt": Fn.SQRT, "subtract": Fn.SUB, "tanh": Fn.TANH,
}  # fmt: skip
_ON_BOOLEANS = {Fn.ADD: Fn.OR, Fn.MAX: Fn.OR, Fn.MUL: Fn.AND, Fn.MIN: Fn.AND}
_FLOATS_BY_BITS = {(8, 23): DType.F32, (8, 7): DType.BF16, (5, 10): DType.F16}


def _elementwise(function: Callable[..., Node]) -> Converter:
    """StableHLO broadcasts every operand in full. Undoing that keeps folded constants small."""

    def convert(b: Builder, op: Operation) -> Node:
        result = function(b, op, *(_unbroadcast(b, x) for x in op.operands))
        return expanded(b, result, broadcast_shapes(*(x.shape for x in op.operands)))

    return convert


def _unbroadcast(b: Builder, x: Node) -> Node:
    if isinstance(x.op, ops.Broadcast):
        return x.inputs[0]
    return (
        x if x.constant is None else b.slice(x, [slice(None if step else 1) for step in x.constant.strides])
    )


def _mapped(fn: Fn) -> Converter:
    return _elementwise(
        lambda b, op, *xs: b.map(_ON_BOOLEANS.get(fn, fn) if op.dtype is DType.BOOL else fn, *xs)
    )


def _compare(b: Builder, op: Operation, x: Node, y: Node) -> Node:
    direction = op.get("comparison_direction")
    fn = {
        "EQ": Fn.EQUAL,
        "NE": Fn.EQUAL,
        "LT": Fn.LESS,
        "GT": Fn.LESS,
        "LE": Fn.LESS_EQUAL,
        "GE": Fn.LESS_EQUAL,
    }[direction]
    result = b.map(fn, y, x) if direction in ("GT", "GE") else b.map(fn, x, y)
    return b.map(Fn.NOT, result) if direction == "NE" else result


def _convert(b: Builder, op: Operation, x: Node) -> Node:
    if op.dtype is DType.BOOL:
        return b.map(Fn.NOT, b.map(Fn.EQUAL, x, 0))
    return b.cast(x, op.dtype, saturate=x.dtype.is_float and op.dtype.is_integer)


def _round_away(b: Builder, op: Operation, x: Node) -> Node:
    size = b.map(Fn.ABS, x)
    whole = b.map(Fn.FLOOR, size)
    return b.mul(
        b.map(Fn.SIGN, x), b.add(whole, b.cast(b.map(Fn.LESS_EQUAL, 0.5, b.sub(size, whole)), x.dtype))
    )


def _xor(b: Builder, op: Operation, x: Node, y: Node) -> Node:
    return b.map(Fn.AND, b.map(Fn.OR, x, y), b.map(Fn.NOT, b.map(Fn.AND, x, y)))


def _reduce_precision(b: Builder, op: Operation) -> Node:
    bits = op.get("exponent_bits"), op.get("mantissa_bits")
    if bits not in _FLOATS_BY_BITS:
        raise unsupported(f"rounding to {bits[0]} exponent and {bits[1]} mantissa bits")
    return b.cast(b.cast(op[0], _FLOATS_BY_BITS[bits]), op.dtype)


def _product(b: Builder, op: Operation, numbers: Mapping[str, Sequence[int]]) -> Node:
    operands = []
    for side, x in zip(("lhs", "rhs"), op.operands, strict=True):
        labels = {axis: (side, axis) for axis in range(x.rank)}
        for role in ("batching", "contracting"):
            labels |= {
                axis: (role, place) for place, axis in enumerate(numbers.get(f"{side}_{role}_dimensions", []))
            }
        operands.append((b.cast(x, op.dtype), list(labels.values())))
    batch = [("batching", place) for place in range(len(numbers.get("lhs_batching_dimensions", [])))]
    free = [label for _, labels in operands for label in labels if label[0] in ("lhs", "rhs")]
    return einsum.contract(b, operands, batch + free)


def _dot(b: Builder, op: Operation) -> Node:
    return _product(
        b, op, {"lhs_contracting_dimensions": [op[0].rank - 1], "rhs_contracting_dimensions": [0]}
    )


def _convolution(b: Builder, op: Operation) -> Node:
    if op.get("batch_group_count", 1) != 1:
        raise unsupported("a convolution in groups of the batch")
    axes = op.get("dimension_numbers")

    def image_order(role: str) -> list[int]:
        return [
            axes[f"{role}_batch_dimension"],
            *axes[f"{role}_spatial_dimensions"],
            axes[f"{role}_feature_dimension"],
        ]

    features = axes["kernel_input_feature_dimension"], axes["kernel_output_feature_dimension"]
    x = b.transpose(b.cast(op[0], op.dtype), image_order("input"))
    weights = b.transpose(b.cast(op[1], op.dtype), [*axes["kernel_spatial_dimensions"], *features])
    weights = flipped(b, weights, [axis for axis, flag in enumerate(op.get("window_reversal", [])) if flag])
    ones = [1] * (x.rank - 2)
    pads, spread = op.get("padding", [[0, 0]] * len(ones)), op.get("lhs_dilation", ones)
    if any(amount < 0 for pair in pads for amount in pair):
        x = padded(b, x, [(0, 0), *pads, (0, 0)], [0, *(step - 1 for step in spread), 0], 0)
        pads, spread = (), ones
    result = b.conv(
        x,
        weights,
        strides=op.get("window_strides", ones),
        pads=pads,
        dilations=op.get("rhs_dilation", ones),
        groups=op.get("feature_group_count", 1),
        input_dilations=spread,
    )
    return b.transpose(result, np.argsort(image_order("output")).tolist())


def _per_feature(b: Builder, op: Operation) -> list[Node]:
    return [b.reshape(x, [-1, *[1] * (op[0].rank - 1 - op.get("feature_index"))]) for x in op.operands[1:]]


def _batch_norm_inference(b: Builder, op: Operation) -> Node:
    gain, bias, mean, variance = _per_feature(b, op)
    return norms.batch_norm(b, op[0], mean, variance, op.get("epsilon"), gain, bias)


def _batch_norm_training(b: Builder, op: Operation) -> Sequence[Node]:
    """PyTorch/XLA writes layer normalization this way."""
    x, (gain, bias) = op[0], _per_feature(b, op)
    axes = [axis for axis in range(x.rank) if axis != op.get("feature_index")]
    mean = b.reduce(Reduction.MEAN, x, axes)
    centred = b.sub(x, mean)
    variance = without_overflow(b, lambda x: b.reduce(Reduction.MEAN, b.mul(x, x), axes, keep=False), centred)
    return b.normalize(x, axes, op.get("epsilon"), gain, bias), b.squeeze(mean, axes), variance


def _assert_shape(b: Builder, op: Operation) -> Sequence[Node]:
    if op[0].scalar != 1:
        raise Refusal("the input shapes break a condition of the export", "Choose sizes that it allows.")
    return ()


OPERATORS: Mapping[str, Converter] = {
    **MOVEMENT,
    **REDUCTIONS,
    **{name: _mapped(fn) for name, fn in _FUNCTIONS.items()},
    "batch_norm_inference": _batch_norm_inference,
    "batch_norm_training": _batch_norm_training,
    "clamp": _elementwise(lambda b, op, low, x, high: b.clip(x, low, high)),
    "compare": _elementwise(_compare),
    "convert": _elementwise(_convert),
    "convolution": _convolution,
    "custom_call shape_assertion": _assert_shape,
    "dot": _dot,
    "dot_general": lambda b, op: _product(b, op, op.get("dot_dimension_numbers")),
    "erfc": _elementwise(lambda b, op, x: b.sub(1, b.map(Fn.ERF, x))),
    "exponential_minus_one": _elementwise(lambda b, op, x: activations.expm1(b, x)),
    "fma": _elementwise(lambda b, op, x, y, z: b.add(b.mul(x, y), z)),
    "is_finite": _elementwise(lambda b, op, x: b.map(Fn.LESS, b.map(Fn.ABS, x), math.inf)),
    "log_plus_one": _elementwise(lambda b, op, x: activations.log1p(b, x)),
    "reduce_precision": _reduce_precision,
    "round_nearest_afz": _elementwise(_round_away),
    "square": _elementwise(lambda b, op, x: b.mul(x, x)),
    "tan": _elementwise(lambda b, op, x: b.div(b.map(Fn.SIN, x), b.map(Fn.COS, x))),
    "xor": _elementwise(_xor),
}
