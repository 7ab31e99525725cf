"""Roots and logarithms of any FP32 number.

The Scalar engine is the fast way, but its tables hold only from 2**-87 to 2**97 for rsqrt, 2**-116 to 2**118
for sqrt, and 2**-64 to 2**64 for the logarithm. At zero, only the logarithm is known to be right.
"""

from tilewright.ir import DType
from tilewright.targets.neuron.schedule.ranges import Hint
from tilewright.targets.neuron.writer.arithmetic import Arithmetic, Value

_HALF_SHRINK = 2.0**-16
"""Its square brings every number from 2**-55 up into the range of both roots."""
_LOG_RANGE = 2.0**62
_LOG_SHIFT = 66.0
"""A factor of e to this power, about 2**95, brings any number beyond `_LOG_RANGE` well inside it."""
_ROOT_RANGE = 2.0**100
"""Every finite inverse root other than zero lies between this and its reciprocal."""
_BARELY_NEGATIVE = -(2.0**-100)


def inverse_root(m: Arithmetic, x: Value, hint: Hint) -> Value:
    if Hint.CLEAR_OF_ZERO in hint:
        return m.multiply(m.function("rsqrt", m.multiply(x, _HALF_SHRINK**2)), _HALF_SHRINK)
    return m.inverse_root(x)


def square_root(m: Arithmetic, x: Value, hint: Hint) -> Value:
    if Hint.STEPPED in hint:
        # The other ways may miss a whole root by its last bit.
        return m.pairwise("power", _tamed(m, x, hint), 0.5, DType.F32)
    if Hint.CLEAR_OF_ZERO in hint:
        return m.multiply(m.function("sqrt", m.multiply(x, _HALF_SHRINK**2)), 1 / _HALF_SHRINK)
    x = m.hold(x)
    return m.multiply(m.clip(m.inverse_root(x), 1 / _ROOT_RANGE, _ROOT_RANGE), x)


def logarithm(m: Arithmetic, x: Value, hint: Hint) -> Value:
    x = m.hold(_tamed(m, x, hint))
    side = m.hold(m.subtract(m.binary("greater", x, _LOG_RANGE), m.hold(m.binary("less", x, 1 / _LOG_RANGE))))
    within = m.multiply(m.hold(m.function("exp", m.multiply(side, -_LOG_SHIFT))), x)
    return m.add(m.multiply(side, _LOG_SHIFT), m.hold(m.function("log", within)))


def _tamed(m: Arithmetic, x: Value, hint: Hint) -> Value:
    """With negative numbers made tiny: scaled up they must stay in range, and `power` takes -inf for inf."""
    return m.binary("maximum", x, _BARELY_NEGATIVE) if Hint.NEGATIVE_OPERAND in hint else x
