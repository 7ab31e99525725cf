"""Runs the float model on typical inputs, and picks each tensor's range from what it held."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from tilewright.errors import Refusal
from tilewright.ir import Array, Graph, Node, interpreter
from tilewright.precision.analysis.masks import masked_elsewhere, masked_scores, unmasked

Calls: TypeAlias = Sequence[Mapping[str, Array]]

# A histogram over a float's leading bits needs no first pass to find the range. Its bins are 3 % wide.
_DROPPED_BITS = 18
_BINS = 1 << (32 - _DROPPED_BITS)

_TYPICAL_QUANTILE = 0.98
_OUTLIER_RATIO = 4
"""A value is an outlier if it is this many times the peak of all but the most extreme samples."""
_FEWEST_SAMPLES = 16
"""Among fewer, no sample can be called a freak."""
FEWEST_ROWS = 16
"""Fewer values of a channel say too little of its range to give it a scale of its own."""

_MOST_CALLS, _LEAST_CALLS = 512, 8
ELEMENT_BUDGET = 8e8
"""About ten seconds of the interpreter, or 32 images through a ResNet-18."""
_ELEMENTS_AT_ONCE = 1e6
_TAIL_VALUES = 16
_TAIL_EXCESSES = np.arange(4) + 0.5
_CLIP_FRACTIONS = 2.0 ** (-np.arange(24) / 6)


class Channels(NamedTuple):
    """What each index of a tensor's last axis held."""

    low: Array
    high: Array
    mean: Array
    variance: Array
    correlation: Array
    """Between neighbouring pixels."""

    @property
    def peak(self) -> Array:
        return np.maximum(-self.low, self.high)


