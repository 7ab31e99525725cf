"""One physical NeuronCore while it runs a kernel: its memories, its hidden state and its trace."""

import linecache
import math
import sys
from collections import Counter, deque
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

import numpy as np

from tilewright.errors import Problem
from tilewright.hardware.neuron import Capability, costs
from tilewright.hardware.neuron.timing.trace import (
    Buffer,
    Detail,
    Instruction,
    Region,
    Site,
    Trace,
    Unit,
    register_region,
)
from tilewright.sim.nki import layout
from tilewright.sim.nki.dtypes import MX_TYPES, Array, ElementType
from tilewright.sim.nki.errors import OUR_FOLDER, SOURCE_LINES, KernelError
from tilewright.sim.nki.memory import Bytes, MemoryRegion, Storage
from tilewright.sim.nki.placement import PlacedMemory
from tilewright.sim.nki.psum import PSUM_WORD, Content, note_write
from tilewright.sim.nki.registers import Register
from tilewright.sim.nki.tensor import NkiTensor
from tilewright.sim.nki.view import View

if TYPE_CHECKING:
    from tilewright.sim.nki.launch import Launch

_MAX_TURNS = 1 << 20
"""A kernel whose device loops go on for longer is taken to be endless; its trace would fill the memory."""

running: ContextVar["Core | None"] = ContextVar("running", default=None)


def current() -> "Core":
    core = running.get()
    if core is None:
        raise KernelError("this works only inside a kernel", "Call it from a function marked @nki.jit.")
    return core


class Accumulator:
    """The register in each lane of an engine, which its reducing instructions share."""

    def __init__(self, lanes: int) -> None:
        self.values: Array = np.full((lanes, 1), np.nan, np.float32)
        self.region = register_region()


