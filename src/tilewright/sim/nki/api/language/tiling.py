"""Making grids of tiles and blocks, over a tensor or with memory of their own."""

import math
from dataclasses import replace
from typing import Any

from tilewright.counting import ceil_div
from tilewright.sim.nki import layout, operands
from tilewright.sim.nki.api.isa.dma import TRANSPOSE_AXES
from tilewright.sim.nki.api.language.creation import is_on_chip, ndarray, psum, sbuf
from tilewright.sim.nki.core import current
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.grid import Axis, NkiBlockGrid, NkiGrid, NkiTileGrid
from tilewright.sim.nki.layout import Shape
from tilewright.sim.nki.tensor import NkiTensor

Source = NkiTensor | NkiGrid


def tiles(source: Source, tile_shape: Shape | None = None) -> NkiTileGrid:
    """A tensor in tiles, a grid in other tiles, or the tiles inside blocks."""
    if not isinstance(source, NkiGrid):
        return _over(operands.tensor(source, "source"), _sizes(tile_shape, "tile_shape"))
    if isinstance(source, NkiTileGrid) and tile_shape is None:
        return source
    sizes = source.tile_shape if tile_shape is None else _sizes(tile_shape, "tile_shape", len(source.tiled))
    return NkiTileGrid(source.origin, source.batch, tuple(map(_retiled, source.tiled, sizes)))


def blocks(source: Source, tile_shape: Shape | None = None, *, block_shape: Shape) -> NkiBlockGrid:
    """`block_shape` counts tiles."""
    grid = tiles(source, tile_shape)
    groups = _sizes(block_shape, "block_shape", len(grid.tiled))
    grouped = (
        replace(axis, group=group, tile_stride=axis.cell_stride, step=1, consumed=False)
        for axis, group in zip(grid.tiled, groups, strict=True)
    )
    return NkiBlockGrid(grid.origin, grid.batch, tuple(grouped))


def alloc_tiles(
    tile_shape: Shape, element_shape: Shape, buffer: Any, dtype: Any, address: Any = None, name: str = ""
) -> NkiTileGrid:
    """On chip, every tile starts at the first partition, and the rows of tiles lie side by side."""
    tile, extents = _sizes(tile_shape, "tile_shape"), _sizes(element_shape, "element_shape")
    leading = _leading(extents, tile)
    if not is_on_chip(buffer):
        return _over(ndarray(extents, dtype, buffer, name, address), tile)
    counts = [ceil_div(extent, size) for extent, size in zip(extents[leading:], tile, strict=True)]
    # Whole tiles are reserved, so that each starts on a PSUM bank if the first does.
    widths = [count * size for count, size in zip(counts[1:], tile[1:], strict=True)]
    free = (*extents[:leading], counts[0], *widths)
    if math.prod(extents[:leading]) * math.prod(counts) == 1:
        free = (*free[: leading + 1], *extents[leading + 1 :])
    held = ndarray((min(tile[0], extents[leading]), math.prod(free)), dtype, buffer, name, address)
    strides = layout.row_major(free)
    rows = Axis(extents[leading], tile[0], math.prod(free), strides[leading])
    columns = map(_dense, extents[leading + 1 :], tile[1:], strides[leading + 1 :])
    return NkiTileGrid(held, tuple(map(_dense, extents, [1] * leading, strides)), (rows, *columns))


def alloc_blocks(
    tile_shape: Shape,
    block_shape: Shape,
    element_shape: Shape,
    buffer: Any,
    dtype: Any,
    address: Any = None,
    name: str = "",
) -> NkiBlockGrid:
    return blocks(
        alloc_tiles(tile_shape, element_shape, buffer, dtype, address, name), block_shape=block_shape
    )


def empty_like(
    x: Source,
    dtype: Any = None,
    buffer: Any = None,
    name: str = "",
    transpose_axes: Shape | None = None,
    address: Any = None,
) -> Any:
    """A new tensor or grid of the same geometry or, with `transpose_axes`, of the transposed one."""
    if transpose_axes is not None or address is not None:
        current().needs_release("0.7", "transpose_axes or address")
    if not isinstance(x, NkiGrid):
        shape = operands.tensor(x, "x").shape
        order = _order(transpose_axes, shape, buffer or x.buffer)
        return ndarray([shape[axis] for axis in order], dtype or x.dtype, buffer or x.buffer, name, address)
    order = _order(transpose_axes, x.element_shape[len(x.batch) :], buffer or x.buffer)
    axes = [x.tiled[axis] for axis in order]
    extents = tuple(axis.extent for axis in (*x.batch, *axes))
    new = alloc_tiles(
        tuple(axis.tile for axis in axes), extents, buffer or x.buffer, dtype or x.dtype, address, name
    )
    alike = (replace(own, group=a.group, consumed=a.consumed) for own, a in zip(new.tiled, axes, strict=True))
    return type(x)(new.origin, new.batch, tuple(alike))


