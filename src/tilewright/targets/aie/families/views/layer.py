"""Any view that no DMA can do: a kernel copies runs of bytes, as a list that is worked out here says."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.counting import divisors, round_up
from tilewright.errors import Refusal
from tilewright.hardware.aie.devices import WORD_BYTES, Device
from tilewright.ir import Array, DType, Graph, Node, Shape, ops
from tilewright.targets.aie.families.common.boxes import Cuts, box_cuts, box_pattern, corner
from tilewright.targets.aie.families.rewrites.views import is_beside_a_port
from tilewright.targets.aie.families.views.sources import FILL, ZEROS, Indices, Sources
from tilewright.targets.aie.model.access import Loop
from tilewright.targets.aie.model.layer import (
    BUFFER_GRAIN,
    C_TYPES,
    CHANNEL_GRAIN,
    LOOP_CYCLES,
    SHORT_LOOP,
    START_CYCLES,
    Constant,
    Kernel,
    Layer,
    Read,
    Split,
    TemplateArgument,
    Work,
    Write,
)

OPS = (ops.View, ops.Gather)

_VECTOR = 16
_HEAD_WORDS = 9


def claim(node: Node, graph: Graph, device: Device) -> Layer | None:
    if isinstance(node.op, ops.Gather):
        indices, extent = node.inputs[1].constant, node.inputs[0].shape[node.op.axis]
        if indices is None or not node.rank or is_beside_a_port(node, graph):
            return None
        if indices.min() < -extent or indices.max() >= extent:
            raise Refusal(f"it has an index outside its axis of {extent} elements", "Correct the model.")
    return Rearrangement(node, device) if node.dtype in C_TYPES else None


class _Box(NamedTuple):
    """The elements of one firing's result."""

    origins: Indices
    coordinates: list[Indices]

    def bounds(self, operand: int) -> tuple[Shape, Shape] | None:
        """The first and the last coordinates that it needs of an input."""
        if not (mine := self.origins == operand).any():
            return None
        needed = [np.broadcast_to(along, mine.shape)[mine] for along in self.coordinates]
        return tuple(int(n.min()) for n in needed), tuple(int(n.max()) for n in needed)


@dataclass(frozen=True)
class _Listing:
    starts: tuple[Shape, ...]
    """Of the box that is read from each input."""
    runs: NDArray[np.int32]


@dataclass(frozen=True, kw_only=True)
class RearrangeSplit(Split):
    cuts: Cuts
    made: Shape
    taken: tuple[Shape, ...]
    repeats: int
    steps: Shape
    """In each input, the bytes from one repeat to the next."""
    listings: dict[Shape, _Listing] = field(compare=False)
    """By the box's corner. Copies that differ only along axes with a period share one."""


