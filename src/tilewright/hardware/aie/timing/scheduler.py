"""Schedules one firing on a core's VLIW slots.

The instructions come in the order of execution, loops and all. Each goes to the earliest cycle at which its
operands are ready and its slot, its memory bank and a register for its result are free. Later passes of a
pipelined loop thereby overlap earlier ones, as far as the registers and the loop's directives allow.
"""

from bisect import bisect_right, insort
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import accumulate

from tilewright.counting import ceil_div
from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.timing.constants import BRANCH, PIPELINE_DEPTH, Constants
from tilewright.hardware.aie.timing.slots import UNITS, Slot
from tilewright.hardware.aie.timing.trace import ELSEWHERE, PART_BYTES, Arithmetic, File, Instruction, Op

_ACCUMULATOR_READ_DELAY = 2
"""A multiply reads its accumulator in its third cycle."""
_READ_STAGE = 4
"""A cascade read takes its word in its fifth cycle."""
_READ_AHEAD = 7
_BYPASSED = {Op.MOVE, Op.SHIFT, Op.COPY, Op.BROADCAST, Op.INSERT}
_MEMORY = {Op.LOAD, Op.STORE, Op.GATHER, Op.SCALAR_LOAD, Op.SCALAR_STORE, Op.NARROW_STORE}
_FENCES = {Op.BARRIER, Op.ACQUIRE, Op.RELEASE}
_STORES = {Op.STORE, Op.NARROW_STORE}
_COPIED = {Op.MOVE, Op.SHIFT, Op.COPY}
_ROUNDING = {Op.SRS, Op.CONVERT, Op.UPS, Op.PACK}
_DISPLACING = {Op.MAC, Op.MAC_FLOAT, Op.EXTRACT, *_BYPASSED, *_ROUNDING}


@dataclass(frozen=True)
class Program:
    instructions: list[Instruction]
    size_bytes: int


@dataclass(frozen=True, slots=True)
class Event:
    """An instruction that may have to wait for another part of the array."""

    cycle: float
    op: Op
    port: int
    size: int


@dataclass(frozen=True)
class Schedule:
    """A firing that never has to wait."""

    cycles: float
    events: tuple[Event, ...]
    slot_cycles: Mapping[Slot, int]
    bank_cycles: Mapping[int, int]
    loop_cycles: float
    """Setting up loops, and branches."""
    routine_cycles: float
    """In the library's routines for division and for scalar floats."""
    spills: int
    """Registers saved to the stack, in parts."""
    spill_bytes: int
    """The most that those take of the stack at once."""
    looks_up: bool
    dma_stalls: float = 0.0


def schedule(
    program: Program, device: Device, bank_of: Callable[[int, int], int], constants: Constants
) -> Schedule:
    """`bank_of` takes a port's number and an offset into its buffer."""
    core = _Core(program.instructions, device, bank_of, constants)
    core.run()
    # Nothing else happens during a pause, so all that follows moves by as much.
    core.pauses.sort()
    starts = [cycle for cycle, _ in core.pauses]
    delays = [0.0, *accumulate(length for _, length in core.pauses)]
    events = tuple(
        Event(cycle + delays[bisect_right(starts, cycle)], each.op, each.port, each.offset)
        for cycle, each in sorted(core.events, key=lambda event: event[0])
    )
    return Schedule(
        cycles=core.end + delays[-1],
        events=events,
        slot_cycles={slot: taken.count(1) for slot, taken in core.slots.items()},
        bank_cycles={bank: taken.count(1) for bank, taken in core.banks.items()},
        loop_cycles=delays[-1] - core.routine_cycles,
        routine_cycles=core.routine_cycles,
        spills=core.spills,
        spill_bytes=core.most_on_stack * PART_BYTES,
        looks_up=any(each.op is Op.GATHER for each in program.instructions),
    )


