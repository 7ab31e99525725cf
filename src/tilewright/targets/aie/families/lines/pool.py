"""Line-buffered max and min pooling. Copies take a strip of columns each, and chains a range of planes."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tilewright.counting import ceil_div, divisors
from tilewright.hardware.aie.devices import Device
from tilewright.ir import Node
from tilewright.targets.aie.families.common.planes import Image, pooling_fill
from tilewright.targets.aie.families.lines.frame import CURSOR, PLACE_BYTES, Feed, Frame
from tilewright.targets.aie.families.lines.raster import LineSplit, Raster, Span
from tilewright.targets.aie.model.layer import (
    ALIGNMENT,
    LOOP_CYCLES,
    START_CYCLES,
    Kernel,
    Layer,
    Split,
    Work,
    Write,
)

_MOST_CHAINS = 16


@dataclass(frozen=True, kw_only=True)
class PoolSplit(LineSplit):
    frame: Frame


class LinePooling(Layer):
    kind = "pool"
    header = "lines.h"
    is_line_buffered = True

    def __init__(self, node: Node, image: Image, greatest: bool, device: Device) -> None:
        super().__init__([node], node.inputs, device)
        self.image, self._greatest, self._results = image, greatest, Raster.of_images(node.shape)

    @property
    def geometry(self) -> Hashable:
        return type(self), self.image, self.inputs[0].shape, self.precision

    @property
    def tiles_the_image(self) -> bool:
        """Whether its windows neither overlap nor leave a row out."""
        down, across = self.image.down, self.image.across
        abut = all((x.taps, x.dilation, x.before) == (x.stride, 1, 0) for x in (down, across))
        return (
            abut
            and down.results * down.stride == down.extent
            and across.results * across.stride <= across.extent
        )

    def splits(self, tiles: int) -> Iterator[PoolSplit]:
        for chains in (n for n in divisors(self._results.planes) if n <= min(tiles, _MOST_CHAINS)):
            for strips, columns in self._results.strips(tiles // chains):
                frame = Frame(self.image, self.output.dtype.itemsize, 1, strips, columns)
                feed = self._feed(chains, 0)
                taken, made = feed.chunk * frame.plane_bytes, feed.chunk * columns * frame.pixel
                yield PoolSplit(
                    copies=strips,
                    chains=chains,
                    firings=self._results.rows,
                    reads=(taken,),
                    writes=(made,),
                    resident=frame.size(feed.chunk) + PLACE_BYTES,
                    columns=columns,
                    streams=(strips * chains,),
                    moved=max(made, round(frame.new_rows * taken)),
                    waiting=round(frame.waiting_bytes(feed)),
                    frame=frame,
                )

    def progress(self, split: Split, operand: int) -> NDArray[np.float64]:
        assert isinstance(split, PoolSplit)
        return split.frame.progress()

    def work(self, split: Split) -> Work:
        assert isinstance(split, PoolSplit)
        feed, stride = self._feed(split.chains, 0), self.image.across.stride
        taps = split.writes[0] / ALIGNMENT * self.image.taps
        return split.frame.work(feed, self.device) | {
            "lines: start": START_CYCLES,
            "lines: pooled planes": feed.chunk * 2 * LOOP_CYCLES,
            "lines: pooled taps": taps * (ceil_div(ALIGNMENT * stride, self.device.load_bytes) + 1),
            "lines: strided pooled taps": taps * (stride - 1),
        }

    def kernel(self, split: Split, copy: int, chain: int, position: int) -> Kernel:
        assert isinstance(split, PoolSplit)
        (x,), frame, feed = self.inputs, split.frame, self._feed(split.chains, chain)
        arguments = (
            frame.read(Raster.of_images(x.shape), feed, copy),
            frame.place(feed, copy, pooling_fill(x.dtype, self._greatest)),
            CURSOR,
            frame.memory(feed),
            Write(self._results.pattern(Span(copy * split.columns, split.columns), feed.own)),
        )
        parameters = frame.parameters(feed, ALIGNMENT // frame.pixel) | {"kGreatest": self._greatest}
        return Kernel("line_pool", parameters, arguments)

    def _feed(self, chains: int, chain: int) -> Feed:
        planes = self._results.planes // chains
        own = Span(chain * planes, planes)
        return Feed(self.inputs[0], own, own, planes)
