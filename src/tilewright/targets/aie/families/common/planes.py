"""How convolution and pooling cut an image over tiles and over time.

Buffers hold planes: a few channels of every pixel, row after row. Layers that cut an image alike therefore
link directly, and neighbouring pixels are one vector. A 1-D batch is an image with a row for each sample.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from tilewright.counting import ceil_div, divisors, round_up
from tilewright.hardware.aie.devices import Device
from tilewright.ir import Array, DType, Node, Shape
from tilewright.ir.ops import Window
from tilewright.targets.aie.model.access import AccessPattern, Loop
from tilewright.targets.aie.model.layer import (
    ALIGNMENT,
    BUFFER_GRAIN,
    LOOP_CYCLES,
    START_CYCLES,
    Argument,
    Constant,
    Firing,
    Scratch,
    Split,
    TemplateArgument,
    Work,
    shares,
)

_PLACE_WORDS = 5
_UNROLLED_TAPS = 5
_FEW_ROWS = 8
"""With fewer, an image is also cut into columns to give more tiles work."""


class Cut(NamedTuple):
    """The results along one axis: `copies` tiles, each making `size` in each of `steps` firings."""

    copies: int
    steps: int
    size: int


class Axis(NamedTuple):
    extent: int
    results: int
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0

    def span(self, cut: Cut) -> int:
        """What one firing's windows cover, padding included."""
        return (cut.size - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    def corner(self, cut: Cut, copy: int) -> int:
        """Where a copy's first window starts."""
        return copy * cut.steps * cut.size * self.stride - self.before

    def given(self, cut: Cut) -> int:
        """What a DMA brings for one firing. If it need not step, it keeps within the image."""
        if cut.steps > 1:
            return self.span(cut)
        return self.extent if cut.copies == 1 else min(self.span(cut), self.extent)

    def start(self, cut: Cut, copy: int, given: int) -> int:
        corner = self.corner(cut, copy)
        return corner if cut.steps > 1 else max(0, min(corner, self.extent - given))

    def is_padded(self, cut: Cut) -> bool:
        end = self.corner(cut, cut.copies) - cut.size * self.stride + self.span(cut)
        return self.before > 0 or end > self.extent


@dataclass(frozen=True)
class Image:
    batch: int
    down: Axis
    across: Axis

    @staticmethod
    def of(node: Node, window: Window) -> "Image":
        x = node.inputs[0]
        befores = (before for before, _ in window.pads)
        fields = x.shape[1:-1], node.shape[1:-1], window.size, window.strides, window.dilations, befores
        axes = [Axis(*values) for values in zip(*fields, strict=True)]
        return Image(x.shape[0], *axes) if x.rank == 4 else Image(1, Axis(x.shape[0], x.shape[0]), *axes)

    @property
    def taps(self) -> int:
        return self.down.taps * self.across.taps

    @property
    def taps_together(self) -> int:
        """In one pass of the loop of `tw::planes::each_tap`."""
        return self.across.taps if self.across.taps <= _UNROLLED_TAPS else 1


@dataclass(frozen=True)
class Patch:
    """The pixels of one firing, and how the firings and the copies cover the images."""

    image: Image
    images: Cut
    rows: Cut
    columns: Cut
    run: int
    """The results in one vector."""
    pixel: int
    """The bytes of one pixel in a plane of the input."""
    odd_planes: bool
    """Whether some tile reads an odd number of planes, whose bytes might then be no whole buffer."""

    @property
    def copies(self) -> int:
        return self.images.copies * self.rows.copies * self.columns.copies

    @property
    def firings(self) -> int:
        return self.images.steps * self.rows.steps * self.columns.steps

    @property
    def results(self) -> int:
        return self.rows.size * self.columns.size

    @property
    def runs(self) -> int:
        return self.rows.size * ceil_div(self.columns.size, self.run)

    @cached_property
    def given(self) -> tuple[int, int]:
        """The rows and columns of the input buffer."""
        rows = self.image.down.given(self.rows)
        columns = max(self.image.across.given(self.columns), BUFFER_GRAIN // self.pixel)
        while rows * columns * self.pixel * (2 - self.odd_planes) % BUFFER_GRAIN:
            columns += 1
        return rows, columns

    @cached_property
    def is_framed(self) -> bool:
        down, across = self.image.down, self.image.across
        exact = self.columns.copies == 1 or self.given[1] == across.span(self.columns)
        return down.is_padded(self.rows) or across.is_padded(self.columns) or across.stride > 1 or not exact

    def read_bytes(self, planes: int) -> int:
        return planes * self.given[0] * self.given[1] * self.pixel

    def frame_bytes(self, planes: int) -> int:
        if not self.is_framed:
            return 0
        beyond = ALIGNMENT + self.image.across.stride * self.pixel
        return round_up(self._lead + planes * self._frame_rows * self._pitch + beyond, ALIGNMENT)

    def frame_work(self, planes: int, device: Device) -> Work:
        if not self.is_framed:
            return {}
        columns = self._pitch // self._chunk
        chunks = planes * columns * self._frame_rows
        copied = min(columns, ceil_div(self.given[1] * self.pixel, self._chunk))
        # Only as many passes overlap as are sure to be made.
        waits = self._frame_rows / self._least_rows if self._least_rows else self._frame_rows / 2
        ragged = planes * self._frame_rows * bool(self.given[1] * self.pixel % self._chunk)
        return {
            "frame: start": START_CYCLES,
            "frame: columns": columns * LOOP_CYCLES,
            "frame: columns of a plane": planes * columns * LOOP_CYCLES,
            "frame: copied columns of a plane": planes * copied * LOOP_CYCLES,
            "frame: stores": chunks * ceil_div(self._chunk, device.load_bytes),
            "frame: rows that may be border": planes * columns * (self._frame_rows - self._least_rows),
            "frame: waits for loads": planes * copied * waits * LOOP_CYCLES,
            "frame: columns of one plane": columns * LOOP_CYCLES * (planes == 1),
            "frame: unaligned loads": ragged * copied,
            "frame: ragged ends": ragged,
        }

    def code_bytes(self, per_tap: int, finish: int, *, is_unrolled: bool = False) -> int:
        """From counts of instructions. A pipelined loop holds each of them three times."""
        taps = self.image.taps if is_unrolled else self.image.taps_together
        return 15 * (per_tap * taps + finish) + 1000 * self.is_framed

    def read(self, shape: Shape, copy: int, first: int, planes: int, lanes: int) -> AccessPattern:
        """The pattern that brings a copy `planes` planes of `lanes` channels, from channel `first`."""
        image, row, column = self._indices(copy)
        down, across = self.image.down, self.image.across
        start = down.start(self.rows, row, self.given[0]), across.start(self.columns, column, self.given[1])
        steps = self.rows.size * down.stride, self.columns.size * across.stride
        return self._pattern(
            shape, (image * self.images.steps, *start, first), steps, self.given, planes, lanes
        )

    def write(self, shape: Shape, copy: int, first: int, planes: int, lanes: int) -> AccessPattern:
        cuts = self.images, self.rows, self.columns
        start = (index * cut.steps * cut.size for index, cut in zip(self._indices(copy), cuts, strict=True))
        sizes = self.rows.size, self.columns.size
        return self._pattern(shape, (*start, first), sizes, sizes, planes, lanes)

    def parameters(self, planes: int) -> dict[str, TemplateArgument]:
        found: dict[str, TemplateArgument] = {"kM": self.run, "kPixel": self.pixel, "kPlanes": planes}
        sides = ("Row", self.image.down, self.rows), ("Column", self.image.across, self.columns)
        for (side, axis, cut), given in zip(sides, self.given, strict=True):
            found |= {f"k{side}s": cut.size, f"k{side}Taps": axis.taps}
            found |= {f"k{side}Stride": axis.stride, f"k{side}Dilation": axis.dilation}
            if self.is_framed:
                found |= {f"k{side}Steps": cut.steps, f"kGiven{side}s": given, f"kImage{side}s": axis.extent}
        if not self.is_framed:
            return found | {"kFrameRows": self.given[0], "kPitch": self.given[1] * self.pixel}
        frame = {"kFrameRows": self._frame_rows, "kPitch": self._pitch, "kLead": self._lead}
        return (
            found | frame | {"kChunk": self._chunk, "kLeastRows": self._least_rows, "kFirings": self.firings}
        )

    def arguments(
        self, copy: int, planes: int, fill: Array, more: Sequence[int] = ()
    ) -> tuple[Argument, ...]:
        """The `place`, `firing` and `frame` of `tw::planes::first_window`. `more` is added to `place`."""
        _, row, column = self._indices(copy)
        down, across = self.image.down, self.image.across
        words = place_bytes(len(more)) // 4

        def pack() -> Array:
            top, left = down.corner(self.rows, row), across.corner(self.columns, column)
            skipped = (
                top - down.start(self.rows, row, self.given[0]),
                left - across.start(self.columns, column, self.given[1]),
            )
            values = [top, left, *skipped, np.resize(fill, 4).view(np.int32)[0], *more]
            return np.pad(np.array(values, np.int32), (0, words - len(values)))

        return (
            Constant("place", DType.I32, words, pack, duty=0.02) if self.is_framed or more else None,
            Firing(),
            Scratch("frame", DType.U8, self.frame_bytes(planes)) if self.is_framed else None,
        )

    def _indices(self, copy: int) -> tuple[int, int, int]:
        rest, column = divmod(copy, self.columns.copies)
        return *divmod(rest, self.rows.copies), column

    def _pattern(
        self, shape: Shape, start: Shape, steps: Shape, sizes: Shape, planes: int, lanes: int
    ) -> AccessPattern:
        loops = [
            Loop(0, 1, self.images.steps),
            Loop(1, steps[0], self.rows.steps),
            Loop(2, steps[1], self.columns.steps),
            Loop(3, lanes, planes),
            Loop(1, 1, sizes[0]),
            Loop(2, 1, sizes[1]),
            Loop(3, 1, lanes),
        ]
        if len(shape) == 3:
            start, loops = start[1:], [loop._replace(axis=loop.axis - 1) for loop in loops[1:]]
        return AccessPattern(shape, start, tuple(loops)).simplified()

    @property
    def _frame_rows(self) -> int:
        return self.image.down.span(self.rows)

    @property
    def _least_rows(self) -> int:
        """The fewest rows of the image that any firing's frame holds: the first's or the last's."""
        down, cut = self.image.down, self.rows
        tops = down.corner(cut, 0), down.corner(cut, cut.copies) - cut.size * down.stride
        return max(0, min(min(down.extent - top, self._frame_rows) - max(-top, 0) for top in tops))

    @cached_property
    def _chunk(self) -> int:
        return min(ALIGNMENT, power_of_two_within(self.given[1] * self.pixel))

    @cached_property
    def _borders(self) -> tuple[int, int]:
        """By how many pixels windows reach out of the input buffer, to the left and to the right."""
        across, cut, given = self.image.across, self.columns, self.given[1]
        first, last = (across.corner(cut, n) - across.start(cut, n, given) for n in (0, cut.copies - 1))
        return max(0, -first), max(0, last + across.span(cut) - given)

    @property
    def _lead(self) -> int:
        return round_up(self._borders[0] * self.pixel, ALIGNMENT)

    @cached_property
    def _pitch(self) -> int:
        return round_up((self.given[1] + max(self._borders)) * self.pixel, self._chunk)


@dataclass(frozen=True, kw_only=True)
class PatchSplit(Split):
    patch: Patch
    width: int
    """The channels of a chain's results. The last chain may have fewer."""


def pooling_fill(dtype: DType, greatest: bool) -> Array:
    """For what lies past the image's edge. It is finite, as it may meet a zero weight in the next layer."""
    least, most = (DType.BF16 if dtype.is_float else dtype).bounds
    return dtype.store([float(least if greatest else most)])


def place_bytes(more: int = 0) -> int:
    return round_up(4 * (_PLACE_WORDS + more), BUFFER_GRAIN)


def power_of_two_within(limit: int) -> int:
    return 1 << limit.bit_length() - 1


def patch_splits(
    whole: Patch, result_bytes: int, most_copies: int, device: Device, split: Callable[[Patch], PatchSplit]
) -> Iterator[PatchSplit]:
    """The splits that fit a tile. `result_bytes` divides the bytes of one pixel in every tile's results."""
    image = whole.image

    def made(images: Cut, rows: Cut, columns: Cut) -> PatchSplit:
        size = max(columns.size, whole.run)
        while rows.size * size * result_bytes % BUFFER_GRAIN:
            size += 1
        return split(replace(whole, images=images, rows=rows, columns=columns._replace(size=size)))

    def fitting(options: Iterator[tuple[Cut, Cut, Cut]]) -> Iterator[PatchSplit]:
        """As few firings as fit, which suits throughput, and more for latency."""
        found = (each for cuts in options if (each := made(*cuts)).memory <= device.tile_bytes)
        return islice(found, 3)

    one_row, all_columns = Cut(1, image.down.results, 1), Cut(1, 1, image.across.results)
    too_wide = made(Cut(1, image.batch, 1), one_row, all_columns).memory > device.tile_bytes
    for count in (n for n in divisors(image.batch) if n <= most_copies):
        images, left = Cut(count, image.batch // count, 1), most_copies // count
        left = left if count in (1, image.batch) else 1
        for copies, share in shares(image.down.results, 1, left):
            if not too_wide:
                yield from fitting(
                    (images, rows, all_columns) for rows in _cuts(image.down, copies, share, 1)
                )
            if not too_wide and (image.down.results >= _FEW_ROWS or share > 1):
                continue
            for across, length in shares(image.across.results, 2 * whole.run, left // copies):
                if image.down.taps == 1:
                    by_steps = _cuts(image.across, across, length, 2 * whole.run)
                    yield from fitting((images, Cut(copies, share, 1), columns) for columns in by_steps)
                elif across > 1:
                    columns = Cut(across, 1, length)
                    yield from fitting(
                        (images, rows, columns) for rows in _cuts(image.down, copies, share, 1)
                    )


def routable(splits: Iterable[PatchSplit], device: Device) -> list[PatchSplit]:
    """Leaves out, while others remain, the splits of large images that memory tiles serve badly.

    Overlapping windows keep a memory tile from passing an image on in parts, so it holds a stream's whole
    share. And a copy with neighbours on all sides would need nine streams.
    """

    def is_small(split: PatchSplit) -> bool:
        firings = split.patch.rows.steps * split.patch.columns.steps
        down, rows = split.patch.image.down, split.patch.rows
        fresh = min(1, rows.size * down.stride / down.span(rows))
        return 2 * firings * max(split.reads[0] * fresh, split.writes[0]) <= device.memory_tile_bytes

    def in_row_tiles(split: PatchSplit) -> bool:
        return split.patch.columns.copies == 1 or split.patch.image.down.results < _FEW_ROWS

    found = list(splits)
    for test in (is_small, in_row_tiles):
        found = list(filter(test, found)) or found
    return found


def _cuts(axis: Axis, copies: int, share: int, unit: int) -> Iterator[Cut]:
    """A copy's share in ever more firings, where little is computed in vain."""
    for steps, size in shares(share, unit, share):
        if steps * size <= 1.15 * share and (copies - 1) * steps * size < axis.results:
            yield Cut(copies, steps, size)


def whole_patch(image: Image, run: int, pixel: int, odd_planes: bool) -> Patch:
    cuts = Cut(1, image.batch, 1), Cut(1, 1, image.down.results), Cut(1, 1, image.across.results)
    return Patch(image, *cuts, run, pixel, odd_planes)
