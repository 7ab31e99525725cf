"""What a core records while it runs a kernel. Nothing here holds tensor data."""

import math
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

from tilewright.hardware.neuron.costs import DmaLoad


class Unit(IntEnum):
    """A part of a core that does one thing at a time."""

    TENSOR = 0
    VECTOR = 1
    SCALAR = 2
    GPSIMD = 3
    SYNC = 4
    SCALAR_QUEUE = 5
    """The descriptor generator that the Scalar engine triggers and does not wait for."""
    DMA = 6
    COLLECTIVE = 7
    NONE = 8
    """Marks a point in the order of things; occupies nothing."""
    FENCE = 9
    """Waits for all that came before, and holds up all that follows."""


class Site(NamedTuple):
    """A line of a kernel."""

    file: str
    line: int
    function: str
    text: str
    outer_line: int
    """The line of the outermost kernel function from which this one was reached."""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


Box = tuple[int, int, int, int, int, int]
"""Bytes that a view may touch: partitions from and to, bytes from and to, and, for a view made of evenly
spaced runs, their pitch and width (else 0, 0)."""


def boxes_overlap(a: Box, b: Box) -> bool:
    if a[0] >= b[1] or b[0] >= a[1] or a[2] >= b[3] or b[2] >= a[3]:
        return False
    if a[4] and a[4] == b[4]:
        shift = (b[2] - a[2]) % a[4]
        return shift < a[5] or shift + b[5] > a[4]
    return True


class Buffer:
    """One allocation: an HBM tensor, an on-chip tile, or a register."""

    __slots__ = ("address", "first_use", "last_use", "memory", "placed", "regions", "site", "size")

    def __init__(self, memory: str, size: int = 0, site: Site | None = None, placed: bool = False) -> None:
        self.memory = memory
        self.size = size
        """Bytes in each partition."""
        self.site = site
        self.placed = placed
        self.address = 0
        self.regions: dict[Box, Region] = {}
        self.first_use = self.last_use = -1

    def region(self, box: Box) -> "Region":
        found = self.regions.get(box)
        if found is None:
            found = self.regions[box] = Region(self, box)
        return found


class Region:
    """A part of a buffer that some instruction reads or writes."""

    __slots__ = ("box", "buffer")

    def __init__(self, buffer: Buffer, box: Box) -> None:
        self.buffer = buffer
        self.box = box


def register_region() -> Region:
    return Buffer("register").region((0, 1, 0, 1, 0, 0))


class Transfer(NamedTuple):
    load: DmaLoad
    hbm_bytes: int
    total_bytes: int
    hbm_run_bytes: float = math.inf
    """How much is contiguous in HBM, where the rows of several partitions may lie end to end."""


class EitherEngine(NamedTuple):
    """A Vector instruction that AWS's compiler may give to the Scalar engine, and its cycles there."""

    scalar_cycles: float


class Exchange(NamedTuple):
    """The size of a collective."""

    total_bytes: int
    ranks: int
    passes: int


Detail = Transfer | Exchange | EitherEngine | str | None


class Instruction:
    """`work` is in cycles of `unit`. For a DMA, `unit` makes the descriptors and `detail` is a Transfer."""

    __slots__ = ("after", "detail", "op", "reads", "site", "unit", "work", "writes")

    def __init__(
        self,
        op: str,
        unit: Unit,
        work: float,
        site: Site,
        reads: list[Region],
        writes: list[Region],
        detail: Detail = None,
    ) -> None:
        self.op = op
        self.unit = unit
        self.work = work
        self.site = site
        self.reads = reads
        self.writes = writes
        self.detail = detail
        """An activation gives the function whose table it needs."""
        self.after: tuple[Instruction, ...] = ()
        """Instructions, of any core, to wait for although no data says so."""

    def depends_on(self, *producers: "Instruction") -> "Instruction":
        """Run this instruction only after each of `producers` has finished."""
        self.after += producers
        return self


class Repeat(NamedTuple):
    """Turns of a loop that were not run, and take as long as one that was. The fields number instructions."""

    previous: int
    """Where the turn before that one begins."""
    start: int
    stop: int
    skipped: int


@dataclass
class Trace:
    """All that one physical core did in one launch."""

    rank: int
    core: int
    copies: int = 1
    """How many ranks this stands for."""
    instructions: list[Instruction] = field(default_factory=list)
    tiles: list[Buffer] = field(default_factory=list)
    """The SBUF and PSUM tiles, in order of first use."""
    read_bytes: dict[str, int] = field(default_factory=lambda: dict.fromkeys(("hbm", "sbuf", "psum"), 0))
    written_bytes: dict[str, int] = field(default_factory=lambda: dict.fromkeys(("hbm", "sbuf", "psum"), 0))
    matmul_flops: int = 0
    transpose_flops: int = 0
    repeats: list[Repeat] = field(default_factory=list)
