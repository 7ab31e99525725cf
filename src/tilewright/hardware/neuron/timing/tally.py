"""Adds scheduled launches up to a profile. Times are in nanoseconds."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from tilewright.hardware.collector import collector_paused
from tilewright.hardware.neuron import Device, costs
from tilewright.hardware.neuron.calibration import Kind
from tilewright.hardware.neuron.timing.capacity import peak_bytes
from tilewright.hardware.neuron.timing.graph import Graph
from tilewright.hardware.neuron.timing.profile import (
    ENGINES,
    REPEATS_TRACK,
    UNIT_NAMES,
    LineTime,
    NeuronProfile,
    PathTime,
)
from tilewright.hardware.neuron.timing.repeats import Unfolded
from tilewright.hardware.neuron.timing.schedule import Schedule, schedule
from tilewright.hardware.neuron.timing.trace import Site, Trace, Transfer, Unit
from tilewright.hardware.timeline import Span, Timeline, Track

_ADVICE = {
    Unit.SYNC: ", issuing DMAs: make fewer and larger ones",
    Unit.SCALAR_QUEUE: ", issuing DMAs: make fewer and larger ones",
    Unit.DMA: ": move fewer bytes, or longer runs over all 128 partitions",
    Unit.FENCE: ": do more work in each turn of the device loop",
}
_REDUCTIONS = frozenset(("tensor_reduce", "tensor_scalar_reduce", "bn_stats"))


class _Tally:
    """Launches that follow one another."""

    def __init__(self, device: Device, cores: int, layers: Mapping[int, str]) -> None:
        self.layers = layers
        self.device = device
        self.cores = cores
        self.total = self.active = self.opening_ramp = self.ramp = 0.0
        self.spans: list[Span] = []
        self.lines: dict[tuple[tuple[str, int, str, str], Unit], list[float]] = defaultdict(lambda: [0, 0.0])
        self.path: dict[tuple[str, str, int, str, Unit], float] = defaultdict(float)
        self.sums: Counter[str] = Counter()

    def add(self, graph: Graph, timed: Schedule) -> None:
        fixed = self.device.overheads.execution_ns
        unfolded = Unfolded(graph, timed)
        self._add_steps(graph, timed, unfolded, self.total + fixed / 2)
        for step, time in unfolded.critical_path():
            site = graph.instructions[step].site
            self.path[self._layer(site), site.file, site.line, site.text, timed.units[step]] += time
        reached = 0.0
        for start, duration in sorted(zip(timed.starts, timed.durations, strict=True)):
            if start + duration > reached:
                self.active += unfolded.length(max(start, reached), start + duration)
                reached = start + duration
        self.total += fixed + unfolded.end_ns
        self.opening_ramp += timed.opening_ramp_ns
        self.ramp += timed.ramp_ns * unfolded.end_ns / (timed.end_ns or 1)
        for trace in graph.traces:
            own = {f"{memory}_read_bytes": size for memory, size in trace.read_bytes.items()}
            own |= {f"{memory}_write_bytes": size for memory, size in trace.written_bytes.items()}
            own["transpose_flops"] = trace.transpose_flops
            own["hardware_flops"] = trace.matmul_flops + trace.transpose_flops
            self.sums.update({name: value * trace.copies for name, value in own.items()})

    def _add_steps(self, graph: Graph, timed: Schedule, unfolded: Unfolded, offset: float) -> None:
        several_ranks = any(trace.rank or trace.copies > 1 for trace in graph.traces)
        groups = [f"{f'Rank {t.rank}, ' * several_ranks}NeuronCore {t.core}" for t in graph.traces]
        tracks = [{unit: Track(group, name) for unit, name in UNIT_NAMES.items()} for group in groups]
        labels: dict[tuple[int, Unit], tuple[str, str, list[float]]] = {}
        steps = zip(
            graph.instructions, timed.units, graph.cores, unfolded.starts, timed.durations, unfolded.weights,
            strict=True,
        )  # fmt: skip
        none, dma, sums = Unit.NONE, Unit.DMA, self.sums
        for instruction, unit, core, start, duration, weight in steps:
            if unit is none:
                continue
            site, op = instruction.site, instruction.op
            label = labels.get((id(site), unit))
            if label is None:
                label = labels[id(site), unit] = (str(site), self._layer(site), self.lines[site[:4], unit])
            origin, layer, line = label
            start_us = (offset + start) / 1e3
            self.spans.append(Span(tracks[core][unit], op, start_us, duration / 1e3, origin, layer))
            line[0] += weight
            line[1] += duration * weight
            if unit is dma and type(moved := instruction.detail) is Transfer:
                sums["dma_transfer_total_bytes"] += moved.total_bytes * weight
                if op in ("spill_save", "spill_reload"):
                    sums[f"{op}_bytes"] += moved.total_bytes * weight
                    sums["hbm_write_bytes" if op == "spill_save" else "hbm_read_bytes"] += (
                        moved.total_bytes * weight
                    )
        for core, folds in enumerate(unfolded.folds):
            track = Track(groups[core], REPEATS_TRACK)
            for fold in folds:
                start = offset + unfolded.moved(core, fold.end_ns)
                name = f"{fold.skipped:,} more iteration{'s' * (fold.skipped > 1)}"
                self.spans.append(Span(track, name, start / 1e3, fold.added_ns / 1e3))

    def _layer(self, site: Site) -> str:
        return self.layers.get(site.outer_line, "")

    def busy(self, unit: Unit) -> float:
        return sum(line[1] for (_, of), line in self.lines.items() if of is unit) / self.cores

    def count(self, unit: Unit) -> int:
        return int(sum(line[0] for (_, of), line in self.lines.items() if of is unit))

    def bottleneck(self, launches: int) -> str:
        fixed = launches * self.device.overheads.execution_ns
        unit = max(UNIT_NAMES, key=self.busy)
        share = f"busy {self.busy(unit) / self.total:.0%} of the time"
        if fixed > max(self.busy(unit), self.total / 3):
            return f"the fixed cost of an execution, {fixed / self.total:.0%} of the time: fuse more into it"
        if self.busy(unit) < 0.5 * (self.total - fixed):
            return f"instructions wait for each other; the busiest unit, {UNIT_NAMES[unit]}, is {share}"
        if unit is Unit.TENSOR and self.ramp > 0.2 * self.busy(unit):
            return f"Tensor engine, {share}, and often at half speed because its bursts are short"
        return f"{UNIT_NAMES[unit]}, {share}{_ADVICE.get(unit, '')}"


def kind_of(traces: Sequence[Trace]) -> Kind:
    """Small tiles are those on which the average instruction works for less than twice the least it can."""
    engines = (Unit.TENSOR, Unit.VECTOR, Unit.SCALAR)
    computing = [item for trace in traces for item in trace.instructions if item.unit in engines]
    if sum(item.work for item in computing) < 2 * costs.MIN_CYCLES * len(computing):
        return Kind.SMALL_TILES
    if any(trace.matmul_flops for trace in traces) and (
        2 * sum(item.op == "nc_matmul" for item in computing)
        >= sum(item.unit is not Unit.TENSOR for item in computing)
    ):
        return Kind.MATMUL
    # An instruction that sums on the way writes its accumulator as well as its result.
    reduces = any(item.op in _REDUCTIONS or len(item.writes) > 1 for item in computing)
    return Kind.ROWS if reduces else Kind.STREAMING


def build_profile(
    executions: Sequence[Sequence[Trace]],
    device: Device,
    warnings: tuple[str, ...],
    model_flops: float | None,
    layers: Mapping[int, str],
) -> NeuronProfile:
    every = [trace for traces in executions for trace in traces]
    tally = _Tally(device, max(sum(trace.copies for trace in traces) for traces in executions), layers)
    with collector_paused():
        for traces in executions:
            graph = Graph(traces, device)
            tally.add(graph, schedule(graph, device))
    total, sums = tally.total, tally.sums
    flops = sums["hardware_flops"] - sums["transpose_flops"] if model_flops is None else model_flops
    peak_flops = device.peak_tflops * 1e3 * tally.cores
    peak_bandwidth = device.hbm_bytes_per_ns * sum({trace.rank: trace.copies for trace in every}.values())
    hbm_bytes = sums["hbm_read_bytes"] + sums["hbm_write_bytes"]
    figures: dict[str, Any] = dict.fromkeys(
        ("spill_save_bytes", "spill_reload_bytes", "dma_transfer_total_bytes"), 0
    )
    figures |= sums
    for memory in ("sbuf", "psum"):
        figures[f"{memory}_peak_bytes"] = max(peak_bytes(trace, device, memory) for trace in every)
    for unit in ENGINES:
        prefix = f"{unit.name.lower()}_engine"
        figures[f"{prefix}_active_time"] = figures[f"{prefix}_instruction_time"] = tally.busy(unit) / 1e9
        figures[f"{prefix}_active_time_percent"] = tally.busy(unit) / total
        figures[f"{prefix}_instruction_count"] = tally.count(unit)
    lines = [
        LineTime(*site, UNIT_NAMES[unit], int(count), busy / tally.cores / 1e3)
        for (site, unit), (count, busy) in tally.lines.items()
    ]
    path = [
        PathTime(layer, file, line, text, UNIT_NAMES[unit], time / 1e3)
        for (layer, file, line, text, unit), time in tally.path.items()
        if time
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
        model_error=device.accuracy.describe(device.name, kind_of(every))
        + "; the collectives are uncalibrated" * bool(tally.count(Unit.COLLECTIVE)),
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
        critical_path=tuple(sorted(path, key=lambda item: -item.time_us)),
        **figures,
    )
