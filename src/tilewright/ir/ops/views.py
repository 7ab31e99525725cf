"""Ops that move elements and compute nothing. Codes stay codes."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tilewright.ir.graph import Node, Op
from tilewright.ir.ops.reduce import broadcasts_to, check_axes
from tilewright.ir.types import Array, Shape, TensorType, require


@dataclass(frozen=True)
class View(Op):
    pass


@dataclass(frozen=True)
class Reshape(View):
    shape: Shape

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require(math.prod(self.shape) == x.size, f"cannot reshape {list(x.shape)} to {list(self.shape)}")
        return x.with_shape(self.shape)

    def evaluate(self, node: Node, *operands: Array) -> Array:
        return operands[0].reshape(self.shape)


@dataclass(frozen=True)
class Transpose(View):
    """Axis i of the result is axis `order[i]` of the operand."""

    order: Shape

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require(sorted(self.order) == list(range(x.rank)), f"{list(self.order)} is no order of {x.rank} axes")
        quant = x.quant
        if quant and quant.axis is not None:
            quant = replace(quant, axis=self.order.index(quant.axis))
        return TensorType(tuple(x.shape[axis] for axis in self.order), x.dtype, quant)

    def evaluate(self, node: Node, *operands: Array) -> Array:
        return operands[0].transpose(self.order)


@dataclass(frozen=True)
class Slice(View):
    """Along each axis, `shape[i]` elements from `starts[i]`, `steps[i]` apart. A step may be negative."""

    starts: Shape
    steps: Shape
    shape: Shape

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require(len(self.starts) == len(self.steps) == len(self.shape) == x.rank, "a slice lists every axis")
        for start, step, count, size in zip(self.starts, self.steps, self.shape, x.shape, strict=True):
            inside = 0 <= start < size and 0 <= start + (count - 1) * step < size
            require(step != 0 and (inside or count == 0), f"the slice leaves shape {list(x.shape)}")
        return x.with_shape(self.shape)

    def evaluate(self, node: Node, *operands: Array) -> Array:
        slices = tuple(slice(start, None, step) for start, step in zip(self.starts, self.steps, strict=True))
        return operands[0][slices][tuple(map(slice, self.shape))]


@dataclass(frozen=True)
class Concat(View):
    axis: int

    def infer(self, *operands: TensorType) -> TensorType:
        require(bool(operands), "there is nothing to join")
        first, axis = operands[0], self.axis
        check_axes((axis,), first)
        kinds = {(t.rank, t.shape[:axis], t.shape[axis + 1 :], t.dtype, t.quant) for t in operands}
        require(len(kinds) == 1, f"cannot join {', '.join(map(str, operands[:4]))} along axis {axis}")
        total = sum(operand.shape[axis] for operand in operands)
        return first.with_shape((*first.shape[:axis], total, *first.shape[axis + 1 :]))

    def evaluate(self, node: Node, *operands: Array) -> Array:
        return np.concatenate(operands, self.axis)


@dataclass(frozen=True)
class Pad(View):
    """`fill` is the stored value, so for codes real zero is the zero point."""

    pads: tuple[tuple[int, int], ...]
    fill: float = 0

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        fits = len(self.pads) == x.rank and all(min(pair) >= 0 for pair in self.pads)
        require(fits, f"padding {list(self.pads)} does not fit shape {list(x.shape)}")
        return x.with_shape(tuple(size + sum(pair) for size, pair in zip(x.shape, self.pads, strict=True)))

    def evaluate(self, node: Node, *operands: Array) -> Array:
        return np.pad(operands[0], self.pads, constant_values=self.fill)


@dataclass(frozen=True)
class Broadcast(View):
    shape: Shape

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        require(broadcasts_to(x.shape, self.shape), f"cannot broadcast {list(x.shape)} to {list(self.shape)}")
        return x.with_shape(self.shape)

    def evaluate(self, node: Node, *operands: Array) -> Array:
        return np.broadcast_to(operands[0], self.shape)
