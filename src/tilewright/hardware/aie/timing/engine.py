"""Plays a graph's firings and transfers against each other: locks, buffers, DMA, cascades and PLIO.

Cores and streams are processes that each keep their own clock. They meet only at buffers, whose every use is
stamped with its time, so the order in which the processes run does not change the result. Only DDR is served
in order of time: a stream asks for its turn there, and gets it once nothing else can go on.
"""

from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import count
from itertools import cycle as round_robin
from math import gcd, inf

from tilewright.errors import Refusal
from tilewright.hardware.aie.devices import WORD_BYTES, Device
from tilewright.hardware.aie.netlist import (
    Endpoint,
    ExternalBuffer,
    Gmio,
    Kernel,
    Link,
    Merge,
    Netlist,
    Plio,
    Port,
    PortKind,
    SharedBuffer,
    Split,
)
from tilewright.hardware.aie.timing.constants import (
    CASCADE_HOP,
    CORE_STREAM_FIFO_BYTES,
    DESCRIPTOR_GAP,
    LOCK_RELEASE,
    SWITCH_HOP,
    Constants,
)
from tilewright.hardware.aie.timing.ddr import HOST_TURN_US, TURN_BYTES, Ddr, Path
from tilewright.hardware.aie.timing.layout import Layout
from tilewright.hardware.aie.timing.scheduler import Schedule
from tilewright.hardware.aie.timing.trace import Op


@dataclass(frozen=True, slots=True)
class Firing:
    start: float
    """When its buffers were ready."""
    end: float
    busy: float
    """The part of that time in which it did not wait."""


@dataclass(frozen=True, slots=True)
class Burst:
    start: float
    end: float
    size: int


@dataclass(frozen=True, slots=True)
class Supply:
    """An input that begins at this cycle, and brings at most so many bytes in each."""

    start: float = 0
    rate: float = inf


@dataclass
class Activity:
    """What happened, in cycles from the first input word."""

    firings: dict[str, list[Firing]] = field(default_factory=dict)
    bursts: dict[Endpoint, list[Burst]] = field(default_factory=dict)
    """Of each stream, by its source."""
    rates: dict[Endpoint, float] = field(default_factory=dict)
    """The bytes that each stream can move in a cycle, if DDR does not hold it up."""
    arrivals: dict[Endpoint, list[Burst]] = field(default_factory=dict)
    """At each output PLIO, and at each port by which a result goes to DDR."""


class _Log(list[float]):
    """When one side finished each use of a buffer."""

    __slots__ = ("waiting",)

    def __init__(self) -> None:
        self.waiting: list[_Process] = []


_Process = Iterator[_Log | float]
"""It yields the log that it must see grow, or the time at which it wants DDR."""


@dataclass(slots=True, eq=False)
class _Side:
    """A writer or a reader of a buffer. Its use number n waits for use n - lead of every other side."""

    size: int
    """The bytes of one use."""
    lead: int = 0
    others: list[_Log] = field(default_factory=list)
    done: _Log = field(default_factory=_Log)
    begun: int = 0
    is_dma: bool = True
    most_uses: float = inf
    """Elsewhere the kernels' firings end the run, but a graph may have a path with no kernel."""
    delay: float = 0
    """From the end of a use until the other sides know of it."""


def _join(writers: Sequence[_Side], readers: Sequence[_Side], depth: int) -> None:
    for writer in writers:
        writer.lead = depth
        writer.others += [reader.done for reader in readers]
    for reader in readers:
        reader.others += [writer.done for writer in writers]


def play(
    netlist: Netlist,
    device: Device,
    layout: Layout,
    ddr: Ddr,
    schedules: Mapping[str, Sequence[Schedule]],
    iterations: int,
    constants: Constants,
    supplies: Mapping[str, Supply] | None = None,
) -> Activity:
    """`schedules` has every firing of each kernel. An input with no supply is as fast as the graph."""
    return _Engine(netlist, device, layout, ddr, schedules, iterations, constants, supplies or {}).run()


