"""The modelled profile of a graph on the AI Engine array."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tilewright.errors import Refusal
from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.netlist import Netlist
from tilewright.hardware.aie.timing.accuracy import describe_error
from tilewright.hardware.aie.timing.bottleneck import bottleneck
from tilewright.hardware.aie.timing.constants import CALIBRATED, Constants
from tilewright.hardware.aie.timing.ddr import sustained_bytes_per_us
from tilewright.hardware.aie.timing.run import Run, simulate
from tilewright.hardware.aie.timing.samples import Arrivals, time_samples
from tilewright.hardware.aie.timing.selection import program_bytes
from tilewright.hardware.aie.timing.stack import stack_bytes
from tilewright.hardware.aie.timing.system import DdrPort, time_system
from tilewright.hardware.aie.timing.trace import Traces
from tilewright.hardware.collector import collector_paused
from tilewright.hardware.profile import Profile, Table
from tilewright.hardware.profile import Span as ProfileSpan
from tilewright.hardware.timeline import Span, Timeline, Track

ITERATIONS = 4
"""Enough to leave out the first, and still see both halves of every ping-pong buffer."""
_PROGRAM_WARNING = 0.8
_ROUTINE_WARNING = 0.1


@dataclass(frozen=True, kw_only=True)
class Workload:
    """What only the compiler knows of one call."""

    operations: int | None = None
    """The source model's. Without them the kernels' own matrix products count, padding included."""
    layer_operations: Mapping[str, int] = field(default_factory=dict)
    ddr_ports: Sequence[DdrPort] = ()
    arrivals: Arrivals | None = None
    """Of a graph that the programmable logic feeds sample by sample."""
    least_ddr_bytes: int = 0
    iterations: int = ITERATIONS
    """To trace and to play. With one, the interval is the latency."""
    controllers: Mapping[str, int] = field(default_factory=dict)
    """The memory controller behind each GMIO and external buffer, by its name, if it is not the first."""


@dataclass(frozen=True)
class LayerUse:
    """How a layer uses its tiles. The shares are of the interval, averaged over its tiles."""

    name: str
    tiles: int
    kernel_cycles: int
    """Inside the function, in the slowest firing, without waiting."""
    busy_fraction: float
    stall_fraction: float
    """Waiting in mid-firing, for a cascade, a stream or a lock."""
    peak_fraction: float
    """Of these tiles' multiply rate. Padding is not counted, where the layer's own work is known."""
    start_cycle: int
    end_cycle: int
    """Of its part in the first call."""


@dataclass(frozen=True, kw_only=True)
class AieProfile(Profile):
    latency_cycles: int
    interval_cycles: int
    first_output_cycles: int
    """From the first input word to the first output word."""
    tiles: int
    layers: tuple[LayerUse, ...]

    def tables(self) -> tuple[Table, ...]:
        columns = ("layer", "tiles", "cycles a firing", "busy", "stalled", "of MAC peak", "first call")
        rows = tuple(
            (
                layer.name,
                str(layer.tiles),
                f"{layer.kernel_cycles:,}",
                *(
                    f"{share:.0%}"
                    for share in (layer.busy_fraction, layer.stall_fraction, layer.peak_fraction)
                ),
                f"{layer.start_cycle:,} to {layer.end_cycle:,}",
            )
            for layer in self.layers
        )
        return (Table("Each layer's use of its tiles", columns, rows),)


@collector_paused()
def profile(
    netlist: Netlist,
    device: Device,
    traces: Traces,
    *,
    workload: Workload | None = None,
    constants: Constants = CALIBRATED,
) -> AieProfile:
    """`traces` covers the workload's iterations of the graph, each of which is one call of the model."""
    workload = workload or Workload()
    run = simulate(netlist, device, traces, workload.iterations, constants, workload.controllers)
    if not run.completions:
        raise Refusal("the graph produced no output to time", "Connect an output that the graph writes to.")
    interval, latency = run.interval, run.completions[0]
    macs, cycles_at_peak = sum(run.work.macs.values()), sum(run.work.cycles_at_peak.values())
    warnings = _program_warnings(run) + _stack_warnings(run) + _spill_warnings(run) + _routine_warnings(run)
    operations = 2 * macs // run.iterations if workload.operations is None else workload.operations
    rate = macs / cycles_at_peak if cycles_at_peak else device.macs_per_cycle["int8", "int8"]
    multiplying = operations / (2 * rate * device.tiles)
    moving_us = (workload.least_ddr_bytes or run.ddr_bytes) / sustained_bytes_per_us(device)
    span: ProfileSpan
    if workload.arrivals:
        system, span = time_samples(run, workload.arrivals, constants), "from sample to result"
    else:
        system = time_system(run, workload.ddr_ports, constants)
        span = "from DDR to DDR" if workload.ddr_ports or not netlist.plios else "at the array's edge"
    return AieProfile(
        source="model",
        target=device.name,
        latency_us=latency / device.clock_mhz,
        interval_us=interval / device.clock_mhz,
        tops=operations * device.clock_mhz / interval / 1e6,
        peak_fraction=multiplying / interval,
        span=span,
        system_latency_us=system.latency / device.clock_mhz,
        samples_per_second=1e6 * device.clock_mhz / system.interval,
        roofline_us=max(multiplying / device.clock_mhz, moving_us),
        bottleneck=f"{system.limit}; on the array, {bottleneck(run)}" if system.limit else bottleneck(run),
        model_error=describe_error(device, run.kind),
        warnings=tuple(warnings),
        timeline=_timeline(run),
        latency_cycles=round(latency),
        interval_cycles=round(interval),
        first_output_cycles=round(run.first_output),
        tiles=len(run.layout.cores),
        layers=tuple(
            _layer_use(run, layer, names, workload.layer_operations.get(layer))
            for layer, names in _layers(run).items()
        ),
    )