class _Core:
    def __init__(
        self,
        instructions: list[Instruction],
        device: Device,
        bank_of: Callable[[int, int], int],
        constants: Constants,
    ) -> None:
        self.constants = constants
        self.copies_owed = 0.0
        self.instructions = instructions
        self.device = device
        self.bank_of = bank_of
        self.horizon = 1024
        self.slots = {slot: bytearray(self.horizon) for slot in Slot}
        self.banks: dict[int, bytearray] = {}
        # For each free part of a register file, the last cycle at which its old value is read.
        self.free = {
            File.VECTOR: [0] * (device.vector_register_bits // 8 // PART_BYTES),
            File.ACCUMULATOR: [0] * (device.accumulator_register_bits // 8 // PART_BYTES),
        }
        self.held: dict[Instruction, None] = {}
        self.spilled: dict[Instruction, int] = {}
        # The positions of each value's uses that are still to come, the next one last.
        self.uses: dict[Instruction, list[int]] = {instruction: [] for instruction in instructions}
        for position in reversed(range(len(instructions))):
            for source in instructions[position].inputs:
                self.uses[source].append(position)
        self.issued: dict[Instruction, int] = {}
        self.ready: dict[Instruction, int] = {}
        self.last_read: dict[Instruction, int] = {}
        self.events: list[tuple[int, Instruction]] = []
        self.port_free: Counter[int] = Counter()
        self.stored: Counter[int] = Counter()
        self.fence = self.end = self.spills = self.on_stack = self.most_on_stack = 0
        # The cycles of the latest multiply and of the latest write to a port.
        self.multiplied = self.sent = 0
        # The cycles of the latest conversion that reads the control registers, and of their latest change.
        self.rounded = self.mode_changed = 0
        # For each loop that is running, when each of its passes ended.
        self.pass_ends: list[list[int]] = []
        self.latest_at_site: dict[int, tuple[Instruction, int | None]] = {}
        self.taken_in_pass: set[tuple[Slot, int]] = set()
        self.pauses: list[tuple[int, float]] = []
        self.routine_cycles = 0.0

    def run(self) -> None:
        for instruction in self.instructions:
            op = instruction.op
            if Op.ROUTINE <= op <= Op.LOOP_END:
                self._steer(instruction)
                continue
            while self.end + 512 + (op is Op.SCALAR) * instruction.offset > self.horizon:
                self._extend()
            if self.spilled:
                self._reload_inputs(instruction)
            slot, latency = UNITS[op]
            latency += instruction.extra_latency
            cycle = self.end if op in _FENCES else self._operands_ready(instruction)
            if op <= Op.RELEASE:
                cycle = max(cycle, self._may_block_from(instruction))
            elif op is Op.MODE:
                cycle = max(cycle, self.rounded + 1, self.mode_changed)
            if rounds := op in _ROUNDING or instruction.extra_latency > 0:
                cycle = max(cycle, self.mode_changed)
            if instruction.may_alias:
                cycle = max(cycle, self.stored[instruction.port])
            if instruction.interval:
                cycle = max(cycle, self._next_pass_from(instruction, latency))

            dying = [source for source in instruction.inputs if self._is_last_use(source)]
            file, wanted = instruction.file, instruction.parts
            for source in dying:
                if source.file is file and wanted > 0:
                    wanted -= source.parts
                    cycle = max(cycle, self.last_read[source] - latency + 1)
            if wanted > 0:
                cycle = max(cycle, self._make_room(file, wanted, instruction) - latency + 1)

            if instruction.interval and op in _DISPLACING:
                cycle = self._issue_before_earlier_passes(slot, cycle)
            else:
                cycle = self._issue(instruction, slot, cycle)
            if op in _COPIED:
                latency = self._latency_with_copies(instruction, cycle, latency)
            self._retire(instruction, cycle, latency, dying, wanted)
            if slot is Slot.STORE and instruction.may_alias:
                self.stored[instruction.port] = cycle + latency
            if rounds:
                self.rounded = max(self.rounded, cycle)
            elif op is Op.MODE:
                self.mode_changed = cycle + latency

    def _steer(self, instruction: Instruction) -> None:
        op, constants = instruction.op, self.constants
        if op is Op.PASS_END:
            self.taken_in_pass.clear()
            ends = self.pass_ends[-1]
            ends.append(self.end)
            if len(ends) >= instruction.offset:
                self.fence = max(self.fence, ends[-instruction.offset])
        elif op is Op.LOOP:
            self.pass_ends.append([])
            self.latest_at_site.clear()
            # Only the first stages of a pipelined loop share their cycles with the code before it.
            self.fence = max(self.fence, self.end - (PIPELINE_DEPTH if instruction.offset > 1 else 0))
            self.pauses.append((self.fence, constants.loop_start))
        elif op is Op.LOOP_END:
            self.pass_ends.pop()
            self.fence = max(self.fence, self.end - PIPELINE_DEPTH)
        elif op is Op.BRANCH:
            self.fence = self.end
            self.pauses.append((self.end, BRANCH))
        else:
            cycles = constants.routine(Arithmetic(instruction.offset >> 16)) * (instruction.offset & 0xFFFF)
            self.routine_cycles += cycles
            self.pauses.append((self.end, cycles))
            self.fence = self.ready[instruction] = self.last_read[instruction] = self.end

    def _latency_with_copies(self, instruction: Instruction, cycle: int, latency: int) -> int:
        """The vendor's compiler assigns registers before it schedules, and must then copy some values.

        The listing in AMD's tutorial on matrix products has no copy after shuffles of what was just loaded.
        """
        uses = self.uses[instruction]
        user = self.instructions[uses[-1]].op if uses else Op.STORE
        if instruction.op is Op.SHIFT:
            self.copies_owed += self.constants.shift_copies
        elif user is Op.MAC_FLOAT and instruction.file is File.VECTOR and instruction.op is not Op.MOVE:
            is_slid = any(source.op is Op.SHIFT for source in instruction.inputs)
            self.copies_owed += 0 if is_slid else self.constants.padding_copies
        elif user is not Op.STORE:
            is_loaded = all(source.op is Op.LOAD for source in instruction.inputs)
            self.copies_owed += 0 if is_loaded else self.constants.move_copies
        while self.copies_owed >= 1:
            self.copies_owed -= 1
            latency = _take(cycle + latency - 1, self.slots[Slot.MOVE]) + UNITS[Op.COPY][1] - cycle
        return latency

    def _next_pass_from(self, instruction: Instruction, latency: int) -> int:
        """Every pass writes the same register, so the value of the pass before must have been read."""
        if (latest := self.latest_at_site.get(instruction.site)) is None:
            self.latest_at_site[instruction.site] = instruction, None
            return 0
        # From the first pass, so that a later one can make up for a slot that it found taken.
        before, due = latest
        due = (self.issued[before] if due is None else due) + instruction.interval
        self.latest_at_site[instruction.site] = instruction, due
        return max(due, self.last_read[before] - latency + 1) if instruction.parts else due

    def _extend(self) -> None:
        for taken in (*self.slots.values(), *self.banks.values()):
            taken.extend(bytes(self.horizon))
        self.horizon *= 2

    def _operands_ready(self, instruction: Instruction) -> int:
        op = instruction.op
        cycle = self.fence
        multiplies = op is Op.MAC or op is Op.MAC_FLOAT
        for source in instruction.inputs:
            ready = self.ready[source]
            if multiplies:
                if source.file is File.ACCUMULATOR:
                    ready -= _ACCUMULATOR_READ_DELAY + (source.op is Op.MAC)
            elif source.op in _BYPASSED and op in _BYPASSED:
                ready -= 1
            if ready > cycle:
                cycle = ready
        return cycle

    def _may_block_from(self, instruction: Instruction) -> int:
        """An instruction that can stall the core moves up no further than hides its latency.

        Each port keeps its own order. A stream needs a move after each word, and so starts sooner.
        """
        if instruction.op is Op.STREAM_READ:
            return self.port_free[instruction.port]
        return max(self.port_free[instruction.port], self.multiplied - _READ_AHEAD, self.end - PIPELINE_DEPTH)

    def _is_last_use(self, source: Instruction) -> bool:
        uses = self.uses[source]
        uses.pop()
        return not uses and source in self.held

    def _issue(self, instruction: Instruction, slot: Slot, cycle: int) -> int:
        op = instruction.op
        if op not in _MEMORY:
            taken = self.slots[slot]
            for _ in range(max(instruction.offset, 1) if op is Op.SCALAR else 1):
                cycle = taken.find(0, cycle)
                taken[cycle] = 1
            return cycle
        if op is Op.SCALAR_STORE and instruction.port == ELSEWHERE:
            # The mapper keeps a kernel's own arrays apart, which the trace cannot tell from each other.
            return _take(cycle, self.slots[slot])
        bank = self._bank(instruction.port, instruction.offset)
        if op is Op.LOAD and instruction.file is File.VECTOR:
            return self._take_either_load(bank, cycle)
        if op is Op.GATHER:
            return _take(cycle, bank, self.slots[Slot.LOAD_A], self.slots[Slot.LOAD_B])
        if op is Op.NARROW_STORE:
            cycle = _take(cycle, bank, self.slots[Slot.LOAD_A])
        return _take(cycle, bank, self.slots[slot])

    def _issue_before_earlier_passes(self, slot: Slot, cycle: int) -> int:
        """A modulo scheduler leaves gaps in each pass for the passes that follow.

        Here the earlier passes are in place already, so they give way: the slot is paid for in its next free
        cycle, and the result comes as if only this pass had been in its way.
        """
        while (slot, cycle) in self.taken_in_pass:
            cycle += 1
        self.taken_in_pass.add((slot, cycle))
        taken = self.slots[slot]
        paid = taken.find(0, cycle)
        taken[paid] = 1
        self.end = max(self.end, paid + 1)
        return cycle

    def _bank(self, port: int, offset: int) -> bytearray:
        bank = self.bank_of(port, offset)
        if bank not in self.banks:
            self.banks[bank] = bytearray(self.horizon)
        return self.banks[bank]

    def _take_either_load(self, bank: bytearray, cycle: int) -> int:
        """Slot B is preferred, since only A can load scalars, accumulators and the cascade."""
        first, second = self.slots[Slot.LOAD_B], self.slots[Slot.LOAD_A]
        while True:
            cycle = bank.find(0, cycle)
            if not first[cycle] or not second[cycle]:
                (second if first[cycle] else first)[cycle] = bank[cycle] = 1
                return cycle
            cycle = min(first.find(0, cycle), second.find(0, cycle))

    def _retire(
        self, instruction: Instruction, cycle: int, latency: int, dying: list[Instruction], wanted: int
    ) -> None:
        """`wanted` is the parts that the result needs beyond those of its dying inputs."""
        op, file, done = instruction.op, instruction.file, cycle + latency
        last_read = self.last_read
        for source in instruction.inputs:
            if last_read[source] < cycle:
                last_read[source] = cycle
        reused = instruction.parts - max(wanted, 0)
        for source in dying:
            del self.held[source]
            kept = min(reused, source.parts) if source.file is file else 0
            reused -= kept
            self._release(source.file, source.parts - kept, last_read[source])
        if wanted > 0:
            self._allocate(file, wanted, done)
        self.issued[instruction] = cycle
        self.ready[instruction] = last_read[instruction] = done
        if instruction.parts:
            if self.uses[instruction]:
                self.held[instruction] = None
            else:
                self._release(file, instruction.parts, done)
        if done > self.end:
            # Only a load of the same place waits for a store.
            self.end = max(self.end, cycle + 1) if op in _STORES else done
        if op in _FENCES:
            self.fence = self.end
        if op <= Op.RELEASE:
            busy, waits_at = 1, cycle + _READ_STAGE * (op is Op.CASCADE_READ)
            if op is Op.STREAM_READ or op is Op.STREAM_WRITE:
                busy = max(1, instruction.offset // self.device.core_stream_bytes)
            if op is Op.STREAM_READ:
                # The kernel may be waiting for the answer to what it wrote.
                waits_at = max(cycle, self.sent)
            elif op is not Op.CASCADE_READ:
                self.sent = max(self.sent, cycle)
            self.events.append((waits_at, instruction))
            self.port_free[instruction.port] = cycle + busy
            self.end = max(self.end, cycle + busy)
        elif (op is Op.MAC or op is Op.MAC_FLOAT) and cycle > self.multiplied:
            self.multiplied = cycle

    def _release(self, file: File, parts: int, cycle: int) -> None:
        for _ in range(parts):
            insort(self.free[file], cycle)

    def _allocate(self, file: File, parts: int, written: int) -> None:
        """Take the parts that came free last, and leave the earlier ones to what can start earlier."""
        free = self.free[file]
        stop = max(bisect_right(free, written - 1), parts)
        del free[stop - parts : stop]

    def _make_room(self, file: File, parts: int, user: Instruction) -> int:
        """The cycle after which so many parts are free. Spills the values whose next use is farthest off."""
        free = self.free[file]
        while len(free) < parts:
            others = [value for value in self.held if value.file is file and value not in user.inputs]
            if not others:
                # More operands than registers: the real instruction takes them in several steps.
                self._release(file, parts - len(free), self.end)
                break
            self._spill(max(others, key=lambda value: self.uses[value][-1]))
        return free[parts - 1]

    def _spill(self, value: Instruction) -> None:
        del self.held[value]
        cycle = self.ready[value]
        if value.op is not Op.BROADCAST:
            self.spills += value.parts
            self.on_stack += value.parts
            self.most_on_stack = max(self.most_on_stack, self.on_stack)
            for _ in range(self._accesses(value)):
                cycle = _take(cycle, self._bank(ELSEWHERE, 0), self.slots[Slot.STORE])
        self.spilled[value] = cycle + 1
        self.end = max(self.end, cycle + 1)
        self._release(value.file, value.parts, max(cycle, self.last_read[value]))

    def _reload_inputs(self, user: Instruction) -> None:
        for value in user.inputs:
            if value not in self.spilled:
                continue
            slot, latency = UNITS[Op.BROADCAST if value.op is Op.BROADCAST else Op.LOAD]
            room = self._make_room(value.file, value.parts, user)
            cycle = max(self.spilled.pop(value), room - latency + 1, self.fence)
            if value.op is Op.BROADCAST:
                cycle = _take(cycle, self.slots[slot])
            else:
                self.on_stack -= value.parts
                for _ in range(self._accesses(value)):
                    cycle = _take(cycle, self._bank(ELSEWHERE, 0), self.slots[slot])
            self._allocate(value.file, value.parts, cycle + latency)
            self.ready[value] = self.last_read[value] = cycle + latency
            self.end = max(self.end, cycle + latency)
            self.held[value] = None

    def _accesses(self, value: Instruction) -> int:
        return ceil_div(value.parts * PART_BYTES, self.device.load_bytes)


def _take(cycle: int, *resources: bytearray) -> int:
    """Reserve the first cycle from this one at which all the resources are free."""
    while (latest := max([taken.find(0, cycle) for taken in resources])) > cycle:
        cycle = latest
    for taken in resources:
        taken[cycle] = 1
    return cycle
