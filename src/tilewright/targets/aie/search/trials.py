"""Which limits and prices the search tries, and what it tries next when a design lacks tiles or streams."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

from tilewright.options import Goal
from tilewright.targets.aie.partition.layers import Partition
from tilewright.targets.aie.search.chooser import Chooser, Prices
from tilewright.targets.aie.search.goals import merit

STREAM_PRICE = 0.05
"""In tiles, at first: enough to choose between splits of the same size."""
USUAL_CROWDING = 0.6
"""The share of the streams below the cores that can usually be routed."""
_STRAIGHT_CROWDING = 0.85
_LOOP_CROWDING = 0.73
"""Of BERT-base's loops, about one placement in four can be routed at this, and none was at 0.75."""
_CYCLE_PRICES = (2.0, 0.3, 0.05, 0.008, 0.001)
"""In tiles, for a cycle of latency: from what suits a trigger to what suits an image."""
_INTERVAL_PRICES = (120, 90, 65, 45, 33, 25, 18, 12, 8, 4)
"""In tiles, for a whole interval of latency. They go on from there, for networks that fill the array."""
_BAND_TILES = 10
"""About what it takes to keep a large layer's weights in the tiles, and so work row by row."""
_SCARCE_STREAMS = (0.3, 0.5, 0.8, 1.3)
_PACKED_SHARE = 0.96
"""Of the tiles, what blocks of many shapes can usually be packed into."""
_DEAR_STREAMS = (1.5, 5.0, 0.5)
_NEGLIGIBLE = 1e-3
_PRICE_STEPS = 7
_PRICE_FACTOR = 5
_CLOSE_PRICES = 1.2
"""Prices within this ratio choose the same splits."""
_FEWER_STREAMS = 0.92
"""After a design that could not be routed, the next may have this share of its streams."""
_LATENCY_STEP = 1.6
_LOOP_STREAM_PRICES = (2.0, 6.0, 12.0)
_LOOP_TRIALS, _LOOP_STEP = 11, 1.2
_BLOCKS_STALL, _LINES_STALL = 1.02, 1.13
"""The profiled interval over the estimated one, for the 7-layer MLP and for ResNet-50."""
_MOST_FAVOURED = 6
_OPTIMISM = 0.9
"""Fusion, which comes after the choice of splits, may shorten the latency to this share."""


@dataclass(frozen=True, order=True)
class Trial:
    """A limit on the interval and the prices at which to choose splits. Trials sort in the order to try."""

    promise: float
    """The merit that a design from it might have at best."""
    limit: float
    prices: Prices
    low: bool = False
    """Whether to keep to the fewest rows, so that the streams spread over all the columns."""
    seed: int = 0
    """Of the annealing."""
    keeps_pace: bool = False
    """Whether fusion must keep to the limit too, though the goal is latency."""
    too_cheap: float = field(default=0.0, compare=False)
    too_dear: float = field(default=math.inf, compare=False)
    """The prices of a stream at which the streams, and the tiles, were last too many."""
    steps: int = field(default=1, compare=False)
    instead: "Trial | None" = field(default=None, compare=False)
    """What to try if this comes to nothing: the same limit, with less regard for the latency."""

    def repriced(self, *, lacks_streams: bool) -> "Trial | None":
        """One step of a bisection on the price of a stream, until tiles and streams both suffice."""
        price = self.prices.stream
        cheap, dear = (price, self.too_dear) if lacks_streams else (self.too_cheap, price)
        if dear == math.inf or not cheap:
            price = cheap * _PRICE_FACTOR or dear / _PRICE_FACTOR**2
        else:
            price = math.sqrt(cheap * dear)
        if self.steps == _PRICE_STEPS or dear < _CLOSE_PRICES * cheap or price < _NEGLIGIBLE / _PRICE_FACTOR:
            return None
        cycle = self.prices.cycle / (1 if lacks_streams else _PRICE_FACTOR)
        prices = replace(self.prices, stream=price, cycle=cycle)
        return replace(self, prices=prices, too_cheap=cheap, too_dear=dear, steps=self.steps + 1)

    def with_dearer_streams(self) -> "Trial":
        """Once, to spend the tiles that are left on relieving the routes."""
        prices = replace(self.prices, stream=self.prices.stream * _CLOSE_PRICES**2)
        return replace(self, prices=prices, steps=_PRICE_STEPS, instead=None)

    def afresh(self) -> "Trial":
        return replace(self, too_cheap=0.0, too_dear=math.inf, steps=1)


