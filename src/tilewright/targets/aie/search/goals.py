"""How each goal compares designs."""

import math
from collections.abc import Iterable

from tilewright.options import Goal
from tilewright.targets.aie.allocation.design import Design
from tilewright.targets.aie.search.pareto import figures_of

_SHORT_INTERVAL = 256
"""Cycles that count as part of every interval, since few hosts feed calls faster."""
WORTH_DOUBLING = 0.13
"""By how much twice the tiles must cut the interval."""
_SLIGHT = 0.02
"""By how much a goal's own measure must fall to be worth twice as much of one that it cares little for."""


def merit(goal: Goal, interval: float, latency: float, tiles: float) -> float:
    """Lower is better."""
    if goal == "tiles":
        return tiles + _below_one(interval + _SLIGHT * latency)
    if goal == "latency":
        return latency * penalty(tiles, _SLIGHT)
    stages = max(latency / interval, 1)
    return (interval + _SHORT_INTERVAL) * penalty(tiles, WORTH_DOUBLING) * penalty(stages, _SLIGHT)


def merit_of(goal: Goal, design: Design) -> float:
    figures = figures_of(design)
    return merit(goal, figures.interval, figures.latency, figures.tiles)


def best_for(goal: Goal, designs: Iterable[Design]) -> Design:
    return min(designs, key=lambda design: merit_of(goal, design))


def penalty(amount: float, gain: float) -> float:
    """A factor that a cut by `gain` makes up for, each time that the amount doubles."""
    return float((1 - gain) ** -math.log2(amount))


def _below_one(cycles: float) -> float:
    return 1 - 1 / math.log(math.e + cycles)
