"""Line-buffered convolutions, and dense layers as convolutions with one tap.

Copies take a strip of columns each, chains a range of output channels, and the tiles of a chain a range of
input channels. Weights stay in the tile if they fit, or else are streamed past each band.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import accumulate, islice
from math import gcd

import numpy as np
from numpy.typing import NDArray

from tilewright.counting import ceil_div, divisors
from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.mmul import Mmul
from tilewright.ir import Array, DType, ops
from tilewright.ir.parameter import values_of
from tilewright.targets.aie.families.common.epilogue import Epilogue
from tilewright.targets.aie.families.common.mmul import accumulation_delay
from tilewright.targets.aie.families.common.planes import Image
from tilewright.targets.aie.families.lines.frame import CURSOR, PLACE_BYTES, BareRow, Feed, Frame
from tilewright.targets.aie.families.lines.grid import ConvSplit, Grid, Share
from tilewright.targets.aie.families.lines.raster import (
    PIXEL_GRAIN,
    Raster,
    Segment,
    Span,
    planes_of,
)
from tilewright.targets.aie.families.lines.tail import Tail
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
    Read,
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
_LEAST_CASCADE_STEPS = 8
"""Of products between two cascade transfers, unless the layer has no other way to fit."""
_TINY_BYTES, _TINY_CASCADE_STEPS = 16 << 10, 2
"""A tiny layer's time goes to its links, and a cascade can read the chains before it directly."""
_UNROLLED_STEPS = 18
"""So many products are straight-line code, and one run is finished while the next is summed."""
_THINNING_MOVES = 1.6
"""With a stride and one tap, no other tap shares a window's shuffles, and the move slot binds. These are the
further cycles for each window, by the profile of ResNet-50's short cuts."""
_CHUNK_BYTES = 2048
"""Of an input buffer that need not hold a row."""
_LEAST_STREAMED_BYTES = 24 << 10
_MEMORY_TILE_SHARE = 1 / 8
_SHORT_BAND = 64
"""Rows of few pixels may share a firing up to so many, since they are quicker to make than to start."""
_FULL_BAND = 48
"""The pixels that must share a streamed weight, for its stream to keep near the multiplier's pace."""


