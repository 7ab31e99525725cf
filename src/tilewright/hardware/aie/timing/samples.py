"""Times a graph that the programmable logic feeds sample by sample, through adapters.

The array is played again for one call, in which each stream starts once its last sample has arrived.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from tilewright.hardware.aie.netlist import Endpoint
from tilewright.hardware.aie.timing.constants import Constants
from tilewright.hardware.aie.timing.engine import Supply, play
from tilewright.hardware.aie.timing.run import Run
from tilewright.hardware.aie.timing.system import SystemTiming

ADAPTER_PL_CYCLES = 6
"""Assumed: two each for the port's register, the queue between an adapter's processes, and its gather."""


@dataclass(frozen=True)
class SampleLane:
    """A PLIO, and which of a call's samples it carries something of."""

    plio: str
    first: int
    last: int
    beats: int


@dataclass(frozen=True)
class SamplePort:
    """An adapter. Each of its processes moves one word or one beat in a cycle of the logic."""

    is_input: bool
    words: int
    """Of one sample."""
    lanes: tuple[SampleLane, ...]


@dataclass(frozen=True)
class Arrivals:
    samples: int
    """In a call."""
    ports: Sequence[SamplePort]
    per_second: float | None = None
    """Samples are evenly spaced. None means as close as the design allows."""


def time_samples(run: Run, arrivals: Arrivals, constants: Constants) -> SystemTiming:
    """The latency is the longest of any sample, from its first word in to its last word out."""
    device = run.device
    tick = device.clock_mhz / device.pl_clock_mhz
    load = tick * max(_busiest_process(port, arrivals.samples) for port in arrivals.ports)
    interval = max(run.interval, load)
    spacing = interval / arrivals.samples
    if arrivals.per_second:
        spacing = max(spacing, 1e6 * device.clock_mhz / arrivals.per_second)
    supplies = {
        lane.plio: Supply(lane.last * spacing + tick * (port.words + ADAPTER_PL_CYCLES))
        for port in arrivals.ports
        if port.is_input
        for lane in port.lanes
    }
    first_call = {name: each[: len(each) // run.iterations] for name, each in run.work.schedules.items()}
    left = play(run.netlist, device, run.layout, run.ddr, first_call, 1, constants, supplies).arrivals
    latency = 0.0
    for port in (port for port in arrivals.ports if not port.is_input):
        now = 0.0
        for sample in range(arrivals.samples):
            ends = (left[Endpoint(x.plio)][-1].end for x in port.lanes if x.first <= sample <= x.last)
            now = max(now, max(ends, default=0) + tick * ADAPTER_PL_CYCLES) + tick * port.words
            latency = max(latency, now - sample * spacing)
    return SystemTiming(latency, interval, "the adapters in the logic" if load > run.interval else "")


def _busiest_process(port: SamplePort, samples: int) -> int:
    """A lane's process takes all of its words before it gives any."""
    lanes = ((lane.last + 1 - lane.first) * port.words + lane.beats for lane in port.lanes)
    return max([samples * port.words, *lanes])
