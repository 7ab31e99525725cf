"""The `auto` and `auto_po2` scales, which QKeras fits to a tensor of weights each time that it uses it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tilewright.frontends.keras.qkeras.settings import Settings
from tilewright.ir import Array
from tilewright.ir.types import require

EPSILON = np.float32(1e-7)
_REFINEMENTS = 5
_MOST_REFINEMENTS = 1000


def _per_channel(reduce: Any, values: Array, settings: Settings) -> Array:
    """Over the axes that share a scale. A vector has no channels."""
    own = np.ravel(-1 if settings.get("scale_axis") is None else settings["scale_axis"]) % max(values.ndim, 1)
    shared = tuple(axis for axis in range(values.ndim) if axis not in own or values.ndim == 1)
    return np.asarray(reduce(values, shared, keepdims=True))


def _mean(values: Array, settings: Settings) -> Array:
    if values.ndim < 2:
        return values
    means = _per_channel(np.mean, values, settings)
    if settings.get("elements_per_scale") is not None:
        for axis, size in np.broadcast(settings["scale_axis"], settings["elements_per_scale"]):
            groups = means.reshape(*means.shape[:axis], -1, size, *means.shape[axis:][1:])
            means = groups.mean(axis + 1).repeat(size, axis)
    return means


def _power_of_two(scale: Array, settings: Settings) -> Array:
    is_wanted = settings["alpha"] == "auto_po2"
    return np.asarray(np.exp2(np.rint(np.log2(scale + EPSILON)))) if is_wanted else scale


def _best_scale(weights: Array, codes: Array, settings: Settings) -> Array:
    """The least-squares factor from the codes to the weights."""
    scale = _mean(weights * codes, settings) / (_mean(codes * codes, settings) + EPSILON)
    if settings["alpha"] == "auto":
        return np.asarray(scale)
    least, most = (settings.get(f"{end}_po2_exponent") for end in ("min", "max"))
    limits = 0 if least is None else 2.0**least, np.inf if most is None else 2.0**most
    return np.asarray(np.clip(_power_of_two(scale, settings), *limits))


def _steps(weights: Array, scale: Array) -> Array:
    return np.asarray(weights / np.where(scale > 0, scale, 1))


def _bits(weights: Array, settings: Settings) -> tuple[Array, Array]:
    most, unit = 2 ** (settings["bits"] - 1) - 1, np.float32(np.exp2(settings["integer"]))
    require(most > 0, "one bit leaves no magnitude to scale")
    weights = weights / unit

    def codes(scale: Array) -> Array:
        return np.asarray(np.sign(weights) * np.minimum(np.floor(np.abs(_steps(weights, scale)) + 0.5), most))

    if settings.get("post_training_scale") is not None:
        scale = np.float32(settings["post_training_scale"]) / 2 ** (
            settings["bits"] - settings["keep_negative"]
        )
    else:
        scale = _power_of_two(_per_channel(np.max, np.abs(weights), settings) / most, settings)
        for _ in range(_REFINEMENTS * (settings["alpha"] == "auto_po2")):
            scale = _best_scale(weights, codes(scale), settings)
    return codes(scale), scale * unit


def _linear(weights: Array, settings: Settings) -> tuple[Array, Array]:
    """A lone sign bit stands for a half or minus a half."""
    signed = bool(settings["keep_negative"])
    size = 2 ** (settings["bits"] - signed)
    low, high, shift = (
        (-0.5, 0.5, 0.5) if size == 1 else (signed * (settings["symmetric"] - size), size - 1, 0)
    )

    def codes(scale: Array) -> Array:
        return np.asarray(np.rint(np.clip(weights / scale, low, high) - shift) + shift)

    reach = 2 * np.abs(weights) if signed else weights
    peak = _per_channel(np.max, reach, settings) if weights.ndim > 1 else reach
    scale = _power_of_two(np.maximum(peak / (high - low), EPSILON), settings)
    for _ in range((1 if shift else _REFINEMENTS) * (settings["alpha"] == "auto_po2")):
        scale = _best_scale(weights, codes(scale), settings)
    return (2 * codes(scale), scale / 2) if shift else (codes(scale), scale)


def _binary(weights: Array, settings: Settings) -> tuple[Array, Array]:
    codes = np.where(weights < 0, np.float32(0 if settings.get("use_01") else -1), np.float32(1))
    return codes, _best_scale(weights, codes, settings)


def _ternary(weights: Array, settings: Settings) -> tuple[Array, Array]:
    require(1 <= settings["number_of_unrolls"] <= _MOST_REFINEMENTS, "number_of_unrolls is out of range")
    scale = _power_of_two(2 * _per_channel(np.max, np.abs(weights), settings) / 3, settings)
    for _ in range(settings["number_of_unrolls"]):
        codes = np.sign(np.rint(_steps(weights, scale)))
        scale = _best_scale(weights, codes, settings)
    return codes, scale


FITS: Mapping[str, Callable[[Array, Settings], tuple[Array, Array]]] = {
    "quantized_bits": _bits,
    "quantized_linear": _linear,
    "binary": _binary,
    "ternary": _ternary,
}
"""(weights, settings) -> whole numbers, and the scales that broadcast against them."""
