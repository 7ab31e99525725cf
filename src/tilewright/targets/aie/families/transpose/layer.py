"""Transposes that move the last axis. A DMA moves whole 32-bit words, so narrower elements need a kernel."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from math import prod

from tilewright.counting import ceil_div, round_up
from tilewright.hardware.aie.devices import Device
from tilewright.ir import DType, Graph, Node, Shape, ops
from tilewright.targets.aie.families.common.boxes import Cuts, box_cuts, box_pattern, corner
from tilewright.targets.aie.model.access import Loop
from tilewright.targets.aie.model.layer import (
    BUFFER_GRAIN,
    C_TYPES,
    CHANNEL_GRAIN,
    LOOP_CYCLES,
    START_CYCLES,
    Kernel,
    Layer,
    Read,
    Split,
    TemplateArgument,
    Work,
    Write,
)

OPS = (ops.Transpose,)

_BITS = {1: DType.I8, 2: DType.I16, 4: DType.I32}
_BLOCK_SIZES = {1: 30, 2: 14, 4: 6}
"""The instructions for a square block, by the bytes of an element."""


def claim(node: Node, graph: Graph, device: Device) -> Layer | None:
    assert isinstance(node.op, ops.Transpose)
    if node.op.order[-1] == node.rank - 1 or node.dtype not in C_TYPES:
        return None
    return Transposition(node, node.op.order, device)


@dataclass(frozen=True, kw_only=True)
class TransposeSplit(Split):
    cuts: Cuts


class Transposition(Layer):
    kind = "transpose"
    header = "transpose.h"

    def __init__(self, node: Node, order: Shape, device: Device) -> None:
        super().__init__([node], node.inputs, device)
        self._order, self._itemsize = order, node.dtype.itemsize
        self._side = BUFFER_GRAIN // self._itemsize
        self._unit = max(self._side, CHANNEL_GRAIN)
        self._swapped = order.index(node.rank - 1), node.rank - 1
        """The result's axes that are last in the input and in the result."""

    @property
    def geometry(self) -> Hashable:
        return self.kind, self.output.shape, self._order, self.precision

    def splits(self, tiles: int) -> Iterator[Split]:
        shape = self.output.shape
        units = tuple(self._unit if axis in self._swapped else 1 for axis in range(len(shape)))

        def size_of(sizes: Shape) -> int:
            return sum(map(prod, self._buffers(sizes))) * self._itemsize

        for cuts in box_cuts(shape, units, [True] * len(shape), tiles, size_of):
            sizes = tuple(cut.size for cut in cuts)
            taken, made = self._buffers(sizes)
            yield TransposeSplit(
                copies=prod(cut.copies for cut in cuts),
                firings=prod(cut.steps for cut in cuts),
                reads=(prod(taken) * self._itemsize,),
                writes=(prod(made) * self._itemsize,),
                cuts=cuts,
            )

    def work(self, split: Split) -> Work:
        assert isinstance(split, TransposeSplit)
        sizes = tuple(cut.size for cut in split.cuts)
        made, columns = self._buffers(sizes)[1], sizes[self._swapped[0]]
        blocks = prod(made) // columns // self._side * ceil_div(columns, self._side)
        return {
            "transpose: start": START_CYCLES,
            f"transpose: {8 * self._itemsize}-bit blocks": blocks * _BLOCK_SIZES[self._itemsize],
            "transpose: loops": blocks * self._side / made[-1] * LOOP_CYCLES / 2,
        }

    def kernel(self, split: Split, copy: int, chain: int, position: int) -> Kernel:
        assert isinstance(split, TransposeSplit)
        (x,), order, (columns, rows) = self.inputs, self._order, self._swapped
        sizes, start = tuple(cut.size for cut in split.cuts), corner(split.cuts, copy)
        taken, made = self._buffers(sizes)
        firings = [Loop(axis, cut.size, cut.steps) for axis, cut in enumerate(split.cuts)]
        others = [axis for axis, size in enumerate(sizes) if size > 1 and axis not in self._swapped]
        parameters: dict[str, TemplateArgument] = {
            "Bits": _BITS[self._itemsize],
            "kRows": sizes[rows],
            "kColumns": sizes[columns],
            "kResultWidth": made[-1],
            "kRowStep": prod(taken[order[rows] + 1 :]),
            "kColumnStep": prod(made[columns + 1 :]),
            "kMatrices": prod(sizes[axis] for axis in others),
            "kAxes": len(others),
            "kCounts": tuple(sizes[axis] for axis in others),
            "kSteps": tuple(prod(taken[order[axis] + 1 :]) for axis in others),
            "kResultSteps": tuple(prod(made[axis + 1 :]) for axis in others),
        }
        below = [loop._replace(axis=order[loop.axis]) for loop in firings]
        read = Read(x, box_pattern(x.shape, self._in_input(start), below, taken))
        return Kernel(
            "transpose", parameters, (read, Write(box_pattern(self.output.shape, start, firings, made)))
        )

    def _in_input(self, values: Shape) -> Shape:
        return tuple(values[self._order.index(axis)] for axis in range(len(values)))

    def _buffers(self, sizes: Shape) -> tuple[Shape, Shape]:
        """The shapes of a firing's input and result."""
        taken = self._in_input(sizes)
        return (*taken[:-1], round_up(taken[-1], self._side)), (*sizes[:-1], round_up(sizes[-1], self._unit))
