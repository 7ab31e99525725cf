"""Runs the float model on typical inputs, and picks each tensor's range from what it held."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from tilewright.errors import Refusal
from tilewright.ir import Array, Graph, Node, interpreter
from tilewright.ir.ops import Fn
from tilewright.passes.match import either_way, fn_of
from tilewright.precision.analysis.masks import masked_elsewhere, masked_scores, unmasked
from tilewright.precision.analysis.weights import has_weights, mixes_all_channels
from tilewright.precision.calibration.rounding import Covariance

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
_ENOUGH_CALLS, _LARGE_BUDGET = 32, 3 * ELEMENT_BUDGET
"""With fewer calls, new data often exceeds the ranges of single channels. So a large model takes longer."""
_ELEMENTS_AT_ONCE = 1e6
_OPERATIONS_AN_ELEMENT = 200
"""BLAS does about so many in the time that NumPy takes to compute and observe one element."""
_TAIL_VALUES, _TAIL_CALLS, _MOST_TAILS = 16, 4, 128
"""A tail is judged from a tensor's largest values, or from a channel's peaks in its largest calls."""
_TAIL_EXCESSES = np.arange(4) + 0.5
_IMAGE_CLIPPING = 3.0
"""Neighbouring pixels clip together, and those errors add up in later sums, where errors of rounding average
out. A pretrained ResNet-50 loses more with 1 or with 16."""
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
    covariance: Covariance | None = None
    clipping_weight: float = 1.0

    def add(self, calls: Array) -> None:
        """The first axis counts calls."""
        values = calls.reshape(len(calls), *(1,) * (3 - calls.ndim), *calls.shape[1:])
        rows = values.reshape(len(calls), -1, values.shape[-1])
        self.counts += np.bincount(values.ravel().view(np.uint32) >> _DROPPED_BITS, minlength=_BINS)
        samples = values.reshape(*values.shape[:2], -1)
        self.peaks.append(np.maximum(samples.max(2), -samples.min(2)))
        if self.covariance:
            self.covariance.add(rows.reshape(-1, rows.shape[-1]))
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

    @property
    def _clean(self) -> Array:
        """The moments of the calls that hold no outlier."""
        return np.asarray(np.concatenate(self.moments)[np.concatenate(self.peaks).max(1) <= self.fence])

    @cached_property
    def channels(self) -> Channels | None:
        """From the calls that hold no outlier. None if every call holds one."""
        if not len(clean := self._clean):
            return None
        lows, highs, means, variances, steps = clean.swapaxes(0, 1).astype(np.float64)
        variance = variances.mean(0) + means.var(0)
        correlation = 1 - steps.mean(0) / np.where(variance > 0, 2 * variance, np.inf)
        return Channels(lows.min(0), highs.max(0), means.mean(0), variance, np.clip(correlation, 0, 1))

    def _with_unseen_tails(self) -> tuple[Array, Array]:
        """As much data again would hold about one value beyond each end, by an exponential amount.

        That holds for each channel too, which matters once equalization has made them all end alike.
        """
        edges, counts = self.histogram
        values, weights = [edges], [counts.astype(np.float64)]
        for sign in (-1, 1):
            ends, excesses = np.concatenate([self._tail(sign), self._tails_of_channels(sign)], 1)
            values.append(sign * (ends + excesses * _TAIL_EXCESSES[:, None]).ravel())
            weights.append(np.repeat(np.exp(-_TAIL_EXCESSES), len(ends)))
        return np.concatenate(values), np.concatenate(weights)

    def _tail(self, sign: int) -> Array:
        """The magnitude at one end, over the mean excess beyond it. The largest values' own estimate that."""
        edges, counts = self.histogram
        order = np.argsort(-sign * edges)[: min(int((sign * edges > 0).sum()), _TAIL_VALUES)]
        largest = np.repeat(sign * edges[order], np.minimum(counts[order], _TAIL_VALUES))[:_TAIL_VALUES]
        return np.array([[largest[0]], [largest.mean() - largest[-1]]]) if largest.size else np.zeros((2, 0))

    def _tails_of_channels(self, sign: int) -> Array:
        """The same for the largest channels: from their peaks in each call, or else as for normal values."""
        if not self.channels or self.rows < FEWEST_ROWS:
            return np.zeros((2, 0))
        peaks = np.sort(sign * self._clean[:, int(sign > 0)], 0)[::-1].astype(np.float64)
        if len(peaks) >= 2 * _TAIL_CALLS:
            excesses = peaks[:_TAIL_CALLS].mean(0) - peaks[_TAIL_CALLS - 1]
        else:
            excesses = (peaks[0] - sign * self.channels.mean) / (2 * math.log(self.rows))
        largest = np.argsort(-peaks[0])[: min(int((peaks[0] > 0).sum()), _MOST_TAILS)]
        return np.array([peaks[0, largest], excesses[largest]])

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
            error = np.nan_to_num(self.clipping_weight * clipping**2 + rounding**2 / 12, nan=np.inf) @ counts
        best = int(np.argmin(error))
        return float(lows[best, 0]), float(highs[best, 0])


