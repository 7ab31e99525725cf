"""Float ops that a target lowers whole, or expands into primitives."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tilewright.ir.graph import Node, Op
from tilewright.ir.ops.elementwise import Fn, broadcast_shapes
from tilewright.ir.ops.reduce import Reduction, broadcasts_to, check_axes
from tilewright.ir.types import Array, Shape, TensorType, require

if TYPE_CHECKING:
    from tilewright.ir.builder import Builder


@dataclass(frozen=True)
class Composite(Op):
    @abstractmethod
    def expand(self, b: "Builder", *operands: Node) -> Node:
        """The same computation from simpler ops, in the operands' type."""


@dataclass(frozen=True)
class Softmax(Composite):
    axis: int

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        check_axes((self.axis,), x)
        require_floats(operands)
        return x

    def evaluate(self, node: Node, *operands: Array) -> Array:
        return softmax(operands[0], self.axis)

    def expand(self, b: "Builder", *operands: Node) -> Node:
        (x,) = operands
        weights = b.map(Fn.EXP, b.sub(x, b.reduce(Reduction.MAX, x, [self.axis])))
        return b.mul(weights, b.map(Fn.RECIPROCAL, b.reduce(Reduction.SUM, weights, [self.axis])))


@dataclass(frozen=True)
class Normalize(Composite):
    """(x, gain, bias): x over its root mean square along `axes`, times gain, plus bias.

    With `centered` the mean is taken off first: that is LayerNorm, and without it RMSNorm.
    """

    axes: Shape
    epsilon: float
    centered: bool = True

    def infer(self, *operands: TensorType) -> TensorType:
        x, gain, bias = operands
        check_axes(self.axes, x)
        require_floats(operands)
        fits = broadcasts_to(gain.shape, x.shape) and broadcasts_to(bias.shape, x.shape)
        require(fits, f"gain {list(gain.shape)} and bias {list(bias.shape)} do not fit {list(x.shape)}")
        return x

    def evaluate(self, node: Node, *operands: Array) -> Array:
        x, gain, bias = operands
        if self.centered:
            x = x - x.mean(self.axes, keepdims=True)
        return np.asarray(x / np.sqrt((x * x).mean(self.axes, keepdims=True) + self.epsilon) * gain + bias)

    def expand(self, b: "Builder", *operands: Node) -> Node:
        x, gain, bias = operands
        if self.centered:
            x = b.sub(x, b.reduce(Reduction.MEAN, x, self.axes))
        power = b.reduce(Reduction.MEAN, b.mul(x, x), self.axes)
        unit = b.mul(x, b.map(Fn.RSQRT, b.add(power, self.epsilon)))
        return b.add(b.mul(unit, b.cast(gain, x.dtype)), b.cast(bias, x.dtype))


@dataclass(frozen=True)
class Attention(Composite):
    """(q [..., L, D], k [..., S, D], v [..., S, E], optional mask) -> softmax(scale * q k^T + mask) v.

    Leading axes broadcast, and the mask broadcasts to the scores [..., L, S].
    """

    scale: float

    def infer(self, *operands: TensorType) -> TensorType:
        q, k, v, *mask = operands
        require_floats(operands)
        fits = min(q.rank, k.rank, v.rank) >= 2 and q.shape[-1] == k.shape[-1] and k.shape[-2] == v.shape[-2]
        require(fits and q.dtype == k.dtype == v.dtype, f"query {q}, key {k} and value {v} do not fit")
        batch = broadcast_shapes(q.shape[:-2], k.shape[:-2], v.shape[:-2])
        scores = (*batch, q.shape[-2], k.shape[-2])
        fits = len(mask) <= 1 and all(broadcasts_to(item.shape, scores) for item in mask)
        require(fits, f"the mask does not fit scores of shape {list(scores)}")
        return TensorType((*batch, q.shape[-2], v.shape[-1]), q.dtype)

    def evaluate(self, node: Node, *operands: Array) -> Array:
        q, k, v, *mask = operands
        return np.asarray(softmax(q @ k.swapaxes(-1, -2) * self.scale + sum(mask), -1) @ v)

    def expand(self, b: "Builder", *operands: Node) -> Node:
        q, k, v, *mask = operands
        scores = b.mul(b.matmul(q, b.swap_axes(k, -1, -2)), self.scale)
        if mask:
            scores = b.add(scores, b.cast(mask[0], scores.dtype, saturate=mask[0].dtype != scores.dtype))
        return b.matmul(b.softmax(scores, -1), v)

    def operations(self, node: Node) -> int:
        q, k, v = node.inputs[:3]
        return 2 * math.prod(node.shape[:-1]) * k.shape[-2] * (q.shape[-1] + v.shape[-1])


def require_floats(operands: tuple[TensorType, ...]) -> None:
    require(all(t.dtype.is_float and not t.quant for t in operands), "the operands must be floats")


def softmax(x: Array, axis: int) -> Array:
    weights = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return np.asarray(weights / weights.sum(axis, keepdims=True))
