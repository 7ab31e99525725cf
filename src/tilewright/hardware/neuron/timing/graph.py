"""The order that a launch's instructions must keep: true dependencies, and the reuse of memory."""

from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Sequence

from tilewright.hardware.neuron import Device, costs
from tilewright.hardware.neuron.timing.capacity import Move, footprint, plan_spills, room
from tilewright.hardware.neuron.timing.overlaps import overlapping
from tilewright.hardware.neuron.timing.trace import Buffer, Instruction, Region, Site, Trace, Transfer, Unit

# Looking a member up in an enumeration is slow enough to show here.
_DMA, _FENCE, _NONE = Unit.DMA, Unit.FENCE, Unit.NONE


class Graph:
    """Steps, each on one unit of one core. A DMA is two: generating its descriptors, then the transfer."""

    def __init__(self, traces: Sequence[Trace], device: Device) -> None:
        self.traces = traces
        self.instructions: list[Instruction] = []
        self.units: list[Unit] = []
        self.cores: list[int] = []
        self.waits: list[int] = []
        """How many steps each waits for."""
        self.followers: list[list[int]] = []
        self.held_back: dict[int, int] = {}
        """For the issue of a DMA, a later one that cannot start before it has."""
        self.firsts: list[list[int]] = []
        """For each core, the step at which each instruction's steps begin, and then the end of the last."""
        steps: dict[Instruction, tuple[int, int]] = {}
        for number, trace in enumerate(traces):
            _CoreBuilder(self, number, trace, device).add_all(steps)
        reordered = False
        for instruction, (first, _) in steps.items():
            for earlier in instruction.after:
                step = steps[earlier][1]
                reordered |= step > first and self.cores[step] == self.cores[first]
                self.followers[step].append(first)
                self.waits[first] += 1
        # A kernel with a schedule of its own has said that the order of its source does not hold.
        if not reordered:
            self._limit_overtaking()

    def _limit_overtaking(self) -> None:
        queues: dict[tuple[int, Unit], list[int]] = defaultdict(list)
        for step, unit in enumerate(self.units):
            if unit is _DMA:
                queues[self.cores[step], self.units[step - 1]].append(step - 1)
        for issues in queues.values():
            self.held_back.update(zip(issues, issues[costs.DMA_LOOKAHEAD :], strict=False))
        for step in self.held_back.values():
            self.waits[step] += 1

    def add(self, instruction: Instruction, unit: Unit, core: int, after: Collection[int]) -> int:
        step = len(self.units)
        for earlier in after:
            self.followers[earlier].append(step)
        self.instructions.append(instruction)
        self.units.append(unit)
        self.cores.append(core)
        self.waits.append(len(after))
        self.followers.append([])
        return step


class _Use:
    """The last step that wrote a region, and those that have read it since."""

    __slots__ = ("near", "readers", "writer")

    def __init__(self, writer: int) -> None:
        self.writer = writer
        self.readers: list[int] = []
        self.near: list[_Use] = []


class _Pool:
    """The free bytes of a memory, longest free first, each run with the step that frees it.

    Handing them out in that order stands for the compiler's rotation of addresses: a loop's tiles get fresh
    memory for as long as there is any, and then wait for the oldest.
    """

    def __init__(self, size: int) -> None:
        self._free: deque[list[int]] = deque([[size, -1]])
        self._owed = 0

    def take(self, size: int) -> list[int]:
        after = []
        while size and self._free:
            run = self._free[0]
            after.append(run[1])
            taken = min(size, run[0])
            size -= taken
            run[0] -= taken
            if not run[0]:
                self._free.popleft()
        # Only placed tiles that share their bytes can ask for more than there is.
        self._owed += size
        return after

    def give(self, size: int, step: int) -> None:
        repaid = min(size, self._owed)
        self._owed -= repaid
        if size > repaid:
            self._free.append([size - repaid, step])