class NkiStreamBuffers:
    """Slots on chip that the steps along one axis of a view take in turn."""

    def __init__(self, view: Source, dim: int, slots: list[Source], order: Shape | None) -> None:
        self._view, self._dim, self._slots, self._order = view, dim, slots, order

    @property
    def num_slots(self) -> int:
        return len(self._slots)

    def __getitem__(self, step: int) -> Source:
        if type(step) is not int or not 0 <= step < self._view.shape[self._dim]:
            raise KernelError(
                f"{step!r} is not a step of this stream",
                f"Give a Python integer from 0 to {self._view.shape[self._dim] - 1}.",
            )
        slot, part = self._slots[step % self.num_slots], _step_of(self._view, self._dim, step)
        if not (isinstance(slot, NkiGrid) and isinstance(part, NkiGrid)):
            return slot
        extents = [part.tiled[axis].extent for axis in self._order or range(len(part.tiled))]
        clamped = (replace(axis, extent=extent) for axis, extent in zip(slot.tiled, extents, strict=True))
        return replace(slot, tiled=tuple(clamped))


def alloc_stream_buffers(
    view: Source,
    *,
    buffer: Any,
    dim: int,
    num_slots: int = 2,
    dtype: Any = None,
    transpose_axes: Shape | None = None,
    address: Any = None,
    name: str = "",
) -> NkiStreamBuffers:
    if not is_on_chip(buffer) or num_slots < 1 or not 0 <= dim < len(view.shape):
        raise KernelError(
            f"a stream along axis {dim} of {view.shape} cannot have {num_slots} slots in {buffer}",
            "Give one of the view's axes, and at least one slot in SBUF or PSUM.",
        )
    slots, unit = [], current().device.psum_bank_bytes if buffer is psum else 1
    for number in range(num_slots):
        label = name and f"{name}_{number}"
        slots.append(
            slot := empty_like(_step_of(view, dim, 0), dtype, buffer, label, transpose_axes, address)
        )
        if address is not None:
            size = (slot.origin if isinstance(slot, NkiGrid) else slot).storage.row_bytes
            address = (address[0], address[1] + ceil_div(size, unit) * unit)
    return NkiStreamBuffers(view, dim, slots, transpose_axes)


def _step_of(view: Source, dim: int, step: int) -> Source:
    return view[(slice(None),) * dim + (step,)]


def _over(tensor: NkiTensor, tile: Shape) -> NkiTileGrid:
    leading, core = _leading(tensor.shape, tile), current()
    if tensor.is_indirect() or (leading and tensor.storage.on_chip):
        raise KernelError(
            f"{tensor!r} cannot be cut into tiles of {tile}",
            "It must have no run-time index and, on chip, as many axes as the tiles.",
        )
    if tensor.storage.on_chip and tensor.storage.partitions > core.device.partitions:
        # AWS's examples tile such a tensor. No instruction can use it, so its grids share a folded one.
        key = (tensor.storage.buffer, tensor.offset, tensor.shape, tensor.dtype)
        if key not in core.folded:
            core.folded[key] = alloc_tiles(tile, tensor.shape, tensor.buffer, tensor.dtype)
        return tiles(core.folded[key], tile)
    axes = tuple(map(_dense, tensor.shape, (1,) * leading + tile, tensor.strides))
    return NkiTileGrid(tensor, axes[:leading], axes[leading:])


def _dense(extent: int, tile: int, stride: int) -> Axis:
    return Axis(extent, tile, stride, tile * stride)


def _retiled(axis: Axis, tile: int) -> Axis:
    if tile == axis.tile and 1 in (axis.step, axis.group):
        return replace(axis, group=1, consumed=False)
    walk = axis.walk()
    if walk is None or len(walk) > 1:
        raise KernelError(
            f"elements that lie apart cannot be regrouped in tiles of {tile}",
            "Select one tile or block first.",
        )
    return _dense(axis.extent, tile, axis.stride)


def _sizes(shape: Any, role: str, count: int | None = None) -> Shape:
    fits = type(shape) is tuple and len(shape) >= 2 and len(shape) == (count or len(shape))
    if not fits or not all(type(size) is int and size > 0 for size in shape):
        raise KernelError(
            f"{role} is {shape!r}", f"Give a tuple of {count or '2 or more'} positive integers."
        )
    return tuple(shape)


def _leading(extents: Shape, tile: Shape) -> int:
    if len(tile) > len(extents):
        raise KernelError(f"the tile_shape {tile} has more axes than {extents}")
    return len(extents) - len(tile)


def _order(transpose_axes: object, extents: Shape, buffer: object) -> Shape:
    if transpose_axes is None:
        return tuple(range(len(extents)))
    order = TRANSPOSE_AXES.get(len(extents), ())
    if transpose_axes != order or buffer is not sbuf or extents[-1] > current().device.partitions:
        raise KernelError(
            f"a DMA cannot transpose {extents} as {transpose_axes} into {buffer}",
            "The orders are (1, 0), (2, 1, 0) and (3, 1, 2, 0), into SBUF, with a last size of at most 128.",
        )
    return order
