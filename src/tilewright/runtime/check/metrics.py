"""Accuracy, the area under the ROC curve, and the efficiency at fixed false-positive rates."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tilewright.ir import Array

_USUAL_RATES = (1e-1, 1e-2)
_TRIGGER_RATES = (1e-3, 1e-4, 1e-5)
"""Given only where there are enough negatives for one of them to be a false positive."""


@dataclass(frozen=True)
class Metric:
    output: str
    name: str
    """`accuracy`, `auc` or `efficiency`."""
    source: float
    emitted: float
    false_positive_rate: float | None = None

    @property
    def title(self) -> str:
        if self.false_positive_rate is None:
            return "AUC" if self.name == "auc" else self.name
        return f"efficiency at a false-positive rate of {100 * self.false_positive_rate:g}%"

    @property
    def figures(self) -> tuple[str, str, str]:
        """The source's, the emitted code's and the change, as text."""
        change = self.emitted - self.source
        if self.name == "auc":
            return f"{self.source:.4f}", f"{self.emitted:.4f}", f"{change:+.4f}"
        return f"{self.source:.2%}", f"{self.emitted:.2%}", f"{100 * change:+.2f} points"


def ranking_metrics(output: str, source: Array, emitted: Array, positives: Array) -> Iterator[Metric]:
    """Scores and truths are [samples, classes]. Each class is set against the rest, with equal weight."""
    classes = np.flatnonzero(positives.any(0) & ~positives.all(0))
    if not classes.size:
        return
    sides = [[_roc(scores[:, k], positives[:, k]) for k in classes] for scores in (source, emitted)]
    areas = [float(np.mean([np.trapezoid(true, false) for false, true in side])) for side in sides]
    yield Metric(output, "auc", areas[0], areas[1])
    negatives = (~positives[:, classes]).sum(0).min()
    for rate in (*_USUAL_RATES, *(rate for rate in _TRIGGER_RATES if 1 / negatives <= rate)):
        best = [float(np.mean([true[false <= rate].max() for false, true in side])) for side in sides]
        yield Metric(output, "efficiency", best[0], best[1], rate)


def _roc(scores: Array, positives: Array) -> tuple[Array, Array]:
    """The false- and true-positive rates of every threshold. Equal scores pass or fail together."""
    levels, ranks = np.unique(-np.where(np.isnan(scores), -np.inf, scores), return_inverse=True)
    false, true = (
        np.bincount(ranks[kind], minlength=len(levels)).cumsum() for kind in (~positives, positives)
    )
    return np.r_[0, false] / false[-1], np.r_[0, true] / true[-1]
