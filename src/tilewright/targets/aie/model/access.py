"""The order in which a stream visits the elements of a tensor.

A kernel says what it reads and writes by access patterns alone. Memory-tile tilings, direct links, the
host's packing and the values that `check` compares are all derived from them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.ir import Shape

OUTSIDE = -1


class Unreachable(Exception):
    """No DMA pattern moves the data as asked. The message says why."""


class Loop(NamedTuple):
    """`trips` positions along `axis`, `step` apart. A step of 0 visits the same elements again."""

    axis: int
    step: int
    trips: int


class Box(NamedTuple):
    """The coordinates from `low` up to, but not including, `high`."""

    low: Shape
    high: Shape

    @staticmethod
    def around(boxes: Iterable["Box"]) -> "Box":
        lows, highs = zip(*boxes, strict=True)
        return Box(tuple(map(min, zip(*lows, strict=True))), tuple(map(max, zip(*highs, strict=True))))

    @staticmethod
    def whole(shape: Shape) -> "Box":
        return Box((0,) * len(shape), shape)

    @property
    def extents(self) -> Shape:
        return tuple(max(0, high - low) for low, high in zip(self.low, self.high, strict=True))

    @property
    def volume(self) -> int:
        return prod(self.extents)

    def within(self, other: "Box") -> "Box":
        return Box(tuple(map(max, self.low, other.low)), tuple(map(min, self.high, other.high)))

    def meets(self, other: "Box") -> bool:
        return all(map(int.__lt__, self.low, other.high)) and all(map(int.__lt__, other.low, self.high))


@dataclass(frozen=True)
class AccessPattern:
    """Nested loops over a tensor of `shape`, outermost first, from the coordinates `start`.

    A pattern may leave the tensor. What is written outside is dropped, though it must be finite. What is read
    outside is zero along the axes in `zeroed`; along the others it is any finite value, which costs less.
    """

    shape: Shape
    start: Shape
    loops: tuple[Loop, ...]
    zeroed: frozenset[int] = frozenset()

    @staticmethod
    def over(shape: Shape, box: Box | None = None) -> "AccessPattern":
        """Row-major order over a box, or over the whole tensor."""
        box = box or Box.whole(shape)
        return AccessPattern(
            shape, box.low, tuple(Loop(axis, 1, extent) for axis, extent in enumerate(box.extents))
        )

    @staticmethod
    def blocks(shape: Shape, start: Shape, extents: Shape, block: Shape) -> "AccessPattern":
        """A box as a row-major grid of row-major blocks."""
        grid = (Loop(axis, size, extents[axis] // size) for axis, size in enumerate(block))
        return AccessPattern(shape, start, (*grid, *(Loop(axis, 1, size) for axis, size in enumerate(block))))

    @cached_property
    def volume(self) -> int:
        return prod(loop.trips for loop in self.loops)

    @cached_property
    def box(self) -> Box:
        high = [first + 1 for first in self.start]
        for axis, step, trips in self.loops:
            high[axis] += step * (trips - 1)
        return Box(self.start, tuple(high))

    def leaves(self, axis: int) -> bool:
        return self.start[axis] < 0 or self.box.high[axis] > self.shape[axis]

    @property
    def repeats(self) -> bool:
        """Whether some element may be visited twice."""
        reach = [1] * len(self.shape)
        for axis, step, trips in sorted(self.simplified().loops):
            if step < reach[axis]:
                return True
            reach[axis] += step * (trips - 1)
        return False

    def simplified(self) -> "AccessPattern":
        """The same pattern with the fewest loops, so that equal patterns compare equal."""
        loops: list[Loop] = []
        for axis, step, trips in self.loops:
            if trips == 1:
                continue
            axis = axis if step else 0
            if loops and loops[-1].axis == axis and loops[-1].step == step * trips:
                trips *= loops.pop().trips
            loops.append(Loop(axis, step, trips))
        return AccessPattern(
            self.shape, self.start, tuple(loops), frozenset(filter(self.leaves, self.zeroed))
        )

    def moved(self, offsets: Sequence[int], shape: Shape) -> "AccessPattern":
        """The pattern over a tensor of `shape` in which this one's origin lies at `offsets`."""
        return replace(self, shape=shape, start=tuple(map(int.__add__, self.start, offsets)))

    def indices(self) -> NDArray[np.int64]:
        """For each element on the stream, its row-major index in the tensor, or OUTSIDE."""
        trips = [loop.trips for loop in self.loops]
        index = np.zeros(trips, np.int64)
        inside = np.ones(trips, np.bool_)
        for axis, extent in enumerate(self.shape):
            along = np.full([1] * len(trips), self.start[axis], np.int64)
            for depth, loop in enumerate(self.loops):
                if loop.axis == axis:
                    steps = np.arange(loop.trips) * loop.step
                    along = along + steps.reshape([-1 if n == depth else 1 for n in range(len(trips))])
            index = index * extent + along
            inside = inside & (along >= 0) & (along < extent)
        return np.where(inside, index, OUTSIDE).ravel()

    def reshaped(self, shape: Shape, *, reading: bool) -> "AccessPattern":
        """The same pattern over a row-major reshape of the tensor. Raises Unreachable if there is none."""
        if shape == self.shape:
            return self
        pattern = self.simplified()
        groups = reshape_groups(
            self.shape, shape, {axis for axis in range(len(self.shape)) if self.leaves(axis)}
        )
        start = [0] * len(shape)
        loops = [[loop] for loop in pattern.loops]
        zeroed = set()
        for old, new in groups:
            if not old or (not new and not any(map(pattern.leaves, old))):
                continue
            for axis in old[1:]:
                spills = reading and not pattern.zeroed.intersection(old) and axis < len(self.shape) - 1
                if pattern.leaves(axis) and not (spills and pattern.start[axis] >= 0):
                    raise Unreachable(f"padding lies inside the reshape of {self.shape} to {shape}")
            if not new:
                raise Unreachable(f"the reshape of {self.shape} to {shape} drops a padded axis")
            pitch = {axis: prod(self.shape[axis + 1 : old[-1] + 1]) for axis in old}
            first = sum(pattern.start[axis] * pitch[axis] for axis in old)
            mine = [n for n, loop in enumerate(pattern.loops) if loop.step and loop.axis in pitch]
            for n in mine:
                axis, step, trips = pattern.loops[n]
                loops[n] = [Loop(new[0], step * pitch[axis], trips)]
            for axis in reversed(new[1:]):
                first, start[axis] = divmod(first, shape[axis])
                last = start[axis]
                for n in mine:
                    if loops[n][0].axis == new[0]:
                        loops[n][:1] = _carried(loops[n][0], axis, shape[axis])
                    last += sum(loop.step * (loop.trips - 1) for loop in loops[n] if loop.axis == axis)
                if last >= shape[axis]:
                    raise Unreachable(f"blocks straddle the rows of the reshape of {self.shape} to {shape}")
            start[new[0]] = first
            if old[0] in pattern.zeroed:
                zeroed.add(new[0])
        flat = tuple(loop for parts in loops for loop in parts)
        return AccessPattern(shape, tuple(start), flat, frozenset(zeroed)).simplified()


