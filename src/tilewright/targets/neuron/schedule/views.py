"""Buffers, and strided views of them.

Every buffer is a matrix. In HBM it is row-major; in SBUF its rows lie across the partitions.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import NamedTuple

from tilewright.counting import ceil_div
from tilewright.ir import DType, Loop, Node, Shape

_NARROWED = {DType.BOOL: DType.U8, DType.I64: DType.I32, DType.F64: DType.F32}


def on_device(dtype: DType) -> DType:
    """The type that holds these elements on a NeuronCore, which has nothing wider than 32 bits."""
    return _NARROWED.get(dtype, dtype)


class Role(Enum):
    INPUT = auto()
    OUTPUT = auto()
    STATE = auto()
    CONSTANT = auto()
    ACTIVATION = auto()


@dataclass(frozen=True, eq=False)
class Buffer:
    label: str
    """The user's name for it, which may be any text."""
    rows: int
    columns: int
    dtype: DType
    role: Role = Role.ACTIVATION
    may_be_infinite: bool = False
    data: Node | None = field(default=None, repr=False)
    """A constant's elements in row-major order, in any shape."""
    is_private: bool = False
    """Whether each core has one of its own."""

    @property
    def loop(self) -> Loop | None:
        """For a constant that is another in each iteration."""
        return self.data.op.varies_with() if self.data else None

    @property
    def nbytes(self) -> int:
        return self.rows * self.columns * self.dtype.itemsize

    def partition_bytes(self, height: int) -> int:
        """What it takes of each SBUF partition, when folded into tiles of `height` rows."""
        return ceil_div(self.rows, height) * self.columns * self.dtype.itemsize


@dataclass(frozen=True)
class Layout:
    """Which axes of a tensor count its matrix's rows and which its columns, outermost first."""

    rows: Shape
    columns: Shape

    @staticmethod
    def with_rows(rows: Iterable[int], rank: int) -> "Layout":
        chosen = tuple(rows)
        return Layout(chosen, tuple(axis for axis in range(rank) if axis not in chosen))

    def matrix(self, shape: Shape) -> tuple[int, int]:
        return math.prod(shape[axis] for axis in self.rows), math.prod(shape[axis] for axis in self.columns)

    def view(self, buffer: Buffer, shape: Shape) -> "View":
        strides = [0] * len(shape)
        stride = 1
        for axis in reversed(self.rows + self.columns):
            strides[axis] = stride if shape[axis] > 1 else 0
            stride *= shape[axis]
        return View(buffer, shape, tuple(strides))


class Stepping(NamedTuple):
    """How a view moves from one iteration of a loop to the next."""

    stride: int
    steps: int


@dataclass(frozen=True)
class View:
    """Strides and offset count elements. An axis of size 1 has stride 0."""

    buffer: Buffer
    shape: Shape
    strides: Shape
    offset: int = 0
    stepping: Stepping | None = None

    @property
    def elements(self) -> int:
        """How many different elements it shows."""
        return math.prod(size for size, stride in zip(self.shape, self.strides, strict=True) if stride)

    @property
    def layout(self) -> Layout:
        moving = sorted(
            (a for a, stride in enumerate(self.strides) if stride), key=lambda a: -self.strides[a]
        )
        rows = tuple(axis for axis in moving if self.strides[axis] >= self.buffer.columns)
        still = tuple(axis for axis, stride in enumerate(self.strides) if not stride)
        return Layout(rows, still + tuple(moving[len(rows) :]))

    def transposed(self, order: Sequence[int]) -> "View":
        shape, strides = tuple(self.shape[a] for a in order), tuple(self.strides[a] for a in order)
        return replace(self, shape=shape, strides=strides)

    def sliced(self, starts: Sequence[int], steps: Sequence[int], shape: Shape) -> "View":
        offset = self.offset + sum(start * stride for start, stride in zip(starts, self.strides, strict=True))
        strides = (s * step if n > 1 else 0 for s, step, n in zip(self.strides, steps, shape, strict=True))
        return replace(self, shape=shape, strides=tuple(strides), offset=offset)

    def step(self) -> "View":
        """The one index of axis 0 that an iteration of a loop takes."""
        stepping = Stepping(self.strides[0], self.shape[0]) if self.strides[0] else None
        return View(self.buffer, self.shape[1:], self.strides[1:], self.offset, stepping)

    def is_whole(self, layout: Layout) -> bool:
        """Whether it is all of its buffer, in just this layout."""
        matrix = self.buffer.rows, self.buffer.columns
        return matrix == layout.matrix(self.shape) and self == layout.view(self.buffer, self.shape)

    def broadcast(self, shape: Shape) -> "View":
        return replace(self, shape=shape, strides=(0,) * (len(shape) - len(self.shape)) + self.strides)

    def reshaped(self, shape: Shape) -> "View | None":
        """None if strides cannot express it, so that the elements must be copied."""
        runs: list[tuple[int, int]] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if runs and runs[-1][1] == size * stride and size > 1:
                runs[-1] = (runs[-1][0] * size, stride)
            elif size > 1:
                runs.append((size, stride))
        strides = []
        for size in reversed(shape):
            if size == 1:
                strides.append(0)
                continue
            length, stride = runs.pop()
            if length % size:
                return None
            strides.append(stride)
            if length > size:
                runs.append((length // size, stride * size))
        return replace(self, shape=shape, strides=tuple(reversed(strides)))