def usual_crowding(parts: Partition) -> float:
    """Streams of weights and of gathered rows go straight up and down their columns, so more of them fit."""
    return _STRAIGHT_CROWDING if parts.streams_weights else USUAL_CROWDING


def less_crowded(crowding: float) -> float:
    return _FEWER_STREAMS * crowding


def trials(goal: Goal, chooser: Chooser, budget: int) -> Iterator[list[Trial]]:
    """The trials of each resort. A later one is for when the earlier give no design."""
    for sharing in _sharing_order(goal, chooser, budget):
        yield sorted(_trials(goal, chooser, budget, sharing))
    for price in _DEAR_STREAMS:
        yield [
            Trial(math.inf, math.inf, Prices(_NEGLIGIBLE**3, price, not chooser.parts.is_looped), low=True)
        ]


def paced(chooser: Chooser, budget: int, interval: float) -> list[Trial]:
    """For the shortest latency at a given rate. The tiles that the rate leaves over go to the latency."""
    parts = chooser.parts
    limit = interval / (_LINES_STALL if parts.is_line_buffered else _BLOCKS_STALL)
    if parts.is_looped or chooser.least_tiles(limit, sharing=False) > budget:
        return []
    streams = _SCARCE_STREAMS if parts.is_line_buffered else (STREAM_PRICE,)
    prices = (*(price * limit for price in _CYCLE_PRICES), *_INTERVAL_PRICES, 2, 1)
    found = [x for stream in streams for x in islice(_fitting(chooser, budget, limit, stream, prices), 3)]
    if not parts.is_line_buffered:
        found += _for_the_last_layers(chooser, budget, limit)
    return sorted(replace(trial, keeps_pace=True) for trial in found)


def _for_the_last_layers(chooser: Chooser, budget: int, limit: float) -> Iterator[Trial]:
    """At any one price, equal layers all take more tiles or none does. There may be tiles for a few."""
    count = len(chooser.candidates)
    for tiles in _INTERVAL_PRICES[::3]:
        for frugal in range(max(count - _MOST_FAVOURED, 1), count):
            choice = chooser.choose(limit, prices := Prices(tiles / limit, STREAM_PRICE, False, frugal))
            if choice.tiles <= budget:
                promise = _OPTIMISM * merit("latency", limit, choice.latency, choice.tiles)
                yield Trial(promise, limit, prices, steps=_PRICE_STEPS)


def ladder(chooser: Chooser, budget: int) -> Iterator[Trial]:
    """For a view of the whole trade-off: each limit is twice the one before."""
    for sharing in _sharing_order("throughput", chooser, budget):
        limit = _least_limit(chooser, budget, sharing)
        while limit < 2 * _slowest(chooser):
            yield Trial(0, limit, Prices(1 / limit, STREAM_PRICE, sharing))
            limit *= 2


def _sharing_order(goal: Goal, chooser: Chooser, budget: int) -> list[bool]:
    """Sharing saves tiles and costs time."""
    if chooser.parts.is_looped:
        return [False]
    if chooser.least_tiles(math.inf, sharing=False) > budget:
        return [True]
    return [True, False] if goal == "tiles" else [False, True]


def _trials(goal: Goal, chooser: Chooser, budget: int, sharing: bool) -> Iterator[Trial]:
    fastest, slowest = _least_limit(chooser, budget, sharing), _slowest(chooser)
    frugal = Prices(_NEGLIGIBLE / slowest, _NEGLIGIBLE, sharing)
    yield Trial(0 if goal == "tiles" else math.inf, math.inf, frugal)
    if goal == "latency" and chooser.parts.is_looped:
        yield from _for_loops(chooser, budget, slowest)
        return
    if goal == "latency":
        yield from _for_latency(chooser, budget, fastest, slowest, sharing)
    for limit in _limits(fastest, slowest):
        promise = merit(goal, limit, limit, chooser.least_tiles(limit, sharing))
        # Shortening the latency by one interval is worth a tile.
        prices = Prices(1 / limit, STREAM_PRICE, sharing)
        trial = Trial(math.inf if goal == "latency" else promise, limit, prices)
        if chooser.parts.is_line_buffered and goal == "throughput":
            trial = replace(trial, prices=replace(prices, cycle=_BAND_TILES / limit), instead=trial)
        yield trial


