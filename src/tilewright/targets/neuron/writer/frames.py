"""Iteration spaces: which axes go across the partitions, which along a tile, and which become loops."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tilewright.counting import ceil_div
from tilewright.ir import Shape
from tilewright.targets.neuron.geometry import PARTITIONS, SHORTEST_RUN
from tilewright.targets.neuron.schedule.terms import Leaf, Stored, varies
from tilewright.targets.neuron.writer.code import Code, Span
from tilewright.targets.neuron.writer.integers import Int


class Dim(NamedTuple):
    """Axes that every operand lets us count as one, outermost first. Index i stands for `step` * i."""

    axes: Shape
    size: int
    step: int = 1

    @property
    def halves_well(self) -> bool:
        """Whether two cores would get about equal shares of it."""
        return self.size not in (3, 5)

    def over(self, span: Span | None = None) -> "AxisRange":
        return AxisRange(self.axes, span or Span.whole(self.size), self.step)


UNIT = Dim((), 1)


class AxisRange(NamedTuple):
    axes: Shape
    span: Span
    step: int = 1


@dataclass(frozen=True)
class Frame:
    """The elements of a tensor that one tile holds."""

    partition: AxisRange
    free: tuple[AxisRange, ...] = ()
    fixed: tuple[AxisRange, ...] = ()

    @property
    def partitions(self) -> Int:
        return self.partition.span.size

    @property
    def sizes(self) -> tuple[Int, ...]:
        return tuple(walk.span.size for walk in self.free)

    def along(self, *walks: AxisRange) -> "Frame":
        return replace(self, free=self.free + walks)

    def at(self, *walks: AxisRange) -> "Frame":
        return replace(self, fixed=self.fixed + walks)


def axis_dim(shape: Shape, axis: int) -> Dim:
    return Dim((axis % len(shape),), shape[axis])


def coalesce(axes: Iterable[int], shape: Shape, operands: Sequence[Leaf]) -> list[Dim]:
    """As few dims as the operands' strides allow, in the given order. Axes of size 1 vanish."""
    dims: list[Dim] = []
    for axis in axes:
        if shape[axis] == 1:
            continue
        if dims and all(_continues(leaf, dims[-1].axes[-1], axis, shape[axis]) for leaf in operands):
            dims[-1] = Dim((*dims[-1].axes, axis), dims[-1].size * shape[axis])
        else:
            dims.append(Dim((axis,), shape[axis]))
    return dims


def _continues(leaf: Leaf, outer: int, inner: int, size: int) -> bool:
    if isinstance(leaf, Stored):
        return leaf.view.strides[outer] == leaf.view.strides[inner] * size
    return varies(leaf, outer) == varies(leaf, inner)


def longest(dims: Sequence[Dim]) -> Dim:
    """Of equals, the innermost."""
    return max(reversed(dims), key=lambda dim: dim.size, default=UNIT)


def even_step(extent: int, most: int, halves: bool = False) -> int:
    """The size of as few equal pieces as `most` allows. With `halves`, there is an even number of them."""
    count = ceil_div(extent, max(most, 1))
    return ceil_div(extent, count + count % 2 if halves else count)


def sweep(
    code: Code, partition: Dim, others: Sequence[Dim], room: int, most_free: int, split: bool = False
) -> Frame:
    """Open the loops over all these dims. The innermost `others` go in the tile, up to `room` elements.

    Two cores divide the outermost axis that they can, which tends to be the same from kernel to kernel.
    """
    dims = [partition, *others]
    steps = [PARTITIONS] + [1] * len(others)
    for place in range(len(others), max(len(others) - most_free, 0), -1):
        steps[place] = even_step(dims[place].size, room)
        room //= steps[place]
        if steps[place] < dims[place].size:
            break
    divisible = [place for place, dim in enumerate(dims) if dim.size > (1 if place else PARTITIONS)]
    balanced = [place for place in divisible if place == 0 or dims[place].halves_well]
    divided = (
        min(balanced or divisible, key=lambda place: dims[place].axes[:1], default=None) if split else None
    )
    if divided:
        steps[divided] = even_step(dims[divided].size, steps[divided], halves=True)
    order = sorted(range(len(dims)), key=lambda place: steps[place] > 1)
    walks = {
        place: dims[place].over(
            code.loop("i" if place else "p", dims[place].size, steps[place], split=place == divided)
        )
        for place in order
    }
    free = tuple(walks[place] for place in range(1, len(dims)) if steps[place] > 1)
    return Frame(walks[0], free, tuple(walks[place] for place in range(1, len(dims)) if steps[place] == 1))


def spread(partition: Dim, others: list[Dim]) -> tuple[Dim, list[Dim]]:
    """Where few partitions would hold a large tensor, put a factor of its longest dim across them instead."""
    *outer, run = [partition.size, *(dim.size for dim in others)]
    if partition.size >= 32 or not others or math.prod(outer) * max(run, SHORTEST_RUN) < 1 << 15:
        return partition, others
    donor = max(others, key=lambda dim: dim.size)
    height = max(n for n in range(1, PARTITIONS + 1) if donor.size % n == 0)
    if height <= 2 * partition.size:
        return partition, others
    rest = donor.size // height
    kept = [Dim(dim.axes, rest) if dim is donor else dim for dim in (partition, *others)]
    return Dim(donor.axes, height, rest), [dim for dim in kept if dim.size > 1]