class _Engine:
    def __init__(
        self,
        netlist: Netlist,
        device: Device,
        layout: Layout,
        ddr: Ddr,
        schedules: Mapping[str, Sequence[Schedule]],
        iterations: int,
        constants: Constants,
        supplies: Mapping[str, Supply],
    ) -> None:
        self.supplies, self.ddr = supplies, ddr
        self.free_at: dict[str, float] = {}
        self.netlist, self.device, self.layout = netlist, device, layout
        self.schedules, self.iterations, self.constants = schedules, iterations, constants
        self.activity = Activity({kernel.name: [] for kernel in netlist.kernels})
        self.results = {
            sink
            for sink in netlist.sources
            if isinstance(node := netlist.nodes[sink.node], Plio | Gmio)
            or (isinstance(node, ExternalBuffer) and node not in netlist.spills)
        }
        self.runnable: deque[_Process] = deque()
        # A core's side of each of its ports, by the port's number; then the streams' sides of every buffer.
        self.ports: dict[str, dict[int, _Side]] = {kernel.name: {} for kernel in netlist.kernels}
        self.sending: dict[Endpoint, _Side] = {}
        self.receiving: dict[Endpoint, _Side] = {}

    def run(self) -> Activity:
        for kernel in self.netlist.kernels:
            if any(port.packets for port in kernel.ports):
                raise Refusal(
                    "the timing model does not implement a kernel's own packet streams", where=kernel.name
                )
        self._connect_buffers()
        streams = [self._connect(source) for source in self._links_by_source()]
        self.runnable += [self._stream(source) for source in streams if source]
        self.runnable += [self._core(kernels) for kernels in self.layout.cores.values()]
        turns: list[tuple[float, int, _Process]] = []
        order = count()
        while self.runnable or turns:
            process = self.runnable.popleft() if self.runnable else heappop(turns)[2]
            if isinstance(awaited := next(process, None), _Log):
                awaited.waiting.append(process)
            elif awaited is not None:
                heappush(turns, (awaited, next(order), process))
        for name, firings in self.activity.firings.items():
            if len(firings) < len(self.schedules[name]):
                raise Refusal(
                    f"firing {len(firings) + 1} of kernel {name} waits for ever in the timing model",
                    "Add a buffer or a fifo_depth where a multicast feeds readers that wait for each other.",
                )
        return self.activity

    def _links_by_source(self) -> list[list[Link]]:
        groups: dict[Endpoint, list[Link]] = {}
        for link in self.netlist.links:
            groups.setdefault(link.source, []).append(link)
        return list(groups.values())

    def _connect_buffers(self) -> None:
        netlist = self.netlist
        buffers: tuple[SharedBuffer | ExternalBuffer, ...] = (
            *netlist.shared_buffers,
            *netlist.external_buffers,
        )
        for buffer in buffers:
            fills = buffer.repetitions * self.iterations
            writers = [_Side(buffer.volume_bytes(access), most_uses=fills) for access in buffer.inputs]
            readers = [_Side(buffer.volume_bytes(access), most_uses=fills) for access in buffer.outputs]
            if isinstance(buffer, SharedBuffer):
                _join(writers, readers, buffer.buffers)
            elif buffer in netlist.spills:  # The host can give each iteration an address of its own.
                _join(writers, readers, self.iterations)
                for writer in writers:
                    writer.delay = HOST_TURN_US * self.device.clock_mhz + self.ddr.latency
            self.receiving |= {Endpoint(buffer.name, index): side for index, side in enumerate(writers)}
            self.sending |= {Endpoint(buffer.name, index): side for index, side in enumerate(readers)}

    def _connect(self, links: list[Link]) -> Endpoint | None:
        """Make the buffers at the kernels' ends of a link or multicast. Return its source if it streams."""
        netlist, source = self.netlist, links[0].source
        port = netlist.output_port(source)
        if port and (port.kind is PortKind.CASCADE or self.layout.shares_memory(links[0])):
            depth = self.device.cascade_depth if port.kind is PortKind.CASCADE else port.buffers
            _join([self._core_side(source, True)], [self._core_side(links[0].sink, False)], depth)
            return None
        if port:
            writer = self._core_side(source, True)
            self.sending[source] = _Side(writer.size, is_dma=port.kind is PortKind.BUFFER)
            _join([writer], [self.sending[source]], _depth(port, writer.size, 0))
        for link in links:
            if port := netlist.input_port(link.sink):
                reader = self._core_side(link.sink, False)
                self.receiving[link.sink] = _Side(reader.size, is_dma=port.kind is PortKind.BUFFER)
                _join([self.receiving[link.sink]], [reader], _depth(port, reader.size, link.fifo_depth))
        feeds_only_merges = all(isinstance(netlist.nodes[link.sink.node], Merge) for link in links)
        return None if feeds_only_merges or isinstance(netlist.nodes[source.node], Split) else source

    def _core_side(self, end: Endpoint, is_output: bool) -> _Side:
        kernel = self.netlist.nodes[end.node]
        assert isinstance(kernel, Kernel)
        number = end.port + is_output * len(kernel.inputs)
        port = kernel.ports[number]
        if port.kind is PortKind.STREAM:
            distinct = {id(each): each for each in self.schedules[kernel.name]}.values()
            size = gcd(*(event.size for each in distinct for event in each.events if event.port == number))
        else:
            size = self.device.cascade_bytes if port.kind is PortKind.CASCADE else port.volume_bytes
        side = self.ports[kernel.name][number] = _Side(size or WORD_BYTES)
        return side

    def _finish(self, side: _Side, time: float) -> None:
        log = side.done
        log.append(time + side.delay)
        if log.waiting:
            self.runnable += log.waiting
            log.waiting.clear()

    def _begin(self, side: _Side) -> Iterator[_Log]:
        """Wait until the side's next use is possible; `_begun_at` then tells since when."""
        use = side.begun - side.lead
        side.begun += 1
        for log in side.others:
            while len(log) <= use:
                yield log

    @staticmethod
    def _begun_at(side: _Side) -> float:
        use = side.begun - 1 - side.lead
        return max([log[use] for log in side.others], default=0.0) if use >= 0 else 0.0

    def _core(self, kernels: list[Kernel]) -> _Process:
        now = 0.0
        turns = [(kernel, iter(self.schedules[kernel.name])) for kernel in kernels]
        for kernel, schedules in round_robin([turn for turn in turns for _ in range(turn[0].repetitions)]):
            if (schedule := next(schedules, None)) is None:
                return
            yield from self._fire(kernel, schedule, now)
            now = self.activity.firings[kernel.name][-1].end

    def _fire(self, kernel: Kernel, schedule: Schedule, now: float) -> _Process:
        lock, sides, ports = self.constants.lock, self.ports[kernel.name], kernel.ports
        parameters = sum(port.kind is PortKind.PARAMETER for port in ports)
        buffers = [sides[number] for number, port in enumerate(ports) if port.is_counted and number in sides]
        start = now
        for side in buffers:
            yield from self._begin(side)
            if (ready := self._begun_at(side)) > now:
                start += ready - now
                now = ready
            now += lock

        # An event that waits stalls the whole core, so every later one moves with `origin`.
        origin = now + parameters * lock + self.constants.call
        stalled = 0.0
        last_cascade, runnable = Op.CASCADE_WRITE, self.runnable
        for event in schedule.events:
            op, side = event.op, sides[event.port]
            if op <= last_cascade:
                # A large design has millions of these, so they do without calls.
                use, done = len(side.done) - side.lead, side.done
                if use >= 0:
                    log = side.others[0]
                    while len(log) <= use:
                        yield log
                    if (late := log[use] - origin - event.cycle) > 0:
                        origin += late
                        stalled += late
                done.append(origin + event.cycle + (CASCADE_HOP if op is last_cascade else 0))
                if done.waiting:
                    runnable += done.waiting
                    done.waiting.clear()
                continue
            if op is Op.RELEASE:
                self._finish(side, origin + event.cycle)
                continue
            for _ in range(event.size // side.size if op is Op.STREAM_READ or op is Op.STREAM_WRITE else 1):
                use = side.begun - side.lead
                side.begun += 1
                if use >= 0:
                    log = side.others[0]
                    while len(log) <= use:
                        yield log
                    if (late := log[use] - origin - event.cycle) > 0:
                        origin += late
                        stalled += late
                if op is Op.ACQUIRE:
                    origin += lock
                else:
                    self._finish(side, origin + event.cycle)

        now = origin + schedule.cycles
        for side in buffers:
            now += LOCK_RELEASE
            self._finish(side, now)
        now += parameters * LOCK_RELEASE
        self.activity.firings[kernel.name].append(Firing(start, now, now - start - stalled))

    def _stream(self, source: Endpoint) -> _Process:
        """A multicast moves only while its source has data and every sink has room."""
        netlist = self.netlist
        sinks = netlist.destinations(source)
        senders = [self.sending[end] for end in netlist.origins(source) if end in self.sending]
        delays = {
            sink: self.constants.transfer
            + SWITCH_HOP * self.layout.hops(source, sink)
            + self.ddr.latency * (sink in self.ddr.writes)
            for sink in sinks
        }
        paths = self.ddr.paths(source, sinks)
        receivers = {self.receiving[sink]: delays[sink] for sink in sinks if sink in self.receiving}
        outputs = [
            (self.activity.arrivals.setdefault(sink, []), delays[sink])
            for sink in sinks
            if sink in self.results
        ]
        supply = self.supplies.get(source.node, Supply(self.ddr.latency * (source in self.ddr.reads)))
        rate = min(supply.rate, *(self._rate(netlist.nodes[end.node]) for end in (source, *sinks)))
        self.activity.rates[source] = rate
        bursts = self.activity.bursts.setdefault(source, [])
        if not senders and not receivers:
            return

        left: dict[_Side, int] = {}
        # The outputs of a split are taken to get a buffer each in turn.
        is_split = any(isinstance(netlist.nodes[sink.node], Split) for sink in netlist.sinks[source])
        ways = round_robin([[side] for side in receivers] if is_split and receivers else [list(receivers)])
        served = next(ways)
        turn = round_robin(senders)
        sender = next(turn, None)
        now = -float(DESCRIPTOR_GAP)
        while True:
            sides = [sender, *served] if sender else served
            fresh = [side for side in sides if side not in left]
            now += DESCRIPTOR_GAP * any(side.is_dma for side in fresh)
            for side in fresh:
                if side.begun >= side.most_uses:
                    return
                yield from self._begin(side)
                # The first words wait in the switches' FIFOs, and so are there once a sink has room.
                now = max(now, self._begun_at(side) - receivers.get(side, 0))
                left[side] = side.size
            size = min(left.values())
            start = max(now, supply.start)
            now = start + size / rate
            if paths:
                size = min(size, TURN_BYTES)
                yield start
                now = max(start + size / rate, *(self._served(path, start, size) for path in paths))
            _extend(bursts, Burst(start, now, size))
            for arrivals, delay in outputs:
                arrivals.append(Burst(start + delay, now + delay, size))
            for side in sides:
                left[side] -= size
                if not left[side]:
                    del left[side]
                    self._finish(side, now + receivers.get(side, 0))
                    if side is sender:
                        sender = next(turn)
                    else:
                        served = next(ways)

    def _served(self, path: Path, start: float, size: int) -> float:
        """When the last of the limits that the path shares has moved these bytes, each in order of asking."""
        for limit, cycles_per_byte in path.items():
            self.free_at[limit] = max(self.free_at.get(limit, 0.0), start) + size * cycles_per_byte
        return max(self.free_at[limit] for limit in path)

    def _rate(self, node: object) -> float:
        """Bytes per cycle."""
        device = self.device
        if not isinstance(node, Plio):
            return device.stream_bytes
        return min(device.stream_bytes, node.bits / 8 * (node.mhz or device.pl_clock_mhz) / device.clock_mhz)


def _depth(port: Port, size: int, fifo_words: int) -> int:
    """How many uses a writer can be ahead of the reader."""
    if port.kind is PortKind.BUFFER:
        return port.buffers + fifo_words * WORD_BYTES // size
    return max(1, (CORE_STREAM_FIFO_BYTES + fifo_words * WORD_BYTES) // size)


def _extend(bursts: list[Burst], burst: Burst) -> None:
    if bursts and bursts[-1].end == burst.start:
        last = bursts.pop()
        burst = Burst(last.start, burst.end, last.size + burst.size)
    bursts.append(burst)
