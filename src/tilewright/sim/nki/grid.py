"""Views that address a tensor by tile, or by block of tiles."""

import builtins
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from tilewright.counting import ceil_div
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.layout import Shape, whole_number
from tilewright.sim.nki.memory import MemoryRegion
from tilewright.sim.nki.registers import Register
from tilewright.sim.nki.tensor import NkiTensor
from tilewright.sim.nki.view import View

_Walk = list[tuple[int, int]]
"""Sizes and strides, outermost first."""


@dataclass(frozen=True)
class Axis:
    """What a grid selects along one axis of its source. A cell is a tile or, in a grid of blocks, a block."""

    extent: int
    """Elements; only the last cell may be partial."""
    tile: int
    stride: int
    tile_stride: int
    group: int = 1
    """Tiles in a cell."""
    step: int = 1
    """It takes every so many of the source's cells."""
    consumed: bool = False
    """An integer index has picked one cell."""

    @property
    def cell(self) -> int:
        return self.tile * self.group

    @property
    def count(self) -> int:
        return ceil_div(self.extent, self.cell)

    @property
    def cell_stride(self) -> int:
        return self.tile_stride * self.group * self.step

    def taking(self, cells: range) -> "Axis":
        last = min(self.cell, self.extent - cells[-1] * self.cell)
        step = self.step * cells.step if len(cells) > 1 else 1
        return replace(self, extent=(len(cells) - 1) * self.cell + last, step=step)

    def walk(self, tiles_apart: bool = False) -> _Walk | None:
        """None if the elements are not evenly spaced. With `tiles_apart`, the last size is one tile's."""
        if self.step > 1:
            inner = replace(self, extent=self.cell, step=1).walk(tiles_apart)
            return None if self.extent % self.cell or not inner else [(self.count, self.cell_stride), *inner]
        if self.extent <= self.tile or (self.tile_stride == self.tile * self.stride and not tiles_apart):
            return [(self.extent, self.stride)]
        tiles, rest = divmod(self.extent, self.tile)
        return None if rest else [(tiles, self.tile_stride), (self.tile, self.stride)]


@dataclass(frozen=True, eq=False, repr=False)
class NkiGrid:
    origin: NkiTensor
    """A view that starts at the first selected element."""
    batch: tuple[Axis, ...]
    """The leading axes that are not tiled, and so have tiles of one element."""
    tiled: tuple[Axis, ...]

    @property
    def shape(self) -> Shape:
        return tuple(axis.count for axis in self._open)

    @property
    def tile_shape(self) -> Shape:
        return tuple(axis.tile for axis in self.tiled)

    @property
    def element_shape(self) -> Shape:
        return tuple(axis.extent for axis in (*self.batch, *self.tiled))

    @property
    def index_step_elements(self) -> Shape:
        return tuple(axis.cell * axis.step for axis in self._open)

    @property
    def dtype(self) -> str:
        return self.origin.dtype

    @property
    def buffer(self) -> MemoryRegion:
        return self.origin.buffer

    @property
    def is_remainder(self) -> bool:
        return any(axis.extent % axis.tile for axis in self.tiled)

    @property
    def is_data_representable(self) -> bool:
        return self._walk() is not None

    @property
    def data(self) -> NkiTensor:
        """The selection as one tensor: the rows of a tile first, then which tile, then the other axes.

        That is how tiles lie on chip, so one DMA moves each tile of a grid in HBM to its counterpart.
        """
        walk = self._walk()
        if walk is None:
            raise KernelError(
                f"no one access pattern covers {self!r}",
                "Index or slice it into parts whose tiles are equally tall and lie in the same partitions.",
            )
        shape, strides = zip(*walk, strict=True)
        at = self.origin
        return NkiTensor(at.storage, at.kind, shape, strides, at.offset, at.indirection)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(element_shape={self.element_shape}, tile_shape={self.tile_shape})"

    def __iter__(self) -> Iterator[Self]:
        raise KernelError("a grid cannot be iterated", "Index it in a loop over range(grid.shape[0]).")

    def __getitem__(self, key: Any) -> Self:
        axes, origin = [*self.batch, *self.tiled], self.origin
        places = [place for place, axis in enumerate(axes) if not axis.consumed]
        for place, item in zip(places, self._indices(key), strict=True):
            origin, axes[place] = _indexed(origin, axes[place], item)
        batch = tuple(axis for axis in axes[: len(self.batch)] if not axis.consumed)
        return type(self)(origin, batch, tuple(axes[len(self.batch) :]))

    @property
    def _open(self) -> list[Axis]:
        return [axis for axis in (*self.batch, *self.tiled) if not axis.consumed]

    def _indices(self, key: Any) -> Sequence[Any]:
        items = key if type(key) is tuple else (key,)
        given = [item for item in items if item is not ...]
        missing = len(self._open) - len(given)
        if missing < 0 or len(items) - len(given) > 1:
            raise KernelError(f"{len(given)} indices are too many for a grid of shape {self.shape}")
        gap = next((place for place, item in enumerate(items) if item is ...), len(items))
        return [*given[:gap], *[builtins.slice(None)] * missing, *given[gap:]]

    def _walk(self) -> _Walk | None:
        rows = self.tiled[0].walk(tiles_apart=True)
        others = [axis.walk() for axis in (*self.batch, *self.tiled[1:])]
        if rows is None or None in others:
            return None
        walks = [walk or [] for walk in others]
        walks.insert(len(self.batch), rows[:-1])
        if any(_crosses_partitions(self.origin, stride) for _, stride in rows[:-1]):
            return None
        return [rows[-1], *(pair for walk in walks for pair in walk)]


class NkiTileGrid(NkiGrid):
    """A grid whose coordinates count tiles."""


class NkiBlockGrid(NkiGrid):
    """A grid whose coordinates count blocks of tiles."""

    @property
    def block_shape(self) -> Shape:
        return tuple(axis.group for axis in self.tiled)


def _crosses_partitions(view: View, stride: int) -> bool:
    return view.storage.on_chip and stride * view.kind.size >= view.storage.row_bytes


def _indexed(origin: NkiTensor, axis: Axis, item: Any) -> tuple[NkiTensor, Axis]:
    offset, indirection = origin.offset, origin.indirection
    if isinstance(item, Register | View):
        if axis.count > 1 and axis.extent % axis.cell:
            raise KernelError("a run-time index cannot choose among unequal tiles", "Slice off the last.")
        across = _crosses_partitions(origin, axis.cell_stride)
        indirection, cells = origin.run_time_index(item, axis.cell_stride, across), range(1)
    else:
        cells = _cells(item, axis.count)
        offset += cells[0] * axis.cell_stride
    moved = NkiTensor(origin.storage, origin.kind, origin.shape, origin.strides, offset, indirection)
    return moved, replace(axis.taking(cells), consumed=type(item) is not builtins.slice)


def _cells(item: Any, count: int) -> range:
    if type(item) is builtins.slice:
        cells = range(count)[item]
    else:
        index = whole_number(item, "an index")
        cells = range(index % count, index % count + 1) if -count <= index < count else range(0)
    if not cells or cells.step < 1:
        raise KernelError(f"{item} selects nothing, or runs backwards, among {count} tiles or blocks")
    return cells
