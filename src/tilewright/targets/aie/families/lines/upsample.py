"""Nearest-neighbour upsampling to twice the width. No DMA can repeat single pixels. Chains take planes."""

from collections.abc import Hashable, Iterator

from tilewright.counting import divisors
from tilewright.hardware.aie.devices import Device
from tilewright.ir import Node
from tilewright.targets.aie.families.lines.raster import LineSplit, Raster, Span
from tilewright.targets.aie.model.layer import (
    ALIGNMENT,
    CHANNEL_GRAIN,
    LOOP_CYCLES,
    START_CYCLES,
    Kernel,
    Layer,
    Read,
    Split,
    Work,
    Write,
)

_MOST_CHAINS = 16
_MOST_ROWS = 4


def upsampling(node: Node, device: Device) -> "Upsampling | None":
    """The layer, if the node broadcasts [..., rows, 1, columns, 1, channels] as a resize does."""
    (x,) = node.inputs
    if node.rank < 5 or x.rank != node.rank or node.dtype.itemsize > 4:
        return None
    *images, down, columns, across, channels = node.shape
    if x.shape != (*images, 1, columns, 1, channels) or across != 2 or down > _MOST_ROWS or x.is_constant:
        return None
    return Upsampling(node, (*images, columns, channels), down, device)


class Upsampling(Layer):
    kind = "upsample"
    header = "lines.h"
    is_line_buffered = True

    def __init__(self, node: Node, shape: tuple[int, ...], down: int, device: Device) -> None:
        super().__init__([node], node.inputs, device)
        self._given, self._down = Raster.of_images(shape), down
        self._made = Raster.of_images((down * self._given.rows, 2 * shape[-2], shape[-1]))
        self._pixel = CHANNEL_GRAIN * node.dtype.itemsize

    @property
    def geometry(self) -> Hashable:
        return type(self), self._given, self._down, self.precision

    def splits(self, tiles: int) -> Iterator[Split]:
        for chains in (n for n in divisors(self._given.planes) if n <= min(tiles, _MOST_CHAINS)):
            pixel = self._given.planes // chains * self._pixel
            made = self._down * self._made.columns.size * pixel
            yield LineSplit(
                chains=chains,
                firings=self._given.rows,
                reads=(self._given.columns.size * pixel,),
                writes=(made,),
                columns=self._made.columns.size,
                streams=(chains,),
                moved=made,
            )

    def work(self, split: Split) -> Work:
        return {
            "lines: start": START_CYCLES,
            "upsample: planes": self._given.planes // split.chains * LOOP_CYCLES,
            "upsample: stores": split.writes[0] / self.device.load_bytes,
        }

    def kernel(self, split: Split, copy: int, chain: int, position: int) -> Kernel:
        planes = self._given.planes // split.chains
        own, given, made = Span(chain * planes, planes), self._given, self._made
        parameters = {
            "kPixel": self._pixel,
            "kPlanes": planes,
            "kDown": self._down,
            "kGiven": given.columns.size * self._pixel // ALIGNMENT,
            "kMade": made.columns.size * self._pixel // ALIGNMENT,
        }
        arguments = (
            Read(self.inputs[0], given.pattern(given.columns, own)),
            Write(made.pattern(made.columns, own)),
        )
        return Kernel("line_upsample", parameters, arguments)
