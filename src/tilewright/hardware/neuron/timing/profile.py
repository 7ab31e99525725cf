"""The profile of simulated launches, under the names that neuron-explorer's summary uses."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from tilewright.counting import byte_size
from tilewright.hardware.neuron.timing.trace import Unit
from tilewright.hardware.profile import Profile, Table

UNIT_NAMES = {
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
REPEATS_TRACK = "Repeats"
"""On the timeline, it has a span for the iterations of a loop that were counted and not played."""
ENGINES = (Unit.TENSOR, Unit.VECTOR, Unit.SCALAR, Unit.GPSIMD, Unit.SYNC)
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


@dataclass(frozen=True)
class PathTime:
    """The part of the critical path that one line of one layer takes on one unit, with the waits after it."""

    layer: str
    file: str
    line: int
    text: str
    unit: str
    time_us: float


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
    critical_path: tuple[PathTime, ...]
    """Longest first. With the fixed cost of each execution, the times add up to the latency."""
    hbm_bytes: int | None = None
    """What one rank of a compiled model holds."""
    token_us: float | None = None
    """For text generation: one step with the cache full. All other figures are of that step too."""
    prefill_us: Mapping[int, float] | None = None
    """For text generation, by bucket. An encoder whose input has one fixed size has the bucket 0."""
    prefill_peak_fraction: Mapping[int, float] | None = None

    def headline(self) -> list[tuple[str, str]]:
        rows = dict(super().headline())
        if self.roofline_us:
            rows["roofline"] += f"; the latency is {self.latency_us / self.roofline_us:,.2f} times that"
        for size, time in (self.prefill_us or {}).items():
            share = (self.prefill_peak_fraction or {})[size]
            rows[f"prefill of {size}" if size else "encoder"] = (
                f"{time:,.0f} us to the first token ({share:.0%} of peak)"
            )
        if self.token_us:
            rows["a token"] = f"{self.token_us:,.0f} us, with the cache full"
        if self.hbm_bytes:
            rows["HBM"] = f"{byte_size(self.hbm_bytes)} on each rank"
        return list(rows.items())

    def tables(self) -> tuple[Table, ...]:
        units = [
            (
                UNIT_NAMES[unit],
                f"{unit.name.lower()}_engine_active_time",
                f"{unit.name.lower()}_engine_instruction_count",
            )
            for unit in ENGINES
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
            *self._path_tables(),
            Table("Time by source line", ("Line", "Unit", "Instructions", "Busy (us)", "Source"), lines),
        )

    def _path_tables(self) -> tuple[Table, ...]:
        def times(time_us: float) -> tuple[str, str]:
            return f"{time_us:,.1f}", f"{time_us / self.latency_us:.0%}"

        layers: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        lines: dict[tuple[str, str, str], float] = defaultdict(float)
        for item in self.critical_path:
            layers[item.layer][item.unit] += item.time_us
            lines[f"{item.file}:{item.line}", item.unit, item.text] += item.time_us
        by_layer = tuple(
            (layer, max(units, key=units.__getitem__), *times(sum(units.values())))
            for layer, units in sorted(layers.items(), key=lambda pair: -sum(pair[1].values()))[:_LINES_SHOWN]
            if layer
        )
        by_line = tuple(
            (where, unit, *times(time_us), text)
            for (where, unit, text), time_us in sorted(lines.items(), key=lambda pair: -pair[1])[
                :_LINES_SHOWN
            ]
        )
        tables = (
            Table("Critical path by layer", ("Layer", "Mostly on", "Time (us)", "Share"), by_layer),
            Table("Critical path by source line", ("Line", "Unit", "Time (us)", "Share", "Source"), by_line),
        )
        return tuple(table for table in tables if table.rows)