class Core:
    def __init__(self, launch: "Launch", index: int) -> None:
        self.launch = launch
        self.index = index
        self.device = device = launch.device
        self.computes = launch.arithmetic
        self.trace = Trace(launch.rank.index, index, launch.rank.count if launch.rank.stands_for_all else 1)
        self.placed = {"sbuf": PlacedMemory("sbuf", device), "psum": PlacedMemory("psum", device)}
        self.accumulators = {unit: Accumulator(device.partitions) for unit in (Unit.VECTOR, Unit.SCALAR)}
        self.barrier = register_region()
        """Barriers write this and accesses to shared results read it, which keeps each on its side."""
        self.random_states: dict[Unit, Any] = {}
        self.named: dict[str, Instruction] = {}
        self._named_in_turn: dict[str, int] = {}
        self.prepared: tuple[Instruction, Callable[[str | None], Instruction]] | None = None
        """The first step of a split collective, and what completes it."""
        self.open_regions: list[Site] = []
        self.folded: dict[Hashable, Any] = {}
        """For each tiled tensor that is taller than its memory, the grid that holds its elements."""
        self.loop_tiles: list[list[Storage]] = []
        """For each device loop that is running, the tiles allocated in this turn."""
        self.in_order: dict[Unit, Instruction] | None = None
        """Inside `no_reorder`, the latest instruction of each unit."""
        self.tile_positions: deque[tuple[int, ...]] = deque(maxlen=16)
        """Where in the array the latest tiled matmuls ran."""
        self._turns = 0
        self._occurrences: Counter[Hashable] = Counter()
        self._sites: dict[tuple[int, int, int], tuple[Site, CodeType]] = {}
        self._lines: dict[tuple[int, int], tuple[int, CodeType]] = {}
        self.outermost: FrameType | None = None

    def site(self) -> Site:
        """The line of the kernel that is running."""
        frame: Any = sys._getframe(2)
        while frame.f_code.co_filename.startswith(OUR_FOLDER):
            frame = frame.f_back
        kernel_file, outer = (self.outermost or self._find_outermost(frame)).f_code.co_filename, frame
        while outer.f_code.co_filename != kernel_file and outer.f_back:
            outer = outer.f_back
        # Hashing a code object is slow; the entry keeps it alive, so its id stays its own.
        key = (id(frame.f_code), frame.f_lasti, line := self._line_of(outer))
        found = self._sites.get(key)
        if found is None:
            found = self._sites[key] = (_site_of(frame, line), frame.f_code)
        return found[0]

    def _line_of(self, frame: FrameType) -> int:
        """Python scans a function's whole table for each `f_lineno`, and a deep model's function is long."""
        key = id(frame.f_code), frame.f_lasti
        if key not in self._lines:
            self._lines[key] = frame.f_lineno, frame.f_code
        return self._lines[key][0]

    def _find_outermost(self, frame: Any) -> FrameType:
        while frame.f_back.f_code.co_name not in ("_run_core", "run_body"):
            frame = frame.f_back
        self.outermost = found = frame
        assert isinstance(found, FrameType)
        return found

    def warn(self, what: str, fix: str) -> None:
        self.launch.warn(str(self.site()), what, fix)

    def needs_release(self, release: str, what: str) -> None:
        if self.launch.release < release:
            raise KernelError(f"{what} is not in NKI {self.launch.release}", f"It needs NKI {release}.")

    def needs_parser(self, what: str, fix: str) -> None:
        if not self.launch.parses:
            self.outdated(
                f"{what} works only with the old front end", f"{fix} Or set NKI_COMPILER_FRONTEND=custom."
            )

    def outdated(self, what: str, fix: str) -> None:
        self.launch.outdated(Problem(what, fix, str(self.site())))

    def deprecate(self, release: str, what: str, fix: str) -> None:
        if self.launch.release >= release:
            self.warn(f"{what} is deprecated since NKI {release}", fix)

    def nth(self, *key: Hashable) -> Hashable:
        """A name for this occurrence of `key`, by which cores that run the same program find each other."""
        self._occurrences[key] += 1
        return (*key, self._occurrences[key])

    def allocate(
        self,
        shape: layout.Shape,
        kind: ElementType,
        region: MemoryRegion,
        name: str = "",
        address: Any = None,
    ) -> NkiTensor:
        total = math.prod(shape) * kind.size
        memory = region._value_
        if kind.name in MX_TYPES and not self.device.has(Capability.MICROSCALING):
            raise KernelError(
                f"{kind.name} needs NeuronCore-v4, and {self.device.name} has v{self.device.generation}",
                "Target trn3, or use float8_e4m3 (largest value 240) or float8_e5m2.",
            )
        if memory in self.placed:
            if len(shape) < 2:
                raise KernelError(
                    f"a tile needs a partition axis and a free axis, but the shape is {shape}",
                    f"Use {(*shape, 1)} or {(1, *shape)}.",
                )
            buffer = Buffer(memory, total // shape[0], self.site(), address is not None)
            storage = Storage(region, shape[0], buffer.size, name, buffer, Bytes(total))
            if address is not None:
                self.placed[memory].place(storage, address)
            if self.loop_tiles:
                self.loop_tiles[-1].append(storage)
        else:
            if address is not None:
                raise KernelError("an HBM tensor cannot be given an address", "Leave `address` out.")
            key = self.nth(name, shape, kind.name) if region is MemoryRegion.shared_hbm else None
            storage = self.hbm_storage(self.launch.hbm_bytes(key, total), region, name)
        tensor = NkiTensor(storage, kind, shape, layout.row_major(shape))
        if name and not storage.on_chip:
            self.launch.offer(tensor)
        return tensor

    def hbm_storage(self, held: Bytes, region: MemoryRegion, name: str) -> Storage:
        return Storage(region, 1, held.size, name, Buffer("hbm"), held)

    def issue(
        self,
        op: str,
        unit: Unit,
        work: float,
        writes: Sequence[object],
        reads: Sequence[object],
        name: str | None = None,
        detail: Detail = None,
        content: Content = Content.OTHER,
    ) -> Instruction:
        """Record an instruction. Operands other than tensors, registers and regions are passed over."""
        read: list[Region] = []
        written: list[Region] = []
        for operand in reads:
            if type(operand) is NkiTensor:
                read.append(self._access(operand, read, False))
            elif isinstance(operand, Register):
                read.append(operand.region)
            elif type(operand) is Region:
                read.append(operand)
        for operand in writes:
            if type(operand) is NkiTensor:
                written.append(self._access(operand, read, True))
                if operand.storage.memory == "psum":
                    self._check_psum_write(operand, unit)
                    note_write(operand, content)
            elif isinstance(operand, Register):
                written.append(operand.region)
            elif type(operand) is Region:
                written.append(operand)
        if unit is Unit.VECTOR and any(region.buffer.memory == "psum" for region in read + written):
            work += costs.PSUM_START_CYCLES
        instruction = Instruction(op, unit, work, self.site(), read, written, detail)
        self.trace.instructions.append(instruction)
        if name:
            self._name(name, instruction)
        if self.in_order is not None:
            if unit in self.in_order:
                instruction.after = (self.in_order[unit],)
            self.in_order[unit] = instruction
        return instruction

    def _name(self, name: str, instruction: Instruction) -> None:
        earlier = self.named.get(name)
        # The body of a device loop is compiled once, though it runs here once for each turn.
        if earlier and (earlier.site != instruction.site or self._named_in_turn[name] == self._turns):
            raise KernelError(
                f"the name {name!r} is taken by the instruction at {earlier.site}",
                "Give each instruction its own name; in a loop, put the index in it.",
            )
        self.named[name], self._named_in_turn[name] = instruction, self._turns

    def _check_psum_write(self, dst: View, unit: Unit) -> None:
        row_bytes = dst.storage.row_bytes
        if start := dst.offset * dst.kind.size % row_bytes % PSUM_WORD:
            raise KernelError(
                f"this writes PSUM from {start} bytes past a {PSUM_WORD}-byte boundary",
                f"Space the parts of the tile by a multiple of {PSUM_WORD // dst.kind.size} elements.",
            )
        if unit is Unit.TENSOR and row_bytes < PSUM_WORD:
            self.warn(
                f"AWS's compiler is reported to refuse a PSUM tile of under {PSUM_WORD} bytes a partition",
                "Allocate a wider tile, and write a slice of it.",
            )

    def _access(self, view: View, read: list[Region], writing: bool) -> Region:
        storage, trace = view.storage, self.trace
        totals = trace.written_bytes if writing else trace.read_bytes
        totals[storage.memory] += math.prod(view.shape) * view.kind.size
        if writing:
            storage.bytes.known = False
        if storage.on_chip:
            buffer = storage.buffer
            if buffer.first_use < 0:
                self._check_fits(storage)
                buffer.first_use = len(trace.instructions)
                trace.tiles.append(buffer)
            buffer.last_use = len(trace.instructions)
            if storage.expired:
                raise KernelError(
                    f"the tile from {buffer.site} was allocated in a turn of a device loop that has ended",
                    "Allocate it before the loop.",
                )
            if buffer.placed and (other := self.placed[storage.memory].access(view, writing)):
                self.warn(
                    f"the tile placed at {buffer.site} is read after the one placed at {other.site}, which "
                    "overlaps it, has overwritten it",
                    "Unless they are meant to share these bytes, give them addresses apart.",
                )
        elif self.launch.lnc > 1 and storage.region is MemoryRegion.shared_hbm:
            self.launch.races.note(self, view, writing)
            storage.bytes.written |= writing
            if storage.bytes.written:
                read.append(self.barrier)
        if view.indirection is not None:
            source = view.indirection.source
            read.append(self._access(source, read, False) if isinstance(source, View) else source.region)
        return view.region()

    def _check_fits(self, storage: Storage) -> None:
        room = self.placed[storage.memory].size
        if storage.partitions > self.device.partitions:
            raise KernelError(
                f"the tile from {storage.buffer.site} has {storage.partitions} partitions, and there are "
                f"only {self.device.partitions}",
                "Loop over tiles of at most 128 rows.",
            )
        if storage.row_bytes > room:
            raise KernelError(
                f"the tile from {storage.buffer.site} takes {storage.row_bytes:,} bytes in each partition, "
                f"and {storage.memory.upper()} has {room:,}",
                "Use smaller tiles.",
            )

    def fence(self) -> None:
        """Mark a turn of a device loop, where all engines wait for each other."""
        self._turns += 1
        if self._turns > _MAX_TURNS:
            raise KernelError(
                f"the device loops have not ended after {_MAX_TURNS:,} turns", "Check their bounds."
            )
        self.issue("loop", Unit.FENCE, 0, (), ())

    def check_finished(self) -> None:
        if self.open_regions:
            where = str(self.open_regions[-1])
            raise KernelError("this region is never closed", "Call nl.profiler_region_close.", where)
        if self.prepared is not None:
            where = str(self.prepared[0].site)
            raise KernelError("this collective is prepared and never triggered", "Call its trigger.", where)

    def knows(self, cell: View) -> bool:
        """Whether its values are there to read, as without the arithmetic only those from an argument are."""
        return self.computes or (cell.storage.bytes.known and cell.indirection is None)

    def loop_value(self, bound: object) -> int:
        if not isinstance(bound, Register):
            return layout.whole_number(bound, "a loop's bound")
        if bound.value is not None:
            return bound.value
        if not self.computes:
            raise KernelError(
                "this loop or branch depends on data, which timing alone does not compute",
                "Take the value from an integer argument with a DMA or a scalar, or turn the arithmetic on.",
            )
        raise KernelError("the loop's register was never set", "Load or move a value into it first.")


def _site_of(frame: FrameType, outer_line: int) -> Site:
    file, line = frame.f_code.co_filename, frame.f_lineno
    lines = frame.f_globals.get(SOURCE_LINES) or linecache.getlines(file)
    text = lines[line - 1].strip() if line <= len(lines) else ""
    return Site(file, line, frame.f_code.co_name, text, outer_line)
