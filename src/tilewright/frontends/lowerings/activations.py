"""Elementwise functions that are compositions of the IR's own."""

from tilewright.frontends.lowerings.wide import without_overflow
from tilewright.ir import Builder, DType, Node, ops
from tilewright.ir.ops import Fn, Reduction


def expm1(b: Builder, x: Node) -> Node:
    # Unlike exp(x) - 1, this keeps its precision near zero.
    return b.mul(b.map(Fn.TANH, b.mul(x, 0.5)), b.add(b.map(Fn.EXP, x), 1))


def log1p(b: Builder, x: Node) -> Node:
    if x.op == ops.Elementwise(Fn.EXP):
        return b.map(Fn.SOFTPLUS, x.inputs[0])
    rounded, lost = _log1p_terms(b, x)
    return b.add(rounded, b.map(Fn.WHERE, b.map(Fn.LESS, b.map(Fn.ABS, x), 0.5), lost, 0))


def cosh(b: Builder, x: Node) -> Node:
    return without_overflow(
        b, lambda x: b.mul(b.add(b.map(Fn.EXP, x), b.map(Fn.EXP, b.map(Fn.NEG, x))), 0.5), x
    )


def sinh(b: Builder, x: Node) -> Node:
    return b.mul(b.map(Fn.TANH, x), cosh(b, x))


def elu(b: Builder, x: Node, alpha: float = 1) -> Node:
    return b.add(b.relu(x), b.mul(expm1(b, b.clip(x, None, 0)), alpha))


def celu(b: Builder, x: Node, alpha: float) -> Node:
    return b.add(b.relu(x), b.mul(expm1(b, b.div(b.clip(x, None, 0), alpha)), alpha))


def selu(b: Builder, x: Node, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Node:
    return b.mul(elu(b, x, alpha), gamma)


def hard_sigmoid(b: Builder, x: Node, alpha: float = 1 / 6, beta: float = 0.5) -> Node:
    return b.clip(b.add(b.mul(x, alpha), beta), 0, 1)


def hard_swish(b: Builder, x: Node) -> Node:
    return b.mul(x, hard_sigmoid(b, x))


def softsign(b: Builder, x: Node) -> Node:
    return b.div(x, b.add(b.map(Fn.ABS, x), 1))


def mish(b: Builder, x: Node) -> Node:
    return b.mul(x, b.map(Fn.TANH, b.map(Fn.SOFTPLUS, x)))


def log_softmax(b: Builder, x: Node, axis: int = -1) -> Node:
    peak = b.reduce(Reduction.MAX, x, [axis])
    if x.dtype is DType.F16 and x.shape[axis] > x.dtype.bounds[1]:
        return without_overflow(b, lambda wide: log_softmax(b, wide, axis), x)
    shifted = b.sub(x, peak)
    powers = b.map(Fn.EXP, shifted)
    if isinstance(x.op, ops.Dequantize):
        # A quantized model has no use for the digits that the second sum below would save.
        return b.sub(shifted, b.map(Fn.LOG, b.reduce(Reduction.SUM, powers, [axis])))
    # The greatest power is 1, which would round tiny ones away, so it is summed apart from them.
    large = b.relu(b.add(shifted, 1))
    large_sum, small_sum = (b.reduce(Reduction.SUM, part, [axis]) for part in (large, b.sub(powers, large)))
    return b.sub(shifted, b.add(*_log1p_terms(b, b.add(b.sub(large_sum, 1), small_sum))))


def _log1p_terms(b: Builder, x: Node) -> tuple[Node, Node]:
    """log(1 + x), and what rounding 1 + x took from it, which is NaN where the first is infinite."""
    total = b.add(x, 1)
    return b.map(Fn.LOG, total), b.div(b.sub(x, b.sub(total, 1)), total)
