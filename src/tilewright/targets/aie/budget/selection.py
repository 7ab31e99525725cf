"""Estimates propose a design, and simulation decides. Each simulation corrects the estimates like it."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from tilewright.artifact.bundle import Artifact
from tilewright.errors import Problem, Refusal
from tilewright.ir import Graph
from tilewright.options import Options, flag
from tilewright.progress import step
from tilewright.targets.aie.budget import survey
from tilewright.targets.aie.budget.points import LIMITS, Point, corrected, simulated
from tilewright.targets.aie.search.goals import WORTH_DOUBLING, penalty

Build = Callable[[Options], Artifact]

_ATTEMPTS = 3
"""Simulations for each mapping. One takes several seconds, most of them the C++ compiler's."""
_DOUBT = 1.2
"""An estimate that misses by less than this factor, and that nothing has corrected, may yet be wrong."""
_EXPLORED = 8


class _Trials:
    def __init__(self, build: Build) -> None:
        self._build = build
        self._estimates: list[Point] = []
        self.outcomes: list[tuple[Point, Point]] = []
        """Each estimate that was simulated, and what came of it."""
        self.artifact: Artifact | None = None
        """The latest."""
        self.refusals: list[Refusal] = []

    def add(self, estimates: Iterable[Point]) -> None:
        self._estimates += estimates

    @property
    def found(self) -> list[Point]:
        return [point for _, point in self.outcomes]

    def untried(self) -> list[Point]:
        return [self._corrected(point) for point in self._estimates]

    def simulate(self, point: Point) -> Point | None:
        """None if the design turns out not to fit."""
        guess = next(each for each in self._estimates if each.options is point.options)
        self._estimates.remove(guess)
        with step(f"Simulating a batch of {point.batch} on {point.tiles} tiles"):
            try:
                self.artifact = self._build(point.options)
            except Refusal as refusal:
                self.refusals.append(refusal)
                return None
            self.outcomes.append((guess, simulated(self.artifact)))
        return self.outcomes[-1][1]

    def has_tried(self, point: Point) -> bool:
        return any(_kernels(guess) == _kernels(point) for guess, _ in self.outcomes)

    def _corrected(self, point: Point) -> Point:
        alike = [pair for pair in self.outcomes if bool(pair[0].options.copies) == bool(point.options.copies)]
        same = [pair for pair in alike if _kernels(pair[0]) == _kernels(point)]
        return corrected(point, *(same or alike)[-1]) if alike else point


def within_budget(graph: Graph, budget: Options, build: Build) -> Artifact:
    """Whole networks are surveyed first, since that takes no search."""
    trials = _Trials(build)
    if budget.batch and budget.max_tiles:
        # These options name a design, as those from `explore` do.
        with suppress(Refusal):
            if not (point := simulated(artifact := build(budget))).excess(budget):
                return _with_note(artifact, point)
    for points in (survey.of_copies, partial(_of_layers, trials=trials), survey.at_pace):
        trials.add(points(graph, budget))
        for _ in range(_ATTEMPTS):
            if not (guess := _most_promising(trials, budget)):
                break
            if (found := trials.simulate(guess)) and not found.excess(budget) and trials.artifact:
                return _with_note(trials.artifact, found)
    for limit in _limits_of(budget):
        nearest = min([*trials.found, *trials.untried()], key=partial(_distance, budget, limit), default=None)
        found = trials.simulate(nearest) if nearest and nearest not in trials.found else None
        if found and not found.excess(budget) and trials.artifact:
            return _with_note(trials.artifact, found)
    if not trials.found and trials.refusals and not budget.copies:
        # The model does not fit at once, so it has only one design, which takes turns.
        point = simulated(artifact := build(budget))
        if not point.excess(budget):
            return _with_note(artifact, point)
        trials.outcomes.append((point, point))
    raise _refusal(trials, budget)


def trade_off(graph: Graph, budget: Options, build: Build) -> list[Point]:
    """Simulated designs within the budget, of which none beats another in tiles, latency and rate."""
    trials = _Trials(build)
    trials.add(survey.of_copies(graph, budget))
    trials.add(_of_layers(graph, budget, trials))
    for _ in range(_EXPLORED):
        known = [point for point in trials.found if not point.excess(budget)]
        hopeful = [point for point in trials.untried() if not point.excess(budget)]
        front = [x for x in _undominated(hopeful) if not any(point.dominates(x) for point in known)]
        if not front:
            break
        trials.simulate(_next_to_show(front, known))
    if shown := _undominated([point for point in trials.found if not point.excess(budget)]):
        return shown
    return [simulated(within_budget(graph, budget, build))]


def _of_layers(graph: Graph, budget: Options, trials: _Trials) -> list[Point]:
    """If the layers need more tiles than the budget has, the nearest design has more."""
    for options in (budget, replace(budget, max_tiles=None))[: 1 + bool(budget.max_tiles)]:
        try:
            return survey.of_layers(graph, options)
        except Refusal as refusal:
            trials.refusals.append(refusal)
    return []


