"""One timed run of a graph, and the figures that follow from it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.netlist import Endpoint, Gmio, Kernel, Netlist, Plio, Tile
from tilewright.hardware.aie.timing.accuracy import Kind
from tilewright.hardware.aie.timing.constants import Constants
from tilewright.hardware.aie.timing.ddr import Ddr
from tilewright.hardware.aie.timing.engine import Activity, Burst, Firing, play
from tilewright.hardware.aie.timing.firings import Work, schedule_firings
from tilewright.hardware.aie.timing.layout import Layout
from tilewright.hardware.aie.timing.trace import Traces


@dataclass(frozen=True)
class Run:
    """Times are in cycles from the first input word. Loads are cycles per iteration, in the steady state."""

    netlist: Netlist
    device: Device
    layout: Layout
    ddr: Ddr
    work: Work
    activity: Activity
    iterations: int

    @cached_property
    def completions(self) -> Sequence[float]:
        """When the last output word of each iteration leaves."""
        ends = [
            _iteration_ends(bursts, self.iterations) for bursts in self.activity.arrivals.values() if bursts
        ]
        return [max(times) for times in zip(*ends, strict=True)]

    @property
    def first_output(self) -> float:
        return min(bursts[0].start for bursts in self.activity.arrivals.values() if bursts)

    @cached_property
    def interval(self) -> float:
        """The outputs' spacing, or the highest load: a long path can hide a slower one for a while."""
        ends = self.completions
        steps = min(2, len(ends) - 1)
        spacing = (ends[-1] - ends[-1 - steps]) / steps if steps else ends[0]
        return max(spacing, *self.core_loads.values(), *self.stream_loads.values(), *self.ddr_loads.values())

    @cached_property
    def core_loads(self) -> Mapping[Tile, float]:
        return {
            tile: sum(self.busy(kernel.name) for kernel in kernels)
            for tile, kernels in self.layout.cores.items()
        }

    @cached_property
    def stream_loads(self) -> Mapping[Endpoint, float]:
        """Of the streams whose volume the netlist gives."""
        netlist, loads = self.netlist, {}
        for source, bursts in self.activity.bursts.items():
            volumes = [netlist.bytes_sent(source), *map(netlist.bytes_taken, netlist.sinks[source])]
            if bursts and (volume := next(filter(None, volumes), None)):
                loads[source] = volume / self.activity.rates[source]
        return loads

    @cached_property
    def ddr_loads(self) -> Mapping[str, float]:
        """Of each NoC port and memory controller that a GMIO or an external buffer uses."""
        loads: dict[str, float] = defaultdict(float)
        for source in self.activity.bursts:
            for path in self.ddr.paths(source, self.netlist.sinks[source]):
                for limit, cycles_per_byte in path.items():
                    loads[limit] += self.volume(source) * cycles_per_byte
        return dict(loads)

    @property
    def ddr_bytes(self) -> float:
        """What the GMIOs and the external buffers move in an iteration."""
        sinks = self.netlist.sinks
        return sum(
            self.volume(each) * len(self.ddr.paths(each, sinks[each])) for each in self.activity.bursts
        )

    @property
    def kind(self) -> Kind:
        """That of the busiest kernel."""
        kinds = self.work.kinds
        return kinds[max(kinds, key=self.busy)] if kinds else Kind.OTHER

    def volume(self, source: Endpoint) -> float:
        """The bytes of a stream in an iteration. Where only a kernel's code knows them, those it moved."""
        netlist = self.netlist
        volumes = [netlist.bytes_sent(source), *map(netlist.bytes_taken, netlist.sinks[source])]
        moved = sum(burst.size for burst in self.activity.bursts[source]) / self.iterations
        return next(filter(None, volumes), moved)

    def busy(self, kernel: str) -> float:
        firings, iterations = self._steady(kernel)
        return sum(firing.busy for firing in firings) / iterations

    def stalled(self, kernel: str) -> float:
        firings, iterations = self._steady(kernel)
        return sum(firing.end - firing.start - firing.busy for firing in firings) / iterations

    def layer_of(self, name: str) -> str:
        """Where the user's name for it is unknown, a kernel goes by its function."""
        node = self.netlist.nodes[name]
        if isinstance(node, Plio | Gmio):
            return "inputs" if node.is_input else "outputs"
        return node.layer or (node.function if isinstance(node, Kernel) else "") or name

    def _steady(self, kernel: str) -> tuple[Sequence[Firing], int]:
        firings, last = self.activity.firings[kernel], min(2, self.iterations)
        return firings[len(firings) - len(firings) * last // self.iterations :], last


def simulate(
    netlist: Netlist,
    device: Device,
    traces: Traces,
    iterations: int,
    constants: Constants,
    controllers: Mapping[str, int] | None = None,
) -> Run:
    """`controllers` names the memory controller of each GMIO and external buffer that is not on the first."""
    layout = Layout(netlist, device)
    ddr = Ddr(netlist, device, layout, controllers or {})
    work = schedule_firings(netlist, device, layout, traces, constants)
    activity = play(netlist, device, layout, ddr, work.schedules, iterations, constants)
    return Run(netlist, device, layout, ddr, work, activity, iterations)


def _iteration_ends(bursts: Sequence[Burst], iterations: int) -> list[float]:
    """Each iteration sends an equal share of a stream's bytes."""
    total = sum(burst.size for burst in bursts)
    ends: list[float] = []
    sent = 0
    for burst in bursts:
        sent += burst.size
        while (beyond := sent - total * (len(ends) + 1) / iterations) >= 0:
            ends.append(burst.end - beyond * (burst.end - burst.start) / burst.size)
    return ends
