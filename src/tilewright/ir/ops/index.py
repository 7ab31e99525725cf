"""Ops whose addresses depend on data. A negative index counts from the end; one out of range is refused."""

from dataclasses import dataclass

import numpy as np

from tilewright.errors import Refusal
from tilewright.ir.graph import Node, Op
from tilewright.ir.ops.reduce import check_axes
from tilewright.ir.types import Array, DType, TensorType, require


@dataclass(frozen=True)
class Gather(Op):
    """(table, indices): the axes of `indices` take the place of `axis`, as in `numpy.take`."""

    axis: int

    def infer(self, *operands: TensorType) -> TensorType:
        table, indices = operands
        check_axes((self.axis,), table)
        require(indices.dtype.is_integer, "indices must be integers")
        return table.with_shape(table.shape[: self.axis] + indices.shape + table.shape[self.axis + 1 :])

    def evaluate(self, node: Node, *operands: Array) -> Array:
        table, indices = operands
        return np.asarray(np.take(table, in_range(indices, table.shape[self.axis], node), self.axis))


@dataclass(frozen=True)
class GatherElements(Op):
    """(x, indices), alike in shape but for `axis`, as in `numpy.take_along_axis`."""

    axis: int

    def infer(self, *operands: TensorType) -> TensorType:
        x, indices = operands
        check_axes((self.axis,), x)
        others = [t.shape[: self.axis] + t.shape[self.axis + 1 :] for t in operands]
        fits = x.rank == indices.rank and others[0] == others[1] and indices.dtype.is_integer
        require(fits, f"indices {indices} do not fit {x}")
        return x.with_shape(indices.shape)

    def evaluate(self, node: Node, *operands: Array) -> Array:
        x, indices = operands
        return np.take_along_axis(x, in_range(indices, x.shape[self.axis], node), self.axis)


@dataclass(frozen=True)
class TopK(Op):
    """The int64 indices of the `count` best elements, best first; ties go to the lower index."""

    axis: int
    count: int
    largest: bool = True

    def infer(self, *operands: TensorType) -> TensorType:
        (x,) = operands
        check_axes((self.axis,), x)
        require(0 <= self.count <= x.shape[self.axis], f"cannot take {self.count} of {x.shape[self.axis]}")
        return TensorType((*x.shape[: self.axis], self.count, *x.shape[self.axis + 1 :]), DType.I64)

    def evaluate(self, node: Node, *operands: Array) -> Array:
        (x,) = operands
        if self.largest:
            x = -x if x.dtype.kind == "f" else ~x
        return np.argsort(x, self.axis, kind="stable").take(np.arange(self.count), self.axis)


def in_range(indices: Array, size: int, node: Node) -> Array:
    outside = indices[(indices < -size) | (indices >= size)]
    if outside.size:
        raise Refusal(
            f"index {outside.flat[0]} is outside 0..{size - 1}", "Check the input data.", node.layer
        )
    return indices
