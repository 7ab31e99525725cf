"""Finds few layers to keep wide: for --min-sqnr, and for a model that the narrow type would ruin."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, TypeAlias, TypeVar

from tilewright.errors import Refusal
from tilewright.ir import Graph
from tilewright.ir.loss import Loss
from tilewright.precision.accuracy.meter import Meter

Level = TypeVar("Level")
Losses: TypeAlias = Mapping[str, Loss]

POOR, FAIR, GOOD = 15.0, 20.0, 30.0
"""Grades, in decibels: errors of 18 %, 10 % and 3 % of the spread, or 90 %, 97 % and 99.7 % agreement."""
_CHOICE_ALLOWANCE = 5.0
"""A near tie tips with any noise, so a class output earns each grade this much sooner."""
_FEW = 1 / 3
"""The share of the layers that may be widened for outputs that are not poor, only less than fair."""
_SEARCH_BUDGET = 1e8
"""Computed elements for one trial of each suspect: a few seconds."""
_LEAST_SUSPECTS, _MOST_SUSPECTS = 4, 32


def decibels(loss: Loss) -> float:
    """What --min-sqnr is held against. For classes it is the ratio of all to wrong ones: 20 dB is 99 %."""
    if loss.agreement is None or loss.non_finite:
        return loss.sqnr_db
    return -10 * math.log10(1 - loss.agreement) if loss.agreement < 1 else math.inf


def grade(losses: Losses) -> float:
    """The worst output's, on the scale of POOR, FAIR and GOOD."""
    graded = (decibels(loss) + _CHOICE_ALLOWANCE * (loss.agreement is not None) for loss in losses.values())
    return min(graded, default=math.inf)


def sqnr(losses: Losses) -> float:
    return min(map(decibels, losses.values()), default=math.inf)


def has_nans(losses: Losses) -> bool:
    return any(loss.non_finite for loss in losses.values())


class Search(Generic[Level]):
    """Trials of one model, each named by the layers that are wider than `levels[0]`, and measured once."""

    def __init__(
        self, meter: Meter, build: Callable[[Mapping[str, Level]], Graph], levels: Sequence[Level]
    ) -> None:
        self._meter = meter
        self._build = build
        self._levels = levels
        self._measured: dict[frozenset[tuple[str, Level]], Losses] = {}

    def losses(self, changes: Mapping[str, Level]) -> Losses:
        wider = self._wider(changes)
        if (key := frozenset(wider.items())) not in self._measured:
            self._measured[key] = self._meter.losses(self._build(wider))
        return self._measured[key]

    def without_nans(self, choose: Callable[[], dict[str, Level]]) -> dict[str, Level]:
        """Chooses again whenever the rest of the data shows a NaN. Refuses if one remains."""
        while not has_nans(losses := self.losses(chosen := choose())):
            if not self._meter.finds_more_nans(self._build(chosen)):
                return chosen
            self._measured.clear()
        what = "would hold NaN or infinity on the calibration data, where the model's does not"
        name = next(name for name, loss in losses.items() if loss.non_finite)
        fix = "Keep FP32 with --auto-cast none, and no other option for precision."
        raise Refusal(what, fix, f"output {name!r}")

    def best(self, layers: Sequence[str], widest: Level) -> Losses:
        return self.losses(dict.fromkeys(layers, widest))

    def mend_nans(self, layers: Sequence[str], widest: Level) -> dict[str, Level]:
        """Widens no more than it takes to keep the outputs finite."""
        if not has_nans(self.losses({})) or has_nans(self.best(layers, widest)):
            return {}
        return self._narrowed(layers, widest, lambda trial: -has_nans(self.losses(trial)), 0)

    def reach(self, layers: Sequence[str], widest: Level, wanted: float) -> dict[str, Level]:
        """For --min-sqnr."""
        if sqnr(self.losses({})) >= wanted:
            return {}
        if (best := sqnr(self.best(layers, widest))) < wanted:
            what = f"even with every layer at its widest the outputs reach only {best:.1f} dB"
            raise Refusal(what, "Ask for less, or keep FP32 with --auto-cast none.", "--min-sqnr")
        return self._narrowed(layers, widest, lambda trial: sqnr(self.losses(trial)), wanted)

    def rescue(self, suspects: Sequence[str], widest: Level) -> dict[str, Level]:
        """The layers that ruin the outputs, if a few do. The likeliest come first among `suspects`."""
        if (before := grade(self.losses({}))) >= FAIR:
            return {}
        affordable = min(max(int(_SEARCH_BUDGET / self._meter.work), _LEAST_SUSPECTS), _MOST_SUSPECTS)
        layers = suspects if has_nans(self.losses({})) else suspects[:affordable]
        if (best := grade(self.best(layers, widest))) < FAIR:
            return {}
        # Within 3 dB of the best, every suspect would be wide for next to nothing.
        wanted = min(max(best - 3, FAIR), GOOD)
        chosen = self._narrowed(layers, widest, lambda trial: grade(self.losses(trial)), wanted)
        return chosen if before < POOR or len(chosen) <= math.ceil(_FEW * len(suspects)) else {}

    def _narrowed(
        self,
        layers: Sequence[str],
        widest: Level,
        figure: Callable[[Mapping[str, Level]], float],
        wanted: float,
    ) -> dict[str, Level]:
        """Starting with every layer wide, narrows each, the least noisy first, as far as the goal allows."""
        narrowest, chosen = self._levels[0], dict.fromkeys(layers, widest)
        order = sorted(layers, key=lambda layer: -figure({**chosen, layer: narrowest}))
        # Most layers are harmless, so a bisection settles them in a few trials.
        good, bad = 0, len(order)
        while bad - good > 1:
            middle = (good + bad) // 2
            fine = figure({**chosen, **dict.fromkeys(order[:middle], narrowest)}) >= wanted
            good, bad = (middle, bad) if fine else (good, middle)
        chosen.update(dict.fromkeys(order[:good], narrowest))
        for level in self._levels[: self._levels.index(widest)]:
            for layer in order[good:]:
                if chosen[layer] == widest and figure({**chosen, layer: level}) >= wanted:
                    chosen[layer] = level
        return self._wider(chosen)

    def _wider(self, changes: Mapping[str, Level]) -> dict[str, Level]:
        return {layer: level for layer, level in changes.items() if level != self._levels[0]}
