"""A timeline as bars, one lane per engine. Spans too close to tell apart merge, to keep the page small."""

from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tilewright.hardware.timeline import Span

if TYPE_CHECKING:
    from tilewright.sim.nki import NeuronProfile

WIDTH = 880
_TICKS = 5


@dataclass
class Bar:
    x: float
    end: float
    layer: str


@dataclass(frozen=True)
class Lane:
    label: str
    bars: list[Bar]


@dataclass(frozen=True)
class Lanes:
    width: float
    lanes: list[Lane]
    ticks: list[tuple[float, float]]
    busy: dict[str, float]
    """By unit, as a share of the latency and a mean over the cores."""


def lanes_of(profile: "NeuronProfile") -> Lanes | None:
    """A lane for each unit of each core. How busy a unit is comes from the profile, as in its bottleneck."""
    if not profile.timeline.spans:
        return None
    end, busy = profile.latency_us, defaultdict[str, float](float)
    for line in profile.lines:
        busy[line.unit] += line.busy_us
    tracks = sorted(profile.timeline.by_track().items(), key=lambda item: (item[0].group, item[0].name))
    lanes = [Lane(f"{track.group}, {track.name}", _bars(spans, WIDTH / end)) for track, spans in tracks]
    shares = {unit: time / end for unit, time in sorted(busy.items(), key=lambda item: -item[1])}
    return Lanes(WIDTH, lanes, [(WIDTH * n / _TICKS, end * n / _TICKS) for n in range(_TICKS + 1)], shares)


def _bars(spans: list[Span], pixels_per_us: float) -> list[Bar]:
    bars: list[Bar] = []
    latest: dict[str, Bar] = {}
    for span in spans:
        start, end = span.start_us * pixels_per_us, span.end_us * pixels_per_us
        previous = latest.get(span.layer)
        if previous and start - previous.end < 0.5:
            previous.end = max(previous.end, end)
        else:
            latest[span.layer] = Bar(start, end, span.layer)
            bars.append(latest[span.layer])
    return bars