@dataclass
class Observed:
    """What one tensor held."""

    counts: Array = field(default_factory=lambda: np.zeros(_BINS, np.int64))
    low: float = 0.0
    high: float = 0.0
    peaks: list[Array] = field(default_factory=list)
    """The largest magnitude in each sample, as [calls, samples]."""
    moments: list[Array] = field(default_factory=list)
    """As [calls, 5, channels]: least, greatest, mean, variance, and mean squared step between neighbours."""
    rows: int = 0
    keeps_outliers: bool = False

    def add(self, calls: Array) -> None:
        """The first axis counts calls."""
        values = calls.reshape(len(calls), *(1,) * (3 - calls.ndim), *calls.shape[1:])
        rows = values.reshape(len(calls), -1, values.shape[-1])
        self.counts += np.bincount(values.ravel().view(np.uint32) >> _DROPPED_BITS, minlength=_BINS)
        self.peaks.append(np.abs(values).reshape(*values.shape[:2], -1).max(2))
        self.rows += math.prod(rows.shape[:2])
        lows, highs, means = rows.min(1), rows.max(1), rows.mean(1, np.float64).astype(np.float32)
        self.low, self.high = min(self.low, float(lows.min())), max(self.high, float(highs.max()))
        steps = np.diff(values, axis=-2).reshape(len(calls), -1, values.shape[-1])
        squares = (_mean_square(part) for part in (rows - means[:, None], steps))
        self.moments.append(np.stack([lows, highs, means, *squares], 1))

    @cached_property
    def fence(self) -> float:
        """Larger magnitudes come from a few freak samples, which must not cost the rest their precision."""
        return math.inf if self.keeps_outliers else outlier_fence(np.concatenate(self.peaks).ravel())

    @property
    def has_outliers(self) -> bool:
        return max(-self.low, self.high) > self.fence

    @cached_property
    def histogram(self) -> tuple[Array, Array]:
        """The outer edge of each occupied bin, outliers aside, and its count."""
        (bins,) = np.nonzero(self.counts)
        edges = (((bins + 1) << _DROPPED_BITS) - 1).astype(np.uint32).view(np.float32).astype(np.float64)
        edges = np.clip(np.where(bins % (_BINS // 2), edges, 0), self.low, self.high)
        kept = np.abs(edges) <= self.fence
        return edges[kept], self.counts[bins][kept]

    @property
    def extent(self) -> tuple[float, float]:
        """The least and greatest values, outliers aside, with zero between them."""
        edges, _ = self.histogram
        return float(edges.min(initial=0)), float(edges.max(initial=0))

    @property
    def peak(self) -> float:
        return max(map(abs, self.extent))

    @cached_property
    def channels(self) -> Channels | None:
        """From the calls that hold no outlier. None if every call holds one."""
        clean = np.concatenate(self.moments)[np.concatenate(self.peaks).max(1) <= self.fence]
        if not len(clean):
            return None
        lows, highs, means, variances, steps = clean.swapaxes(0, 1).astype(np.float64)
        variance = variances.mean(0) + means.var(0)
        correlation = 1 - steps.mean(0) / np.where(variance > 0, 2 * variance, np.inf)
        return Channels(lows.min(0), highs.max(0), means.mean(0), variance, np.clip(correlation, 0, 1))

    def _with_unseen_tails(self) -> tuple[Array, Array]:
        """As much data again would hold about one value beyond each end. That matters when there is little.

        It lies beyond by an exponential amount, whose mean the largest values' own excesses estimate.
        """
        edges, counts = self.histogram
        values, weights = [edges], [counts.astype(np.float64)]
        for sign in (-1, 1):
            order = np.argsort(-sign * edges)[: min(int((sign * edges > 0).sum()), _TAIL_VALUES)]
            largest = np.repeat(edges[order], np.minimum(counts[order], _TAIL_VALUES))[:_TAIL_VALUES]
            if largest.size:
                values.append(largest[0] + (largest.mean() - largest[-1]) * _TAIL_EXCESSES)
                weights.append(np.exp(-_TAIL_EXCESSES))
        return np.concatenate(values), np.concatenate(weights)

    def best_range(
        self, steps: int, symmetric: bool, seen_through: Callable[[Array], Array] = np.asarray
    ) -> tuple[float, float]:
        """The range with the least squared error, clipping and rounding together, in `seen_through(x)`."""
        values, counts = self._with_unseen_tails()
        low, high = min(values.min(), 0), max(values.max(), 0)
        low, high = (-max(-low, high), max(-low, high)) if symmetric else (low, high)
        lows, highs = np.unique(low * _CLIP_FRACTIONS), np.unique(high * _CLIP_FRACTIONS)[::-1]
        if not symmetric:
            lows, highs = (ends.ravel() for ends in np.meshgrid(lows, highs))
        lows, highs = lows[:, None], highs[:, None]
        # Clipping that changes nothing downstream, as in the flat tail of a sigmoid, is free.
        with np.errstate(all="ignore"):
            clipping = seen_through(np.clip(values, lows, highs)) - seen_through(values)
            slope = (seen_through(values * 1.01) - seen_through(values * 0.99)) / (values * 0.02)
            rounding = np.nan_to_num(slope) * (highs - lows) / steps
            error = np.nan_to_num(clipping**2 + rounding**2 / 12, nan=np.inf) @ counts
        best = int(np.argmin(error))
        return float(lows[best, 0]), float(highs[best, 0])


def outlier_fence(peaks: Array) -> float:
    """The magnitude above which a sample is a freak, given each sample's largest."""
    if len(peaks) < _FEWEST_SAMPLES or not peaks.any():
        return math.inf
    return _OUTLIER_RATIO * float(np.quantile(peaks[peaks > 0], _TYPICAL_QUANTILE, method="lower"))


def divided(calls: Calls, graph: Graph) -> tuple[Calls, Calls]:
    """The calls to take ranges from, and those to measure on: the ones left over, if there are enough."""
    observed = spread(calls, graph, ELEMENT_BUDGET, _MOST_CALLS)
    taken = set(map(id, observed))
    fresh = [call for call in calls if id(call) not in taken]
    return observed, fresh if len(fresh) >= len(observed) / 2 else calls


def observe(graph: Graph, calls: Calls) -> dict[Node, Observed]:
    """What each float tensor held. Masked elements count as zero."""
    masked = masked_scores(graph) | masked_elsewhere(graph)
    floats = (x for x in graph.nodes if x.dtype.is_float and not x.is_constant and x.type.size)
    seen = {node: Observed() for node in floats}
    # Small calls are taken in together, as NumPy's overhead would outweigh their arithmetic.
    together = max(int(_ELEMENTS_AT_ONCE / work(graph)), 1)
    for start in range(0, len(calls), together):
        given = [interpreter.bind(graph, call) for call in calls[start : start + together]]
        for steps in zip(*(interpreter.walk(graph.outputs.values(), known) for known in given), strict=True):
            if (node := steps[0][0]) not in seen:
                continue
            values = np.ascontiguousarray([stored for _, stored in steps], np.float32)
            if node in masked:
                values = unmasked(values)
            if not np.isfinite(values).all():
                what = "gives NaN or infinity on the calibration data"
                raise Refusal(what, "Calibrate on inputs that the model handles.", node.layer or node.name)
            seen[node].add(values)
    return {node: observed for node, observed in seen.items() if observed.rows}


def work(graph: Graph) -> float:
    """What one call costs the interpreter, in computed elements."""
    return max(sum(node.type.size for node in graph.nodes if node.inputs) + graph.operations / 200, 1)


def spread(calls: Calls, graph: Graph, element_budget: float, most: int) -> Calls:
    """As many of the calls as the budget of computed elements allows, evenly spread."""
    count = min(max(int(element_budget / work(graph)), _LEAST_CALLS), most, len(calls))
    return [calls[place * len(calls) // count] for place in range(count)]


def _mean_square(rows: Array) -> Array:
    return np.asarray(np.einsum("nrc,nrc->nc", rows, rows) / np.float32(max(rows.shape[1], 1)))
