"""Element-wise functions. Each returns a new tile, and also serves as the `op=` of an instruction."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tilewright.hardware.neuron.timing.trace import Unit
from tilewright.sim.nki import operands
from tilewright.sim.nki.api import isa
from tilewright.sim.nki.api.language.creation import ndarray
from tilewright.sim.nki.core import current
from tilewright.sim.nki.dtypes import Array
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.tensor import NkiTensor

F = TypeVar("F", bound=Callable[..., Any])
Function = Callable[..., NkiTensor]


def _named(name: str, function: F) -> F:
    function.__name__ = function.__qualname__ = name
    function.__code__ = function.__code__.replace(co_name=name)
    return function


def _like(x: NkiTensor, dtype: Any) -> NkiTensor:
    return ndarray(operands.tile(x, "the input").shape, dtype or x.dtype, x.buffer)


def _spread(x: NkiTensor, shape: tuple[int, ...]) -> NkiTensor:
    """`x` with its free axes of size 1 repeated to match `shape`."""
    for axis in range(1, x.ndim if x.ndim == len(shape) else 0):
        if x.shape[axis] == 1 < shape[axis]:
            x = x.broadcast(axis, shape[axis])
    return x


def _binary(name: str) -> Function:
    def function(x: Any, y: Any, dtype: Any = None) -> NkiTensor:
        swapped = not isinstance(x, NkiTensor) or (isinstance(y, NkiTensor) and y.free_size > x.free_size)
        data, other = (y, x) if swapped else (x, y)
        result = _like(data, dtype)
        if not isinstance(other, NkiTensor) or (
            other.free_size == 1 < data.free_size and other.dtype == "float32"
        ):
            isa.tensor_scalar(result, data, function, other, swapped)
        else:
            other = _spread(other, data.shape)
            isa.tensor_tensor(result, other if swapped else data, data if swapped else other, function)
        return result

    return _named(name, function)


def _activation(name: str) -> Function:
    def function(x: NkiTensor, dtype: Any = None) -> NkiTensor:
        result = _like(x, dtype)
        isa.activation(result, function, x)
        return result

    return _named(name, function)


def _sequence(name: str, apply: Callable[..., Array], length: int) -> Function:
    """A function that AWS builds from several instructions; it costs `length` Vector passes here."""

    def run(inputs: tuple[Any, ...], dtype: Any) -> NkiTensor:
        core = current()
        tiles = [operands.tile(item, "an input") for item in inputs if isinstance(item, NkiTensor)]
        result = _like(max(tiles, key=lambda tile: tile.free_size, default=inputs[0]), dtype)
        for tile in tiles:
            operands.sized(tile, "an input", result.shape[0], 1 if tile.free_size == 1 else result.free_size)
        core.issue(name, Unit.VECTOR, length * result.free_size, (result,), inputs)
        if core.computes:
            result.put_floats(apply(*map(operands.scalar_values, inputs)))
        return result

    def unary(x: NkiTensor, dtype: Any = None) -> NkiTensor:
        return run((x,), dtype)

    def binary(x: Any, y: Any, dtype: Any = None) -> NkiTensor:
        return run((x, y), dtype)

    return _named(name, binary) if getattr(apply, "nin", 1) == 2 else _named(name, unary)


def _with_scalar(name: str, op: Function, operand: float) -> Function:
    def function(x: NkiTensor, dtype: Any = None) -> NkiTensor:
        return op(x, operand, dtype)

    return _named(name, function)


def _token(name: str) -> Function:
    def function(*_: Any, **__: Any) -> NkiTensor:
        raise KernelError("this only names an operator", "Pass it to an instruction as `op`.")

    return _named(name, function)


def copy(x: NkiTensor, dtype: Any = None) -> NkiTensor:
    """A copy in SBUF."""
    result = ndarray(operands.tile(x, "x").shape, dtype or x.dtype)
    isa.tensor_copy(result, x)
    return result


def reciprocal(x: NkiTensor, dtype: Any = None) -> NkiTensor:
    result = _like(x, dtype)
    isa.reciprocal(result, x)
    return result


def divide(x: Any, y: Any, dtype: Any = None) -> NkiTensor:
    """`x` times the reciprocal of `y`."""
    if not isinstance(y, NkiTensor):
        return multiply(x, float(1 / np.float32(operands.number(y, "y"))), dtype)
    return multiply(x, reciprocal(y, "float32"), dtype or (x if isinstance(x, NkiTensor) else y).dtype)


add = _binary("add")
subtract = _binary("subtract")
multiply = _binary("multiply")
maximum = _binary("maximum")
minimum = _binary("minimum")
abs_max = _binary("abs_max")
abs_min = _binary("abs_min")
power = _binary("power")
equal = _binary("equal")
not_equal = _binary("not_equal")
less = _binary("less")
less_equal = _binary("less_equal")
greater = _binary("greater")
greater_equal = _binary("greater_equal")
bitwise_and = _binary("bitwise_and")
bitwise_or = _binary("bitwise_or")
bitwise_xor = _binary("bitwise_xor")
left_shift = _binary("left_shift")
right_shift = _binary("right_shift")
logical_and = _binary("logical_and")
logical_or = _binary("logical_or")
logical_xor = _binary("logical_xor")

abs = _activation("abs")
square = _activation("square")
exp = _activation("exp")
log = _activation("log")
sqrt = _activation("sqrt")
rsqrt = _activation("rsqrt")
tanh = _activation("tanh")
sigmoid = _activation("sigmoid")
relu = _activation("relu")
gelu = _activation("gelu")
gelu_dx = _activation("gelu_dx")
gelu_apprx_tanh = _activation("gelu_apprx_tanh")
gelu_apprx_sigmoid = _activation("gelu_apprx_sigmoid")
gelu_apprx_sigmoid_dx = _activation("gelu_apprx_sigmoid_dx")
silu = _activation("silu")
silu_dx = _activation("silu_dx")
softplus = _activation("softplus")
mish = _activation("mish")
erf = _activation("erf")
erf_dx = _activation("erf_dx")
arctan = _activation("arctan")
sign = _activation("sign")
log1p = _activation("log1p")

sin = _sequence("sin", np.sin, 5)
cos = _sequence("cos", np.cos, 5)
tan = _sequence("tan", np.tan, 20)
floor = _sequence("floor", np.floor, 4)
ceil = _sequence("ceil", np.ceil, 4)
trunc = _sequence("trunc", np.trunc, 5)
fmod = _sequence("fmod", np.fmod, 16)
mod = _sequence("mod", np.mod, 16)

negative = _with_scalar("negative", multiply, -1.0)
invert = _with_scalar("invert", bitwise_xor, -1)
logical_not = _with_scalar("logical_not", logical_xor, 1)

average = _token("average")
prelu = _token("prelu")
bypass = _token("bypass")
