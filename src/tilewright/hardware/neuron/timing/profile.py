"""The profile of simulated launches, under the names that neuron-explorer's summary uses."""

import gc
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tilewright.hardware.neuron import Device
from tilewright.hardware.neuron.timing.capacity import peak_bytes
from tilewright.hardware.neuron.timing.graph import Graph
from tilewright.hardware.neuron.timing.schedule import Schedule, schedule
from tilewright.hardware.neuron.timing.trace import Trace, Transfer, Unit
from tilewright.hardware.profile import Profile, Table
from tilewright.hardware.timeline import Span, Timeline, Track

_UNIT_NAMES = {
    Unit.TENSOR: "Tensor engine",
    Unit.VECTOR: "Vector engine",
    Unit.SCALAR: "Scalar engine",
    Unit.GPSIMD: "GpSimd engine",
    Unit.SYNC: "Sync engine",
    Unit.SCALAR_QUEUE: "Scalar DMA queue",
    Unit.DMA: "DMA",
    Unit.COLLECTIVE: "Collectives",
    Unit.FENCE: "Loop control",
}
_ENGINES = (Unit.TENSOR, Unit.VECTOR, Unit.SCALAR, Unit.GPSIMD, Unit.SYNC)
_ADVICE = {
    Unit.SYNC: ", issuing DMAs: make fewer and larger ones",
    Unit.SCALAR_QUEUE: ", issuing DMAs: make fewer and larger ones",
    Unit.DMA: ": move fewer bytes, or longer runs over all 128 partitions",
    Unit.FENCE: ": do more work in each turn of the device loop",
}
_LINES_SHOWN = 10


@dataclass(frozen=True)
class LineTime:
    """What one line of a kernel cost one unit, summed over its instructions and averaged over the cores."""

    file: str
    line: int
    function: str
    text: str
    unit: str
    instructions: int
    busy_us: float


@dataclass(frozen=True, kw_only=True)
class NeuronProfile(Profile):
    """As in neuron-explorer, times that name no unit are seconds, and `_percent` fields are fractions.

    Times of engines are means over the physical cores; counts, bytes and flops are totals.
    """

    cores: int
    launches: int
    total_time: float
    total_active_time: float
    tensor_engine_active_time: float
    tensor_engine_active_time_percent: float
    tensor_engine_instruction_time: float
    tensor_engine_instruction_count: int
    vector_engine_active_time: float
    vector_engine_active_time_percent: float
    vector_engine_instruction_time: float
    vector_engine_instruction_count: int
    scalar_engine_active_time: float
    scalar_engine_active_time_percent: float
    scalar_engine_instruction_time: float
    scalar_engine_instruction_count: int
    gpsimd_engine_active_time: float
    gpsimd_engine_active_time_percent: float
    gpsimd_engine_instruction_time: float
    gpsimd_engine_instruction_count: int
    sync_engine_active_time: float
    sync_engine_active_time_percent: float
    sync_engine_instruction_time: float
    sync_engine_instruction_count: int
    dma_active_time: float
    dma_active_time_percent: float
    dma_transfer_count: int
    dma_transfer_total_bytes: int
    dma_transfer_average_bytes: float
    hbm_read_bytes: int
    hbm_write_bytes: int
    sbuf_read_bytes: int
    sbuf_write_bytes: int
    psum_read_bytes: int
    psum_write_bytes: int
    sbuf_peak_bytes: int
    """The most that live tiles take in a partition of any core; more than there is if some are spilled."""
    psum_peak_bytes: int
    spill_save_bytes: int
    spill_reload_bytes: int
    model_flops: float
    hardware_flops: int
    transpose_flops: int
    mfu_estimated_percent: float
    hfu_estimated_percent: float
    mbu_estimated_percent: float
    mm_arithmetic_intensity: float
    peak_flops_bandwidth_ratio: float
    matmul_instruction_count: int
    cc_op_time: float
    cc_op_count: int
    opening_ramp_us: float
    """What the first burst of matmuls loses while the Tensor engine comes up to speed."""
    warm_est_us: float
    """The time without that loss, as when the kernel follows other matmuls."""
    ramp_frac: float
    lines: tuple[LineTime, ...]
    """Busiest first."""

    def tables(self) -> tuple[Table, ...]:
        units = [
            (
                _UNIT_NAMES[unit],
                f"{unit.name.lower()}_engine_active_time",
                f"{unit.name.lower()}_engine_instruction_count",
            )
            for unit in _ENGINES
        ]
        units += [
            ("DMA", "dma_active_time", "dma_transfer_count"),
            ("Collectives", "cc_op_time", "cc_op_count"),
        ]
        activity = tuple(
            (
                name,
                f"{getattr(self, count):,}",
                f"{getattr(self, time) * 1e6:,.1f}",
                f"{getattr(self, time) / self.total_time:.0%}",
            )
            for name, time, count in units
            if getattr(self, count)
        )
        traffic = (
            ("HBM read", f"{self.hbm_read_bytes:,}"),
            ("HBM written", f"{self.hbm_write_bytes:,}"),
            ("Spilled", f"{self.spill_save_bytes:,}"),
        )
        lines = tuple(
            (
                f"{item.file}:{item.line}",
                item.unit,
                f"{item.instructions:,}",
                f"{item.busy_us:,.1f}",
                item.text,
            )
            for item in self.lines[:_LINES_SHOWN]
        )
        return (
            Table("Engines", ("Unit", "Instructions", "Busy (us)", "Share"), activity),
            Table("Memory traffic", ("What", "Bytes"), traffic),
            Table("Time by source line", ("Line", "Unit", "Instructions", "Busy (us)", "Source"), lines),
        )


