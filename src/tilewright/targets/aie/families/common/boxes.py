"""How the kernels that only move elements cut their result into boxes, over tiles and over time."""

from collections.abc import Callable, Iterator, Sequence
from math import prod

import numpy as np

from tilewright.counting import ceil_div, round_up
from tilewright.ir import Shape
from tilewright.targets.aie.families.common.planes import Cut
from tilewright.targets.aie.model.access import AccessPattern, Loop

Cuts = tuple[Cut, ...]
"""One for each axis."""

_COPIES = (1, 2, 4, 8, 16, 32)
_BOX_BYTES = (24 << 10, 6 << 10, 3 << 9)
"""Of a firing's inputs and its result together."""


def box_cuts(
    shape: Shape, units: Shape, stepping: Sequence[bool], tiles: int, size_of: Callable[[Shape], int]
) -> Iterator[Cuts]:
    """Boxes are whole `units` or a whole axis. Along an axis that is not `stepping`, each gets a tile."""
    last = len(shape) - 1
    order = sorted(range(len(shape)), key=lambda axis: (not stepping[axis], axis == last))
    seen = set()
    for wanted in (count for count in _COPIES if count <= tiles):
        share = list(shape)
        for axis in order:
            share[axis] = _part(shape[axis], units[axis], wanted)
            wanted //= ceil_div(shape[axis], share[axis])
        for most in _BOX_BYTES:
            sizes = list(share)
            for axis in order:
                parts = 1
                while sizes[axis] > units[axis] and (size := size_of(tuple(sizes))) > most:
                    parts = max(parts + 1, parts * size // most)
                    sizes[axis] = _part(share[axis], units[axis], parts)
            steps = [
                ceil_div(n, size) if may else 1 for n, size, may in zip(share, sizes, stepping, strict=True)
            ]
            cuts = tuple(
                Cut(ceil_div(extent, count * size), count, size)
                for extent, count, size in zip(shape, steps, sizes, strict=True)
            )
            if cuts not in seen and prod(cut.copies for cut in cuts) <= tiles:
                seen.add(cuts)
                yield cuts


def _part(extent: int, unit: int, parts: int) -> int:
    """The size of about one of `parts` parts. One that divides the extent spares the DMAs any padding."""
    size = min(extent, round_up(ceil_div(extent, parts), unit))
    even = (n for n in range(size, min(2 * size, extent), unit) if extent % n == 0)
    return next(even, size)


def corner(cuts: Cuts, copy: int) -> Shape:
    """Where a copy's first box starts."""
    indices = np.unravel_index(copy, [cut.copies for cut in cuts])
    return tuple(int(index) * cut.steps * cut.size for index, cut in zip(indices, cuts, strict=True))


def box_pattern(shape: Shape, start: Shape, firings: Sequence[Loop], sizes: Shape) -> AccessPattern:
    """A row-major box in each firing."""
    box = (Loop(axis, 1, size) for axis, size in enumerate(sizes))
    return AccessPattern(shape, start, (*firings, *box)).simplified()
