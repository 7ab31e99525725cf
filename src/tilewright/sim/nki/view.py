"""Where a tensor's elements lie in its storage: the side of a tensor that kernels do not see."""

import math
from typing import NamedTuple, Self

import numpy as np

from tilewright.hardware.neuron.timing.trace import Box, Region
from tilewright.sim.nki import layout
from tilewright.sim.nki.dtypes import Array, ElementType
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.layout import Shape
from tilewright.sim.nki.memory import Storage
from tilewright.sim.nki.objects import NKIObject
from tilewright.sim.nki.registers import Register


class Indirection(NamedTuple):
    """A run-time index: each unit of it moves the view by `step_bytes`."""

    source: "View | Register"
    step_bytes: int
    per_row: bool
    """The source holds one index for each position on the view's first axis."""


class View(NKIObject):
    """`offset` and `strides` count elements through the storage as if its partitions lay end to end."""

    __slots__ = ("_array", "_region", "indirection", "kind", "offset", "shape", "storage", "strides")

    def __init__(
        self,
        storage: Storage,
        kind: ElementType,
        shape: Shape,
        strides: Shape,
        offset: int = 0,
        indirection: Indirection | None = None,
    ) -> None:
        self.storage = storage
        self.kind = kind
        self.shape = shape
        self.strides = strides
        self.offset = offset
        self.indirection = indirection
        self._array: Array | None = None
        self._region: Region | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def free_size(self) -> int:
        shape = self.shape
        return shape[1] if len(shape) == 2 else math.prod(shape[1:])

    @property
    def start_partition(self) -> int:
        return self.storage.first_partition + self.offset * self.kind.size // self.storage.row_bytes

    def region(self) -> Region:
        if self._region is None:
            if 0 in self.shape:
                raise KernelError(
                    f"a view of shape {self.shape} is empty", "Skip the instruction when it has no work."
                )
            storage, box = self.storage, self._box()
            if not (
                storage.first_partition <= box[0] < box[1] <= storage.first_partition + storage.partitions
                and storage.address <= box[2] < box[3] <= storage.address + storage.row_bytes
            ):
                raise self._outside_error()
            self._region = storage.space.region(box)
        return self._region

    def _outside_error(self) -> KernelError:
        pattern = [list(pair) for pair in zip(self.strides, self.shape, strict=True)]
        row = self.storage.row_bytes // self.kind.size
        held = f"{self.storage.partitions} partitions of {row}" if self.storage.on_chip else row
        return KernelError(
            f"the pattern {pattern} at offset {self.offset} reaches outside a tensor of {held} elements",
            "Correct the offset or the counts.",
        )

    def _box(self) -> Box:
        storage, shape, strides, size = self.storage, self.shape, self.strides, self.kind.size
        if self.indirection is not None:
            first, count = (self.start_partition, shape[0]) if storage.on_chip else (0, 1)
            last = first + (count - 1) * (strides[0] * size // storage.row_bytes)
            return first, last + 1, storage.address, storage.address + storage.row_bytes, 0, 0
        start = self.offset * size
        if not storage.on_chip:
            if len(shape) == 2 and strides[1] == 1 and strides[0] >= shape[1]:
                pitch, width = strides[0] * size, shape[1] * size
                return 0, 1, start, start + (shape[0] - 1) * pitch + width, pitch, width
            low, high, pitch, width = layout.runs(shape, strides)
            return 0, 1, start + low * size, start + high * size, pitch * size, width * size
        first, start = divmod(start, storage.row_bytes)
        first += storage.first_partition
        start += storage.address
        last = first + (shape[0] - 1) * (strides[0] * size // storage.row_bytes)
        if len(shape) == 2 and strides[1] == 1:
            return first, last + 1, start, start + shape[1] * size, 0, 0
        low, high, pitch, width = layout.runs(shape[1:], strides[1:])
        return first, last + 1, start + low * size, start + high * size, pitch * size, width * size

    def array(self) -> Array:
        """The elements, in the memory that holds them."""
        if self._array is not None:
            return self._array
        if self.indirection is not None:
            resolved = self.resolved()
            if resolved is None:
                raise self.index_error()
            return resolved.array()
        storage, size = self.storage, self.kind.size
        start = self.offset * size
        strides = [stride * size for stride in self.strides]
        if storage.pitch != storage.row_bytes or storage.start:
            row, start = divmod(start, storage.row_bytes)
            start += storage.start + row * storage.pitch
            strides[0] = strides[0] // storage.row_bytes * storage.pitch
        array: Array = np.ndarray(self.shape, self.kind.numpy, storage.bytes.get(), start, strides)
        if storage.on_chip:
            # An HBM input moves when it is first written, so only on-chip arrays can be kept.
            self._array = array
        return array

    def floats(self) -> Array:
        """The values as FP32, a row for each partition. Not to be written to."""
        values = self.kind.widen(self.array())
        return values if values.ndim == 2 else values.reshape(self.shape[0], -1)

    def rows(self) -> Array:
        """The stored elements, a row for each partition. Not to be written to."""
        return self.array().reshape(self.shape[0], -1)

    def put_floats(self, values: Array) -> None:
        """Round as many FP32 values as the view has elements to its type, and store them."""
        self.put(self.kind.narrow(values))

    def put(self, values: Array) -> None:
        if self.storage.bytes.borrowed is not None:
            self.storage.bytes.own()
        self.array()[...] = values if values.shape == self.shape else values.reshape(self.shape)

    def index_values(self) -> Array:
        assert self.indirection is not None
        source = self.indirection.source
        if isinstance(source, View):
            return source.rows().T.reshape(-1).astype(np.int64)
        return source.as_array()

    def in_bounds(self, indices: Array) -> Array:
        """For each run-time index, whether all that it selects lies inside the tensor."""
        assert self.indirection is not None
        size, storage = self.kind.size, self.storage
        skipped = int(self.indirection.per_row or storage.on_chip)
        low, high = layout.reach(self.shape[skipped:], self.strides[skipped:])
        start = self.offset * size % storage.row_bytes if storage.on_chip else self.offset * size
        starts = start + indices * self.indirection.step_bytes
        inside: Array = (
            (indices >= 0) & (starts + low * size >= 0) & (starts + high * size <= storage.row_bytes)
        )
        return inside

    def resolved(self) -> Self | None:
        """The view that a single run-time index selects now, or None if that is out of bounds."""
        assert self.indirection is not None
        indices = self.index_values()
        if not self.in_bounds(indices)[0]:
            return None
        offset = self.offset + int(indices[0]) * self.indirection.step_bytes // self.kind.size
        return type(self)(self.storage, self.kind, self.shape, self.strides, offset)

    def index_error(self) -> KernelError:
        indices = self.index_values()
        return KernelError(
            f"the run-time index {indices[~self.in_bounds(indices)][0]} reaches outside its tensor",
            "Correct the index or, in a DMA, pass oob_mode=nisa.oob_mode.skip.",
        )
