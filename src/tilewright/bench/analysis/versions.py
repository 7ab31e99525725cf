"""Sets two versions of a family side by side."""

from collections import defaultdict
from dataclasses import dataclass

from tilewright.bench.analysis.compare import Change, change_between
from tilewright.bench.dataset.families import Version
from tilewright.bench.dataset.notes import Advice
from tilewright.hardware.profile import Source

_UNIT_FIELDS = {
    "Tensor engine": "tensor_engine_active_time",
    "Vector engine": "vector_engine_active_time",
    "Scalar engine": "scalar_engine_active_time",
    "GpSimd engine": "gpsimd_engine_active_time",
    "Sync engine": "sync_engine_active_time",
    "DMA": "dma_active_time",
    "Collectives": "cc_op_time",
}
_COUNT_FIELDS = {
    "DMAs": "dma_transfer_count",
    "Bytes read from HBM": "hbm_read_bytes",
    "Bytes written to HBM": "hbm_write_bytes",
    "Bytes spilled": "spill_save_bytes",
}
_LEAST_LINE_SHARE = 0.005


@dataclass(frozen=True)
class Figure:
    name: str
    a: float
    b: float


@dataclass(frozen=True)
class LineChange:
    """Lines are matched by their text and unit, so one that only moved is the same line."""

    text: str
    unit: str
    a_where: str
    """Empty if that version lacks the line."""
    b_where: str
    a_us: float
    b_us: float


@dataclass(frozen=True)
class SideBySide:
    a: str
    b: str
    shape: str
    source: Source
    change: Change
    busy_us: tuple[Figure, ...]
    counts: tuple[Figure, ...]
    lines: tuple[LineChange, ...]
    """Those whose time changed, by the size of the change."""
    advice: tuple[Advice, ...]
    """On the second version."""


def side_by_side(a: Version, b: Version, shape: str, source: Source, least_pct: float) -> SideBySide:
    before = a.result(shape, source)
    change = (
        change_between(shape, before, b.result(shape, source), least_pct, across_hosts=False)
        if before
        else Change(shape, "missing", message=f"{a.id} has no current result")
    )
    first, second = (version.profile(shape, source) or {} for version in (a, b))

    def figures(fields: dict[str, str], scale: float) -> tuple[Figure, ...]:
        found = (
            Figure(name, (first.get(key) or 0) * scale, (second.get(key) or 0) * scale)
            for name, key in fields.items()
        )
        return tuple(figure for figure in found if first and second and (figure.a or figure.b))

    modelled = source == "model"
    lines = _line_changes(a, b, shape, _LEAST_LINE_SHARE * (change.baseline_us or 0)) if modelled else ()
    advice = b.notes(shape).advice if modelled else ()
    return SideBySide(
        a.id,
        b.id,
        shape,
        source,
        change,
        figures(_UNIT_FIELDS, 1e6),
        figures(_COUNT_FIELDS, 1),
        lines,
        advice,
    )


def _line_changes(a: Version, b: Version, shape: str, least_us: float) -> tuple[LineChange, ...]:
    sides = [version.notes(shape).lines for version in (a, b)]
    if not all(sides):
        return ()
    places: dict[tuple[str, str], list[str]] = defaultdict(lambda: ["", ""])
    times: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0.0, 0.0])
    for side, lines in enumerate(sides):
        for line in lines:
            key = line.text, line.unit
            places[key][side] = places[key][side] or line.where
            times[key][side] += line.busy_us
    changes = [
        LineChange(*key, places[key][0], places[key][1], old, new)
        for key, (old, new) in times.items()
        if abs(new - old) > least_us
    ]
    return tuple(sorted(changes, key=lambda change: -abs(change.b_us - change.a_us)))
