"""The instructions that kernels executed, as the simulator's checked mode wrote them."""

from array import array
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum, IntFlag
from itertools import islice

FORMAT_VERSION = 3
PART_BYTES = 32
"""Registers are counted in parts of this size."""
ELSEWHERE = -1
"""In place of a port's number: the kernel's stack, members or static data."""
ALL_PASSES = 0x3FF
"""In place of the copies of a loop's body: the loop is unrolled whole."""


class Op(IntEnum):
    """In the order of `twsim::Op`."""

    CASCADE_READ = 0
    CASCADE_WRITE = 1
    STREAM_READ = 2
    STREAM_WRITE = 3
    ACQUIRE = 4
    RELEASE = 5
    LOAD = 6
    STORE = 7
    GATHER = 8
    SCALAR_LOAD = 9
    SCALAR_STORE = 10
    NARROW_STORE = 11
    SCALAR = 12
    MOVE = 13
    SHIFT = 14
    COPY = 15
    BROADCAST = 16
    INSERT = 17
    EXTRACT = 18
    UPS = 19
    SRS = 20
    CONVERT = 21
    PACK = 22
    UNPACK = 23
    MAC = 24
    MAC_FLOAT = 25
    BARRIER = 26
    MODE = 27
    POINTER_STEP = 28
    POINTER_MOVE = 29
    ROUTINE = 30
    ADDRESS = 31
    BRANCH = 32
    LOOP = 33
    PASS_END = 34
    LOOP_END = 35


class Arithmetic(IntEnum):
    """Scalar operations. Division, wide products and all work on floats are routines of a library."""

    INTEGER = 0
    MULTIPLY = 1
    DIVIDE = 2
    FLOAT_ADD = 3
    FLOAT_MULTIPLY = 4
    FLOAT_DIVIDE = 5
    FLOAT_COMPARE = 6
    FLOAT_FUNCTION = 7
    WIDE_MULTIPLY = 8
    """Of 64-bit integers."""
    FLOAT_CONVERT = 9
    COUNTER = 10
    """On constants and the counters of loops alone. Traces hold it only as part of an address."""
    BRANCH = 11
    """A jump that depends on data. Traces hold it as an instruction."""


class LoopFlag(IntFlag):
    PIPELINED = 1
    OVERLAPS_INNER = 2
    """If it holds loops, it may be pipelined all the same."""
    HAS_COUNTER = 4
    """The hardware can count its passes, so it needs no branch."""
    PROTECTED = 8
    """It follows a declaration with `chess_protect_access`, so each of its loads stays where it is."""


class Feature(IntFlag):
    WINDOWS = 1
    """Sliding products, or unaligned loads."""
    FLOAT32 = 2
    """Emulated products of 32-bit floats."""


class File(IntEnum):
    NONE = 0
    VECTOR = 1
    ACCUMULATOR = 2


@dataclass(slots=True, eq=False)
class Instruction:
    op: Op
    inputs: tuple["Instruction", ...] = ()
    file: File = File.NONE
    parts: int = 0
    """How much of `file` its result takes. For a loop, the project's own limit on pipelining, if any."""
    site: int = 0
    """Which instruction of the program this is an execution of, numbered in order of first execution."""
    port: int = ELSEWHERE
    """Its number among the kernel's inputs, outputs and inouts."""
    offset: int = 0
    """Into the port's buffer. For a stream or a cascade, the bytes moved; for arithmetic, how much of it."""
    extra_latency: int = 0
    """Of a conversion that was fused into this load or store."""
    interval: int = 0
    """In a pipelined loop, the fewest cycles since the same instruction of the pass before."""
    may_alias: bool = False
    """The compiler cannot tell its address from any other in the buffer."""


@dataclass(frozen=True)
class Trace:
    """One firing of a kernel."""

    words: "array[int]"
    macs: int
    """In matrix and sliding products, padding included."""
    cycles_at_peak: int
    """What those take at the device's peak rate for their types."""
    features: int = 0

    def instructions(self) -> list[Instruction]:
        ops, files = list(Op), list(File)
        made: list[Instruction] = []
        words = iter(self.words)
        for head, site, place in zip(words, words, words, strict=True):
            inputs = tuple([made[number - 1] for number in islice(words, head >> 12 & 15)])
            op, file = ops[head & 255], files[head >> 8 & 15]
            made.append(Instruction(op, inputs, file, head >> 16, site, (place >> 24) - 1, place & 0xFFFFFF))
        return made


@dataclass(frozen=True)
class Traces:
    """Firings that did the same share a trace, whichever kernels they belong to."""

    distinct: tuple[Trace, ...]
    firings: Mapping[int, tuple[int, ...]]
    """For each kernel, by its place in the netlist, the trace of each firing."""


def read_traces(data: bytes) -> Traces:
    if not data:
        return Traces((), {})
    words = array("I", data)
    version, trace_count, kernel_count = words[:3]
    if version != FORMAT_VERSION:
        raise ValueError(f"the operation trace has format {version}, not {FORMAT_VERSION}")
    at = 3
    distinct = []
    for _ in range(trace_count):
        end = at + 1 + words[at]
        distinct.append(Trace(words[at + 1 : end - 3], *words[end - 3 : end]))
        at = end
    firings = {}
    for _ in range(kernel_count):
        end = at + 2 + words[at + 1]
        firings[words[at]] = tuple(words[at + 2 : end])
        at = end
    return Traces(tuple(distinct), firings)
