"""A design as a budget sees it: the options that build it, and its figures."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tilewright.artifact.bundle import Artifact
from tilewright.artifact.program import Program
from tilewright.counting import ceil_div
from tilewright.hardware.aie.devices import Device, device_named
from tilewright.hardware.aie.timing.ddr import latency_cycles, noc_port_rate
from tilewright.hardware.aie.timing.profile import AieProfile
from tilewright.hardware.aie.timing.samples import ADAPTER_PL_CYCLES
from tilewright.options import Options
from tilewright.targets.aie.board.movers import BURST_BYTES, mover_count
from tilewright.targets.aie.board.workload import workload_of
from tilewright.targets.aie.firmware import load_firmware, time_firmware, time_turns
from tilewright.targets.aie.plan import Plan
from tilewright.targets.aie.schedule import designs_of, takes_turns, turns_of

LIMITS = ("max_latency", "min_rate", "max_tiles", "max_streams")
_DDR_TRIPS = 3
"""A mover reads its description and then its data, and another writes the result."""


@dataclass(frozen=True)
class Point:
    options: Options
    batch: int
    tiles: int
    streams: int
    system_latency_us: float
    samples_per_second: float

    def figure(self, limit: str) -> float:
        figures = self.system_latency_us, self.samples_per_second, self.tiles, self.streams
        return figures[LIMITS.index(limit)]

    def excess(self, budget: Options) -> dict[str, float]:
        """By what factor it misses each limit that it misses."""
        given = {limit: getattr(budget, limit) for limit in LIMITS if getattr(budget, limit)}
        factors = {
            x: (self.figure(x) / value) ** (-1 if x == "min_rate" else 1) for x, value in given.items()
        }
        return {limit: factor for limit, factor in factors.items() if factor > 1}

    def dominates(self, other: "Point") -> bool:
        ours, theirs = ((x.tiles, x.system_latency_us, -x.samples_per_second) for x in (self, other))
        return ours != theirs and all(a <= b for a, b in zip(ours, theirs, strict=True))

    @property
    def choices(self) -> dict[str, Any]:
        """The options that the search chose, as keywords of `compile`."""
        found = {name: getattr(self.options, name) for name in ("batch", "copies", "max_tiles", "optimize")}
        return {name: value for name, value in found.items() if value}


class OnArray(NamedTuple):
    """The estimate of one call, at the array's edge. Times are in cycles."""

    tiles: int
    streams: int
    interval: float
    latency: float
    together: int
    """How many samples must have arrived before the first can start."""
    lane_bytes: int
    """Of the longest input stream."""
    port_bytes: int
    """Of all the input streams."""


def estimated(options: Options, batch: int, figures: OnArray) -> Point:
    device = device_named(options.target)
    latency, interval = (_streamed if options.io == "stream" else _from_ddr)(options, batch, figures, device)
    rate = 1e6 * device.clock_mhz * batch / interval
    return Point(options, batch, figures.tiles, figures.streams, latency / device.clock_mhz, rate)


def simulated(artifact: Artifact) -> Point:
    """With the figures that `profile` gives."""
    program, device = artifact.program, device_named(artifact.options.target)
    operations, batch = artifact.source.operations, artifact.source.rows_per_call or 1
    if takes_turns(program):
        turns = turns_of(program)
        profiles = [_profile(turn.program, device, turn.program.graph.operations) for turn in turns]
        profile = time_turns(program, turns, profiles, device, operations)
    else:
        profile = _profile(program, device, operations)
    streams, rate = max(len(x.netlist.plios) for x in designs_of(program)), profile.samples_per_second * batch
    return Point(artifact.options, batch, profile.tiles, streams, profile.system_latency_us, rate)


def _profile(program: Program, device: Device, operations: int) -> AieProfile:
    plan = Plan.from_json(program.plan)
    with load_firmware(program, plan, device, checked=True) as simulator:
        return time_firmware(simulator, program, plan, device, workload_of(program, plan, device, operations))


def corrected(point: Point, guess: Point, found: Point) -> Point:
    """An estimate, with the error that a similar one turned out to have."""
    return replace(
        point,
        system_latency_us=point.system_latency_us * found.system_latency_us / guess.system_latency_us,
        samples_per_second=point.samples_per_second * found.samples_per_second / guess.samples_per_second,
    )


def _streamed(options: Options, batch: int, figures: OnArray, device: Device) -> tuple[float, float]:
    tick = device.clock_mhz / device.pl_clock_mhz
    interval = max(figures.interval, tick * batch)
    spacing = max(interval / batch, 1e6 * device.clock_mhz / options.min_rate if options.min_rate else 0)
    return figures.latency + (figures.together - 1) * spacing + 2 * tick * (1 + ADAPTER_PL_CYCLES), interval


def _from_ddr(options: Options, batch: int, figures: OnArray, device: Device) -> tuple[float, float]:
    trip, rate = latency_cycles(device), noc_port_rate(device)
    lanes = ceil_div(figures.port_bytes, figures.lane_bytes)
    movers = mover_count(figures.port_bytes, lanes, round(figures.interval), device)
    moving = figures.port_bytes / movers * (trip / BURST_BYTES + 1 / rate)
    turns = ceil_div(lanes, movers)
    return figures.latency + (_DDR_TRIPS + turns) * trip + moving, max(figures.interval, moving)
