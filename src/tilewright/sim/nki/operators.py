"""The operators that instructions take as `op=`. Kernels pass the `nl` function of the same name."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np

from tilewright.hardware.neuron import Capability
from tilewright.sim.nki import operands
from tilewright.sim.nki.core import current
from tilewright.sim.nki.dtypes import Array
from tilewright.sim.nki.errors import KernelError

COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_BY_MAGNITUDE: dict[str, Callable[..., Array]] = {"abs_max": np.argmax, "abs_min": np.argmin}
"""These compare magnitudes, and keep the sign."""
_OUR_API = "tilewright.sim.nki.api"
_SYNONYMS = {"max": "maximum", "min": "minimum", "sum": "add", "prod": "multiply"}


@dataclass(frozen=True)
class Operator:
    name: str
    apply: Callable[[Any, Any], Array]
    """Works on FP32 or, if bitwise, on unsigned integers. A unary operator ignores its second input."""
    bitwise: bool = False
    unary: bool = False
    identity: float | None = None
    """Where a reduction starts. None if the operator cannot reduce."""

    def reduce(self, values: Array) -> Array:
        """Reduce the last axis, keeping it."""
        if isinstance(self.apply, np.ufunc):
            result: Array = self.apply.reduce(values, axis=-1, keepdims=True)
            return result
        if self.name in _BY_MAGNITUDE:
            places = _BY_MAGNITUDE[self.name](np.abs(values), axis=-1, keepdims=True)
            return np.take_along_axis(values, places, axis=-1)
        truths: Array = getattr(np, self.name).reduce(values != 0, axis=-1, keepdims=True)
        return truths.astype(np.float32)


def _truth(test: np.ufunc) -> Callable[[Any, Any], Array]:
    return lambda a, b: test(a, b).astype(np.result_type(a, b))


_ALL = [
    Operator("add", np.add, identity=0.0),
    Operator("subtract", np.subtract, identity=0.0),
    Operator("multiply", np.multiply, identity=1.0),
    Operator("maximum", np.maximum, identity=-np.inf),
    Operator("minimum", np.minimum, identity=np.inf),
    Operator("abs_max", lambda a, b: np.where(np.abs(a) > np.abs(b), a, b), identity=0.0),
    Operator("abs_min", lambda a, b: np.where(np.abs(a) < np.abs(b), a, b), identity=np.inf),
    Operator("power", np.power),
    Operator("bypass", lambda a, _: a, unary=True),
    *(Operator(name, _truth(getattr(np, name))) for name in COMPARISONS),
    Operator("logical_and", _truth(np.logical_and), identity=1.0),
    Operator("logical_or", _truth(np.logical_or), identity=0.0),
    Operator("logical_xor", _truth(np.logical_xor), identity=0.0),
    Operator("abs", lambda a, _: np.abs(a), unary=True),
    Operator("square", lambda a, _: a * a, unary=True),
    Operator("relu", lambda a, _: np.maximum(a, 0), unary=True),
    Operator("rsqrt", lambda a, _: 1 / np.sqrt(a), unary=True),
    Operator("reciprocal", lambda a, _: 1 / a, unary=True),
    Operator("bitwise_and", np.bitwise_and, bitwise=True, identity=-1),
    Operator("bitwise_or", np.bitwise_or, bitwise=True, identity=0),
    Operator("bitwise_xor", np.bitwise_xor, bitwise=True, identity=0),
    Operator("left_shift", np.left_shift, bitwise=True),
    Operator("right_shift", np.right_shift, bitwise=True),
    Operator("invert", lambda a, _: np.invert(a), bitwise=True, unary=True),
]
OPERATORS = {operator.name: operator for operator in _ALL}


def name_of(op: Any) -> str:
    if type(op) is not FunctionType or not op.__module__.startswith(_OUR_API):
        raise KernelError(f"{op!r} is not an NKI operator", "Pass one from nki.language, such as nl.add.")
    name: str = op.__name__
    return _SYNONYMS.get(name, name)


def operator(op: Any, allowed: Collection[str] | None = None) -> Operator:
    name = name_of(op)
    if name in _BY_MAGNITUDE:
        operands.needs(current(), Capability.V4_FUNCTIONS, f"nl.{name}")
    if name in OPERATORS and (allowed is None or name in allowed):
        return OPERATORS[name]
    if name in ("divide", "mod", "fmod"):
        raise KernelError(f"no instruction can {name}", "Multiply by the result of nisa.reciprocal.")
    if allowed is not None:
        raise KernelError(f"nl.{name} is not possible here", f"Use one of: {', '.join(allowed)}.")
    raise KernelError(f"nl.{name} is not an operator of this instruction", "Functions go to nisa.activation.")


def arithmetic(op: Any) -> Operator:
    found = operator(op)
    if found.bitwise:
        raise KernelError(f"nl.{found.name} is bitwise, and this instruction takes only arithmetic operators")
    return found
