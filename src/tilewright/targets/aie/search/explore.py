"""The search for a design: propose splits, build them, and keep the best that passes the rules."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from tilewright.errors import Problem, Problems
from tilewright.hardware.aie import rules
from tilewright.hardware.aie.devices import Device
from tilewright.ir import Graph, Node, ops
from tilewright.options import Options
from tilewright.targets.aie.allocation.design import Design, DoesNotFit, finish, in_memory
from tilewright.targets.aie.costs.pipeline import Estimate, calls_held, estimate
from tilewright.targets.aie.families.rewrites.views import joins_many, with_halves_joined
from tilewright.targets.aie.model.access import Unreachable
from tilewright.targets.aie.model.layer import Layer, Split
from tilewright.targets.aie.model.views import is_view
from tilewright.targets.aie.partition.layers import Partition, Source, partition
from tilewright.targets.aie.placement.floorplan import could_fit, plan_floor, shared_tiles
from tilewright.targets.aie.placement.footprint import footprint
from tilewright.targets.aie.routing.fusion import fuse
from tilewright.targets.aie.routing.wiring import Unroutable, Wiring, wire
from tilewright.targets.aie.search.candidates import Candidates
from tilewright.targets.aie.search.chooser import Choice, Chooser, Prices
from tilewright.targets.aie.search.directives import Directive, read_directives
from tilewright.targets.aie.search.goals import Proposal, merit, proposals
from tilewright.targets.aie.search.shortfall import layer_too_big, model_too_big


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
_PRICE_STEPS = 7
_PATIENCE = 12
"""After this many proposals have come to nothing, most of the rest are skipped."""
_MOST_REJECTIONS = 12
_DEAR_STREAMS = (1.5, 5.0, 0.5)
_ROUTER_PATIENCE = 300

Timer = Callable[[Design], Estimate]


class _NeedsKernels(Exception):
    """These views cannot be had from a DMA."""

    def __init__(self, views: set[Node]) -> None:
        super().__init__()
        self.views = views


def find_design(graph: Graph, options: Options, device: Device, timer: Timer | None = None) -> Design:
    """The best design for the goal. With `timer`, it and not the estimate ranks the finalists."""
    copied: set[Node] = set()
    known: dict[Hashable, Candidates] = {}
    while True:
        parts = partition(graph, device, copied)
        try:
            design = _Search(parts, copied, options, device, known).run(timer)
        except _NeedsKernels as needed:
            if joins := set(filter(joins_many, needed.views)):
                graph, copied = with_halves_joined(graph, joins), set()
            else:
                copied |= needed.views
        else:
            # Only now is it known which views have kernels, and so can be pinned.
            read_directives(options.directives, parts.layers, device)
            return design


class _Search:
    def __init__(
        self,
        parts: Partition,
        copied: set[Node],
        options: Options,
        device: Device,
        known: dict[Hashable, Candidates],
    ) -> None:
        self.parts, self.copied, self.device, self.goal = parts, copied, device, options.optimize
        self.effort = EFFORTS[options.optlevel]
        self.budget = min(options.max_tiles or device.tiles, device.tiles)
        views = {node.layer for node in parts.graph.nodes if is_view(node)}
        directives = read_directives(options.directives, parts.layers, device, undecided=views)
        self.pinned = {layer: each.spot for layer, each in directives.items() if each.spot}
        problems = Problems()
        self.candidates: list[Candidates] = []
        for position, layer in enumerate(parts.layers):
            with problems.collect(layer.name):
                self.candidates.append(self._candidates(layer, directives.get(position, Directive()), known))
        problems.refuse_if_any()
        breadth = min(
            max(self.effort.candidates // len(set(self.candidates)), 8), self.effort.candidates // 4
        )
        self.chooser = Chooser(parts, self.candidates, device, breadth)
        self.tried: set[tuple[tuple[int, ...], bool]] = set()
        self.crowding = 0.6
        self.failures: list[list[Problem]] = []
        self.low = False

    def run(self, timer: Timer | None) -> Design:
        if self.chooser.least_tiles(math.inf, sharing=True) > self.budget:
            raise model_too_big(self.parts.layers, self.candidates, self.budget, self.device)
        needs_sharing = self.chooser.least_tiles(math.inf, sharing=False) > self.budget
        for sharing in [True] if needs_sharing else [True, False] if self.goal == "tiles" else [False, True]:
            designs = self._legal_designs(sharing)
            if timer:
                timed = [replace(each, estimate=timer(each)) for each in islice(designs, _FINALISTS)]
                designs = iter(sorted(timed, key=self._merit))
            if best := next(designs, None):
                return best
        if last := self._with_fewest_streams():
            return last
        raise model_too_big(self.parts.layers, self.candidates, self.budget, self.device, self.failures)

    def _with_fewest_streams(self) -> Design | None:
        """A long graph may fit only with as few streams as it can have, spread over all the columns."""
        self.low = True
        for price in _DEAR_STREAMS:
            found = self._attempt(Proposal(math.inf, math.inf, Prices(1e-9, price, sharing=True)))
            if found and not rules.check(found[0].netlist, self.device):
                return found[0]
        return None

    def _candidates(
        self, layer: Layer, directive: Directive, known: dict[Hashable, Candidates]
    ) -> Candidates:
        key = layer.geometry, tuple(directive.split.items())
        if key not in known:
            splits = [split for split in layer.splits(self.budget) if self._fits(split)]
            if not splits:
                raise layer_too_big(layer, self.budget, self.device)
            known[key] = Candidates(layer, directive.narrow(splits, layer.name), self.device)
        return known[key]

    def _fits(self, split: Split) -> bool:
        device = self.device
        width, _ = footprint(split.chains, split.length, device.rows, device.columns)
        return split.tiles <= self.budget and split.memory <= device.tile_bytes and width <= device.columns

    def _merit(self, design: Design) -> float:
        return merit(self.goal, design.estimate.interval, design.estimate.latency, design.netlist.tiles_used)

    def _legal_designs(self, sharing: bool) -> Iterator[Design]:
        """Best first. The rules are checked last, since that takes longest."""
        pending = proposals(self.goal, self.chooser, self.budget, sharing)
        built: list[tuple[Design, Choice, Proposal]] = []
        rejected = attempts = 0
        while pending or built:
            built.sort(key=lambda each: self._merit(each[0]))
            enough = len(built) >= self.effort.designs or attempts > 4 * self.effort.designs
            if pending and not (built and (enough or self._merit(built[0][0]) <= pending[0].promise)):
                proposal = pending.pop(0)
                attempts += 1
                if found := self._attempt(proposal):
                    built.append((*found, proposal))
                elif attempts > _PATIENCE:
                    pending = pending[3:-1] + pending[-1:]
                continue
            design, choice, proposal = built.pop(0)
            if not (problems := rules.check(design.netlist, self.device, patience=_ROUTER_PATIENCE)):
                yield design
                continue
            self.failures.append(problems)
            rejected += 1
            if rejected >= _MOST_REJECTIONS:
                built, pending = [], pending[-1:]
            elif _crowding(choice, self.device) > 0.3 and proposal.limit < math.inf:
                # Streams are what most often fails to fit, so the same limit gets another try with fewer.
                self.crowding = min(self.crowding, 0.92 * _crowding(choice, self.device))
                pending.insert(0, proposal)
                attempts = 0

    def _attempt(self, proposal: Proposal) -> tuple[Design, Choice] | None:
        """Moves the prices until tiles and streams both suffice, and builds the choice."""
        prices, cheap, dear = proposal.prices, 0.0, math.inf
        for _ in range(_PRICE_STEPS):
            choice = self.chooser.choose(proposal.limit, prices)
            crowded = _crowding(choice, self.device) > (1 if proposal.limit == math.inf else self.crowding)
            try:
                if not crowded:
                    return (design, choice) if (design := self._build(choice)) else None
                cheap = prices.stream
                raise DoesNotFit(
                    f"{choice.streams_up} streams go up into the cores and {choice.streams_down} come down"
                )
            except Unroutable as error:
                self._learn(error, choice)
                continue
            except DoesNotFit as error:
                self.failures.append([Problem(str(error))])
            if crowded and choice.tiles > self.budget:
                return None
            dear = dear if crowded else prices.stream
            stream = 5 * cheap if dear == math.inf else math.sqrt(cheap * dear) or dear / 10
            if dear < 1.2 * cheap or stream < 1e-4:
                return None
            prices = replace(prices, stream=stream, cycle=prices.cycle if crowded else prices.cycle / 4)
        return None

    def _build(self, choice: Choice) -> Design | None:
        if choice.tiles > self.budget:
            raise DoesNotFit(f"it needs {math.ceil(choice.tiles)} tiles")
        splits = [each.splits[pick] for each, pick in zip(self.candidates, choice.picks, strict=True)]
        if not choice.sharing and not could_fit(splits, self.device):
            raise DoesNotFit("its blocks of tiles cannot be packed onto the array")
        if (choice.picks, choice.sharing) in self.tried and not choice.sharing:
            return None
        wiring = wire(self.parts, splits, self.device)
        self.tried.add((choice.picks, choice.sharing))
        limit = (
            math.inf if self.goal == "latency" else choice.limit if choice.sharing else wiring.slowest_layer
        )
        parts, splits, firsts = fuse(wiring, limit, self.pinned)
        pinned = {layer: self.pinned[first] for layer, first in enumerate(firsts) if first in self.pinned}
        if len(parts.layers) < len(self.parts.layers):
            wiring = wire(parts, splits, self.device)
        groups = shared_tiles(wiring, limit, pinned) if choice.sharing else [[n] for n in range(len(splits))]
        if (tiles := sum(splits[group[0]].tiles for group in groups)) > self.budget:
            raise DoesNotFit(f"it needs {tiles} tiles")
        floorplan = plan_floor(wiring, groups, pinned, self.effort.nodes, low=self.low)
        if floorplan is None:
            around = " around those that the directives pin" if self.pinned else ""
            raise DoesNotFit(f"its blocks of tiles cannot be packed onto the array{around}")
        figures = estimate(wiring, groups, in_memory(wiring, floorplan.tiles))
        if self.goal == "throughput" and _lengthen_short_cuts(wiring, figures):
            figures = estimate(wiring, groups, in_memory(wiring, floorplan.tiles))
        return finish(wiring, floorplan, figures)

    def _learn(self, error: Unroutable, choice: Choice) -> None:
        """Give a kernel to each view that is in the way, or else rule the splits out."""
        layers, sources = self.parts.layers, self.parts.sources
        views = {view for layer, operand in error.reasons if (view := _obstacle(sources[layer][operand]))}
        if views - self.copied:
            raise _NeedsKernels(views)
        for layer, _ in error.reasons:
            self.chooser.ban(layer, choice.picks)
        self.failures.append(
            [
                Problem(f"its input cannot reach it: {why}", "", layers[n].name)
                for (n, _), why in error.reasons.items()
            ]
        )


def _crowding(choice: Choice, device: Device) -> float:
    """The share that it takes of the streams below the cores, in the fuller direction."""
    return (
        max(choice.streams_up / device.switch.north, choice.streams_down / device.switch.south)
        / device.columns
    )


def _lengthen_short_cuts(wiring: Wiring, figures: Estimate) -> bool:
    """A residual that waits for a long branch would stall its maker, unless its route holds more calls."""
    pace = 1.05 * wiring.slowest_layer
    changed = False
    for (layer, operand), cycles in figures.held.items():
        hops = math.ceil(cycles / (2 * pace))
        others = [other for (n, _), other in figures.held.items() if n == layer]
        if 2 * hops > calls_held(wiring.routes[layer, operand]) and cycles > min(others):
            try:
                wiring.route(layer, operand, delays=min(hops - 1, 6))
                changed = True
            except Unreachable:
                pass
    return changed


def _obstacle(source: Source) -> Node | None:
    """The view most likely to defeat a DMA: one that works within the last axis, where words are."""

    def disturbance(view: Node) -> int:
        match view.op:
            case ops.Cast():
                return 0
            case ops.Transpose(order) if order[-1] != view.rank - 1:
                return 4
            case ops.Pad(_, fill) if fill:
                return 4
            case ops.Slice(_, steps) if min(steps) < 0 or steps[-1] > 1:
                return 4
        within = view.shape[-1:] != view.inputs[0].shape[-1:]
        return 1 + within + (within and not isinstance(view.op, ops.Reshape))

    inner = [view for part in source.parts if (view := _obstacle(part)) and disturbance(view) == 4]
    views: Sequence[Node] = [*source.views, *inner, *[source.base] * bool(source.parts)]
    worst = int(np.argmax([disturbance(view) for view in views])) if views else 0
    return views[worst] if views and disturbance(views[worst]) else None
