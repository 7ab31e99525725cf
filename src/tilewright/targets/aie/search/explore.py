"""The search: try limits and prices, build what they choose, and keep the designs that pass the rules."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple, get_args

from tilewright.errors import Problem, Refusal
from tilewright.hardware.aie import rules
from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.mapping.routing import PATIENCE
from tilewright.ir import Graph, Node
from tilewright.options import Goal, Options
from tilewright.passes.batching import rows_per_call
from tilewright.targets.aie.allocation.design import Design, DoesNotFit
from tilewright.targets.aie.costs.pipeline import Estimate
from tilewright.targets.aie.loops.rolling import NothingRepeats
from tilewright.targets.aie.model.decisions import Decisions
from tilewright.targets.aie.model.region import region_of
from tilewright.targets.aie.placement.floorplan import could_fit, plan_floor
from tilewright.targets.aie.routing.wiring import Wirer, Wiring
from tilewright.targets.aie.search.build import grouped, placed
from tilewright.targets.aie.search.chooser import Choice, Chooser
from tilewright.targets.aie.search.directives import read_directives
from tilewright.targets.aie.search.goals import best_for, merit_of
from tilewright.targets.aie.search.mappings import mappings
from tilewright.targets.aie.search.pareto import undominated
from tilewright.targets.aie.search.shortfall import model_too_big, require_ports
from tilewright.targets.aie.search.space import Space
from tilewright.targets.aie.search.trials import (
    USUAL_CROWDING,
    Trial,
    ladder,
    less_crowded,
    paced,
    trials,
    usual_crowding,
)
from tilewright.version import VERSION


@dataclass(frozen=True)
class Effort:
    designs: int
    """How many are built and compared."""
    candidates: int
    """Shared among the distinct layers, for each limit on the interval."""
    nodes: int
    """Of the placement's search."""


EFFORTS = {1: Effort(1, 100, 2_000), 2: Effort(4, 400, 100_000), 3: Effort(8, 1000, 400_000)}
_FINALISTS = 4
_PATIENCE = 12
"""After so many trials have come to nothing, only every fourth is made; after so many designs have broken a
rule, only the last."""
_ROUTER_ROUNDS = 4
"""How often splits are chosen again because a link is dearer than its forecast."""
_ROUTER_PATIENCE = 300
_MANY_LAYERS = 20
_SEEDS = 6
"""How often a loop is placed, since its weights crowd some columns more in one placement than in another."""
_HUGE_BYTES, _HUGE_MISSES = 8 << 20, 2
"""The router takes seconds to give up on so large a tensor, and another split seldom helps. Turns do."""
_LOCAL_JAMS = 9
"""So many large designs may break a rule before streams are rationed, since one crowded spot is enough."""
_RETREAT = 0.05
"""By how much more the interval grows with each large design that breaks a rule."""

Timer = Callable[[Design], Estimate]
_Designs = Callable[["Search"], Iterable[Design]]


def find_design(graph: Graph, options: Options, device: Device, timer: Timer | None = None) -> Design:
    """The best design for the goal. With `timer`, it and not the estimate ranks the finalists."""

    def finalists(search: Search) -> Iterable[Design]:
        found = islice(search.best_first(options.optimize), _FINALISTS if timer else 1)
        return [replace(each, estimate=timer(each)) if timer else each for each in found]

    best = best_for(options.optimize, _front(graph, options, device, finalists))
    if options.optimize == "latency" and options.min_rate:
        interval = 1e6 * device.clock_mhz * (rows_per_call(graph) or 1) / options.min_rate
        if best.estimate.interval > interval:
            with suppress(Refusal):
                return best_for("latency", _front(graph, options, device, lambda x: x.at_pace(interval), 1))
    return best


def pareto_set(graph: Graph, options: Options, device: Device) -> list[Design]:
    """The trade-off between tiles, streams, interval and latency. Every design in it passes the rules."""

    def spread(search: Search) -> Iterator[Design]:
        for goal in get_args(Goal):
            yield from islice(search.best_first(goal), 1)
        for trial in ladder(search.chooser, search.space.budget) if search.has_tiles_enough else ():
            yield from islice(search.legal([trial], "throughput"), 1)

    return _front(graph, options, device, spread)


def _front(
    graph: Graph, options: Options, device: Device, designs: _Designs, resorts: int | None = None
) -> list[Design]:
    """If no mapping gives a design, the refusal is that of the first."""
    refusals = []
    for resort in mappings(graph, options, device)[:resorts]:
        found: list[Design] = []
        for mapping in resort:
            try:
                found += _searched(Space.of(graph, options, device, mapping), designs)
            except Refusal as refusal:
                refusals.append(refusal)
        if found:
            return undominated(found)
    raise min(refusals, key=lambda refusal: isinstance(refusal, NothingRepeats))


