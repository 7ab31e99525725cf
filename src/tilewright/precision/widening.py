"""For --min-sqnr: finds few layers to keep wide so that the outputs reach a signal-to-noise ratio."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from tilewright.errors import Refusal
from tilewright.ir import Graph, interpreter
from tilewright.ir.loss import Loss
from tilewright.precision.calibration import Calls, spread
from tilewright.precision.loss import LossTally
from tilewright.precision.masks import masked_elsewhere, unmasked

Level = TypeVar("Level")

_ELEMENT_BUDGET = 4e6
_MOST_CALLS = 64


class Meter:
    """Measures graphs against the source, on a part of the calibration data."""

    def __init__(self, source: Graph, calls: Calls) -> None:
        chosen = spread(calls, source, _ELEMENT_BUDGET)
        self._calls = chosen[:: math.ceil(len(chosen) / _MOST_CALLS)]
        self._names = [name for name, node in source.outputs.items() if node.dtype.is_float]
        masked = masked_elsewhere(source)
        self._masked = {name for name in self._names if source.outputs[name] in masked}
        self._expected = self._outputs(source)
        self._source = source

    def losses(self, graph: Graph) -> dict[str, Loss]:
        tally = LossTally(self._source)
        for call in self._calls:
            tally.add(interpreter.run(graph, call), interpreter.run(self._source, call))
        return tally.losses()

    def sqnr(self, graph: Graph) -> float:
        """In decibels, of the worst float output."""
        worst = math.inf
        for expected, found in zip(self._expected, self._outputs(graph), strict=True):
            signal, noise = float(np.square(expected).sum()), float(np.square(found - expected).sum())
            if noise != 0:
                worst = min(worst, 10 * math.log10(signal / noise) if signal / noise > 0 else -math.inf)
        return worst

    def typical_error(self, graph: Graph) -> float:
        """The median over samples of the squared error. Unlike a ratio of totals, no one freak decides it."""
        errors = (
            np.square(found - expected).reshape(math.prod(found.shape[:2]), -1).sum(1)
            / np.square(expected).mean()
            for expected, found in zip(self._expected, self._outputs(graph), strict=True)
        )
        return sum(float(np.median(error)) for error in errors)

    @property
    def can_measure(self) -> bool:
        return bool(self._names)

    def _outputs(self, graph: Graph) -> list[np.ndarray]:
        results = [interpreter.run(graph, call) for call in self._calls]
        outputs = {
            name: np.stack([call[name] for call in results]).astype(np.float64) for name in self._names
        }
        return [unmasked(values) if name in self._masked else values for name, values in outputs.items()]


def widen(
    layers: Sequence[str],
    levels: Sequence[Level],
    sqnr: Callable[[Mapping[str, Level]], float],
    wanted: float,
) -> dict[str, Level]:
    """A level for each layer, from `levels`, narrowest first. No wide layer could be narrowed on its own.

    Starting with every layer wide, it narrows each in turn, the least noisy first, as far as the goal allows.
    """
    narrowest, widest = levels[0], levels[-1]
    if sqnr(dict.fromkeys(layers, narrowest)) >= wanted:
        return dict.fromkeys(layers, narrowest)
    chosen = dict.fromkeys(layers, widest)
    if (best := sqnr(chosen)) < wanted:
        what = f"even with every layer at its widest the outputs reach only {best:.1f} dB"
        raise Refusal(what, "Ask for less, or keep FP32 with --auto-cast none.", "--min-sqnr")

    order = sorted(layers, key=lambda layer: -sqnr({**chosen, layer: narrowest}))
    # Most layers are harmless, so a bisection settles them in a few trials.
    good, bad = 0, len(order)
    while bad - good > 1:
        middle = (good + bad) // 2
        fine = sqnr({**chosen, **dict.fromkeys(order[:middle], narrowest)}) >= wanted
        good, bad = (middle, bad) if fine else (good, middle)
    chosen.update(dict.fromkeys(order[:good], narrowest))
    for level in levels[:-1]:
        for layer in order[good:]:
            if chosen[layer] == widest and sqnr({**chosen, layer: level}) >= wanted:
                chosen[layer] = level
    return chosen
