"""Tells the user what the outputs lost. A remedy is named only after a trial has shown that it works."""

import logging
from collections.abc import Callable, Mapping

from tilewright.errors import listed
from tilewright.precision.accuracy.widening import FAIR, GOOD, POOR, Losses, grade, sqnr
from tilewright.precision.codes.proofs import NAMED_LAYERS

_log = logging.getLogger(__name__)


def widened(levels: Mapping[str, str], reason: str = "") -> list[str]:
    return [
        f"In {level}{reason}: {', '.join(layer for layer in levels if levels[layer] == level)}."
        for level in dict.fromkeys(levels.values())
    ]


def remedy_by_widening(losses: Losses, measure_widest: Callable[[], Losses]) -> str:
    """Nothing, unless the outputs are poor. `measure_widest` gives the best that --min-sqnr can reach."""
    if grade(losses) >= POOR:
        return ""
    best = sqnr(measure_widest())
    if wanted := next((goal for goal in (GOOD, FAIR) if goal <= best), None):
        return f"--min-sqnr {wanted:.0f} widens the layers at fault."
    return "Wider layers do not mend it. --auto-cast none, with no other option for precision, keeps FP32."


def accuracy(losses: Losses, remedy: str) -> str:
    """The note on the loss, which a compilation from the cache shows too. With a remedy, also a warning."""
    worst_first = sorted(losses, key=lambda name: grade({name: losses[name]}))
    figures = listed((f"{losses[name]} for {name!r}" for name in worst_first), NAMED_LAYERS)
    if len(losses) == 1 and (loss := losses[worst_first[0]]).agreement is None and loss.noise:
        figures = f"the outputs' signal-to-noise ratio is {loss}"
    else:
        figures = f"the outputs have {figures or 'no elements'}"
    if not remedy:
        return f"On the calibration data {figures}."
    note = f"On the calibration data {figures}, which is poor. {remedy}"
    _log.warning("%s", note)
    return note
