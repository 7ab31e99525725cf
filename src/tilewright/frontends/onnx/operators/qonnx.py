"""QONNX's quantizers and channels-last layers, as Brevitas, QKeras and FINN export them."""

from dataclasses import replace

import numpy as np

from tilewright.frontends.lowerings.quantizers import bipolar, on_grid
from tilewright.frontends.onnx.call import Call, Operators, Result, Translator
from tilewright.frontends.onnx.operators import norms, windows
from tilewright.ir import Array, Builder, DType, Node, Rounding
from tilewright.ir.ops import Fn, Reduction
from tilewright.ir.types import require

operator = Operators()
channels_last_operator = Operators()

_WIDEST = 32
_POOLING = "auto_pad ceil_mode dilations kernel_shape pads storage_order strides"
# QONNX's "up" and "down" are away from zero and towards it.
_ROUNDINGS = {
    "ROUND": Rounding.HALF_EVEN,
    "HALF_EVEN": Rounding.HALF_EVEN,
    "HALF_UP": Rounding.HALF_AWAY,
    "HALF_DOWN": Rounding.HALF_TO_ZERO,
    "UP": Rounding.AWAY,
    "DOWN": Rounding.TO_ZERO,
    "CEIL": Rounding.CEIL,
    "FLOOR": Rounding.FLOOR,
}


@operator("Quant", "IntQuant")
def quant(b: Builder, c: Call) -> Result:
    scale, zero_point, bits = c.constant(1, "scale"), c.constant(2, "zero point"), _width(c, 3)
    if bits == 1 and c.flag("signed", True):
        if zero_point.any():
            raise c.unsupported("one signed bit and a zero point")
        return bipolar(b, c.x, scale)
    return _rounded(b, c.x, scale, zero_point, _code_range(c, bits), _rounding(c, "ROUND"))


@operator("BipolarQuant")
def bipolar_quant(b: Builder, c: Call) -> Result:
    return bipolar(b, c.x, c.constant(1, "scale"))


@operator("Trunc")
def truncate(b: Builder, c: Call) -> Result:
    scale, zero_point, rounding = c.constant(1, "scale"), c.constant(2, "zero point"), _rounding(c, "FLOOR")
    unbounded = DType.I32.bounds
    codes = on_grid(b, b.add(b.div(c.x, c.input(1)), c.input(2)), 1, *unbounded)
    if len(c.values) == 5:
        # The first version neither clips nor rescales.
        step, code_range, output_scale = np.exp2(_width(c, 3) - _width(c, 4)), unbounded, scale
    else:
        output_scale = c.constant(4, "output scale")
        step, code_range = np.exp2(np.round(np.log2(output_scale / scale))), _code_range(c, _width(c, 5))
        zero_point = zero_point / step
    kept = on_grid(b, b.div(codes, b.constant(step, c.x.dtype)), 1, *code_range, rounding=rounding)
    return b.mul(b.sub(kept, b.constant(zero_point, c.x.dtype)), b.constant(output_scale, c.x.dtype))


@operator("MultiThreshold")
def multi_threshold(b: Builder, c: Call) -> Result:
    """Counts the thresholds of its channel that each element reaches."""
    thresholds, x = np.sort(c.constant(1, "thresholds").astype(np.float64)), c.x
    require(thresholds.ndim == 2 and thresholds.size > 0, "it needs a row of thresholds for each channel")
    layout = c.string("data_layout", "") or ("NWC" if x.rank == 3 else "NC")
    by_channel = [-1, *[1] * (x.rank - 1 - layout.index("C"))]
    count = thresholds.shape[1]
    first, spacing = thresholds[:, :1], np.ptp(thresholds, axis=1, keepdims=True) / max(count - 1, 1)
    slack = np.abs(thresholds) * np.finfo(np.float32).eps
    if count == 1 or (
        spacing.all() and (np.abs(first + spacing * np.arange(count) - thresholds) <= slack).all()
    ):
        offset = b.sub(x, b.constant(first.reshape(by_channel), x.dtype))
        steps = b.div(offset, b.constant(spacing.reshape(by_channel), x.dtype)) if count > 1 else offset
        reached = b.add(on_grid(b, steps, 1, -1, count - 1, rounding=Rounding.FLOOR), 1)
    else:
        table = b.constant(thresholds.reshape(*by_channel, count), x.dtype)
        passed = b.cast(b.map(Fn.LESS_EQUAL, table, b.unsqueeze(x, [-1])), x.dtype)
        reached = on_grid(b, b.reduce(Reduction.SUM, passed, [-1], keep=False), 1, 0, count)
    return b.add(b.mul(reached, c.real("out_scale", 1)), c.real("out_bias", 0))