def outlier_fence(peaks: Array) -> float:
    """The magnitude above which a sample is a freak, given each sample's largest."""
    if len(peaks) < _FEWEST_SAMPLES or not peaks.any():
        return math.inf
    return _OUTLIER_RATIO * float(np.quantile(peaks[peaks > 0], _TYPICAL_QUANTILE, method="lower"))


def divided(calls: Calls, graph: Graph) -> tuple[Calls, Calls]:
    """The calls to take ranges from, and those to measure on: the ones left over, if there are enough."""
    limits = (ELEMENT_BUDGET, _MOST_CALLS), (_LARGE_BUDGET, _ENOUGH_CALLS)
    observed = max((spread(calls, graph, *limit) for limit in limits), key=len)
    taken = set(map(id, observed))
    fresh = [call for call in calls if id(call) not in taken]
    return observed, fresh if len(fresh) >= len(observed) / 2 else calls


def observe(graph: Graph, calls: Calls) -> dict[Node, Observed]:
    """What each float tensor held. Masked elements count as zero."""
    masked = masked_scores(graph) | masked_elsewhere(graph)
    floats = (x for x in graph.nodes if x.dtype.is_float and not x.is_constant and x.type.size)
    seen = {node: _unobserved(graph, node, len(calls)) for node in floats}
    branches = {node: found for node in seen if node not in masked and (found := _branches(graph, node))}
    waiting = {x for found in branches.values() for x in found}
    held: dict[Node, Array] = {}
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
            if node in waiting:
                held[node] = values
            else:
                seen[node].add(values)
            for branch in branches.get(node, ()):
                seen[branch].add(_as_far_as_it_counts(held.pop(branch), values))
    return {node: observed for node, observed in seen.items() if observed.rows}


def _unobserved(graph: Graph, node: Node, calls: int) -> Observed:
    channels = node.shape[-1] if node.rank else 1
    rows = calls * node.type.size // channels
    is_wanted = any(map(mixes_all_channels, graph.users[node])) and Covariance.can_be_told(channels, rows)
    return Observed(
        covariance=Covariance(channels, rows) if is_wanted else None,
        clipping_weight=_IMAGE_CLIPPING if node.rank > 3 else 1.0,
    )


def _branches(graph: Graph, total: Node) -> list[Node]:
    """If it is a residual sum before a ReLU, the layers whose results go nowhere else."""
    user = graph.sole_user(total)
    if not (user and fn_of(user) is Fn.MAX and user.inputs[1].scalar == 0):
        return []
    operands = (x for x, other in either_way(total, Fn.ADD) if x is not other and x.shape == total.shape)
    return [x for x in operands if has_weights(x) and graph.sole_user(x) is total]


def _as_far_as_it_counts(branch: Array, total: Array) -> Array:
    """A branch needs no codes below those that bring the sum down to zero."""
    return np.asarray(np.maximum(branch, np.minimum(branch - total, 0)))


def work(graph: Graph) -> float:
    """What one call costs the interpreter, in computed elements."""
    return max(
        sum(node.type.size for node in graph.nodes if node.inputs)
        + graph.operations / _OPERATIONS_AN_ELEMENT,
        1,
    )


def spread(calls: Calls, graph: Graph, element_budget: float, most: int) -> Calls:
    """As many of the calls as the budget of computed elements allows, one from each equal stretch.

    A fixed stride would meet only some of the classes in data that cycles through them.
    """
    count = min(max(int(element_budget / work(graph)), _LEAST_CALLS), most, len(calls))
    starts = np.arange(count + 1) * len(calls) // max(count, 1)
    return [calls[place] for place in np.random.default_rng(0).integers(starts[:-1], starts[1:])]


def _mean_square(rows: Array) -> Array:
    return np.asarray(np.einsum("nrc,nrc->nc", rows, rows) / np.float32(max(rows.shape[1], 1)))
