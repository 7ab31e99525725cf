"""When each step runs.

AWS's compiler reorders instructions to keep the engines busy. We stand in for it by letting each unit,
whenever it is free, take the earliest instruction in the source that is ready.
"""

from collections.abc import Callable
from dataclasses import dataclass
from heapq import heappop, heappush

from tilewright.errors import Refusal
from tilewright.hardware.neuron import Device, costs
from tilewright.hardware.neuron.timing.graph import Graph
from tilewright.hardware.neuron.timing.trace import Exchange, Instruction, Transfer, Unit


@dataclass(frozen=True)
class Schedule:
    """Times are in nanoseconds from the first instruction."""

    starts: list[float]
    durations: list[float]
    end_ns: float
    opening_ramp_ns: float
    """What the first burst of matmuls lost to the ramp, on the core where that is most."""
    ramp_ns: float


Cost = tuple[float, float]
"""How long a step occupies its unit, and how much longer others must wait for it."""


class _CoreState:
    def __init__(self, device: Device, hbm_free: list[float]) -> None:
        self.device = device
        self.overheads = device.overheads
        self.hbm_free = hbm_free
        """When the HBM stack, shared with the other core of the rank, will have served all that was asked."""
        self.burst_start = self.tensor_end = float("-inf")
        self.bursts = 0
        self.opening_ramp_ns = self.ramp_ns = 0.0
        self.table: str | None = None

    def runner(self, unit: Unit) -> Callable[[float, Instruction], Cost]:
        """The function that runs an instruction on `unit`, given the time."""
        special = {
            Unit.TENSOR: self._tensor,
            Unit.VECTOR: self._vector,
            Unit.SCALAR: self._scalar,
            Unit.DMA: self._transfer,
            Unit.COLLECTIVE: self._collective,
            Unit.FENCE: lambda *_: (self.overheads.loop_turn_ns, 0.0),
            Unit.NONE: lambda *_: (0.0, 0.0),
        }
        return special.get(unit, self._sequencer)

    def _tensor(self, now: float, instruction: Instruction) -> Cost:
        device = self.device
        if now - self.tensor_end > self.overheads.burst_gap_ns:
            self.burst_start = now
            self.bursts += 1
        duration = instruction.work / device.tensor_ghz
        slow = self.burst_start + device.ramp_ns - now
        if slow > 0:
            lost = min(slow, duration / device.ramp_speed) * (1 - device.ramp_speed)
            duration += lost
            self.ramp_ns += lost
            self.opening_ramp_ns += lost * (self.bursts == 1)
        self.tensor_end = now + duration
        return duration, self.overheads.dependency_ns

    def _vector(self, _: float, instruction: Instruction) -> Cost:
        return costs.vector_ns(self.device, instruction.work), self.overheads.dependency_ns

    def _scalar(self, _: float, instruction: Instruction) -> Cost:
        duration, table = costs.scalar_ns(self.device, instruction.work), instruction.detail
        if isinstance(table, str) and table != self.table:
            # The first tables are loaded while the execution starts.
            duration += self.overheads.table_load_ns * (self.table is not None)
            self.table = table
        return duration, self.overheads.dependency_ns

    def _sequencer(self, _: float, instruction: Instruction) -> Cost:
        """GpSimd and Sync, which also issue DMAs."""
        overheads = self.overheads
        if type(instruction.detail) is Transfer:
            return overheads.dma_issue_ns, 0.0
        return (
            instruction.work + overheads.instruction_cycles
        ) / self.device.gpsimd_ghz, overheads.dependency_ns

    def _transfer(self, now: float, instruction: Instruction) -> Cost:
        assert isinstance(instruction.detail, Transfer)
        load, hbm_bytes, _ = instruction.detail
        duration = costs.transfer_ns(self.device, load)
        if hbm_bytes:
            served = max(self.hbm_free[0], now) + costs.hbm_ns(
                self.device, hbm_bytes, load.bytes / load.descriptors
            )
            self.hbm_free[0] = served
            duration = max(duration, served - now)
        return duration, self.overheads.dma_latency_ns

    def _collective(self, _: float, instruction: Instruction) -> Cost:
        assert isinstance(instruction.detail, Exchange)
        return costs.collective_ns(self.device, *instruction.detail), self.overheads.dma_latency_ns


def schedule(graph: Graph, device: Device) -> Schedule:
    stacks = {trace.rank: [0.0] for trace in graph.traces}
    states = [_CoreState(device, stacks[trace.rank]) for trace in graph.traces]
    units, cores, followers, instructions = graph.units, graph.cores, graph.followers, graph.instructions
    count, unit_count = len(units), len(Unit)
    waits = graph.waits.copy()
    ready, starts, durations = [0.0] * count, [0.0] * count, [0.0] * count
    queues: list[list[int]] = [[] for _ in range(len(states) * unit_count)]
    runners = [state.runner(unit) for state in states for unit in Unit]
    busy = [False] * len(queues)
    # An event is a step that becomes ready or, numbered after all steps, a unit that becomes free.
    events = [(0.0, step) for step in range(count) if not waits[step]]
    end, tensor, none = 0.0, Unit.TENSOR, Unit.NONE
    while events:
        now, step = heappop(events)
        if step >= count:
            place = step - count
            if not queues[place]:
                busy[place] = False
                continue
            step = heappop(queues[place])
            unit = units[step]
        else:
            unit = units[step]
            place = cores[step] * unit_count + unit
            if busy[place]:
                heappush(queues[place], step)
                continue
        duration, latency = runners[place](now, instructions[step])
        starts[step], durations[step] = now, duration
        done = now + duration
        if unit is not none:
            busy[place] = True
            heappush(events, (done, count + place))
        if done + latency > end:
            end = done + latency
        for follower in followers[step]:
            # Matmuls stream through the array one behind another.
            time = done if unit is tensor and units[follower] is tensor else done + latency
            if time > ready[follower]:
                ready[follower] = time
            waits[follower] -= 1
            if not waits[follower]:
                heappush(events, (ready[follower], follower))
    if any(waits):
        stuck = next(instructions[step] for step in range(count) if waits[step])
        raise Refusal(
            "this instruction can never start, because the ordering edges form a cycle",
            "Remove the edge of with_schedule or depends_on that runs against the flow of data.",
            str(stuck.site),
        )
    opening, ramp = (max(getattr(state, name) for state in states) for name in ("opening_ramp_ns", "ramp_ns"))
    return Schedule(starts, durations, end, opening, ramp)
