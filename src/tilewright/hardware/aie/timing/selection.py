"""What a compiler does to a firing's instructions before it schedules them."""

from collections import Counter
from dataclasses import replace
from functools import partial

from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.timing.constants import Constants
from tilewright.hardware.aie.timing.loops import arrange_loops
from tilewright.hardware.aie.timing.scheduler import Program, schedule
from tilewright.hardware.aie.timing.trace import File, Instruction, Op

_CONVERSIONS = {Op.UPS, Op.SRS, Op.CONVERT, Op.PACK, Op.UNPACK}
_PURE = {Op.LOAD, Op.GATHER, Op.MOVE, Op.SHIFT, Op.COPY, Op.BROADCAST, Op.INSERT, *_CONVERSIONS}
_MULTIPLIES = {Op.MAC, Op.MAC_FLOAT}
_REMOVABLE = _PURE | _MULTIPLIES
_BOUNDARIES = {Op.BARRIER, Op.ACQUIRE, Op.RELEASE, Op.ROUTINE, Op.BRANCH, Op.LOOP, Op.PASS_END, Op.LOOP_END}
_EXPANDING = {Op.LOAD, Op.BROADCAST, Op.UPS, Op.UNPACK}
_MOST_WAITING = 32

# The cycles that a conversion adds when a load or a store does it on the way.
_FUSED_INTO_LOAD = {Op.COPY: 0, Op.UNPACK: 0, Op.UPS: 2}
_FUSED_INTO_STORE = {Op.SRS: 2, Op.CONVERT: 2, Op.PACK: 0}

_INSTRUCTION_BYTES = 5
"""A full bundle of six instructions takes 16 bytes; a sparse one spends more on each, and on waiting."""
_RUNTIME_BYTES = 1250
"""The tile's start-up code and main loop."""


def select(executed: list[Instruction], device: Device, constants: Constants) -> Program:
    fused = _without_dead(_fused(_without_dead(_without_invariants(_without_idle_modes(executed)))))
    code = arrange_loops(fused, constants, partial(_cycles_alone, device, constants))
    return Program(_on_demand(code.instructions), _INSTRUCTION_BYTES * code.size)


def program_bytes(kernel_sizes: list[int]) -> int:
    """Of a tile that runs these kernels."""
    return _RUNTIME_BYTES + sum(kernel_sizes)


def _cycles_alone(device: Device, constants: Constants, body: list[Instruction]) -> float:
    """Of one pass of a loop, with each buffer in a bank of its own."""
    copies: dict[Instruction, Instruction] = {}
    for each in body:
        if each.op is not Op.ADDRESS:
            copies[each] = replace(each, inputs=tuple(copies[old] for old in each.inputs if old in copies))
    program = Program(_on_demand(list(copies.values())), 0)
    return schedule(program, device, lambda port, _: port, constants).cycles


def _without_idle_modes(instructions: list[Instruction]) -> list[Instruction]:
    """Setting a control register to the value that the firing last gave it is no instruction."""
    modes: dict[int, int] = {}
    idle = set()
    for each in instructions:
        if each.op is Op.MODE:
            if modes.get(each.offset >> 8) == each.offset:
                idle.add(each)
            modes[each.offset >> 8] = each.offset
    return [each for each in instructions if each not in idle] if idle else instructions


def _without_invariants(instructions: list[Instruction]) -> list[Instruction]:
    """What stems from the same broadcasts alone is computed once.

    Other results may differ in a lane's number or a shuffle's distance, which the trace does not show.
    """
    first: dict[tuple[object, ...], Instruction] = {}
    same: dict[Instruction, Instruction] = {}
    kept = []
    for each in instructions:
        inputs = each.inputs
        if same and not same.keys().isdisjoint(inputs):
            each.inputs = tuple([same.get(source, source) for source in inputs])
            if (each.op in _REMOVABLE or each.op is Op.EXTRACT) and all(source in same for source in inputs):
                same[each] = first.setdefault((each.site, *each.inputs), each)
                if same[each] is not each:
                    continue
        if each.op is Op.BROADCAST:
            same[each] = each
        kept.append(each)
    return kept


