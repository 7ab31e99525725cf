"""What each of QKeras's quantizers and activation functions computes."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tilewright.errors import Refusal
from tilewright.frontends.keras.qkeras.scales import EPSILON, FITS
from tilewright.frontends.keras.qkeras.settings import Settings, parse
from tilewright.frontends.lowerings.quantizers import as_codes, bipolar, marked, on_grid, power_of_two_below
from tilewright.ir import Builder, Node, Rounding
from tilewright.ir.ops import Fn

_SLOPES = {"hard": 0.5, "smooth": 0.1875}
_LEAST_FLOAT32_EXPONENT = -126
_MOST_FLOAT32_EXPONENT = 127
_MOST_CODE_BITS = 15


def quantize(b: Builder, x: Node, quantizer: Any, *, is_kernel: bool, sigmoid: str = "hard") -> Node:
    """A kernel's quantizer with no `alpha` fits a power-of-two scale to each output channel.

    `sigmoid` is the kind that `qkeras.set_internal_sigmoid` chose.
    """
    name, settings = parse(quantizer)
    settings = {**settings, "sigmoid": sigmoid}
    if "alpha" in settings and settings["alpha"] is None:
        settings |= {"alpha": "auto_po2", "symmetric": True} if is_kernel else {"alpha": 1}
    if not isinstance(settings.get("alpha"), str):
        return _QUANTIZERS[name](b, x, settings)
    if x.constant is None or name not in FITS or settings["alpha"] not in ("auto", "auto_po2"):
        what = f"{name} with alpha={settings['alpha']!r} takes its scale from the other samples of a batch"
        raise Refusal(what, "Give this quantizer a number for alpha.")
    codes, scale = FITS[name](x.constant.astype(np.float32), settings)
    if x.rank < 2:
        return as_codes(b, codes * scale, x.dtype)
    low, high = min(int(codes.min()), -1), max(int(codes.max()), 1)
    return on_grid(b, b.constant(codes * scale, x.dtype), np.where(scale > 0, scale, 1), low, high)


def _sigmoid(b: Builder, x: Node, kind: str) -> Node:
    return b.map(Fn.SIGMOID, x) if kind == "real" else b.clip(b.add(b.mul(x, _SLOPES[kind]), 0.5), 0, 1)


def _tanh(b: Builder, x: Node, kind: str) -> Node:
    """Twice the sigmoid, less one."""
    if kind == "real":
        return b.map(Fn.TANH, b.mul(x, 0.5))
    return b.clip(_times(b, x, 2 * _SLOPES[kind]), -1, 1)


def _times(b: Builder, x: Node, factor: Any) -> Node:
    return x if np.all(np.equal(factor, 1)) else b.mul(x, b.constant(factor, x.dtype))


def _is_positive(b: Builder, x: Node) -> Node:
    return on_grid(b, x, 1, 0, 1, rounding=Rounding.CEIL)


def _bits(b: Builder, x: Node, settings: Settings) -> Node:
    signed, alpha = bool(settings["keep_negative"]), settings["alpha"]
    bits = settings["bits"] - signed
    if not bits:
        return bipolar(b, x, alpha)
    step, low = (
        np.exp2(np.subtract(settings["integer"], bits)),
        signed * (bool(settings["symmetric"]) - 2**bits),
    )
    if x.constant is not None:
        codes = np.clip(np.rint(x.constant / step), low, 2**bits - 1)
        return on_grid(b, b.constant(codes * step * alpha, x.dtype), step * alpha, low, 2**bits - 1)
    return _times(b, on_grid(b, x, step, low, 2**bits - 1), alpha)


def _linear(b: Builder, x: Node, settings: Settings) -> Node:
    """Unlike in `quantized_bits`, alpha scales the grid rather than the result."""
    signed = bool(settings["keep_negative"])
    bits = settings["bits"] - signed
    step = np.exp2(settings["integer"] - bits) * np.asarray(settings["alpha"])
    if not bits:
        return bipolar(b, x, step / 2)
    return on_grid(b, x, step, signed * (bool(settings["symmetric"]) - 2**bits), 2**bits - 1)


def _hard_swish(b: Builder, x: Node, settings: Settings) -> Node:
    ramp = b.clip(b.add(x, settings["relu_shift"]), 0, settings["relu_upper_bound"])
    return _bits(b, b.div(b.mul(x, ramp), settings["relu_upper_bound"]), settings)


def _relu(b: Builder, x: Node, settings: Settings) -> Node:
    slope, unit = settings["negative_slope"], np.exp2(settings["integer"])
    size = 2 ** (settings["bits"] - bool(slope))
    step, leak = unit / size, slope * size
    if settings["use_sigmoid"]:
        level = b.mul(_sigmoid(b, _times(b, x, 1 / unit), settings["sigmoid"]), size)
        codes = b.clip(b.sub(b.mul(on_grid(b, level, 1, 0, size), 2), size), 0, size - 1)
        if slope:
            below = b.sub(b.mul(on_grid(b, b.mul(level, slope), 1, 0, int(leak) + 1), 2), leak)
            codes = b.add(codes, b.clip(below, -leak, 0))
        y = (
            on_grid(b, _times(b, codes, step), step, -int(leak), size - 1)
            if leak % 1 == 0
            else _times(b, codes, step)
        )
    elif not slope:
        y = on_grid(b, b.relu(x), step, 0, size - 1)
    else:
        y = on_grid(b, b.map(Fn.PRELU, x, slope), step, -max(int(leak), 1), size - 1)
        # The slope's whole reach may be less than one step.
        y = y if leak >= 1 else b.clip(y, b.constant(-leak * step, x.dtype))
    bound = None if settings["is_quantized_clip"] else settings["relu_upper_bound"]
    return b.clip(y, None, bound or None)


def _quantized_tanh(b: Builder, x: Node, settings: Settings) -> Node:
    size = 2 ** (settings["bits"] - 1)
    y = b.map(Fn.TANH, x) if settings["use_real_tanh"] else _tanh(b, x, settings["sigmoid"])
    return on_grid(b, y, 1 / size, bool(settings["symmetric"]) - size, size - 1)


def _quantized_sigmoid(b: Builder, x: Node, settings: Settings) -> Node:
    size = 2 ** settings["bits"]
    y = _sigmoid(b, x, "real" if settings["use_real_sigmoid"] else settings["sigmoid"])
    return on_grid(b, y, 1 / size, int(bool(settings["symmetric"])), size - 1)


def _mu_law(b: Builder, x: Node, settings: Settings) -> Node:
    size, unit, mu = 2 ** (settings["bits"] - 1), 2.0 ** settings["integer"], settings["u"]
    level = b.sub(
        b.mul(on_grid(b, _sigmoid(b, b.div(x, unit), settings["sigmoid"]), 1 / size, 0, size), 2), 1
    )
    magnitude = b.div(b.map(Fn.LOG, b.add(b.mul(b.map(Fn.ABS, level), mu), 1)), np.log1p(mu))
    y = b.mul(b.map(Fn.SIGN, level), magnitude)
    return b.mul(b.clip(y, bool(settings["symmetric"]) / size - 1, 1 - 1 / size), unit)


def _power_of_two(b: Builder, x: Node, settings: Settings) -> Node:
    """`quantized_po2`, and `quantized_relu_po2`, which has a slope and spends no bit on a sign."""
    slope, limit = settings.get("negative_slope"), settings["max_value"]
    reach = 2 ** (settings["bits"] - (slope is None) - (limit is None or limit > 1))
    stride = 2 if settings["quadratic_approximation"] else 1
    least, most = -reach, (reach - 1) // stride * stride
    magnitude = b.map(Fn.ABS, x if slope is None else b.map(Fn.PRELU, x, slope))
    nearest = 1 if settings["log2_rounding"] == "floor" else 2 ** (stride / 2)
    # Whatever is under epsilon gives the least power, so the search can start near there.
    start = max(least, int(np.log2(EPSILON)) // stride - 1) * stride
    end = min(most * stride, _MOST_FLOAT32_EXPONENT // stride * stride)
    if limit is not None:
        end = int(np.clip(np.floor(np.log2(limit * nearest) / stride) * stride, start, end))
    y = power_of_two_below(b, b.mul(magnitude, nearest), start, end, stride)
    if start != least:
        y = b.map(
            Fn.WHERE, b.map(Fn.LESS, magnitude, float(EPSILON)), 2.0 ** max(least, _LEAST_FLOAT32_EXPONENT), y
        )
    if slope != 0:
        y = b.map(Fn.WHERE, b.map(Fn.LESS, x, 0), b.map(Fn.NEG, y), y)
    if y.constant is not None:
        return as_codes(b, y.constant, x.dtype)
    bits = end - min(least, start)
    return (
        marked(b, y, 2.0 ** min(least, start), -(slope != 0) << bits, 1 << bits)
        if bits < _MOST_CODE_BITS
        else y
    )


def _binary(b: Builder, x: Node, settings: Settings) -> Node:
    if settings.get("use_01"):
        step = on_grid(b, b.add(on_grid(b, x, 1, -1, 0, rounding=Rounding.FLOOR), 1), 1, 0, 1)
        return _times(b, step, settings["alpha"])
    return bipolar(b, x, settings["alpha"])


def _ternary(b: Builder, x: Node, settings: Settings) -> Node:
    threshold, alpha = 0.33 if settings["threshold"] is None else settings["threshold"], settings["alpha"]
    reached = b.cast(b.map(Fn.LESS_EQUAL, threshold, b.map(Fn.ABS, x)), x.dtype)
    return on_grid(b, _times(b, b.mul(reached, b.map(Fn.SIGN, x)), alpha), alpha, -1, 1)


_QUANTIZERS: Mapping[str, Callable[[Builder, Node, Settings], Node]] = {
    "quantized_bits": _bits,
    "quantized_linear": _linear,
    "quantized_hswish": _hard_swish,
    "quantized_relu": _relu,
    "quantized_tanh": _quantized_tanh,
    "quantized_sigmoid": _quantized_sigmoid,
    "quantized_ulaw": _mu_law,
    "quantized_po2": _power_of_two,
    "quantized_relu_po2": _power_of_two,
    "binary": _binary,
    "ternary": _ternary,
}

FUNCTIONS: Mapping[str, Callable[[Builder, Node], Node]] = {
    "hard_sigmoid": lambda b, x: _sigmoid(b, x, "hard"),
    "smooth_sigmoid": lambda b, x: _sigmoid(b, x, "smooth"),
    "binary_sigmoid": _is_positive,
    "hard_tanh": lambda b, x: _tanh(b, x, "hard"),
    "smooth_tanh": lambda b, x: _tanh(b, x, "smooth"),
    "binary_tanh": lambda b, x: b.sub(b.mul(_is_positive(b, x), 2), 1),
}
"""In QKeras's layers these names come before Keras's own, whose `hard_sigmoid` has another slope."""