class LineConvolution(Layer):
    is_line_buffered = True
    dense_raster = staticmethod(Raster.of_tokens)

    def __init__(
        self,
        segments: Sequence[Segment],
        image: Image,
        mmul: Mmul,
        epilogue: Epilogue,
        tail: Tail | None,
        device: Device,
        most_tiles: int,
    ) -> None:
        self._residual = tail.residual if tail else None
        operands = [*segments, self._residual] if self._residual else segments
        nodes = (*epilogue.nodes, *(tail.layer.nodes if tail else ()))
        super().__init__(nodes, [operand.value for operand in operands], device)
        op, (self._x, self._weights) = self.nodes[0].op, self.nodes[0].inputs[:2]
        self._fill, self._groups = (op.fill, op.groups) if isinstance(op, ops.Conv) else (0, 1)
        self.kind = "conv" if isinstance(op, ops.Conv) else "dense"
        self.header = "line_tail.h" if tail else "lines.h"
        self._segments, self._image, self._mmul, self._epilogue = segments, image, mmul, epilogue
        self._tail, self._most_tiles = tail, most_tiles
        self._raster = Raster.of_images if self.kind == "conv" else self.dense_raster
        self._results = self._raster(self.output.shape)
        self._depth = sum(segment.planes.size for segment in segments)
        self._is_depthwise = self._groups > 1 and self._weights.shape[-2] <= CHANNEL_GRAIN
        self._is_depthwise &= self._x.shape[-1] == self.output.shape[-1]

    @property
    def precision(self) -> str:
        return _named((self._x.dtype, self._weights.dtype))

    @cached_property
    def geometry(self) -> Hashable:
        reads = tuple((self.inputs.index(value), value.shape, planes) for value, planes in self._segments)
        ends = self._epilogue.geometry, self._tail and self._tail.geometry, self._most_tiles
        return type(self), self._image, reads, self._weights.shape, self.precision, ends

    def splits(self, tiles: int) -> Iterator[Split]:
        tiles = min(tiles, self._most_tiles)
        is_tiny = self._weights.type.nbytes <= _TINY_BYTES and self._results.width <= PIXEL_GRAIN
        for least_steps in (_TINY_CASCADE_STEPS if is_tiny else _LEAST_CASCADE_STEPS, 0):
            found = False
            for grid in self._grids(tiles, least_steps):
                for strips, columns in self._results.strips(tiles // grid.tiles):
                    for split in self._arrangements(grid, strips, columns):
                        found = True
                        yield split
            if found:
                return

    def row_splits(self, tiles: int, strips: int, columns: int) -> Iterator[ConvSplit]:
        """Those that make a whole row of these strips in each firing, from weights in the tiles."""
        frame = self._frame(1, strips, columns)
        for grid in self._grids(min(tiles, self._most_tiles) // strips, _LEAST_CASCADE_STEPS):
            if (split := self._fitting(grid, frame, is_streamed=False)) and split.parts == 1:
                yield split

    def progress(self, split: Split, operand: int) -> NDArray[np.float64]:
        assert isinstance(split, ConvSplit)
        if self._residual and self.inputs[operand] is self._residual.value:
            bands = split.firings // split.parts
            return np.repeat(np.arange(1, bands + 1) / bands, split.parts)
        return np.repeat(split.frame.progress(), split.parts)

    def work(self, split: Split) -> Work:
        assert isinstance(split, ConvSplit)
        frame, mmul, across = split.frame, self._mmul, self._image.across
        share = max(reversed(split.grid.shares), key=lambda each: each.planes.size)
        steps, columns = self._steps(share), _block_columns(split.planes)
        port, vector = self.device.load_bytes, mmul.m * CHANNEL_GRAIN * self._factor_types[0].itemsize
        windows = steps * (columns if self._is_depthwise else 1)
        unaligned = windows * (1 - 1 / across.taps * (across.stride == 1))
        a = windows * ceil_div(vector * across.stride, port) + unaligned
        b = steps * columns * ceil_div(_BLOCK * self._factor_types[1].itemsize, port)
        multiplies = steps * max(columns * mmul.cycles, accumulation_delay(mmul))
        vectors = columns * mmul.m * CHANNEL_GRAIN / 32
        form = "flat" if self._is_unrolled(share, columns) and split.length == 1 else "looped"
        block = {
            f"lines: {_named(self._factor_types)} multiplies": multiplies,
            "lines: loads beyond the multiplies": max(0, a - multiplies, b - multiplies),
            f"lines: {form} loads": (a + b) / 16,
            "lines: shuffles": (unaligned + windows * (across.stride - 1) * 2) / 4,
            "lines: strided single taps": _THINNING_MOVES * windows * (across.taps == 1 < across.stride),
            f"lines: {form} epilogues": vectors * self._epilogue.size / 2,
            f"lines: {self._epilogue.kind}": vectors * self._epilogue.size / 2,
            f"lines: {form} blocks": 2 if form == "flat" else 2 * LOOP_CYCLES,
            "lines: cascade reads": (split.length > 1) * 2 * vectors,
        }
        groups, runs = split.planes // columns, frame.columns // mmul.m
        loops = groups * (frame.band if runs > 1 else 1) * 2 * LOOP_CYCLES
        slide = frame.work(self._feed(split.grid, share, 0, split.chunk), self.device)
        once: Work = {"lines: start": START_CYCLES, f"lines: {form} loops over runs": loops}
        once |= self._tail.work(_elements(frame, split.planes)) if self._tail else {}
        return scaled(block, groups * frame.band * runs) | scaled(slide, 1 / split.parts) | once

    def kernel(self, split: Split, copy: int, chain: int, position: int) -> Kernel:
        assert isinstance(split, ConvSplit)
        frame, mmul, share = split.frame, self._mmul, split.grid.shares[position]
        feed = self._feed(split.grid, share, chain, split.chunk)
        is_first, is_last = position == 0, position == split.length - 1
        bias_at, table_at, size = self._offsets(share, split.planes, is_first, is_last)
        columns = _block_columns(split.planes)
        # A firing that makes all of its rows' planes keeps the order in which the next layer reads.
        band = 1 if split.parts == 1 else frame.band
        parameters: dict[str, TemplateArgument] = {
            "Input": self._factor_types[0],
            "Weight": self._factor_types[1],
            "Sum": TypeName(mmul.tag),
            "kFold": 1,
            **frame.parameters(feed, mmul.m),
            "kK": mmul.k,
            "kN": mmul.n,
            "kDepthwise": self._is_depthwise,
            "kDepth": self._result_depth(share),
            "kPartPlanes": feed.own.size // split.parts * (self._groups > 1),
            "kUnrolled": self._is_unrolled(share, columns),
            "kParts": split.parts,
            "kResultPlanes": split.planes,
            "kResultRowPitch": frame.columns * (split.planes if band == 1 else 1),
            "kResultPlanePitch": frame.columns * band,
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
        own = Span(chain * width, width)
        written = Write(self._results.pattern(strip, own, band))
        kernel = Kernel("line_conv", parameters | self._epilogue.parameters, (*arguments, written))
        if self._tail is None:
            return kernel
        residual = None
        if self._residual:
            value, (first, _) = self._residual
            pattern = self._raster(value.shape).pattern(strip, Span(first + own.first, width), band)
            residual = Read(value, pattern, duty=0.1)
        return self._tail.appended(kernel, _elements(frame, split.planes), residual)

    @property
    def _factor_types(self) -> tuple[DType, DType]:
        """As the multiplier takes them."""
        return self._x.dtype, self._weights.dtype

    @property
    def _is_huge(self) -> bool:
        """Whether its weights may stay in DDR, since they would take too much of the memory tiles."""
        device = self.device
        return self._weights.type.nbytes > _MEMORY_TILE_SHARE * device.memory_tiles * device.memory_tile_bytes

    def _grids(self, tiles: int, least_steps: int) -> Iterator[Grid]:
        planes = self._results.planes
        counts = sorted({ceil_div(planes, ceil_div(planes, count)) for count in _COUNTS})
        counts = [n for n in divisors(planes) if n <= _COUNTS[-1]] if self._residual else counts
        cuts: list[tuple[tuple[Share, ...], int]]
        if self._groups > 1:
            first, units = self._segments[0].planes.first, planes if self._is_depthwise else self._groups
            counts = [n for n in divisors(units) if n <= _COUNTS[-1]]
            cuts = [((Share(0, Span(first, self._depth // n), 0),), n) for n in counts]
        else:
            sizes = {ceil_div(self._depth, length) for length in _COUNTS}
            sizes = {size for size in sizes if size * self._image.taps >= least_steps or size == self._depth}
            cuts = [(shares, n) for shares in dict.fromkeys(map(self._shares, sorted(sizes))) for n in counts]
        for shares, chains in cuts:
            if chains * len(shares) <= tiles and len(shares) <= self.device.columns:
                yield Grid(shares, chains, True)
                if any(share.planes.size < self._all_planes(share).size for share in shares):
                    yield Grid(shares, chains, False)

    def _shares(self, most: int) -> tuple[Share, ...]:
        """Each segment in even shares of at most so many planes."""
        found = []
        depths = accumulate((segment.planes.size for segment in self._segments), initial=0)
        for n, ((_, (first, planes)), depth) in enumerate(zip(self._segments, depths, strict=False)):
            size = ceil_div(planes, ceil_div(planes, most))
            found += [
                Share(n, Span(first + at, min(size, planes - at)), depth + at)
                for at in range(0, planes, size)
            ]
        return tuple(found)

    def _all_planes(self, share: Share) -> Span:
        return Span(0, ceil_div(self._segments[share.segment].value.shape[-1], CHANNEL_GRAIN))

    def _feed(self, grid: Grid, share: Share, chain: int, chunk: int) -> Feed:
        own = share.planes
        own = own._replace(first=own.first + chain * own.size) if self._groups > 1 else own
        carried = self._all_planes(share) if grid.is_multicast else own
        return Feed(self._segments[share.segment].value, carried, own, chunk or carried.size)

    def _frame(self, band: int, strips: int, columns: int) -> Frame:
        return Frame(self._image, self._x.dtype.itemsize, band, strips, columns)

    @property
    def _may_stream(self) -> bool:
        """A tile has two inputs, and a residual takes the second."""
        is_large = self._weights.type.nbytes >= _LEAST_STREAMED_BYTES
        return is_large and not self._is_depthwise and not self._residual

    def _arrangements(self, grid: Grid, strips: int, columns: int) -> Iterator[ConvSplit]:
        """With the weights in the tiles if they fit, and otherwise streamed past one of two sizes of band."""
        frames = [
            self._frame(band, strips, columns)
            for band in divisors(self._image.down.results)
            if band == 1 or (band - 1) * columns < 4 * _FULL_BAND
        ]
        bare = BareRow(self._image, frames[0].itemsize, 1, strips, columns)
        rows = [bare, frames[0]] if frames[0].is_pointwise and self._groups == 1 else frames[:1]
        if resident := next(filter(None, (self._fitting(grid, x, is_streamed=False) for x in rows)), None):
            yield resident
            short = [frame for frame in frames[1:] if frame.band * columns <= _SHORT_BAND]
            if short and (banded := self._fitting(grid, short[-1], is_streamed=False)) and banded.parts == 1:
                yield banded
        elif self._may_stream:
            full = [frame for frame in frames if frame.band * columns >= _FULL_BAND]
            ordered = [*full[:2], *reversed(frames[: len(frames) - len(full)])]
            yield from islice(filter(None, (self._fitting(grid, x, is_streamed=True) for x in ordered)), 2)

    def _fitting(self, grid: Grid, frame: Frame, *, is_streamed: bool) -> ConvSplit | None:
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
        if self._groups > 1 and not self._is_depthwise:
            sizes = [self._results.planes // self._groups]
        room = self.device.tile_bytes - RESERVED_BYTES - (13 + 2 * bool(self._residual)) * ALIGNMENT
        chunks = [0, self._chunk(grid, frame)]
        if isinstance(frame, BareRow):
            sizes, chunks = sizes[:1] * (sizes[0] == width), [0]
        for chunk in chunks:
            feeds = {n: self._feed(grid, grid.shares[n], 0, chunk) for n in ends}
            fixed = {n: frame.size(x.own.size) + 2 * x.chunk * frame.plane_bytes for n, x in feeds.items()}
            for planes in sizes if max(fixed.values()) < room else ():
                ending = self._ending_bytes(_elements(frame, planes))
                is_last = {n: n == len(grid.shares) - 1 for n in ends}
                blocks = {n: self._offsets(grid.shares[n], planes, n == 0, is_last[n])[-1] for n in ends}
                held = 2 if is_streamed else width // planes
                fullest = max(fixed[n] + held * blocks[n] + ending * is_last[n] for n in ends)
                streamed = is_streamed * max(blocks.values()) * (width // planes)
                if fullest <= room and (streamed <= self.device.memory_tile_bytes or self._is_huge):
                    return self._split(grid, frame, chunk, planes, fullest, streamed)
        return None

    def _ending_bytes(self, elements: int) -> int:
        """What the last tile of a chain needs for a firing's results."""
        buffers = self.output.dtype.itemsize + (self._residual.value.dtype.itemsize if self._residual else 0)
        return 2 * buffers * elements + (self._tail.resident(elements) if self._tail else 0)

    def _chunk(self, grid: Grid, frame: Frame) -> int:
        """So many planes that each buffer is all a tile's own, or none of it."""
        common = gcd(*(n for share in grid.shares for n in (*share.planes, self._all_planes(share).size)))
        return max(n for n in divisors(common) if n == 1 or n * frame.plane_bytes <= _CHUNK_BYTES)

    def _split(
        self, grid: Grid, frame: Frame, chunk: int, planes: int, fullest: int, streamed: int
    ) -> ConvSplit:
        parts = ceil_div(self._results.planes, grid.chains) // planes
        chains = range(grid.chains if self._groups > 1 else 1)
        feeds = [self._feed(grid, share, chain, chunk) for share in grid.shares for chain in chains]
        busiest = max(feeds, key=lambda feed: feed.carried.size)
        taken = busiest.chunk * frame.plane_bytes
        arriving = round(frame.new_rows * busiest.carried.size * frame.plane_bytes)
        elements = _elements(frame, planes)
        made, stack = (
            elements * self.output.dtype.itemsize,
            self._tail.extra_stack(elements) if self._tail else 0,
        )
        reads = (taken, elements * self._residual.value.dtype.itemsize) if self._residual else (taken,)
        streams = [len({x.carried for x in feeds if x.value is y}) or grid.chains for y in self.inputs]
        return ConvSplit(
            copies=frame.strips,
            chains=grid.chains,
            length=len(grid.shares),
            firings=self._image.batch * frame.bands * parts,
            reads=reads,
            writes=(made,),
            resident=fullest + PLACE_BYTES - 2 * (sum(reads) + made) - stack,
            extra_stack=stack,
            streamed=streamed,
            columns=frame.columns,
            streams=tuple(frame.strips * count for count in streams),
            moved=max(made, *reads[1:], arriving // parts, streamed // parts),
            waiting=round(frame.waiting_bytes(busiest) / parts),
            frame=frame,
            grid=grid,
            chunk=chunk,
            parts=parts,
            planes=planes,
        )

    def _steps(self, share: Share) -> int:
        """The products that make one block of results."""
        return self._image.taps * self._result_depth(share)

    def _result_depth(self, share: Share) -> int:
        """The planes that a plane of results is made from."""
        return share.planes.size if self._groups == 1 else planes_of(self._weights.shape[-2])

    def _is_unrolled(self, share: Share, columns: int) -> bool:
        return self._steps(share) * columns <= 2 * _UNROLLED_STEPS

    def _offsets(self, share: Share, planes: int, is_first: bool, is_last: bool) -> tuple[int, int, int]:
        """Where the bias and the table start in a part's block, and its size."""
        bias_at = planes * self._steps(share) * _BLOCK * self._factor_types[1].itemsize
        bias, table = self._epilogue.sizes(planes)
        return bias_at, bias_at + bias * is_first, bias_at + bias * is_first + table * is_last

    def _weights_by_plane(self) -> Array:
        """By row tap, column tap, channel of the planes that a result is made from, and output."""
        down, across, grain = self._image.down, self._image.across, CHANNEL_GRAIN
        values = values_of(self._weights).reshape(down.taps, across.taps, *self._weights.shape[-2:])
        depth, outputs = values.shape[-2:]
        if self._is_depthwise:
            padded, made = (
                np.zeros((down.taps, across.taps, grain, outputs), values.dtype),
                np.arange(outputs),
            )
            padded[:, :, made // depth * depth % grain + np.arange(depth)[:, None], made] = values
            return padded
        parts = np.split(values, list(accumulate(x.channels for x in self._segments[:-1])), axis=2)
        return np.concatenate(
            [np.pad(x, [(0, 0), (0, 0), (0, -x.shape[2] % grain), (0, 0)]) for x in parts], 2
        )

    @cached_property
    def _blocks(self) -> Array:
        """The weights by output plane, row tap, input plane and column tap, each 8 inputs by 8 outputs."""
        values, planes, grain = self._weights_by_plane(), 2 * self._results.planes, CHANNEL_GRAIN
        values = np.pad(values, [(0, 0)] * 3 + [(0, planes * grain - values.shape[-1])])
        return values.reshape(*values.shape[:2], -1, grain, planes, grain).transpose(4, 0, 2, 1, 3, 5)

    def _pack(self, split: ConvSplit, chain: int, position: int) -> Array:
        share, columns, grain = split.grid.shares[position], _block_columns(split.planes), CHANNEL_GRAIN
        depth = slice(None) if self._groups > 1 else slice(share.depth, share.depth + share.planes.size)
        pieces = []
        for part in range(chain * split.parts, (chain + 1) * split.parts):
            blocks = self._blocks[part * split.planes : (part + 1) * split.planes, :, depth]
            pieces.append(np.moveaxis(blocks.reshape(-1, columns, *blocks.shape[1:]), 1, 4))
            channels = part * split.planes * grain, split.planes * grain, grain
            bias = self._epilogue.bias(*channels) if position == 0 else None
            table = self._epilogue.table(*channels) if position == split.length - 1 else None
            pieces += [constant.pack() for constant in (bias, table) if constant]
        return np.concatenate([np.ascontiguousarray(piece).ravel().view(np.int8) for piece in pieces])


def _named(dtypes: Iterable[DType]) -> str:
    return " x ".join(dict.fromkeys(dtype.value for dtype in dtypes))


def _elements(frame: Frame, planes: int) -> int:
    """Of a firing's results."""
    return planes * frame.band * frame.columns * CHANNEL_GRAIN


def _block_columns(planes: int) -> int:
    """How many planes of results are summed together."""
    return next(count for count in (2, 3, 1) if planes % count == 0)
