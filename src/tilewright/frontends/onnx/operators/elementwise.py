"""Arithmetic, comparisons, activations and casts."""

import functools
import math
from collections.abc import Callable

from tilewright.frontends.lowerings import activations
from tilewright.frontends.lowerings.wide import average
from tilewright.frontends.onnx.call import Call, Operators, Result
from tilewright.frontends.onnx.operators.quantization import as_float
from tilewright.frontends.onnx.tensors import element_type
from tilewright.ir import Builder, DType, Node
from tilewright.ir.ops import Fn

operator = Operators()

_SAME_NAME = (
    "Abs", "Add", "And", "Ceil", "Cos", "Div", "Equal", "Erf", "Exp", "Floor", "Less", "Log", "Mul", "Neg",
    "Not", "Or", "Reciprocal", "Round", "Sigmoid", "Sign", "Sin", "Softplus", "Sqrt", "Sub",
    "Tanh", "Where",
)  # fmt: skip

# Each takes the builder, the call and the operands.
_FORMULAS: dict[str, Callable[..., Node]] = {
    "Celu": lambda b, c, x: activations.celu(b, x, c.real("alpha", 1)),
    "Cosh": lambda b, c, x: activations.cosh(b, x),
    "Elu": lambda b, c, x: activations.elu(b, x, c.real("alpha", 1)),
    "Expm1": lambda b, c, x: activations.expm1(b, x),
    "Gelu": lambda b, c, x: b.map(
        c.choice("approximate", "none", {"none": Fn.GELU, "tanh": Fn.GELU_TANH}), x
    ),
    "Greater": lambda b, c, x, y: b.map(Fn.LESS, y, x),
    "GreaterOrEqual": lambda b, c, x, y: b.map(Fn.LESS_EQUAL, y, x),
    "HardSigmoid": lambda b, c, x: activations.hard_sigmoid(b, x, c.real("alpha", 0.2), c.real("beta", 0.5)),
    "HardSwish": lambda b, c, x: activations.hard_swish(b, x),
    "IsNaN": lambda b, c, x: b.map(Fn.NOT, b.map(Fn.EQUAL, x, x)),
    "LeakyRelu": lambda b, c, x: b.map(Fn.PRELU, x, c.real("alpha", 0.01)),
    "LessOrEqual": lambda b, c, x, y: b.map(Fn.LESS_EQUAL, x, y),
    "Log1p": lambda b, c, x: activations.log1p(b, x),
    "Mish": lambda b, c, x: activations.mish(b, x),
    "Relu": lambda b, c, x: b.relu(x),
    "Selu": lambda b, c, x: activations.selu(b, x, c.real("alpha", 1.67326319), c.real("gamma", 1.05070102)),
    "Sinh": lambda b, c, x: activations.sinh(b, x),
    "Softsign": lambda b, c, x: activations.softsign(b, x),
    "Tan": lambda b, c, x: b.div(b.map(Fn.SIN, x), b.map(Fn.COS, x)),
    "ThresholdedRelu": lambda b, c, x: b.map(Fn.WHERE, b.map(Fn.LESS, c.real("alpha", 1), x), x, 0),
    "Xor": lambda b, c, x, y: b.map(Fn.NOT, b.map(Fn.EQUAL, x, y)),
}
_TWO_OPERANDS = ("Greater", "GreaterOrEqual", "LessOrEqual", "Xor")


@operator(*_SAME_NAME)
def function(b: Builder, c: Call) -> Result:
    return b.map(Fn[c.name.upper()], *_operands(b, c))


@operator(*_FORMULAS)
def formula(b: Builder, c: Call) -> Result:
    operands = _operands(b, c)
    return _FORMULAS[c.name](b, c, *([operands[0], operands[1]] if c.name in _TWO_OPERANDS else [c.x]))


@operator("Max", "Min", "Sum")
def variadic(b: Builder, c: Call) -> Result:
    fn = {"Max": Fn.MAX, "Min": Fn.MIN}.get(c.name, Fn.ADD)
    return functools.reduce(functools.partial(b.map, fn), c.inputs[1:], c.x)


@operator("Mean")
def mean(b: Builder, c: Call) -> Result:
    return average(b, [c.x, *c.inputs[1:]])


@operator("Pow")
def power(b: Builder, c: Call) -> Result:
    x, exponent = _operands(b, c)
    dtype = DType.F64 if x.dtype.is_integer and exponent.dtype.is_float else x.dtype
    return b.cast(b.map(Fn.POW, b.cast(x, dtype), b.cast(exponent, dtype)), x.dtype)


@operator("Mod")
def modulo(b: Builder, c: Call) -> Result:
    divisor = c.input(1)
    rest = b.map(Fn.REM, c.x, divisor)
    if c.flag("fmod"):
        return rest
    opposed = b.map(Fn.LESS, b.mul(b.map(Fn.SIGN, rest), b.map(Fn.SIGN, divisor)), 0)
    return b.map(Fn.WHERE, opposed, b.add(rest, divisor), rest)


@operator("PRelu")
def prelu(b: Builder, c: Call) -> Result:
    slope = c.input(1)
    if c.opset < 7 and slope.rank == 1:
        slope = b.reshape(slope, [-1, *[1] * (c.x.rank - 2)])
    return b.map(Fn.PRELU, c.x, slope)


@operator("Clip")
def clip(b: Builder, c: Call) -> Result:
    low, high = (
        c.optional(place) or (c.real(name) if name in c.attributes else None)
        for place, name in ((1, "min"), (2, "max"))
    )
    return b.clip(c.x, low, high)


@operator("IsInf")
def is_infinite(b: Builder, c: Call) -> Result:
    found = b.constant(False)
    for name, infinity in (("detect_negative", -math.inf), ("detect_positive", math.inf)):
        if c.flag(name, True):
            found = b.map(Fn.OR, b.map(Fn.EQUAL, c.x, infinity), found)
    return b.broadcast(found, c.x.shape)


@operator("Cast", "CastLike")
def cast(b: Builder, c: Call) -> Result:
    if (
        c.name == "CastLike"
        and (like := c.input(1).quant)
        and (like.low, like.high) != c.input(1).dtype.bounds
    ):
        raise c.unsupported("integers of less than 8 bits")
    dtype = element_type(c.integer("to")) if c.name == "Cast" else c.input(1).dtype
    x = as_float(b, c.x) if dtype is DType.F32 else c.x
    return b.cast(x, dtype, saturate=dtype.is_float and dtype.itemsize == 1 and c.flag("saturate", True))


@operator("Dropout")
def dropout(b: Builder, c: Call) -> Result:
    if c.number(2, "training mode", False) and c.number(1, "ratio", 0.5):
        raise c.unsupported("training mode", "Export the model in evaluation mode.")
    return [c.x, b.broadcast(b.constant(True), c.x.shape) if c.needs(1) else None]


def _operands(b: Builder, c: Call) -> list[Node]:
    """Before opset 7, the second operand could be aligned with any axis of the first."""
    if "axis" not in c.attributes or not c.flag("broadcast"):
        return [c.x, *c.inputs[1:]]
    other = c.input(1)
    trailing = c.x.rank - c.integer("axis") % c.x.rank - other.rank
    return [c.x, b.reshape(other, [*other.shape, *[1] * trailing])]