def _searched(space: Space, designs: _Designs) -> list[Design]:
    """Only routing shows that a view needs a kernel. That is a new layer, so the search starts again."""
    require_ports(space.parts, space.device)
    search = Search(space)
    found = list(designs(search))
    if search.obstacles and not found:
        return _searched(space.with_kernels_for(search.obstacles), designs)
    if not found:
        raise model_too_big(space.parts.layers, space.candidates, space.budget, space.device, search.failures)
    # Only now is it known which views have kernels, and so can be pinned.
    read_directives(space.options.directives, space.parts.layers, space.device)
    return found


class _Built(NamedTuple):
    merit: float
    design: Design
    trial: Trial
    crowding: float


class Search:
    def __init__(self, space: Space) -> None:
        self.space, self._effort = space, EFFORTS[space.options.optlevel]
        shared = self._effort.candidates // len(set(space.candidates))
        breadth = min(max(shared, 8), self._effort.candidates // 4)
        self.chooser = Chooser(space.parts, space.candidates, space.device, breadth)
        self.failures: list[list[Problem]] = []
        self.obstacles: set[Node] = set()
        """Views that need kernels. Once there is one, no more is built."""
        self._wirer, self._huge_misses = Wirer(space.device), 0
        self._built: set[tuple[Decisions, bool, int]] = set()
        self._most_crowding = usual_crowding(space.parts)

    @property
    def _is_large(self) -> bool:
        """Whether a design takes seconds to place and to check, so that few can be tried."""
        parts = self.space.parts
        return parts.is_looped or (parts.is_line_buffered and len(parts.layers) > _MANY_LAYERS)

    @property
    def has_tiles_enough(self) -> bool:
        return self.chooser.least_tiles(math.inf, sharing=not self.space.parts.is_looped) <= self.space.budget

    def best_first(self, goal: Goal) -> Iterator[Design]:
        """The legal designs of the first resort that has any."""
        if not self.has_tiles_enough:
            return
        # A loop works on one call at a time, so its rate follows from its latency.
        goal = "latency" if goal == "throughput" and self.space.parts.is_looped else goal
        self._built, self._most_crowding = set(), usual_crowding(self.space.parts)
        for resort in trials(goal, self.chooser, self.space.budget):
            designs = self.legal(resort, goal)
            if first := next(designs, None):
                yield first
                yield from designs
                return

    def at_pace(self, interval: float) -> Iterator[Design]:
        """The design of the shortest latency that takes a call in so many cycles, if there is one."""
        designs = self.legal(paced(self.chooser, self.space.budget, interval), "latency")
        return islice((design for design in designs if design.estimate.interval <= interval), 1)

    def legal(self, pending: list[Trial], goal: Goal) -> Iterator[Design]:
        """Best first. The rules are checked last, since that takes longest."""
        built: list[_Built] = []
        fruitless = rejected = 0
        patience = PATIENCE if self._is_large else _ROUTER_PATIENCE
        while (pending or built) and not self.obstacles:
            enough = (
                len(built) >= (1 if self._is_large else self._effort.designs)
                or fruitless > 3 * self._effort.designs
            )
            if pending and not (built and (enough or built[0].merit <= pending[0].promise)):
                trial = pending.pop(0)
                outcome = self._try(trial, goal) or trial.instead
                if isinstance(outcome, _Built):
                    built = sorted([*built, outcome], key=lambda each: each.merit)
                elif outcome:
                    pending[:0] = [] if self._lacks_streams_at_any_price(outcome) else [outcome]
                elif (fruitless := fruitless + 1) > _PATIENCE * (1 + self._is_large):
                    pending = pending[3:-1] + pending[-1:]
                continue
            best = built.pop(0)
            if not (problems := rules.check(best.design.netlist, self.space.device, patience=patience)):
                yield best.design
                continue
            self.failures.append(problems)
            if (rejected := rejected + 1) == _PATIENCE * (1 + self.space.parts.is_looped):
                built, pending = [], pending[-1:]
            elif self._is_large and rejected <= _LOCAL_JAMS and goal == "throughput":
                pending, fruitless = [best.trial.with_dearer_streams(), *pending], 0
            elif relief := self._uncrowded(best):
                pending, fruitless = [relief, *pending], 0
            if self._is_large:
                least = best.trial.limit * (1 + _RETREAT * max(rejected - _LOCAL_JAMS, 0))
                pending = [each for each in pending if each.limit >= least]

    def _uncrowded(self, rejected: _Built) -> Trial | None:
        """Streams are what most often fails to fit. They are spread over more columns, and then cut."""
        trial = rejected.trial
        if self.space.parts.is_looped:
            if trial.seed + 1 < _SEEDS:
                return replace(trial, seed=trial.seed + 1)
            self._most_crowding = less_crowded(rejected.crowding)
            return None
        if not trial.low and 2 * rejected.design.netlist.tiles_used <= self.space.device.tiles:
            return replace(trial, low=True)
        if rejected.crowding <= USUAL_CROWDING / 2 or trial.limit == math.inf:
            return None
        self._most_crowding = min(self._most_crowding, less_crowded(rejected.crowding))
        return trial.afresh()

    def _try(self, trial: Trial, goal: Goal) -> _Built | Trial | None:
        """A design, or else the trial that might mend what this one lacked."""
        space = self.space
        for rounds_left in reversed(range(_ROUTER_ROUNDS)):
            if self._huge_misses == _HUGE_MISSES:
                break
            choice = self.chooser.choose(trial.limit, trial.prices)
            crowding = self.chooser.crowding(choice)
            if crowding > (
                1 if trial.limit == math.inf and not space.parts.is_looped else self._most_crowding
            ):
                what = f"{choice.streams_up} streams go up into the cores and {choice.streams_down} come down"
                self.failures.append([Problem(what)])
                return None if choice.tiles > space.budget else trial.repriced(lacks_streams=True)
            try:
                wiring = self._wire(choice)
                is_dearer = self.chooser.learn(choice, wiring)
                self._note_unreachable(wiring)
                if self.obstacles:
                    return None
                if not wiring.unreachable and not (is_dearer and rounds_left):
                    design = self._build(choice, wiring, trial, goal)
                    return _Built(merit_of(goal, design), design, trial, crowding) if design else None
            except DoesNotFit as error:
                self.failures.append([Problem(str(error))])
                return trial.repriced(lacks_streams=False)
        return None

    def _lacks_streams_at_any_price(self, trial: Trial) -> bool:
        """This is quick to see, and so does not use up the search's patience."""
        if trial.too_dear < math.inf or trial.limit == math.inf:
            return False
        choice = self.chooser.choose(trial.limit, replace(trial.prices, stream=self.space.budget))
        return self.chooser.crowding(choice) > self._most_crowding

    def _wire(self, choice: Choice) -> Wiring:
        """Raises DoesNotFit, where that can be seen before any kernel is made."""
        space = self.space
        if choice.tiles > space.budget:
            raise DoesNotFit(f"it needs {math.ceil(choice.tiles)} tiles")
        options = [each.options[pick] for each, pick in zip(space.candidates, choice.picks, strict=True)]
        splits = [option.split for option in options]
        if not choice.sharing and not could_fit(splits, space.device):
            raise DoesNotFit("its blocks of tiles cannot be packed onto the array")
        layers = tuple(space.parts.offers(n)[option.offer] for n, option in enumerate(options))
        return self._wirer.wire(replace(space.parts, layers=layers), splits)

    def _note_unreachable(self, wiring: Wiring) -> None:
        sizes = (wiring.parts.sources[n][operand].value.type.nbytes for n, operand in wiring.unreachable)
        if max(sizes, default=0) > _HUGE_BYTES:
            self._huge_misses += 1
        else:
            self.obstacles |= self.space.obstacles(wiring)
        if reasons := wiring.unreachable.items():
            names = [layer.name for layer in wiring.parts.layers]
            self.failures.append(
                [Problem(f"its input cannot reach it: {why}", "", names[n]) for (n, _), why in reasons]
            )

    def _build(self, choice: Choice, wiring: Wiring, trial: Trial, goal: Goal) -> Design | None:
        """None if it has been built before. Raises DoesNotFit."""
        space = self.space
        limit = trial.limit if choice.sharing or trial.keeps_pace else wiring.slowest_layer
        limit = math.inf if goal == "latency" and not trial.keeps_pace else limit
        options = (each.options[pick] for each, pick in zip(space.candidates, choice.picks, strict=True))
        decisions = Decisions(
            release=VERSION,
            mapping=space.mapping,
            halved=space.halved,
            copied=tuple(sorted(map(space.graph.index.__getitem__, space.copied))),
            splits=tuple((option.offer, option.number) for option in options),
            fused_cycles=None if limit == math.inf else float(limit),
            sharing=choice.sharing,
        )
        if (decisions, trial.low, trial.seed) in self._built:
            return None
        self._built.add((decisions, trial.low, trial.seed))
        unplaced = grouped(space, wiring, decisions)
        region = region_of(space.options, space.device)
        if (
            floorplan := plan_floor(
                *unplaced, self._effort.nodes, low=trial.low, seed=trial.seed, region=region
            )
        ) is None:
            around = " around those that the directives pin" if space.pinned else ""
            raise DoesNotFit(f"its blocks of tiles cannot be packed onto the array{around}")
        return placed(space, unplaced, floorplan, decisions)