class Rearrangement(Layer):
    header = "views.h"

    def __init__(self, node: Node, device: Device) -> None:
        self._sources, self._itemsize = Sources(node), node.dtype.itemsize
        super().__init__([node], self._sources.inputs, device)
        self.kind = type(node.op).__name__.lower()

    @property
    def geometry(self) -> Hashable:
        return self._sources.geometry, self.precision

    def splits(self, tiles: int) -> Iterator[Split]:
        shape, periods = self._sources.shape, self._sources.periods
        units = (*(period.made if period else 1 for period in periods[:-1]), _VECTOR)

        def size_of(sizes: Shape) -> int:
            return (prod(self._padded(sizes)) + self._taken(sizes)) * self._itemsize

        for cuts in box_cuts(shape, units, [period is not None for period in periods], tiles, size_of):
            if split := self._split(cuts):
                yield split

    def _taken(self, sizes: Shape) -> int:
        """About how many elements a box reads, if it needs the same share of the axes that have no period."""
        sources, total = self._sources, 0.0
        axes = list(zip(sources.periods, sizes, sources.shape, strict=True))
        share = prod(size / extent for period, size, extent in axes if not period)
        moved = {period.axis: size * period.taken / period.made for period, size, _ in axes if period}
        for shape in sources.below:
            extents = [min(moved.get(axis, extent), extent) for axis, extent in enumerate(shape)]
            total += share * prod(extents[:-1]) * max(extents[-1], WORD_BYTES / self._itemsize)
        return round(total)

    def _padded(self, sizes: Shape) -> Shape:
        return self._in_grains((*sizes[:-1], round_up(sizes[-1], CHANNEL_GRAIN)))

    def _in_grains(self, sizes: Shape) -> Shape:
        """With rows of whole words, as short as makes the box a whole buffer."""
        word = WORD_BYTES // self._itemsize
        row = round_up(sizes[-1], word)
        while prod(sizes[:-1]) * row * self._itemsize % BUFFER_GRAIN:
            row = round_up(row + 1, max(word, CHANNEL_GRAIN))
        return (*sizes[:-1], row)

    def _box(self, start: Shape, made: Shape) -> _Box:
        sources = self._sources
        at = np.ix_(*(np.arange(first, first + size) for first, size in zip(start, made, strict=True)))
        origins, coordinates = sources.of(at)
        for along, extent, period in zip(at, sources.shape, sources.periods, strict=True):
            # Lanes past the end may as well go on with a run, unless that makes the read longer.
            if period is None or period.made != period.taken:
                origins = np.where(along >= extent, ZEROS, origins)
        return _Box(np.broadcast_to(origins, made), coordinates)

    def _split(self, cuts: Cuts) -> Split | None:
        made, periods = self._padded(tuple(cut.size for cut in cuts)), self._sources.periods
        firsts = (range(0, 1 if p else c.copies * c.size, c.size) for p, c in zip(periods, cuts, strict=True))
        boxes = {start: self._box(start, made) for start in product(*firsts)}
        taken, starts = zip(
            *(self._reads(list(boxes.values()), n) for n in range(len(self.inputs))), strict=True
        )
        reads = tuple(prod(sizes) * self._itemsize for sizes in taken)
        if 2 * sum(reads) > self.device.tile_bytes:
            return None
        corners = list(zip(*starts, strict=True))
        origins = np.stack([box.origins.ravel() for box in boxes.values()])
        offsets = np.stack(
            [_offsets(box, at, taken) for box, at in zip(boxes.values(), corners, strict=True)]
        )
        repeats, steps = _repeats(origins, offsets, _VECTOR // self._itemsize)
        once = origins.shape[1] // repeats
        listings = {
            start: _Listing(corners[n], _runs(origins[n, :once], offsets[n, :once], self._itemsize))
            for n, start in enumerate(boxes)
        }
        longest = max(len(listing.runs) for listing in listings.values())
        return RearrangeSplit(
            copies=prod(cut.copies for cut in cuts),
            firings=prod(cut.steps for cut in cuts),
            reads=reads,
            writes=(prod(made) * self._itemsize,),
            resident=round_up(4 * (_HEAD_WORDS + longest), BUFFER_GRAIN),
            cuts=cuts,
            made=made,
            taken=taken,
            repeats=repeats,
            steps=tuple(step * self._itemsize for step in steps),
            listings=listings,
        )

    def _reads(self, boxes: list[_Box], operand: int) -> tuple[Shape, list[Shape]]:
        """The extents that hold what any box needs of an input, and where each box's read starts."""
        shape, word = self._sources.below[operand], WORD_BYTES // self._itemsize
        nothing = ((0,) * len(shape),) * 2
        lows, highs = map(np.array, zip(*(box.bounds(operand) or nothing for box in boxes), strict=True))
        lows[:, -1] -= lows[:, -1] % word
        sizes = self._in_grains(tuple((highs - lows + 1).max(axis=0).tolist()))
        room = np.maximum(np.array([*shape[:-1], round_up(shape[-1], word)]) - sizes, 0)
        return sizes, [tuple(start) for start in np.minimum(lows, room).tolist()]

    def work(self, split: Split) -> Work:
        assert isinstance(split, RearrangeSplit)
        runs = max(len(listing.runs) for listing in split.listings.values())
        return {
            "views: start": START_CYCLES,
            "views: runs": runs * LOOP_CYCLES,
            "views: loops": runs * LOOP_CYCLES * (split.repeats > SHORT_LOOP) / 2,
            "views: copies": runs * split.repeats * 3,
        }

    def kernel(self, split: Split, copy: int, chain: int, position: int) -> Kernel:
        assert isinstance(split, RearrangeSplit)
        sources, start = self._sources, corner(split.cuts, copy)
        listing = split.listings[tuple(0 if p else n for p, n in zip(sources.periods, start, strict=True))]
        moved, firings = [0] * len(sources.below[0]), []
        for period, cut, first in zip(sources.periods, split.cuts, start, strict=True):
            if period:
                moved[period.axis] = first // period.made * period.taken
                firings.append(Loop(period.axis, cut.size // period.made * period.taken, cut.steps))
        reads: list[Read | None] = [
            Read(x, box_pattern(shape, tuple(map(int.__add__, first, moved)), firings, sizes))
            for x, shape, first, sizes in zip(
                self.inputs, sources.below, listing.starts, split.taken, strict=True
            )
        ]
        parameters: dict[str, TemplateArgument] = {
            "kRepeats": split.repeats,
            "kResultStep": split.writes[0] // split.repeats,
        }
        for name, size, step in zip(("First", "Second"), split.reads, split.steps, strict=False):
            parameters |= {f"k{name}Bytes": size, f"k{name}Step": step}

        def pack() -> Array:
            fill = self.output.dtype.store(
                [self.output.op.fill if isinstance(self.output.op, ops.Pad) else 0]
            )
            head = np.resize(fill, _VECTOR // self._itemsize).view(np.int32), [0] * 4, [len(listing.runs)]
            words = np.concatenate([*head, listing.runs]).astype(np.int32)
            return np.pad(words, (0, split.resident // 4 - len(words)))

        steps = [Loop(axis, cut.size, cut.steps) for axis, cut in enumerate(split.cuts)]
        written = Write(box_pattern(sources.shape, start, steps, split.made))
        listed = Constant("list", DType.I32, split.resident // 4, pack, duty=0.1)
        return Kernel("rearrange", parameters, (*[*reads, None][:2], listed, written))


def _offsets(box: _Box, starts: Sequence[Shape], taken: Sequence[Shape]) -> Indices:
    """Of each element, in the buffer that it comes from."""
    found = np.zeros(box.origins.shape, np.int64)
    for operand, (start, sizes) in enumerate(zip(starts, taken, strict=True)):
        terms = (
            (along - start[axis]) * prod(sizes[axis + 1 :]) for axis, along in enumerate(box.coordinates)
        )
        found = np.where(box.origins == operand, sum(terms), found)
    return found.ravel()


def _repeats(origins: Indices, offsets: Indices, lanes: int) -> tuple[int, Shape]:
    """How often one pattern recurs in every box, and how far it moves on in each input."""
    vectors = origins.shape[1] // lanes
    for count in reversed(divisors(vectors)[1:]):
        length = vectors // count * lanes
        if np.array_equal(origins[:, length:], origins[:, :-length]):
            moves = offsets[:, length:] - offsets[:, :-length]
            steps = [moves[origins[:, length:] == operand] for operand in (0, 1)]
            if all((each == each[:1]).all() for each in steps):
                return count, tuple(int(each[:1].sum()) for each in steps)
    return 1, (0, 0)


def _runs(origins: Indices, offsets: Indices, itemsize: int) -> NDArray[np.int32]:
    """The words of `tw::rearrange`'s list."""
    opens = np.arange(len(origins)) * itemsize % _VECTOR == 0
    follows = (origins[1:] == origins[:-1]) & ((np.diff(offsets) == 1) | (origins[1:] >= FILL))
    firsts = np.flatnonzero(opens | ~np.r_[False, follows])
    lengths = np.diff(firsts, append=len(origins)) * itemsize
    words = offsets[firsts] * itemsize | lengths << 16 | origins[firsts] << 21 | opens[firsts] << 23
    return np.asarray(words, np.int32)