class _Tally:
    """Adds up launches that follow one another. Times are in nanoseconds."""

    def __init__(self, device: Device, cores: int, layers: Mapping[int, str]) -> None:
        self.layers = layers
        self.device = device
        self.cores = cores
        self.total = self.active = self.opening_ramp = self.ramp = 0.0
        self.spans: list[Span] = []
        self.lines: dict[tuple[tuple[str, int, str, str], Unit], list[float]] = defaultdict(lambda: [0, 0.0])
        self.sums: Counter[str] = Counter()

    def add(self, graph: Graph, timed: Schedule) -> None:
        fixed = self.device.overheads.execution_ns
        offset = self.total + fixed / 2
        several_ranks = any(trace.rank for trace in graph.traces)
        groups = [f"{f'Rank {t.rank}, ' * several_ranks}NeuronCore {t.core}" for t in graph.traces]
        tracks = [{unit: Track(group, name) for unit, name in _UNIT_NAMES.items()} for group in groups]
        labels: dict[tuple[int, Unit], tuple[str, str, list[float]]] = {}
        steps = zip(graph.instructions, graph.units, graph.cores, timed.starts, timed.durations, strict=True)
        none = Unit.NONE
        for instruction, unit, core, start, duration in steps:
            if unit is none:
                continue
            site = instruction.site
            label = labels.get((id(site), unit))
            if label is None:
                label = (str(site), self.layers.get(site.outer_line, ""), self.lines[site[:4], unit])
                labels[id(site), unit] = label
            origin, layer, line = label
            self.spans.append(
                Span(
                    tracks[core][unit], instruction.op, (offset + start) / 1e3, duration / 1e3, origin, layer
                )
            )
            line[0] += 1
            line[1] += duration
        details = (instruction.detail for instruction in dict.fromkeys(graph.instructions))
        self.sums.update(dma_transfer_total_bytes=sum(d.total_bytes for d in details if type(d) is Transfer))
        reached = 0.0
        for start, duration in sorted(zip(timed.starts, timed.durations, strict=True)):
            if start + duration > reached:
                self.active += start + duration - max(start, reached)
                reached = start + duration
        self.total += fixed + timed.end_ns
        self.opening_ramp += timed.opening_ramp_ns
        self.ramp += timed.ramp_ns
        self.sums.update(spill_save_bytes=graph.spilled_bytes, spill_reload_bytes=graph.reloaded_bytes)
        self.sums.update(hbm_write_bytes=graph.spilled_bytes, hbm_read_bytes=graph.reloaded_bytes)
        for trace in graph.traces:
            self.sums.update({f"{memory}_read_bytes": size for memory, size in trace.read_bytes.items()})
            self.sums.update({f"{memory}_write_bytes": size for memory, size in trace.written_bytes.items()})
            self.sums.update(transpose_flops=trace.transpose_flops)
            self.sums.update(hardware_flops=trace.matmul_flops + trace.transpose_flops)

    def busy(self, unit: Unit) -> float:
        return sum(line[1] for (_, of), line in self.lines.items() if of is unit) / self.cores

    def count(self, unit: Unit) -> int:
        return int(sum(line[0] for (_, of), line in self.lines.items() if of is unit))

    def bottleneck(self, launches: int) -> str:
        fixed = launches * self.device.overheads.execution_ns
        unit = max(_UNIT_NAMES, key=self.busy)
        share = f"busy {self.busy(unit) / self.total:.0%} of the time"
        if fixed > max(self.busy(unit), self.total / 3):
            return f"the fixed cost of an execution, {fixed / self.total:.0%} of the time: fuse more into it"
        if self.busy(unit) < 0.5 * (self.total - fixed):
            return f"instructions wait for each other; the busiest unit, {_UNIT_NAMES[unit]}, is {share}"
        if unit is Unit.TENSOR and self.ramp > 0.2 * self.busy(unit):
            return f"Tensor engine, {share}, and often at half speed because its bursts are short"
        return f"{_UNIT_NAMES[unit]}, {share}{_ADVICE.get(unit, '')}"


