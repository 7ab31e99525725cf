"""Max and min pooling along one or two axes. Sums and means are convolutions; see `rewrites/windows.py`."""

from collections.abc import Hashable, Iterable, Iterator
from functools import partial
from math import gcd

from tilewright.counting import ceil_div, round_up
from tilewright.hardware.aie.devices import Device
from tilewright.ir import DType, Graph, Node, ops
from tilewright.ir.ops import Reduction
from tilewright.targets.aie.families.common.planes import (
    Image,
    Patch,
    PatchSplit,
    patch_splits,
    place_bytes,
    pooling_fill,
    power_of_two_within,
    routable,
    whole_patch,
)
from tilewright.targets.aie.model.layer import (
    BUFFER_GRAIN,
    CHANNEL_GRAIN,
    LOOP_CYCLES,
    START_CYCLES,
    Kernel,
    Layer,
    Read,
    Split,
    Work,
    Write,
    shares,
)

OPS = (ops.Pool,)

_TYPES = (DType.I8, DType.U8, DType.I16, DType.U16, DType.I32, DType.BF16, DType.F32)
_VECTOR_BYTES = 64
_UNROLLED_TAPS = 9
"""The common windows, up to 3 x 3, are straight-line code."""


def claim(node: Node, graph: Graph, device: Device) -> Layer | None:
    op = node.op
    assert isinstance(op, ops.Pool)
    if op.kind not in (Reduction.MAX, Reduction.MIN) or node.dtype not in _TYPES:
        return None
    return Pooling(node, Image.of(node, op.window), op.kind is Reduction.MAX, device)


class Pooling(Layer):
    kind = "pool"
    header = "pool.h"

    def __init__(self, node: Node, image: Image, greatest: bool, device: Device) -> None:
        super().__init__([node], node.inputs, device)
        self._image, self._greatest = image, greatest
        self._width = round_up(node.shape[-1], CHANNEL_GRAIN)
        self._pixel = CHANNEL_GRAIN * node.dtype.itemsize

    @property
    def geometry(self) -> Hashable:
        return self.kind, self._image, self.inputs[0].shape, self.precision

    @property
    def _is_unrolled(self) -> bool:
        return self._image.taps <= _UNROLLED_TAPS

    def splits(self, tiles: int) -> Iterable[Split]:
        return routable(self._splits(tiles), self.device)

    def _splits(self, tiles: int) -> Iterator[PatchSplit]:
        row = power_of_two_within(self._image.across.results * self._pixel)
        run = max(BUFFER_GRAIN, min(row, _VECTOR_BYTES)) // self._pixel
        for chains, width in shares(self._width, CHANNEL_GRAIN, tiles):
            common = gcd(width, self._width) // CHANNEL_GRAIN
            whole = whole_patch(self._image, run, self._pixel, common % 2 == 1)
            split = partial(self._split, chains, width)
            yield from patch_splits(whole, common * self._pixel, tiles // chains, self.device, split)

    def _split(self, chains: int, width: int, patch: Patch) -> PatchSplit:
        planes = width // CHANNEL_GRAIN
        return PatchSplit(
            copies=patch.copies,
            chains=chains,
            firings=patch.firings,
            reads=(patch.read_bytes(planes),),
            writes=(planes * patch.results * self._pixel,),
            resident=place_bytes() + patch.frame_bytes(planes),
            code=patch.code_bytes(2 * self._tap_size(patch), 8, is_unrolled=self._is_unrolled),
            patch=patch,
            width=width,
        )

    def _tap_size(self, patch: Patch) -> int:
        """The loads or the shuffles that bring one vector of pixels, whichever are more."""
        stride = self._image.across.stride
        loads = ceil_div(patch.run * self._pixel * stride, self.device.load_bytes) + 1
        return max(loads, 2 * stride if stride <= 2 else 2 * patch.run)

    def work(self, split: Split) -> Work:
        assert isinstance(split, PatchSplit)
        patch, planes = split.patch, split.width // CHANNEL_GRAIN
        runs, taps = planes * patch.runs, self._image.taps
        return patch.frame_work(planes, self.device) | {
            "pool: start": START_CYCLES,
            "pool: planes": planes * LOOP_CYCLES,
            f"pool: {self.output.dtype.value} taps": runs * taps * self._tap_size(patch),
            f"pool: {self.output.dtype.value} shuffles": runs * taps * (self._image.across.stride - 1) * 2,
            "pool: stores": runs,
            "pool: runs that end a ragged row": planes
            * patch.rows.size
            * LOOP_CYCLES
            * bool(patch.columns.size % patch.run),
            "pool: loads": runs * taps * ceil_div(patch.run * self._pixel, self.device.load_bytes),
            "pool: depth of planes": planes * taps,
            "pool: merged stores": 4 * runs * bool(patch.columns.size % patch.run),
            "pool: loops": runs * LOOP_CYCLES * (not self._is_unrolled),
        }

    def kernel(self, split: Split, copy: int, chain: int, position: int) -> Kernel:
        assert isinstance(split, PatchSplit)
        (x,), patch, first = self.inputs, split.patch, chain * split.width
        planes = min(split.width, self._width - first) // CHANNEL_GRAIN
        arguments = (
            Read(x, patch.read(x.shape, copy, first, planes, CHANNEL_GRAIN)),
            *patch.arguments(copy, planes, pooling_fill(x.dtype, self._greatest)),
            Write(patch.write(self.output.shape, copy, first, planes, CHANNEL_GRAIN)),
        )
        own = {"kChannels": CHANNEL_GRAIN, "kGreatest": self._greatest, "kUnrolled": self._is_unrolled}
        return Kernel("pool", {**patch.parameters(planes), **own}, arguments)
