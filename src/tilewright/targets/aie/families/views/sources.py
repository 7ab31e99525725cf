"""Where each element of a view, or of a Gather with constant indices, comes from."""

from collections.abc import Hashable, Sequence
from math import lcm
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.ir import Node, ops

Indices = NDArray[np.int64]
FILL, ZEROS = 2, 3
"""The origins of an element beside inputs 0 and 1."""


class Period(NamedTuple):
    """Going `made` elements along an axis of the result goes `taken` along `axis` of the inputs."""

    axis: int
    made: int = 1
    taken: int = 1


class Sources:
    """A reshape is seen as one of matrices, since only the last axes matter to a DMA."""

    def __init__(self, node: Node) -> None:
        self._node, (self._base, self._joined) = node, _beneath(node)
        self.inputs = tuple(dict.fromkeys(self._joined.inputs if self._joined else [self._base]))
        self.shape = node.shape or (1,)
        self.below = [x.shape or (1,) for x in self.inputs]
        """The shapes of the inputs."""
        self.periods: list[Period | None]
        """For each axis of the result."""
        match node.op:
            case ops.Reshape():
                made, taken, size = self.shape[-1], self.below[0][-1], node.type.size
                self.shape, self.below = (size // made, made), [(size // taken, taken)]
                self.periods = [Period(0, lcm(made, taken) // made, lcm(made, taken) // taken), None]
            case ops.Transpose(order):
                self.periods = [Period(axis) for axis in order]
            case ops.Slice(_, steps):
                self.periods = [
                    Period(axis, 1, step) if step > 0 else None for axis, step in enumerate(steps)
                ]
            case ops.Gather(axis):
                kept = [Period(each) for each in range(node.inputs[0].rank)]
                self.periods = [*kept[:axis], *[None] * node.inputs[1].rank, *kept[axis + 1 :]]
            case _:
                self.below = [(1,) * (len(self.shape) - len(shape)) + shape for shape in self.below]
                self.periods = [
                    Period(axis) if self.below[0][axis] == size else None
                    for axis, size in enumerate(self.shape)
                ]

    @property
    def geometry(self) -> Hashable:
        node, joined = self._node, self._joined
        parts = (joined.op, *map(self.inputs.index, joined.inputs)) if joined else ()
        indices = self._indices.tobytes() if isinstance(node.op, ops.Gather) else b""
        return node.op, node.shape, tuple(self.below), parts, indices

    def of(self, at: Sequence[Indices]) -> tuple[Indices, list[Indices]]:
        """For these coordinates in the result, the origin of each element and its coordinates there."""
        origin, at = np.zeros((), np.int64), list(at)
        match self._node.op:
            case ops.Reshape():
                at = list(np.divmod(at[0] * self.shape[1] + at[1], self.below[0][1]))
            case ops.Transpose(order):
                at = [at[order.index(axis)] for axis in range(len(at))]
            case ops.Slice(starts, steps):
                at = [start + step * n for start, step, n in zip(starts, steps, at, strict=True)]
            case ops.Broadcast():
                at = [n if period else 0 * n for n, period in zip(at, self.periods, strict=True)]
            case ops.Gather(axis):
                indices = self._indices
                places = slice(axis, axis + indices.ndim)
                inside = (np.minimum(n, size - 1) for n, size in zip(at[places], indices.shape, strict=True))
                picked, flattened = indices[tuple(inside)], self._base.rank > self._node.inputs[0].rank
                at[places] = np.unravel_index(picked, self._base.shape[axis:]) if flattened else [picked]
            case ops.Pad(pads):
                for axis in (axis for axis, pair in enumerate(pads) if any(pair)):
                    at[axis] = at[axis] - pads[axis][0]
                    origin = np.where((at[axis] < 0) | (at[axis] >= self.below[0][axis]), FILL, origin)
        if self._joined and isinstance(self._joined.op, ops.Concat):
            axis, parts = self._joined.op.axis, self._joined.inputs
            firsts = np.cumsum([0, *(part.shape[axis] for part in parts[:-1])])
            part = np.searchsorted(firsts, at[axis], "right") - 1
            origin, at[axis] = np.array([self.inputs.index(x) for x in parts])[part], at[axis] - firsts[part]
        return origin, at

    @property
    def _indices(self) -> Indices:
        (table, indices), op = self._node.inputs, self._node.op
        assert isinstance(op, ops.Gather) and indices.constant is not None
        return np.asarray(indices.constant.astype(np.int64) % table.shape[op.axis])


def _beneath(node: Node) -> tuple[Node, Node | None]:
    """The value that coordinates refer to, and itself again if it is a Concat whose parts are read instead.

    A Gather looks through a flatten and a Concat, where they change only the axes that it gathers from.
    """
    below, op = node.inputs[0], node.op
    if not isinstance(op, ops.Gather):
        return (node, node) if isinstance(op, ops.Concat) else (below, None)
    flat = isinstance(below.op, ops.Reshape) and op.axis == below.rank - 1 < below.inputs[0].rank
    if flat and below.inputs[0].shape[: op.axis] == below.shape[:-1]:
        below = below.inputs[0]
    axes = range(op.axis, op.axis + 1 + below.rank - node.inputs[0].rank)
    joins = isinstance(below.op, ops.Concat) and below.op.axis in axes and len(set(below.inputs)) <= 2
    return below, below if joins else None
