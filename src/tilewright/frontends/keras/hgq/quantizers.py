"""An HGQ2 quantizer, from its configuration and the bit widths that it learned."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tilewright.errors import Refusal
from tilewright.frontends.damage import unsupported
from tilewright.frontends.keras.saved import Weights
from tilewright.frontends.lowerings.quantizers import (
    ROUNDINGS,
    Grids,
    as_codes,
    marked,
    on_grids,
    power_of_two_below,
)
from tilewright.ir import Array, Builder, DType, Node, Overflow
from tilewright.ir.ops import Fn
from tilewright.ir.ops.reduce import broadcasts_to
from tilewright.ir.rounding import round_real
from tilewright.ir.types import require

_EPSILON = 1e-7
# Beyond this many integer or fraction bits, a step is no longer a float32.
_MOST_BITS = 120


def quantize(b: Builder, x: Node, settings: Mapping[str, Any], stored: Weights) -> Node:
    if settings.get("bw_mapper"):
        raise unsupported("a quantizer with a bit-width mapper of its own")
    # The scalar among them only steers training.
    widths = [values for values in stored.part("quantizer").variables() if values.ndim]
    kind, scaler = settings["q_type"], settings.get("scaler")
    if kind != "dummy" and (len(widths) != 3 or not all(broadcasts_to(v.shape, x.shape) for v in widths)):
        what = f"its quantizer's bit widths are missing, or do not fit {list(x.shape)}"
        raise Refusal(what, "Use the weights and the input shape that the model was trained with.")
    y = x if scaler is None else b.div(x, scaler)
    if kind == "float":
        y = _minifloat(b, y, *(np.rint(values) for values in widths))
    elif kind != "dummy":
        y = _fixed_point(b, y, settings, *_sign_integer_fraction(settings, widths))
    y = y if scaler is None else b.mul(y, scaler)
    if affine := settings.get("affine"):
        gain, shift = affine["config"]["value"] if isinstance(affine, dict) else affine
        y = b.add(b.mul(y, gain), shift)
    return y


def _sign_integer_fraction(settings: Mapping[str, Any], widths: list[Array]) -> tuple[Array, Array, Array]:
    """Keras lists trained variables first, and the integer bits are not trained where they wrap."""
    (sign,) = (values.astype(np.float64) for values in widths if values.dtype.kind != "f")
    first, second = (np.rint(values.astype(np.float64)) for values in widths if values.dtype.kind == "f")
    require(bool(np.abs([first, second]).max() <= _MOST_BITS), "a bit width is out of range")
    if settings["q_type"] == "kbi":
        return sign, second, first - second
    require(settings["q_type"] == "kif", f"{settings['q_type']!r} is no kind of quantizer")
    return (sign, second, first) if settings["overflow_mode"].upper() == "WRAP" else (sign, first, second)


def _fixed_point(
    b: Builder, x: Node, settings: Mapping[str, Any], sign: Array, integer: Array, fraction: Array
) -> Node:
    overflow, mode = settings["overflow_mode"].upper(), settings["round_mode"].upper().removeprefix("S_")
    require(overflow in ("WRAP", "WRAP_SM", "SAT", "SAT_SYM"), f"{overflow!r} is no overflow mode")
    step = np.exp2(-fraction)
    # While a weight's quantizer can still learn, it assumes that its integer bits will keep up.
    follows = settings.get("is_weight") and settings.get("trainable", True) and overflow == "WRAP"
    if follows and (settings["q_type"] == "kif" or mode == "RND"):
        if x.constant is None:
            raise Refusal("has a quantizer for weights on its data", "Give it place='datalane'.")
        return as_codes(b, round_real(x.constant / step, ROUNDINGS[mode]) * step, x.dtype)
    kept, size = sign + integer + fraction > 0, np.exp2(np.maximum(integer + fraction, 0))
    low, high = kept * sign * ((overflow == "SAT_SYM") - size), kept * (size - 1)
    grids = Grids(
        step, low, high, ROUNDINGS[mode], Overflow.WRAP if "WRAP" in overflow else Overflow.SATURATE
    )
    return _folded_back(b, x, grids) if overflow == "WRAP_SM" else on_grids(b, x, grids)


def _folded_back(b: Builder, x: Node, grids: Grids) -> Node:
    """Sign-magnitude wrapping: the bits are inverted where just one of two bits above them is set."""

    def is_odd(y: Node) -> Node:
        return b.map(Fn.LESS, b.mul(b.map(Fn.FLOOR, b.mul(y, 0.5)), 2), b.map(Fn.FLOOR, y))

    step, span = (b.constant(v, x.dtype) for v in (grids.step, (grids.high - grids.low + 1) * grids.step))
    half, kept = b.mul(step, 0.5), b.constant(grids.high > grids.low, DType.BOOL)
    above = b.map(Fn.AND, is_odd(b.div(x, span)), b.map(Fn.LESS, half, b.map(Fn.ABS, x)))
    top = is_odd(b.div(b.add(x, half), b.mul(span, 0.5)))
    inverts = b.map(Fn.AND, b.map(Fn.OR, above, top), b.map(Fn.NOT, b.map(Fn.AND, above, top)))
    wrapped = (
        b.constant(grids.values(x.constant), x.dtype) if x.constant is not None else on_grids(b, x, grids)
    )
    y = b.map(Fn.WHERE, b.map(Fn.AND, inverts, kept), b.sub(b.map(Fn.NEG, wrapped), step), wrapped)
    if y.constant is not None:
        return as_codes(b, y.constant, x.dtype)
    finest, low, high = grids.common()
    reach = max(-low, 2 * high)
    return marked(b, y, finest, -reach, reach)


def _minifloat(b: Builder, x: Node, mantissa: Array, exponent: Array, offset: Array) -> Node:
    reach = np.maximum(np.exp2(exponent - 1), 1) - 1
    least, most = (np.clip(offset + end, -_MOST_BITS, _MOST_BITS) for end in (-reach, reach))
    power = power_of_two_below(b, b.add(b.map(Fn.ABS, x), _EPSILON), least, most)
    step = b.mul(power, b.constant(np.exp2(-mantissa), x.dtype))
    largest = b.constant((2 - np.exp2(-mantissa)) * np.exp2(most), x.dtype)
    y = b.clip(b.mul(b.map(Fn.ROUND, b.div(x, step)), step), b.map(Fn.NEG, largest), largest)
    if y.constant is not None:
        return as_codes(b, y.constant, x.dtype)
    finest = float(np.exp2(least - mantissa).min())
    codes = int(np.exp2(most + 1).max() / finest) - 1
    return marked(b, y, finest, -codes, codes)
