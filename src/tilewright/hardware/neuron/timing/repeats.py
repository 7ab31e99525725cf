"""Puts the turns of loops that were not run back into a schedule."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from tilewright.hardware.neuron.timing.graph import Graph
from tilewright.hardware.neuron.timing.schedule import Schedule
from tilewright.hardware.neuron.timing.trace import Repeat, Unit


class Fold(NamedTuple):
    """One core's time from the end of one turn to the end of the next, and what its repetitions add."""

    start_ns: float
    end_ns: float
    skipped: int
    added_ns: float


class Unfolded:
    def __init__(self, graph: Graph, timed: Schedule) -> None:
        self._timed = timed
        self.weights = [graph.traces[core].copies for core in graph.cores]
        """How many times each step runs, in all turns and on all ranks."""
        self.folds = [
            [self._fold(firsts, repeat) for repeat in trace.repeats]
            for trace, firsts in zip(graph.traces, graph.firsts, strict=True)
        ]
        self._longest = max(self.folds, key=lambda folds: sum(fold.added_ns for fold in folds))
        self.end_ns = timed.end_ns + sum(fold.added_ns for fold in self._longest)
        self.starts = list(map(self.moved, graph.cores, timed.starts)) if self._longest else timed.starts

    def _fold(self, firsts: list[int], repeat: Repeat) -> Fold:
        timed = self._timed
        previous, turn = (
            range(firsts[start], firsts[stop])
            for start, stop in pairwise((repeat.previous, repeat.start, repeat.stop))
        )
        start, end = (max(timed.starts[s] + timed.durations[s] for s in steps) for steps in (previous, turn))
        busy: dict[Unit, float] = defaultdict(float)
        for step in turn:
            self.weights[step] *= 1 + repeat.skipped
            busy[timed.units[step]] += timed.durations[step]
        # Loads that ran ahead before the loop can shorten its first turns, but not all of them.
        period = max(end - start, *busy.values())
        return Fold(max(0.0, end - period), end, repeat.skipped, period * repeat.skipped)

    def moved(self, core: int, time: float) -> float:
        """When a moment of the schedule comes, once the skipped turns are in."""
        return time + sum(fold.added_ns for fold in self.folds[core] if fold.end_ns < time)

    def length(self, start: float, end: float) -> float:
        """How long a stretch of the schedule lasts, with its repetitions."""
        length = end - start
        for fold in self._longest:
            shared = min(end, fold.end_ns) - max(start, fold.start_ns)
            if shared > 0:
                length += fold.added_ns * shared / (fold.end_ns - fold.start_ns)
        return length

    def critical_path(self) -> Iterator[tuple[int, float]]:
        """Each step that occupies a unit on the path, and the time from its start until the next starts."""
        timed = self._timed
        steps = [step for step in timed.critical_path if timed.units[step] is not Unit.NONE]
        times = pairwise([*(timed.starts[step] for step in steps), timed.end_ns])
        return ((step, self.length(*stretch)) for step, stretch in zip(steps, times, strict=True))
