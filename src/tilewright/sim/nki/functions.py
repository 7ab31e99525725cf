"""The functions that the Scalar engine reads from tables, on FP32 arrays.

We compute the function itself; the engine's piecewise polynomials are not public.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from tilewright.sim.nki.dtypes import Array

_SIGMOID_GELU_SLOPE = 1.702
_LARGEST = np.finfo(np.float32).max
"""What the tables in compiled NEFFs give for the rsqrt of 0, and for the relu and silu of infinity."""


@cache
def _erfc_polynomial() -> list[float]:
    """With t = 1 / (1 + z / 2), log(erfc(z) / t) + z^2 is smooth in t: degree 10 gives FP32 accuracy."""
    points = 0.575 + 0.425 * np.cos(np.linspace(0, math.pi, 64))
    exact = [math.log(math.erfc(2 / t - 2) / t) + (2 / t - 2) ** 2 for t in points]
    return [float(coefficient) for coefficient in np.polyfit(points - 0.5, exact, 10)]


def _erfc_of_magnitude(x: Array) -> Array:
    t = 1 / (1 + 0.5 * np.abs(x))
    centred = t - 0.5
    exponent = np.zeros_like(t)
    for coefficient in _erfc_polynomial():
        exponent *= centred
        exponent += coefficient
    exponent -= x * x
    result: Array = t * np.exp(exponent)
    return result


def erf(x: Array) -> Array:
    # Near 0, 1 - erfc would cancel, so the series takes over.
    s = x * x
    series = x * (2 / math.sqrt(math.pi)) * (1 + s * (-1 / 3 + s * (1 / 10 + s * (-1 / 42 + s / 216))))
    result: Array = np.where(s < 0.1, series, np.copysign(1 - _erfc_of_magnitude(x), x))
    return result


def _normal_cdf(x: Array) -> Array:
    tail = 0.5 * _erfc_of_magnitude(x * math.sqrt(0.5))
    result: Array = np.abs((x > 0) - tail)
    return result


def _sigmoid(x: Array) -> Array:
    result: Array = 1 / (1 + np.exp(-x))
    return result


def _gated(x: Array, gate: Array) -> Array:
    # The floor makes -inf give 0, not NaN.
    result: Array = np.maximum(x, np.float32(-3e38)) * gate
    return result


def _silu_dx(x: Array) -> Array:
    gate = _sigmoid(x)
    result: Array = gate * (1 + x * (1 - gate))
    return result


def _softplus(x: Array) -> Array:
    result: Array = np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))
    return result


@dataclass(frozen=True)
class Activation:
    apply: Callable[[Array], Array]
    table: str | None
    """The set of tables that must be loaded; None for the simple functions that every set has."""
    magnitudes: tuple[float, float] | None = None
    """The engine is right only for inputs of these magnitudes."""


ACTIVATIONS = {
    "copy": Activation(lambda x: x, None),
    "square": Activation(np.square, None),
    "relu": Activation(lambda x: np.clip(x, 0, _LARGEST), None),
    "abs": Activation(np.abs, None),
    "sign": Activation(np.sign, None),
    "exp": Activation(np.exp, "exp"),
    "tanh": Activation(np.tanh, "exp"),
    "log": Activation(np.log, "exp", (2.0**-64, 2.0**64)),
    "log1p": Activation(np.log1p, "log1p"),
    "prelu": Activation(lambda x: np.maximum(x, 0), None),
    "sigmoid": Activation(_sigmoid, "sigmoid"),
    "erf": Activation(erf, "sigmoid"),
    "erf_dx": Activation(lambda x: 2 / math.sqrt(math.pi) * np.exp(-x * x), "erf_dx"),
    "sqrt": Activation(np.sqrt, "sqrt", (2.0**-116, 2.0**118)),
    "rsqrt": Activation(lambda x: np.minimum(1 / np.sqrt(x + 0), _LARGEST), "rsqrt", (2.0**-87, 2.0**97)),
    "reciprocal": Activation(lambda x: 1 / x, "reciprocal", (2.0**-42, 2.0**42)),
    "sin": Activation(np.sin, "trig", (0.0, math.pi)),
    "arctan": Activation(np.arctan, "trig", (0.0, math.pi / 2)),
    "gelu": Activation(lambda x: _gated(x, _normal_cdf(x)), "gelu"),
    "gelu_dx": Activation(
        lambda x: _normal_cdf(x) + x * np.exp(-0.5 * x * x) / math.sqrt(2 * math.pi), "gelu_dx"
    ),
    "gelu_apprx_tanh": Activation(
        lambda x: _gated(x, _sigmoid(math.sqrt(8 / math.pi) * x * (1 + 0.044715 * x * x))), "gelu_apprx_tanh"
    ),
    "gelu_apprx_sigmoid": Activation(
        lambda x: _gated(x, _sigmoid(_SIGMOID_GELU_SLOPE * x)), "gelu_apprx_sigmoid"
    ),
    "gelu_apprx_sigmoid_dx": Activation(lambda x: _silu_dx(_SIGMOID_GELU_SLOPE * x), "gelu_apprx_sigmoid_dx"),
    "silu": Activation(lambda x: _gated(np.minimum(x, _LARGEST), _sigmoid(x)), "silu"),
    "silu_dx": Activation(_silu_dx, "silu_dx"),
    "softplus": Activation(_softplus, "softplus"),
    "mish": Activation(lambda x: _gated(x, np.tanh(_softplus(x))), "mish"),
}
