"""Line-buffered convolutions, and dense layers as convolutions with one tap.

Copies take a strip of columns each, chains a range of output channels, and the tiles of a chain a range of
input channels. Weights stay in the tile if they fit, or else are streamed past each band.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, islice
from math import gcd
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilewright.counting import ceil_div, divisors
from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.mmul import Mmul
from tilewright.ir import Array, DType
from tilewright.ir.parameter import values_of
from tilewright.targets.aie.families.common.epilogue import Epilogue
from tilewright.targets.aie.families.common.mmul import accumulation_delay
from tilewright.targets.aie.families.common.planes import Image
from tilewright.targets.aie.families.lines.frame import CURSOR, PLACE_BYTES, Feed, Frame
from tilewright.targets.aie.families.lines.raster import LineSplit, Raster, Segment, Span
from tilewright.targets.aie.model.layer import (
    ALIGNMENT,
    CHANNEL_GRAIN,
    LOOP_CYCLES,
    RESERVED_BYTES,
    START_CYCLES,
    CascadeIn,
    CascadeOut,
    Constant,
    Kernel,
    Layer,
    Split,
    Streamed,
    TemplateArgument,
    TypeName,
    Work,
    Write,
    scaled,
)

_BLOCK = CHANNEL_GRAIN**2
"""The weights between one plane and another, at one tap."""
_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16)
"""Of chains, and of tiles in a chain."""
_MOST_TILES = 48
_LEAST_CASCADE_STEPS = 8
"""Of products between two cascade transfers, unless the layer has no other way to fit."""
_UNROLLED_STEPS = 18
"""So many products are straight-line code, and one run is finished while the next is summed."""
_CHUNK_BYTES = 2048
"""Of an input buffer that need not hold a row."""
_LEAST_STREAMED_BYTES = 24 << 10
_MEMORY_TILE_SHARE = 1 / 8
_FULL_BAND = 48
"""The pixels that must share a streamed weight, for its stream to keep near the multiplier's pace."""


class _Share(NamedTuple):
    """The input planes of one tile in a chain."""

    segment: int
    planes: Span
    """Of the segment's value."""
    depth: int
    """Where they start among all the layer's input planes."""


class _Grid(NamedTuple):
    shares: tuple[_Share, ...]
    chains: int
    is_multicast: bool
    """Whether every tile is sent whole rows and picks its planes, so that one stream serves them all."""


@dataclass(frozen=True, kw_only=True)
class ConvSplit(LineSplit):
    frame: Frame
    grid: _Grid
    chunk: int
    """The planes in an input buffer, or 0 for a whole row."""
    parts: int
    """The firings of a band."""
    planes: int
    """Of results, in each."""