def _kernels(point: Point) -> tuple[int, int]:
    """Designs for which this is equal run the same code."""
    copies = point.options.copies or 1
    return point.batch // copies, point.tiles // copies * (1 if point.options.copies else -1)


def _most_promising(trials: _Trials, budget: Options) -> Point | None:
    points = trials.untried()
    if within := [point for point in points if not point.excess(budget)]:
        return min(within, key=partial(_merit, budget))
    doubtful = (
        x for x in points if not trials.has_tried(x) and {*x.excess(budget)} <= {"max_latency", "min_rate"}
    )
    closest = min(doubtful, key=partial(_miss, budget), default=None)
    return closest if closest and _miss(budget, closest) < _DOUBT else None


def _merit(budget: Options, point: Point) -> tuple[float, float]:
    """Lower is better. Once a rate is asked for, more of it is worth no tile."""
    if budget.optimize == "latency":
        return round(point.system_latency_us, 2), point.tiles
    if budget.optimize == "tiles" or budget.min_rate:
        return point.tiles, point.system_latency_us
    return penalty(point.tiles, WORTH_DOUBLING) / point.samples_per_second, point.system_latency_us


def _miss(budget: Options, point: Point) -> float:
    return math.prod(point.excess(budget).values())


def _distance(budget: Options, limit: str, point: Point) -> tuple[float, float, int]:
    """For the design that keeps the other limits as well as any, and comes closest to this one."""
    excess = point.excess(budget)
    own = excess.pop(limit, 1.0)
    return math.prod(excess.values()), own, point.tiles


def _limits_of(budget: Options) -> list[str]:
    return [limit for limit in LIMITS if getattr(budget, limit)]


def _undominated(points: Sequence[Point]) -> list[Point]:
    front: list[Point] = []
    for point in sorted(points, key=lambda x: (x.tiles, x.system_latency_us, -x.samples_per_second)):
        if not any(other.dominates(point) or _place(other) == _place(point) for other in reversed(front)):
            front.append(point)
    return front


def _place(point: Point) -> tuple[float, ...]:
    """Latency spans the fewest octaves, so it counts double."""
    return math.log(point.tiles), 2 * math.log(point.system_latency_us), math.log(point.samples_per_second)


def _next_to_show(front: Sequence[Point], known: Sequence[Point]) -> Point:
    """The quickest, the smallest, and then whichever is farthest from all that are shown."""
    if not known:
        return min(front, key=lambda x: (round(x.system_latency_us, 2), x.tiles))
    if front[0].tiles < min(point.tiles for point in known):
        return front[0]
    return max(front, key=lambda x: min(math.dist(_place(x), _place(point)) for point in known))


def _in_words(point: Point) -> str:
    copies = point.options.copies
    mapping = f" in {copies} {'copy' if copies == 1 else 'copies'} of the network" if copies else ""
    return (
        f"{point.system_latency_us:.3g} us and {point.samples_per_second:,.0f} samples a second, "
        f"with a batch of {point.batch}{mapping}, on {point.tiles} tiles and {point.streams} streams"
    )


def _with_note(artifact: Artifact, point: Point) -> Artifact:
    summary = artifact.program.summary
    summary = replace(
        summary, notes=(*summary.notes, f"Within budget by simulation (modelled): {_in_words(point)}.")
    )
    return replace(artifact, program=replace(artifact.program, summary=summary))


def _eased(limit: str, point: Point) -> str:
    """A flag that the design meets, to three figures."""
    value = point.figure(limit)
    if isinstance(value, float):
        unit = 10.0 ** (math.floor(math.log10(value)) - 2)
        value = unit * (math.floor(value / unit) if limit == "min_rate" else math.ceil(value / unit))
    return f"{flag(limit)} {value:g}"


def _refusal(trials: _Trials, budget: Options) -> Refusal:
    if not trials.found:
        no_copies = Refusal("the network cannot run in so many copies", "Leave it out.", "--copies")
        return trials.refusals[-1] if trials.refusals else no_copies
    nearest = (min(trials.found, key=partial(_distance, budget, limit)) for limit in _limits_of(budget))
    return Refusal(
        Problem(
            f"cannot be met; the nearest design has {_in_words(point)} (modelled)",
            f"Give {_flags(point, budget)}.",
            " and ".join(map(flag, point.excess(budget))),
        )
        for point in nearest
    )


def _flags(point: Point, budget: Options) -> str:
    """The eased limits, and what names the design, so that it need not be found again."""
    eased = (_eased(limit, point) for limit in point.excess(budget) if limit not in point.choices)
    return " ".join([*eased, *(f"{flag(name)} {value}" for name, value in point.choices.items())])
