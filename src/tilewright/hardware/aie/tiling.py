"""ADF's tiling parameters: the order in which a DMA walks a buffer."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import NDArray

PADDING = -1
"""Stands in `element_order` for a zero that the DMA makes up."""


@dataclass(frozen=True)
class Traversal:
    """One loop over tiles: `wrap` steps of `stride` elements along `dimension`."""

    dimension: int
    stride: int
    wrap: int


@dataclass(frozen=True)
class Tiling:
    """The fields of `adf::tiling_parameters`, in elements. Dimension 0 and traversal 0 run fastest."""

    buffer_dimension: tuple[int, ...]
    tiling_dimension: tuple[int, ...]
    offset: tuple[int, ...] = ()
    """Left out, it is all zeros."""
    tile_traversal: tuple[Traversal, ...] = ()
    repetition: int = 1
    boundary_dimension: tuple[int, ...] = ()
    """Where the data ends and zeros begin, if that is not at the end of the buffer."""

    def __post_init__(self) -> None:
        if not self.offset:
            object.__setattr__(self, "offset", (0,) * len(self.buffer_dimension))

    @classmethod
    def linear(cls, elements: int) -> "Tiling":
        return cls((elements,), (elements,))

    @property
    def bounds(self) -> tuple[int, ...]:
        return self.boundary_dimension or self.buffer_dimension

    @property
    def pitches(self) -> tuple[int, ...]:
        """The distance in elements between neighbours along each dimension."""
        return tuple(prod(self.buffer_dimension[:axis]) for axis in range(len(self.buffer_dimension)))

    @property
    def volume(self) -> int:
        """The elements on the stream, padding and repetitions included."""
        return prod(self.tiling_dimension) * prod(loop.wrap for loop in self.tile_traversal) * self.repetition

    @property
    def contiguous(self) -> int:
        """The elements that it moves before its address jumps."""
        loops = [*zip(self.pitches, self.tiling_dimension, strict=False)]
        loops += [(loop.stride * self.pitches[loop.dimension], loop.wrap) for loop in self.tile_traversal]
        length = 1
        for step, wrap in loops:
            if wrap > 1 and step != length:
                break
            length *= wrap
        return length

    @property
    def is_padded(self) -> bool:
        for axis, bound in enumerate(self.bounds):
            low, high = self.offset[axis], self.offset[axis] + self.tiling_dimension[axis]
            for loop in self.tile_traversal:
                if loop.dimension == axis:
                    reach = loop.stride * (loop.wrap - 1)
                    low, high = low + min(reach, 0), high + max(reach, 0)
            if low < 0 or high > bound:
                return True
        return False

    def origins(self) -> NDArray[np.int64]:
        """The first coordinate of each tile of one repetition, a row per tile."""
        origins = np.array([self.offset], dtype=np.int64)
        for loop in self.tile_traversal:
            steps = np.zeros((loop.wrap, 1, len(self.offset)), dtype=np.int64)
            steps[:, 0, loop.dimension] = np.arange(loop.wrap) * loop.stride
            origins = (steps + origins).reshape(-1, len(self.offset))
        return origins

    def element_order(self) -> NDArray[np.int64]:
        """For each element on the stream, its index in the buffer or PADDING."""
        origins = self.origins()
        index = np.zeros((len(origins), 1), dtype=np.int64)
        inside = np.ones((len(origins), 1), dtype=np.bool_)
        for axis, (extent, pitch) in enumerate(zip(self.tiling_dimension, self.pitches, strict=True)):
            along = (origins[:, axis, None] + np.arange(extent))[:, :, None]
            index = (along * pitch + index[:, None, :]).reshape(len(origins), -1)
            inside = ((along >= 0) & (along < self.bounds[axis]) & inside[:, None, :]).reshape(
                len(origins), -1
            )
        return np.tile(np.where(inside, index, PADDING).ravel(), self.repetition)


def volume(tilings: Sequence[Tiling], elements: int) -> int:
    """What a port moves per use of its buffer of `elements`. With no tilings, the buffer as it lies."""
    return sum(tiling.volume for tiling in tilings) if tilings else elements


def element_order(tilings: Sequence[Tiling], elements: int) -> NDArray[np.int64]:
    return np.concatenate([tiling.element_order() for tiling in tilings or [Tiling.linear(elements)]])