class _CoreBuilder:
    def __init__(self, graph: Graph, core: int, trace: Trace, device: Device) -> None:
        self._graph = graph
        self._core = core
        self._trace = trace
        self._device = device
        self._pools = {memory: _Pool(room(device, memory)) for memory in ("sbuf", "psum")}
        self._uses: dict[Region, _Use] = {}
        self._saved: dict[Buffer, int] = {}
        """For each tile that has been spilled, the step that saved it."""
        self._gates: dict[Buffer, int] = {}
        """For each tile, the step that gave it its memory."""
        self._first = len(graph.units)
        self._fence = -1
        self._written = {region.buffer for item in trace.instructions for region in item.writes}
        self._read = {region.buffer for item in trace.instructions for region in item.reads}

    def add_all(self, steps: dict[Instruction, tuple[int, int]]) -> None:
        trace = self._trace
        moves = plan_spills(trace, self._device)
        starting, ending = deque(trace.tiles), deque(sorted(trace.tiles, key=lambda tile: tile.last_use))
        firsts: list[int] = []
        self._graph.firsts.append(firsts)
        for number, instruction in enumerate(trace.instructions):
            firsts.append(len(self._graph.units))
            for move in moves.get(number, ()):
                self._move(move, instruction.site)
            while starting and starting[0].first_use == number:
                tile = starting.popleft()
                freed_by = self._pools[tile.memory].take(footprint(self._device, tile))
                if not tile.placed:
                    self._track(tile, self._join(freed_by, instruction))
            first = len(self._graph.units)
            steps[instruction] = (first, self._add(instruction))
            while ending and ending[0].last_use == number:
                tile = ending.popleft()
                last = -1 if tile.placed else self._join(self._forget(tile), instruction)
                self._pools[tile.memory].give(footprint(self._device, tile), last)
        firsts.append(len(self._graph.units))

    def _add(self, instruction: Instruction) -> int:
        graph, uses = self._graph, self._uses
        if instruction.unit is _FENCE:
            since = range(max(self._fence, self._first), len(graph.units))
            self._fence = self._step(instruction, {step for step in since if not graph.followers[step]})
            return self._fence
        after: set[int] = set()
        read, written = [], []
        for region in instruction.reads:
            if use := uses.get(region) or self._untracked(region):
                read.append(use)
                after.add(use.writer)
                for other in use.near:
                    if other.writer > use.writer:
                        after.add(other.writer)
        for region in instruction.writes:
            if use := uses.get(region) or self._untracked(region):
                written.append(use)
                # Whatever came before this region's last write was waited for then. Stores to HBM keep their
                # order without waiting for each other.
                last, ordered = use.writer, region.buffer.memory != "hbm"
                if ordered:
                    after.add(last)
                after.update(use.readers)
                for other in use.near:
                    if ordered and other.writer > last:
                        after.add(other.writer)
                    for reader in reversed(other.readers):
                        if reader <= last:
                            break
                        after.add(reader)
        step = self._step(instruction, after)
        for use in read:
            use.readers.append(step)
        for use in written:
            use.writer, use.readers = step, []
        return step

    def _step(self, instruction: Instruction, after: set[int]) -> int:
        after.add(self._fence)
        after.discard(-1)
        step = self._graph.add(instruction, instruction.unit, self._core, after)
        if type(instruction.detail) is Transfer:
            return self._graph.add(instruction, _DMA, self._core, (step,))
        return step

    def _join(self, steps: Iterable[int], cause: Instruction) -> int:
        """One step that stands for all of these."""
        after = set(steps) - {-1}
        return self._graph.add(cause, _NONE, self._core, after) if len(after) > 1 else max(after, default=-1)

    def _untracked(self, region: Region) -> _Use | None:
        """Start to track a buffer other than a tile, unless it is a pure input or output."""
        buffer = region.buffer
        if buffer not in self._written or (buffer.memory == "hbm" and buffer not in self._read):
            return None
        self._track(buffer, -1)
        return self._uses[region]

    def _track(self, buffer: Buffer, gate: int) -> None:
        self._gates[buffer] = gate
        regions = list(buffer.regions.values())
        uses = [_Use(gate) for _ in regions]
        if len(regions) > 1:
            for use, positions in zip(uses, overlapping(regions), strict=True):
                use.near = [uses[position] for position in positions]
        self._uses.update(zip(regions, uses, strict=True))

    def _forget(self, tile: Buffer) -> list[int]:
        """Stop tracking a tile, and return the steps that must end before its memory is free."""
        del self._gates[tile]
        last = []
        for region in tile.regions.values():
            use = self._uses.pop(region)
            last += use.readers or [use.writer]
        return last

    def _move(self, move: Move, site: Site) -> None:
        tile = move.tile
        pool, size = self._pools[tile.memory], footprint(self._device, tile)
        partitions = max(region.box[1] for region in tile.regions.values())
        total = tile.size * partitions
        op = "spill_reload" if move.returning else "spill_save"
        if tile.memory == "psum":
            copy = Instruction(op, Unit.VECTOR, tile.size / 4, site, [], [])
        else:
            transfer = Transfer(costs.dma_load(total, partitions, tile.size), total, total)
            copy = Instruction(op, Unit.SYNC, 0, site, [], [], transfer)
        if move.returning:
            self._track(tile, self._step(copy, {self._saved[tile], *pool.take(size)}))
            return
        writers = {self._uses[region].writer for region in tile.regions.values()}
        if tile not in self._saved or writers != {self._gates[tile]}:
            self._saved[tile] = self._step(copy, writers)
        pool.give(size, self._join([self._saved[tile], *self._forget(tile)], copy))