def reshape_groups(old: Shape, new: Shape, kept: Iterable[int] = ()) -> list[tuple[list[int], list[int]]]:
    """The shortest runs of axes that hold the same elements in both shapes, innermost first.

    A unit axis with no partner stands alone, unless it is an old one in `kept`: that joins the run inside it.
    """
    groups: list[tuple[list[int], list[int]]] = []
    ours, theirs = list(range(len(old))), list(range(len(new)))
    while ours or theirs:
        our_size, their_size = (old[ours[-1]] if ours else 0), (new[theirs[-1]] if theirs else 0)
        if our_size == 1 and their_size != 1:
            axis = ours.pop()
            inner = next((group for group in reversed(groups) if group[0] and group[1]), None)
            if axis in kept and inner:
                inner[0].insert(0, axis)
            else:
                groups.append(([axis], []))
        elif their_size == 1 and our_size != 1:
            groups.append(([], [theirs.pop()]))
        else:
            left, right = [ours.pop()], [theirs.pop()]
            while our_size != their_size:
                if our_size < their_size:
                    left.insert(0, ours.pop())
                    our_size *= old[left[0]]
                else:
                    right.insert(0, theirs.pop())
                    their_size *= new[right[0]]
            groups.append((left, right))
    return groups


def _carried(loop: Loop, inner_axis: int, extent: int) -> list[Loop]:
    """A loop over flat positions, as loops over rows of `extent` and within them."""
    if loop.step % extent == 0:
        return [Loop(loop.axis, loop.step // extent, loop.trips)]
    per_row = extent // loop.step
    if extent % loop.step == 0 and loop.trips % per_row == 0:
        return [Loop(loop.axis, 1, loop.trips // per_row), Loop(inner_axis, loop.step, per_row)]
    return [Loop(inner_axis, loop.step, loop.trips)]
