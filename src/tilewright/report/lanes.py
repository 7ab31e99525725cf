"""A timeline as bars, one lane per engine. Spans too close to tell apart merge, to keep the page small."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tilewright.hardware.neuron.timing.profile import REPEATS_TRACK
from tilewright.hardware.timeline import Span

if TYPE_CHECKING:
    from tilewright.sim.nki import NeuronProfile

WIDTH = 880
_TICKS = 5
_GAPS_WIDTH = 110
"""Of all the gaps together."""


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
class Gap:
    """Iterations of a loop that were counted and not played. The axis skips most of their time."""

    x: float
    end: float
    label: str


@dataclass(frozen=True)
class Lanes:
    width: float
    lanes: list[Lane]
    gaps: list[Gap]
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
    shares = {unit: time / end for unit, time in sorted(busy.items(), key=lambda item: -item[1])}

    tracks = sorted(profile.timeline.by_track().items(), key=lambda item: (item[0].group, item[0].name))
    skipped = _on_all_cores([spans for track, spans in tracks if track.name == REPEATS_TRACK])
    times, places = _axis(skipped, end)
    lanes = [
        Lane(f"{track.group}, {track.name}", _bars(spans, times, places))
        for track, spans in tracks
        if track.name != REPEATS_TRACK
    ]
    gaps = [Gap(places[2 * n + 1], places[2 * n + 2], name) for n, (_, _, name) in enumerate(skipped)]
    ticks = [
        (x, float(np.interp(x, places, times)))
        for x in np.linspace(0, WIDTH, _TICKS + 1).tolist()
        if not any(gap.x < x < gap.end for gap in gaps)
    ]
    return Lanes(WIDTH, lanes, gaps, ticks, shares)


def _on_all_cores(by_core: Sequence[Sequence[Span]]) -> list[tuple[float, float, str]]:
    """The start, the end and the name of each stretch in which every core repeats."""
    shared = (
        (max(span.start_us for span in spans), min(span.end_us for span in spans), spans[0].name)
        for spans in zip(*by_core, strict=False)
    )
    return [(start, end, name) for start, end, name in shared if start < end]


def _axis(skipped: Sequence[tuple[float, float, str]], end: float) -> tuple[list[float], list[float]]:
    """The times at which the scale changes, and their places."""
    times = [0, *(time for start, stop, _ in skipped for time in (start, stop)), end]
    lengths = np.diff(times)
    played, gaps = lengths[::2], lengths[1::2]
    gaps[:] = np.minimum(gaps * WIDTH / end, _GAPS_WIDTH / max(len(gaps), 1))
    played *= (WIDTH - gaps.sum()) / played.sum()
    return times, [0, *lengths.cumsum().tolist()]


def _bars(spans: list[Span], times: list[float], places: list[float]) -> list[Bar]:
    bars: list[Bar] = []
    latest: dict[str, Bar] = {}
    edges = np.interp([(span.start_us, span.end_us) for span in spans], times, places).tolist()
    for span, (start, end) in zip(spans, edges, strict=True):
        previous = latest.get(span.layer)
        if previous and start - previous.end < 0.5:
            previous.end = max(previous.end, end)
        else:
            latest[span.layer] = Bar(start, end, span.layer)
            bars.append(latest[span.layer])
    return bars
