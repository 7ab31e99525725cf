"""Tiles that a kernel places by hand, which share one array of bytes and may overlap."""

from typing import Any

import numpy as np

from tilewright.hardware.neuron import Device
from tilewright.hardware.neuron.timing.capacity import room
from tilewright.hardware.neuron.timing.trace import Buffer
from tilewright.sim.nki.dtypes import Array
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.layout import whole_number
from tilewright.sim.nki.memory import QUADRANT, Bytes, Storage
from tilewright.sim.nki.view import View


class PlacedMemory:
    """The whole SBUF or PSUM of one core."""

    def __init__(self, memory: str, device: Device) -> None:
        self.name = memory.upper()
        self.partitions = device.partitions
        self.alignment = device.psum_bank_bytes if memory == "psum" else 1
        self.size = room(device, memory)
        self.bytes = Bytes(self.partitions * self.size)
        self.space = Buffer(memory, placed=True)
        self._numbers: dict[Buffer, int] = {}
        self._tiles: list[Buffer] = []
        self._last_writes: list[int] = []
        self._writers: Array | None = None
        """For each byte of each quadrant, the number of the tile through which it was last written."""

    def place(self, storage: Storage, address: Any) -> None:
        if not isinstance(address, tuple | list) or len(address) != 2:
            raise KernelError(f"{address!r} is not an address", "Give (first partition, byte offset).")
        partition, offset = (whole_number(part, "an address") for part in address)
        if not (
            0 <= partition <= self.partitions - storage.partitions
            and 0 <= offset <= self.size - storage.row_bytes
        ):
            raise KernelError(
                f"a tile of {storage.partitions} partitions by {storage.row_bytes:,} bytes at "
                f"{tuple(address)} does not fit {self.name}, which has {self.partitions} by {self.size:,}",
                "Lower the address or the size.",
            )
        if offset % self.alignment:
            raise KernelError(
                f"a PSUM tile must begin on a bank, and byte {offset} does not",
                f"Use a multiple of {self.alignment}.",
            )
        storage.bytes, storage.space, storage.pitch = self.bytes, self.space, self.size
        storage.first_partition, storage.address = partition, offset
        storage.buffer.address = offset
        storage.start = partition * self.size + offset

    def access(self, view: View, writing: bool) -> Buffer | None:
        """Note an access. If it reads what another tile wrote during this one's life, return that tile."""
        if view.indirection is not None:
            return None
        tile = view.storage.buffer
        number = self._numbers.get(tile)
        if number is None:
            number = self._numbers[tile] = len(self._tiles)
            self._tiles.append(tile)
            self._last_writes.append(-1)
        writers = self._writers_of(view)
        if writing:
            writers[...] = number
            self._last_writes[number] = tile.last_use
        elif self._last_writes[number] >= 0 and (writers != number).any():
            for other in map(int, np.unique(writers)):
                if other not in (number, -1) and self._last_writes[other] > tile.first_use:
                    return self._tiles[other]
        return None

    def _writers_of(self, view: View) -> Array:
        if self._writers is None:
            self._writers = np.full((self.partitions // QUADRANT, self.size), -1, np.int32)
        first, end = view.region().box[:2]
        size, item = view.kind.size, self._writers.itemsize
        column = view.storage.address + view.offset * size % view.storage.row_bytes
        shape = ((end - 1) // QUADRANT - first // QUADRANT + 1, *view.shape[1:], size)
        strides = (self.size * item, *(stride * size * item for stride in view.strides[1:]), item)
        return np.ndarray(
            shape, np.int32, self._writers, (first // QUADRANT * self.size + column) * item, strides
        )