@channels_last_operator("Conv", attributes="auto_pad dilations group kernel_shape pads strides")
def conv(b: Builder, c: Call) -> Result:
    return _with_channels_last(b, c, windows.conv, images=2)


@operator("MaxPoolNHWC", attributes=_POOLING)
@channels_last_operator("MaxPool", attributes=_POOLING)
def max_pool(b: Builder, c: Call) -> Result:
    return _with_channels_last(b, c, windows.max_pool)


@channels_last_operator("BatchNormalization", attributes="epsilon momentum training_mode")
def batch_norm(b: Builder, c: Call) -> Result:
    return _with_channels_last(b, c, norms.batch_norm)


@operator("QuantAvgPool2d", attributes="kernel stride ibits obits signed data_layout")
def truncated_average(b: Builder, c: Call) -> Result:
    """Sums whole numbers, and drops the bits of the sum that `obits` has no room for."""
    is_last = c.choice("data_layout", "NCHW", {"NCHW": False, "NHWC": True})
    size, x = c.integer("kernel"), c.x if is_last else windows.channels_last(b, c.x)
    total = b.pool(Reduction.SUM, x, [size, size], strides=[c.integer("stride")] * 2)
    bits = ((2 ** min(c.integer("ibits"), _WIDEST) - 1) * size * size).bit_length()
    kept = min(c.integer("obits"), bits)
    low, high = -(1 << kept - 1) if c.flag("signed") else 0, (1 << kept) - 1
    result = on_grid(b, b.mul(total, 2.0 ** (kept - bits)), 1, low, high, rounding=Rounding.FLOOR)
    return result if is_last else windows.channels_first(b, result)


def _with_channels_last(b: Builder, c: Call, translator: Translator, images: int = 1) -> Node:
    """The standard operator, whose first operands and whose result have their channels last."""
    moved = [windows.channels_first(b, c.input(place)) for place in range(images)]
    result = translator(b, replace(c, values=[*moved, *c.values[images:]]))
    assert isinstance(result, Node)
    return windows.channels_last(b, result)


def _rounded(
    b: Builder, x: Node, scale: Array, zero_point: Array, code_range: tuple[int, int], rounding: Rounding
) -> Node:
    """QONNX adds the zero point before it rounds, and the IR after: the same only for some modes."""
    period = {Rounding.FLOOR: 1, Rounding.CEIL: 1, Rounding.HALF_EVEN: 2}.get(rounding)
    if not (zero_point % period if period else zero_point).any():
        return on_grid(b, x, scale, *code_range, zero_point=zero_point, rounding=rounding)
    shift = b.constant(zero_point * scale, x.dtype)
    return b.sub(on_grid(b, b.add(x, shift), scale, *code_range, rounding=rounding), shift)


def _width(c: Call, place: int) -> int:
    bits = c.number(place, "bit width")
    if bits not in range(1, _WIDEST + 1):
        raise c.unsupported(f"{bits:g} bits", f"Use a whole number of bits from 1 to {_WIDEST}.")
    return int(bits)


def _code_range(c: Call, bits: int) -> tuple[int, int]:
    narrow = c.flag("narrow")
    if c.flag("signed", True):
        return -(1 << bits - 1) + narrow, (1 << bits - 1) - 1
    return 0, (1 << bits) - 1 - narrow


def _rounding(c: Call, default: str) -> Rounding:
    return _ROUNDINGS.get(c.string("rounding_mode", default).upper()) or c.choice(
        "rounding_mode", "", _ROUNDINGS
    )