def _layers(run: Run) -> Mapping[str, list[str]]:
    layers: dict[str, list[str]] = {}
    for kernel in run.netlist.firing_order:
        if run.activity.firings[kernel.name]:
            layers.setdefault(run.layer_of(kernel.name), []).append(kernel.name)
    return layers


def _layer_use(run: Run, layer: str, kernels: list[str], operations: int | None) -> LayerUse:
    tiles = len({run.layout.tiles[name] for name in kernels})
    available = tiles * run.interval
    firings = [run.activity.firings[name] for name in kernels]
    at_peak, macs = (sum(each[name] for name in kernels) for each in (run.work.cycles_at_peak, run.work.macs))
    useful = 1.0 if operations is None or not macs else min(1.0, operations * run.iterations / (2 * macs))
    return LayerUse(
        name=layer,
        tiles=tiles,
        kernel_cycles=round(max(each.cycles for name in kernels for each in run.work.schedules[name])),
        busy_fraction=sum(map(run.busy, kernels)) / available,
        stall_fraction=sum(map(run.stalled, kernels)) / available,
        peak_fraction=useful * at_peak / run.iterations / available,
        start_cycle=round(min(each[0].start for each in firings)),
        end_cycle=round(max(each[max(len(each) // run.iterations, 1) - 1].end for each in firings)),
    )


def _program_warnings(run: Run) -> list[str]:
    limit = run.device.program_bytes
    warnings = {}
    for kernels in run.layout.cores.values():
        code = {kernel.function or kernel.name: run.work.program_bytes[kernel.name] for kernel in kernels}
        if (size := program_bytes(list(code.values()))) > _PROGRAM_WARNING * limit:
            layers = ", ".join(dict.fromkeys(run.layer_of(kernel.name) for kernel in kernels))
            warnings[layers] = (
                f"{layers}: a tile's program is estimated at {size / 1024:.0f} KB, and the tile has "
                f"{limit // 1024} KB for it; unroll less"
            )
    return list(warnings.values())


def _stack_warnings(run: Run) -> list[str]:
    warnings = {}
    for kernels in run.layout.cores.values():
        given = max(kernel.stack_bytes for kernel in kernels)
        for kernel in kernels:
            if (needed := stack_bytes(run.work.schedules[kernel.name])) > given:
                layer = run.layer_of(kernel.name)
                warnings[layer] = (
                    f"{layer}: a kernel's stack is estimated at {needed:,} bytes, and it has {given:,}"
                )
    return list(warnings.values())


def _spill_warnings(run: Run) -> list[str]:
    spills = {
        layer: max(each.spills for name in kernels for each in run.work.schedules[name])
        for layer, kernels in _layers(run).items()
    }
    return [
        f"{layer}: too many values are live for the registers; a firing spills {count:,} x 256 bits"
        for layer, count in spills.items()
        if count
    ]


def _routine_warnings(run: Run) -> list[str]:
    shares = {
        layer: max(
            each.routine_cycles / max(each.cycles, 1) for name in kernels for each in run.work.schedules[name]
        )
        for layer, kernels in _layers(run).items()
    }
    return [
        f"{layer}: about {share:.0%} of a firing goes to scalar code that divides or computes with floats; "
        "the core does both in software, so use vectors"
        for layer, share in shares.items()
        if share > _ROUTINE_WARNING
    ]


def _timeline(run: Run) -> Timeline:
    clock = run.device.clock_mhz
    spans = []
    for kernel in run.netlist.firing_order:
        layer = run.layer_of(kernel.name)
        track = Track(layer, f"core {run.layout.tiles[kernel.name]}")
        spans += [
            Span(
                track, kernel.name, firing.start / clock, (firing.end - firing.start) / clock, kernel.function
            )
            for firing in run.activity.firings[kernel.name]
        ]
    for source, bursts in run.activity.bursts.items():
        track = Track(run.layer_of(source.node), f"stream from {source.node}[{source.port}]")
        spans += [
            Span(
                track,
                f"{burst.size} bytes",
                burst.start / clock,
                (burst.end - burst.start) / clock,
                source.node,
            )
            for burst in bursts
            if burst.start < run.completions[-1]
        ]
    return Timeline(tuple(spans))