def _without_dead(instructions: list[Instruction]) -> list[Instruction]:
    needed: set[Instruction] = set()
    kept = []
    for instruction in reversed(instructions):
        if instruction in needed or instruction.op not in _REMOVABLE:
            needed.update(instruction.inputs)
            kept.append(instruction)
    return kept[::-1]


def _fused(instructions: list[Instruction]) -> list[Instruction]:
    """Loads and stores convert on the way, and reach the accumulators directly."""
    uses = Counter(source for instruction in instructions for source in instruction.inputs)
    replaced: dict[Instruction, tuple[Instruction, ...]] = {}
    for instruction in instructions:
        op, inputs = instruction.op, instruction.inputs
        if replaced and not replaced.keys().isdisjoint(inputs):
            inputs = tuple(dict.fromkeys(new for old in inputs for new in replaced.get(old, (old,))))
        if op is Op.STORE or op is Op.CASCADE_WRITE:
            inputs = _fused_into_store(instruction, inputs, uses)
        elif op is Op.COPY and len(inputs) == 1 and _is_copy_back(instruction, inputs[0]):
            replaced[instruction] = inputs[0].inputs
        elif op is Op.BROADCAST and len(inputs) == 1 and inputs[0].op is Op.EXTRACT and uses[inputs[0]] == 1:
            # One instruction copies a lane to all lanes. As a move without a use, the other is dropped.
            inputs[0].op, inputs = Op.MOVE, inputs[0].inputs
        elif op in _FUSED_INTO_LOAD and inputs and all(_is_private_load(source, uses) for source in inputs):
            for source in inputs:
                source.file, source.parts = instruction.file, max(1, instruction.parts // len(inputs))
                source.extra_latency = _FUSED_INTO_LOAD[op]
                uses[source] = 0
            replaced[instruction] = inputs
        instruction.inputs = inputs
    return instructions


def _is_copy_back(copy: Instruction, source: Instruction) -> bool:
    return source.op is Op.COPY and source.file is not copy.file and source.parts == copy.parts


def _is_private_load(source: Instruction, uses: Counter[Instruction]) -> bool:
    return source.op in (Op.LOAD, Op.CASCADE_READ) and uses[source] == 1


def _fused_into_store(
    store: Instruction, inputs: tuple[Instruction, ...], uses: Counter[Instruction]
) -> tuple[Instruction, ...]:
    if len(inputs) != 1:
        return inputs
    source = inputs[0]
    if source.op is Op.COPY:
        return source.inputs
    if store.op is Op.STORE and source.op in _FUSED_INTO_STORE and uses[source] == 1:
        store.extra_latency = _FUSED_INTO_STORE[source.op]
        return source.inputs
    return inputs


def _on_demand(instructions: list[Instruction]) -> list[Instruction]:
    """Put off whatever fills more registers than it frees until its result is wanted.

    A wide API call then runs a register at a time. The scheduler still moves them up where there is room.
    """
    continued = {source for each in instructions if each.op in _MULTIPLIES for source in each.inputs}
    ordered: list[Instruction] = []
    waiting: dict[Instruction, int] = {}  # How many that wait lead up to each.

    def place(instruction: Instruction) -> None:
        for source in instruction.inputs:
            if source in waiting:
                del waiting[source]
                place(source)
        ordered.append(instruction)

    for instruction in instructions:
        op = instruction.op
        if op in _MULTIPLIES:
            starts_sum = all(source.file is not File.ACCUMULATOR for source in instruction.inputs)
            can_wait = starts_sum and instruction not in continued
        else:
            can_wait = op in _EXPANDING or (op is Op.COPY and instruction.file is File.VECTOR)
        if (
            can_wait
            and (depth := sum(waiting.get(source, 0) for source in instruction.inputs)) < _MOST_WAITING
        ):
            waiting[instruction] = depth + 1
            continue
        if op in _BOUNDARIES:
            ordered += waiting
            waiting.clear()
        place(instruction)
    return ordered