def _limits(fastest: float, slowest: float) -> list[float]:
    """Close together near the fastest, where the best design usually is."""
    limits = [fastest]
    while limits[-1] < slowest:
        limits.append(limits[-1] * (1.03 if len(limits) < 12 else 1.1 if len(limits) < 30 else 1.5))
    return limits


def _for_latency(
    chooser: Chooser, budget: int, fastest: float, slowest: float, sharing: bool
) -> Iterator[Trial]:
    limit, best = fastest, math.inf
    while limit <= min(_LATENCY_STEP * slowest, best) or limit == fastest:
        offers = (Prices(price, STREAM_PRICE, sharing) for price in _CYCLE_PRICES)
        choices = ((prices, chooser.choose(limit, prices)) for prices in offers)
        for prices, choice in islice((each for each in choices if each[1].tiles <= budget), 3):
            best = min(best, choice.latency)
            yield Trial(_OPTIMISM * merit("latency", limit, choice.latency, choice.tiles), limit, prices)
        if chooser.parts.is_line_buffered and _INTERVAL_PRICES[0] / limit < _CYCLE_PRICES[-1] and not sharing:
            for each in (limit, limit * _LATENCY_STEP**0.5):
                yield from _filling(chooser, budget, each)
        limit *= _LATENCY_STEP


def _for_loops(chooser: Chooser, budget: int, slowest: float) -> Iterator[Trial]:
    """A cycle gets cheaper until tiles and streams suffice, and then on, for when the routes do not."""
    for stream in _LOOP_STREAM_PRICES:
        price, fitting = _CYCLE_PRICES[0], 0
        while price * slowest > 1 and fitting < _LOOP_TRIALS:
            choice = chooser.choose(math.inf, prices := Prices(price, stream))
            excess = max(choice.tiles / budget, chooser.crowding(choice) / _LOOP_CROWDING)
            if excess <= 1:
                fitting += 1
                promise = merit("latency", math.inf, choice.latency, choice.tiles)
                yield Trial(promise, math.inf, prices, steps=_PRICE_STEPS)
            # The tiles that are worth their price grow about as its square root.
            price /= max(excess, _LOOP_STEP)


def _filling(chooser: Chooser, budget: int, limit: float) -> Iterator[Trial]:
    """For each price of a stream, the dearest latency that leaves both tiles and streams enough."""
    for stream in _SCARCE_STREAMS:
        yield from islice(_fitting(chooser, budget, limit, stream, _INTERVAL_PRICES), 1)


def _fitting(
    chooser: Chooser, budget: int, limit: float, stream: float, interval_prices: Iterable[float]
) -> Iterator[Trial]:
    """Dearest first, at those prices of latency that leave both tiles and streams enough."""
    for prices in (Prices(tiles / limit, stream) for tiles in sorted(interval_prices, reverse=True)):
        choice = chooser.choose(limit, prices)
        fits = chooser.crowding(choice) <= usual_crowding(chooser.parts)
        if fits and choice.tiles <= _PACKED_SHARE * budget:
            yield Trial(_OPTIMISM * merit("latency", limit, choice.latency, choice.tiles), limit, prices)


def _slowest(chooser: Chooser) -> float:
    """The interval if the layers had their fewest tiles, and took turns."""
    return sum(float(each.interval[each.tiles == each.tiles.min()].min()) for each in chooser.candidates)


def _least_limit(chooser: Chooser, budget: int, sharing: bool) -> float:
    """The shortest interval for which there are enough tiles, to 0.4 %."""
    low = high = max(float(each.interval.min()) for each in chooser.candidates)
    while chooser.least_tiles(high, sharing) > budget and high < 1e15:
        low, high = high, 2 * high
    while high > 1.004 * low:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if chooser.least_tiles(middle, sharing) > budget else (low, middle)
    return high