@contextmanager
def _collector_paused() -> Iterator[None]:
    """The garbage collector would go over the growing graph again and again, and find nothing."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def build_profile(
    executions: Sequence[Sequence[Trace]],
    device: Device,
    warnings: tuple[str, ...],
    model_flops: float | None,
    layers: Mapping[int, str],
) -> NeuronProfile:
    tally = _Tally(device, max(map(len, executions)), layers)
    with _collector_paused():
        for traces in executions:
            graph = Graph(traces, device)
            tally.add(graph, schedule(graph, device))
    total, sums = tally.total, tally.sums
    flops = sums["hardware_flops"] - sums["transpose_flops"] if model_flops is None else model_flops
    peak_flops = device.peak_tflops * 1e3 * tally.cores
    peak_bandwidth = device.hbm_bytes_per_ns * len({trace.rank for traces in executions for trace in traces})
    hbm_bytes = sums["hbm_read_bytes"] + sums["hbm_write_bytes"]
    figures: dict[str, Any] = dict(sums)
    for memory in ("sbuf", "psum"):
        peaks = (peak_bytes(trace, device, memory) for traces in executions for trace in traces)
        figures[f"{memory}_peak_bytes"] = max(peaks)
    for unit in _ENGINES:
        prefix = f"{unit.name.lower()}_engine"
        figures[f"{prefix}_active_time"] = figures[f"{prefix}_instruction_time"] = tally.busy(unit) / 1e9
        figures[f"{prefix}_active_time_percent"] = tally.busy(unit) / total
        figures[f"{prefix}_instruction_count"] = tally.count(unit)
    lines = [
        LineTime(*site, _UNIT_NAMES[unit], int(count), busy / tally.cores / 1e3)
        for (site, unit), (count, busy) in tally.lines.items()
    ]
    return NeuronProfile(
        source="model",
        target=device.name,
        latency_us=total / 1e3,
        interval_us=total / 1e3,
        tops=flops / total / 1e3,
        peak_fraction=flops / total / peak_flops,
        span="for one execution",
        system_latency_us=total / 1e3,
        samples_per_second=1e9 / total,
        roofline_us=max(flops / peak_flops, hbm_bytes / peak_bandwidth) / 1e3,
        bottleneck=tally.bottleneck(len(executions)),
        model_error=device.model_error,
        warnings=warnings,
        timeline=Timeline(tuple(tally.spans)),
        cores=tally.cores,
        launches=len(executions),
        total_time=total / 1e9,
        total_active_time=tally.active / 1e9,
        dma_active_time=tally.busy(Unit.DMA) / 1e9,
        dma_active_time_percent=tally.busy(Unit.DMA) / total,
        dma_transfer_count=tally.count(Unit.DMA),
        dma_transfer_average_bytes=sums["dma_transfer_total_bytes"] / max(1, tally.count(Unit.DMA)),
        model_flops=flops,
        mfu_estimated_percent=flops / total / peak_flops,
        hfu_estimated_percent=sums["hardware_flops"] / total / peak_flops,
        mbu_estimated_percent=hbm_bytes / total / peak_bandwidth,
        mm_arithmetic_intensity=flops / max(1, hbm_bytes),
        peak_flops_bandwidth_ratio=peak_flops / peak_bandwidth,
        matmul_instruction_count=tally.count(Unit.TENSOR),
        cc_op_time=tally.busy(Unit.COLLECTIVE) / 1e9,
        cc_op_count=tally.count(Unit.COLLECTIVE),
        opening_ramp_us=tally.opening_ramp / 1e3,
        warm_est_us=(total - tally.opening_ramp) / 1e3,
        ramp_frac=tally.opening_ramp / total,
        lines=tuple(sorted(lines, key=lambda item: -item.busy_us)),
        **figures,
    )
