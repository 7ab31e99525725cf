"""Scores a performance model on pairs of versions, from families that it was not fitted on."""

import copy
import math
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median
from typing import TypeAlias

from tilewright.bench.dataset.families import Family, Version, iter_pairs
from tilewright.bench.execution.workload import function_in
from tilewright.errors import Refusal
from tilewright.hardware.profile import Source
from tilewright.progress import step

Predictor: TypeAlias = Callable[[Version, str], float | None]
"""Gives a time in microseconds, or None to abstain. One with a method `fit(examples)` is trained first."""
Example: TypeAlias = tuple[Version, str, float]

FOLDS = 5
_TIE = 1.01
_BUILT_IN = ("roofline", "learned")


@dataclass(frozen=True)
class Score:
    source: Source
    pairs: int
    abstained: int
    ranked_pairs: int
    """The pairs whose true times differ by more than 1 %."""
    ranking_accuracy: float | None
    """A predicted tie counts as half right."""
    median_speedup_error: float
    mean_speedup_error: float
    """Of the predicted speed-up against the true one, as a fraction: 0.1 is off by a factor of 1.1."""


def find_predictor(name: str) -> Predictor:
    """`roofline`, `learned`, `FILE.py:NAME` or `MODULE:NAME`."""
    home, _, attribute = name.rpartition(":")
    try:
        if home.endswith(".py"):
            found = function_in(Path(home), attribute)
        else:
            found = pkgutil.resolve_name(f"{__package__}.baselines:{name}" if name in _BUILT_IN else name)
        found = found() if isinstance(found, type) else found
    except Refusal:
        raise
    except Exception as error:  # The user's own code runs here.
        fix = "Give roofline, learned, FILE.py:NAME or MODULE:NAME."
        raise Refusal(f"cannot be loaded ({error})", fix, name) from error
    if not callable(found):
        raise Refusal("is not callable", "Give a function of (version, shape).", name)
    predictor: Predictor = found
    return predictor


@step("Scoring the performance model")
def evaluate(families: Sequence[Family], predictor: Predictor, source: Source = "model") -> Score:
    outcomes: list[tuple[float, float]] = []
    abstained = 0
    for fold in range(FOLDS):
        held_out = families[fold::FOLDS]
        fitted = _fitted(predictor, [family for family in families if family not in held_out], source)
        predicted = {(v, shape): _predict(fitted, v, shape) for v, shape, _ in _examples(held_out, source)}
        for a, b, shape in iter_pairs(held_out, source=source):
            first, second = predicted[a, shape], predicted[b, shape]
            if first is None or second is None:
                abstained += 1
            else:
                outcomes.append(
                    (math.log(first / second), math.log(a.time_us(shape, source) / b.time_us(shape, source)))
                )
    if not outcomes:
        raise Refusal(f"there is no pair of {source} times to score", "Run `tilewright bench run` first.")
    ranks = [
        0.5 if not guess else float(guess * truth > 0)
        for guess, truth in outcomes
        if abs(truth) > math.log(_TIE)
    ]
    errors = [math.expm1(abs(guess - truth)) for guess, truth in outcomes]
    return Score(
        source,
        len(outcomes),
        abstained,
        len(ranks),
        mean(ranks) if ranks else None,
        median(errors),
        mean(errors),
    )


def _fitted(predictor: Predictor, families: Sequence[Family], source: Source) -> Predictor:
    """A fresh copy for each fold, so that nothing learnt in one leaks into the next."""
    if not hasattr(predictor, "fit"):
        return predictor
    examples = _examples(families, source)
    try:
        fresh = copy.deepcopy(predictor)
        fresh.fit(examples)
    except Exception as error:
        raise Refusal(f"copying and fitting the performance model raised {error!r}", "Correct it.") from error
    return fresh


def _examples(families: Sequence[Family], source: Source) -> list[Example]:
    return [
        (version, shape, timing.total_time_us)
        for family in families
        for version in family.versions.values()
        for shape in family.shapes
        if (timing := version.timing(shape, source))
    ]


def _predict(predictor: Predictor, version: Version, shape: str) -> float | None:
    where = f"{version.id}@{shape}"
    try:
        answer = predictor(version, shape)
        time = None if answer is None else float(answer)
    except Exception as error:
        raise Refusal(f"the performance model raised {error!r}", "Return None to abstain.", where) from error
    if time is not None and not 0 < time < math.inf:
        raise Refusal(f"the performance model gave {time}", "Return a positive time in microseconds.", where)
    return time