class LineConvolution(Layer):
    header = "lines.h"
    is_line_buffered = True

    def __init__(
        self,
        segments: Sequence[Segment],
        image: Image,
        mmul: Mmul,
        epilogue: Epilogue,
        device: Device,
        *,
        fill: float = 0,
        groups: int = 1,
    ) -> None:
        super().__init__(epilogue.nodes, [segment.value for segment in segments], device)
        self._x, self._weights = self.nodes[0].inputs[:2]
        self._is_dense = self._weights.rank == 2
        self.kind = "dense" if self._is_dense else "conv"
        self._segments, self._image, self._mmul, self._epilogue = segments, image, mmul, epilogue
        self._fill, self._groups, self._is_depthwise = fill, groups, groups > 1
        self._raster = Raster.of_tokens if self._is_dense else Raster.of_images
        self._results = self._raster(self.output.shape)
        self._depth = sum(segment.planes.size for segment in segments)

    @property
    def precision(self) -> str:
        return " x ".join(dict.fromkeys(x.dtype.value for x in (self._x, self._weights)))

    @cached_property
    def geometry(self) -> Hashable:
        reads = tuple((self.inputs.index(value), value.shape, planes) for value, planes in self._segments)
        return type(self), self._image, reads, self._weights.shape, self.precision, self._epilogue.geometry

    def splits(self, tiles: int) -> Iterator[Split]:
        for least_steps in (_LEAST_CASCADE_STEPS, 0):
            found = False
            for grid in self._grids(tiles, least_steps):
                for strips, columns in self._results.strips(min(tiles, _MOST_TILES) // self._tiles(grid)):
                    for split in self._arrangements(grid, strips, columns):
                        found = True
                        yield split
            if found:
                return

    def progress(self, split: Split) -> NDArray[np.float64]:
        assert isinstance(split, ConvSplit)
        return np.repeat(split.frame.progress(), split.parts)

    def work(self, split: Split) -> Work:
        assert isinstance(split, ConvSplit)
        frame, mmul, across = split.frame, self._mmul, self._image.across
        share = max(reversed(split.grid.shares), key=lambda each: each.planes.size)
        steps, columns = self._steps(share), _block_columns(split.planes)
        port, vector = self.device.load_bytes, mmul.m * frame.pixel
        windows = steps * (columns if self._is_depthwise else 1)
        unaligned = windows * (1 - 1 / across.taps * (across.stride == 1))
        a = windows * ceil_div(vector * across.stride, port) + unaligned
        b = steps * columns * ceil_div(_BLOCK * self._weights.dtype.itemsize, port)
        multiplies = steps * max(columns * mmul.cycles, accumulation_delay(mmul))
        vectors = columns * mmul.m * CHANNEL_GRAIN / 32
        form = "flat" if self._is_unrolled(share, columns) and split.length == 1 else "looped"
        block = {
            f"lines: {self.precision} multiplies": multiplies,
            "lines: loads beyond the multiplies": max(0, a - multiplies, b - multiplies),
            f"lines: {form} loads": (a + b) / 16,
            "lines: shuffles": (unaligned + windows * (across.stride - 1) * 2) / 4,
            f"lines: {form} epilogues": vectors * self._epilogue.size / 2,
            f"lines: {self._epilogue.kind}": vectors * self._epilogue.size / 2,
            f"lines: {form} blocks": 2 if form == "flat" else 2 * LOOP_CYCLES,
            "lines: cascade reads": (split.length > 1) * 2 * vectors,
        }
        groups, runs = split.planes // columns, frame.columns // mmul.m
        loops = groups * (frame.band if runs > 1 else 1) * 2 * LOOP_CYCLES
        slide = frame.work(self._feed(split.grid, share, 0, split.chunk), self.device)
        once = {"lines: start": START_CYCLES, f"lines: {form} loops over runs": loops}
        return scaled(block, groups * frame.band * runs) | scaled(slide, 1 / split.parts) | once

    def kernel(self, split: Split, copy: int, chain: int, position: int) -> Kernel:
        assert isinstance(split, ConvSplit)
        frame, mmul, share = split.frame, self._mmul, split.grid.shares[position]
        feed = self._feed(split.grid, share, chain, split.chunk)
        is_first, is_last = position == 0, position == split.length - 1
        bias_at, table_at, size = self._offsets(share, split.planes, is_first, is_last)
        columns = _block_columns(split.planes)
        parameters: dict[str, TemplateArgument] = {
            "Input": self._x.dtype,
            "Weight": self._weights.dtype,
            "Sum": TypeName(mmul.tag),
            **frame.parameters(feed, mmul.m),
            "kK": mmul.k,
            "kN": mmul.n,
            "kDepthwise": self._is_depthwise,
            "kUnrolled": self._is_unrolled(share, columns),
            "kParts": split.parts,
            "kResultPlanes": split.planes,
            "kBlockColumns": columns,
            "kBias": bias_at < table_at,
            "kBiasAt": bias_at,
            "kTableAt": table_at,
            "kBlockStep": 0 if split.streamed else size,
        }
        pack = partial(self._pack, split, chain, position)
        passes = split.firings // split.parts
        arguments = (
            frame.read(self._raster(feed.value.shape), feed, copy),
            Streamed("weights", size, split.parts, passes, (chain, position), pack)
            if split.streamed
            else Constant("weights", DType.I8, split.parts * size, pack, duty=0.9),
            frame.place(feed, copy, self._x.dtype.store([self._fill])),
            CURSOR,
            frame.memory(feed),
            CascadeIn(mmul.tag) if position else None,
        )
        if not is_last:
            return Kernel("line_conv_part", parameters, (*arguments, CascadeOut(mmul.tag)))
        width = split.parts * split.planes
        strip = Span(copy * frame.columns, frame.columns)
        written = Write(self._results.pattern(strip, Span(chain * width, width), frame.band))
        return Kernel("line_conv", parameters | self._epilogue.parameters, (*arguments, written))

    @property
    def _is_huge(self) -> bool:
        """Whether its weights may stay in DDR, since they would take too much of the memory tiles."""
        device = self.device
        return self._weights.type.nbytes > _MEMORY_TILE_SHARE * device.memory_tiles * device.memory_tile_bytes

    def _tiles(self, grid: _Grid) -> int:
        return grid.chains * len(grid.shares)

    def _grids(self, tiles: int, least_steps: int) -> Iterator[_Grid]:
        planes = self._results.planes
        counts = sorted({ceil_div(planes, ceil_div(planes, count)) for count in _COUNTS})
        cuts: list[tuple[tuple[_Share, ...], int]]
        if self._is_depthwise:
            first = self._segments[0].planes.first
            cuts = [
                ((_Share(0, Span(first, planes // n), 0),), n) for n in divisors(planes) if n <= _COUNTS[-1]
            ]
        else:
            sizes = {ceil_div(self._depth, length) for length in _COUNTS}
            sizes = {size for size in sizes if size * self._image.taps >= least_steps or size == self._depth}
            cuts = [(shares, n) for shares in dict.fromkeys(map(self._shares, sorted(sizes))) for n in counts]
        for shares, chains in cuts:
            if chains * len(shares) <= min(tiles, _MOST_TILES) and len(shares) <= self.device.columns:
                yield _Grid(shares, chains, True)
                if any(share.planes.size < self._all_planes(share).size for share in shares):
                    yield _Grid(shares, chains, False)

    def _shares(self, most: int) -> tuple[_Share, ...]:
        """Each segment in even shares of at most so many planes."""
        found = []
        depths = accumulate((segment.planes.size for segment in self._segments), initial=0)
        for n, ((_, (first, planes)), depth) in enumerate(zip(self._segments, depths, strict=False)):
            size = ceil_div(planes, ceil_div(planes, most))
            found += [
                _Share(n, Span(first + at, min(size, planes - at)), depth + at)
                for at in range(0, planes, size)
            ]
        return tuple(found)

    def _all_planes(self, share: _Share) -> Span:
        return Span(0, ceil_div(self._segments[share.segment].value.shape[-1], CHANNEL_GRAIN))

    def _feed(self, grid: _Grid, share: _Share, chain: int, chunk: int) -> Feed:
        own = share.planes
        own = own._replace(first=own.first + chain * own.size) if self._is_depthwise else own
        carried = self._all_planes(share) if grid.is_multicast else own
        return Feed(self._segments[share.segment].value, carried, own, chunk or carried.size)

    def _arrangements(self, grid: _Grid, strips: int, columns: int) -> Iterator[ConvSplit]:
        """With the weights in the tiles if they fit, and otherwise streamed past one of two sizes of band."""
        frames = [
            Frame(self._image, self._x.dtype.itemsize, band, strips, columns)
            for band in divisors(self._image.down.results)
            if band == 1 or (band - 1) * columns < 4 * _FULL_BAND
        ]
        if resident := self._fitting(grid, frames[0], is_streamed=False):
            yield resident
        elif self._weights.type.nbytes >= _LEAST_STREAMED_BYTES and not self._is_depthwise:
            full = [frame for frame in frames if frame.band * columns >= _FULL_BAND]
            ordered = [*full[:2], *reversed(frames[: len(frames) - len(full)])]
            yield from islice(filter(None, (self._fitting(grid, x, is_streamed=True) for x in ordered)), 2)

    def _fitting(self, grid: _Grid, frame: Frame, *, is_streamed: bool) -> ConvSplit | None:
        """With the largest buffers that fit a tile. Pairs of planes share their loads of windows."""
        width = ceil_div(self._results.planes, grid.chains)
        if (grid.chains - 1) * width >= self._results.planes:
            return None
        ends = {
            0,
            len(grid.shares) - 1,
            max(range(len(grid.shares)), key=lambda n: grid.shares[n].planes.size),
        }
        sizes = sorted(divisors(width), key=lambda planes: (_block_columns(planes) == 1, -planes))
        room = self.device.tile_bytes - RESERVED_BYTES - 13 * ALIGNMENT
        for chunk in (0, self._chunk(grid, frame)):
            feeds = {n: self._feed(grid, grid.shares[n], 0, chunk) for n in ends}
            fixed = {n: frame.size(x.own.size) + 2 * x.chunk * frame.plane_bytes for n, x in feeds.items()}
            for planes in sizes if max(fixed.values()) < room else ():
                made = planes * frame.band * frame.columns * CHANNEL_GRAIN * self.output.dtype.itemsize
                is_last = {n: n == len(grid.shares) - 1 for n in ends}
                blocks = {n: self._offsets(grid.shares[n], planes, n == 0, is_last[n])[-1] for n in ends}
                held = 2 if is_streamed else width // planes
                fullest = max(fixed[n] + held * blocks[n] + 2 * made * is_last[n] for n in ends)
                streamed = is_streamed * max(blocks.values()) * (width // planes)
                if fullest <= room and (streamed <= self.device.memory_tile_bytes or self._is_huge):
                    return self._split(grid, frame, chunk, planes, made, fullest, streamed)
        return None

    def _chunk(self, grid: _Grid, frame: Frame) -> int:
        """So many planes that each buffer is all a tile's own, or none of it."""
        common = gcd(*(n for share in grid.shares for n in (*share.planes, self._all_planes(share).size)))
        return max(n for n in divisors(common) if n == 1 or n * frame.plane_bytes <= _CHUNK_BYTES)

    def _split(
        self, grid: _Grid, frame: Frame, chunk: int, planes: int, made: int, fullest: int, streamed: int
    ) -> ConvSplit:
        parts = ceil_div(self._results.planes, grid.chains) // planes
        chains = range(grid.chains if self._is_depthwise else 1)
        feeds = [self._feed(grid, share, chain, chunk) for share in grid.shares for chain in chains]
        busiest = max(feeds, key=lambda feed: feed.carried.size)
        taken = busiest.chunk * frame.plane_bytes
        arriving = round(frame.new_rows * busiest.carried.size * frame.plane_bytes)
        return ConvSplit(
            copies=frame.strips,
            chains=grid.chains,
            length=len(grid.shares),
            firings=self._image.batch * frame.bands * parts,
            reads=(taken,),
            writes=(made,),
            resident=fullest + PLACE_BYTES - 2 * (taken + made),
            streamed=streamed,
            columns=frame.columns,
            streams=tuple(
                frame.strips * len({x.carried for x in feeds if x.value is y}) for y in self.inputs
            ),
            moved=max(made, arriving // parts, streamed // parts),
            waiting=round(frame.waiting_bytes(busiest) / parts),
            frame=frame,
            grid=grid,
            chunk=chunk,
            parts=parts,
            planes=planes,
        )

    def _steps(self, share: _Share) -> int:
        """The products that make one block of results."""
        return self._image.taps * (1 if self._is_depthwise else share.planes.size)

    def _is_unrolled(self, share: _Share, columns: int) -> bool:
        return self._steps(share) * columns <= 2 * _UNROLLED_STEPS

    def _offsets(self, share: _Share, planes: int, is_first: bool, is_last: bool) -> tuple[int, int, int]:
        """Where the bias and the table start in a part's block, and its size."""
        bias_at = planes * self._steps(share) * _BLOCK * self._weights.dtype.itemsize
        bias, table = self._epilogue.sizes(planes)
        return bias_at, bias_at + bias * is_first, bias_at + bias * is_first + table * is_last

    @cached_property
    def _blocks(self) -> Array:
        """The weights by output plane, row tap, input plane and column tap, each 8 inputs by 8 outputs."""
        down, across, grain = self._image.down, self._image.across, CHANNEL_GRAIN
        values = values_of(self._weights).reshape(down.taps, across.taps, *self._weights.shape[-2:])
        depth, outputs = values.shape[-2:]
        padded = np.zeros(
            (
                down.taps,
                across.taps,
                grain * (1 if self._is_depthwise else self._depth),
                2 * grain * self._results.planes,
            ),
            values.dtype,
        )
        if self._is_depthwise:
            made = np.arange(outputs)
            padded[:, :, made // depth * depth % grain + np.arange(depth)[:, None], made] = values
        else:
            padded[:, :, :depth, :outputs] = values
        return padded.reshape(down.taps, across.taps, -1, grain, 2 * self._results.planes, grain).transpose(
            4, 0, 2, 1, 3, 5
        )

    def _pack(self, split: ConvSplit, chain: int, position: int) -> Array:
        share, columns, grain = split.grid.shares[position], _block_columns(split.planes), CHANNEL_GRAIN
        depth = slice(None) if self._is_depthwise else slice(share.depth, share.depth + share.planes.size)
        pieces = []
        for part in range(chain * split.parts, (chain + 1) * split.parts):
            blocks = self._blocks[part * split.planes : (part + 1) * split.planes, :, depth]
            pieces.append(np.moveaxis(blocks.reshape(-1, columns, *blocks.shape[1:]), 1, 4))
            channels = part * split.planes * grain, split.planes * grain, grain
            bias = self._epilogue.bias(*channels) if position == 0 else None
            table = self._epilogue.table(*channels) if position == split.length - 1 else None
            pieces += [constant.pack() for constant in (bias, table) if constant]
        return np.concatenate([np.ascontiguousarray(piece).ravel().view(np.int8) for piece in pieces])


def _block_columns(planes: int) -> int:
    """How many planes of results are summed together."""
    return next(count for count in (2, 3, 1) if planes % count == 0)
