"""The page of `explore`: a plot of the designs, each with the command that builds it. It has no script."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tilewright.pages import template
from tilewright.report.axis import Axis

COLUMNS = ("tiles", "latency, us", "M samples/s", "batch", "streams", "mapping")
WIDTH, HEIGHT = 860, 340
_MARGIN = 1.25
"""The factor by which an axis reaches beyond its outermost design."""


@dataclass(frozen=True, kw_only=True)
class Row:
    batch: int
    tiles: int
    streams: int
    copies: int | None
    system_latency_us: float
    samples_per_second: float
    source: str = "model"
    options: Mapping[str, Any]
    """The keywords of `tilewright.compile` that build it."""
    command: str

    @property
    def cells(self) -> tuple[str, ...]:
        mapping = f"whole network x {self.copies}" if self.copies else "layer by layer"
        figures = (f"{self.system_latency_us:.3f}", f"{self.samples_per_second / 1e6:.4g}")
        return str(self.tiles), *figures, str(self.batch), str(self.streams), mapping


def _axis(values: Sequence[float], start: float, end: float) -> Axis:
    return Axis(min(values) / _MARGIN, max(values) * _MARGIN, start, end)


def render(model: str, target: str, span: str, rows: Sequence[Row]) -> str:
    return template(__package__, "trade_off.html.jinja").render(
        model=model,
        target=target,
        span=span,
        rows=rows,
        columns=COLUMNS,
        width=WIDTH,
        height=HEIGHT,
        across=_axis([row.system_latency_us for row in rows], 0, WIDTH),
        up=_axis([row.samples_per_second / 1e6 for row in rows], HEIGHT - 12, 12),
    )
