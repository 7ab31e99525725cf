"""Measures a trial of the precision stage against the source, on a part of the calibration data."""

import math

import numpy as np

from tilewright.ir import Array, DType, Graph, Node, interpreter, ops
from tilewright.ir.loss import Loss
from tilewright.ir.ops import Fn
from tilewright.passes.match import fn_of
from tilewright.precision.accuracy.loss import LossTally, is_choice
from tilewright.precision.analysis.masks import MASKED, masked_elsewhere, unmasked
from tilewright.precision.calibration.ranges import ELEMENT_BUDGET, Calls, divided, spread, work

_ELEMENTS_A_TRIAL = 4e6
_MOST_CALLS = 128
_PARTIAL = (Fn.DIV, Fn.REM, Fn.RECIPROCAL, Fn.SQRT, Fn.RSQRT, Fn.LOG, Fn.POW, Fn.EXP)
"""Functions that can make NaN or infinity of ordinary numbers."""


class Meter:
    def __init__(self, source: Graph, calls: Calls) -> None:
        self._source = source
        self._all_calls = calls
        self._calls = list(spread(divided(calls, source)[1], source, _ELEMENTS_A_TRIAL, _MOST_CALLS))
        self._expected = [interpreter.run(source, call) for call in self._calls]
        self._tally = LossTally(source)

    @property
    def work(self) -> float:
        """What a trial costs, in computed elements."""
        return len(self._calls) * work(self._source)

    @property
    def has_choices(self) -> bool:
        return any(map(is_choice, self._source.outputs.values()))

    def losses(self, graph: Graph) -> dict[str, Loss]:
        self._tally.clear()
        for call, expected in zip(self._calls, self._expected, strict=True):
            self._tally.add(interpreter.run(graph, call), expected)
        return self._tally.losses()

    def finds_more_nans(self, graph: Graph) -> bool:
        """Looks through the rest of the data. A call with a new NaN or infinity joins those measured."""
        if not any(map(_can_overflow, graph.nodes)):
            return False
        measured = set(map(id, self._calls))
        for call in spread(self._all_calls, graph, ELEMENT_BUDGET, len(self._all_calls)):
            if id(call) in measured or all(
                np.isfinite(x).all() for x in interpreter.run(graph, call).values()
            ):
                continue
            expected = interpreter.run(self._source, call)
            self._tally.clear()
            self._tally.add(interpreter.run(graph, call), expected)
            if any(loss.non_finite for loss in self._tally.losses().values()):
                self._calls.append(call)
                self._expected.append(expected)
                return True
        return False

    def typical_error(self, graph: Graph) -> float:
        """The median sample's squared error over its squared deviation, which no one freak can decide."""
        results, masked = (
            [interpreter.run(graph, call) for call in self._calls],
            masked_elsewhere(self._source),
        )
        worst = 0.0
        for name, node in self._source.outputs.items():
            found, expected = (_samples(side, name, node in masked) for side in (results, self._expected))
            if is_choice(node):
                worst = max(worst, float(np.mean(found != expected)))
            elif expected.size:
                pairs = (found, expected), (expected, np.median(expected, 0))
                error, deviation = (float(np.median(np.square(a - b).sum(1))) for a, b in pairs)
                worst = max(worst, error / (deviation or 1) if math.isfinite(error) else math.inf)
        return worst


def _samples(calls: Calls, name: str, masked: bool) -> Array:
    values = np.stack([call[name] for call in calls]).astype(np.float64)
    rows = math.prod(values.shape[:2])
    return (unmasked(values) if masked else values).reshape(rows, values.size // max(rows, 1))


def _can_overflow(node: Node) -> bool:
    """Without such a node, bounded codes and ordinary constants leave every float finite."""
    if not node.dtype.is_float or node.quant:
        return False
    if node.is_constant:
        return not all(abs(value) < MASKED**2 for value in node.extremes)
    is_short = node.dtype is DType.F16 or node.dtype.itemsize == 1
    return is_short or fn_of(node) in _PARTIAL or isinstance(node.op, ops.Composite | ops.Scan)
