"""The bytes behind tensors."""

from enum import Enum
from typing import Any

import numpy as np

from tilewright.hardware.neuron.timing.trace import Buffer
from tilewright.sim.nki.dtypes import Array

POISON = 0xFF
"""Fresh memory holds this byte, which makes NaN in every float type."""
QUADRANT = 32
"""SBUF and PSUM are built in blocks of this many partitions."""


class MemoryRegion(Enum):
    sbuf = "sbuf"
    psum = "psum"
    private_hbm = "private_hbm"
    shared_hbm = "shared_hbm"

    def __str__(self) -> str:
        return self.value


class Bytes:
    """Memory that is allocated and poisoned when it is first touched, so that timing alone needs none."""

    __slots__ = ("__weakref__", "borrowed", "data", "known", "size", "written")

    def __init__(self, size: int) -> None:
        self.size = size
        self.data: Array | None = None
        self.borrowed: Array | None = None
        """The caller's array, until the kernel writes to it."""
        self.written = False
        self.known = False
        """It holds integers from an argument, which timing alone follows, since they may steer loops."""

    def get(self) -> Array:
        if self.data is None:
            if self.borrowed is None:
                self.data = np.empty(self.size, np.uint8)
                self.data.fill(POISON)
            else:
                self.data = np.ascontiguousarray(self.borrowed).reshape(-1).view(np.uint8)
        return self.data

    def own(self) -> None:
        """Stop sharing memory with the caller's array."""
        self.data = self.get().copy()
        self.borrowed = None


class Storage:
    """One allocation as one core sees it.

    On chip it is `partitions` rows of `row_bytes`, which begin at `start` in `bytes` and lie `pitch` apart.
    Tiles placed by hand share the bytes of the whole memory. In HBM it is a single row.
    """

    __slots__ = (
        "address",
        "buffer",
        "bytes",
        "expired",
        "first_partition",
        "memory",
        "mirrors_psum",
        "name",
        "on_chip",
        "partitions",
        "pitch",
        "psum_writes",
        "region",
        "row_bytes",
        "space",
        "start",
    )

    def __init__(
        self, region: MemoryRegion, partitions: int, row_bytes: int, name: str, buffer: Buffer, held: Bytes
    ) -> None:
        self.region = region
        self.memory = buffer.memory
        self.on_chip = buffer.memory != "hbm"
        self.partitions = partitions
        self.row_bytes = self.pitch = row_bytes
        self.name = name
        self.buffer = buffer
        self.space = buffer
        """The buffer in which dependencies are tracked: for a placed tile, the whole memory."""
        self.bytes = held
        self.first_partition = self.address = self.start = 0
        self.expired = False
        """The tile was allocated in a device loop that has ended."""
        self.mirrors_psum = False
        """The values are in PSUM too, where an instruction with two inputs reads them faster."""
        self.psum_writes: dict[Any, Any] | None = None
