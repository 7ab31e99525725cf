"""Gives every firing of every kernel its schedule. Firings that are alike are scheduled once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.netlist import Kernel, Netlist
from tilewright.hardware.aie.timing.accuracy import Kind, kind_of
from tilewright.hardware.aie.timing.constants import DMA_ACCESS_BYTES, Constants
from tilewright.hardware.aie.timing.layout import Banks, Layout
from tilewright.hardware.aie.timing.scheduler import Event, Program, Schedule, schedule
from tilewright.hardware.aie.timing.selection import select
from tilewright.hardware.aie.timing.trace import Traces


@dataclass(frozen=True)
class Work:
    """What each kernel does, by its name."""

    schedules: Mapping[str, tuple[Schedule, ...]]
    """Of each firing."""
    program_bytes: Mapping[str, int]
    kinds: Mapping[str, Kind]
    macs: Mapping[str, int]
    cycles_at_peak: Mapping[str, int]
    """Both over all firings."""


def schedule_firings(
    netlist: Netlist, device: Device, layout: Layout, traces: Traces, constants: Constants
) -> Work:
    programs: dict[int, Program] = {}
    quiet: dict[tuple[int, Banks], Schedule] = {}
    disturbed: dict[tuple[int, Banks, tuple[tuple[int, int], ...]], Schedule] = {}

    def schedule_of(kernel: Kernel, firing: int, trace: int) -> Schedule:
        banks, traffic = layout.banks(kernel, firing)
        if trace not in programs:
            programs[trace] = select(traces.distinct[trace].instructions(), device, constants)
        if (trace, banks) not in quiet:
            quiet[trace, banks] = schedule(programs[trace], device, banks.at, constants)
        if (trace, banks, traffic) not in disturbed:
            disturbed[trace, banks, traffic] = _beside_dma(quiet[trace, banks], traffic, device)
        return disturbed[trace, banks, traffic]

    schedules, sizes, kinds, macs, cycles_at_peak = {}, {}, {}, {}, {}
    for number, kernel in enumerate(netlist.kernels):
        name, fired = kernel.name, traces.firings.get(number, ())
        schedules[name] = tuple(schedule_of(kernel, firing, trace) for firing, trace in enumerate(fired))
        sizes[name] = max((programs[trace].size_bytes for trace in fired), default=0)
        kinds[name] = kind_of(traces.distinct[trace] for trace in fired)
        macs[name] = sum(traces.distinct[trace].macs for trace in fired)
        cycles_at_peak[name] = sum(traces.distinct[trace].cycles_at_peak for trace in fired)
    return Work(schedules, sizes, kinds, macs, cycles_at_peak)


def _beside_dma(quiet: Schedule, traffic: tuple[tuple[int, int], ...], device: Device) -> Schedule:
    """A DMA that fills or empties a bank in use costs the core a cycle each time that the two meet there."""
    cycles = max(quiet.cycles, 1)
    stalls = sum(
        min(size, cycles * device.stream_bytes) / DMA_ACCESS_BYTES * quiet.bank_cycles.get(bank, 0) / cycles
        for bank, size in traffic
    )
    if not stalls:
        return quiet
    stretch = 1 + stalls / cycles
    events = tuple(Event(event.cycle * stretch, event.op, event.port, event.size) for event in quiet.events)
    return replace(quiet, cycles=quiet.cycles + stalls, events=events, dma_stalls=stalls)
