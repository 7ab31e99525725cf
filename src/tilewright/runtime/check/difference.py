"""How far one tensor is from another, summed over any number of calls."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import ml_dtypes
import numpy as np

from tilewright.ir import Array, DType

_AS_GOOD_AS_INFINITE = 1e30
_LEAST_MASK_OCTAVE = 10
"""From 1,024, which takes in a mask of -1e4 that has been scaled along with the scores."""
_GAP_OCTAVES = 3
_CLEAR_MOVE = 0.25
"""Of a tensor's standard deviation: twice the widest step of FP8 at that size."""
_FEWEST_MOVES = 4
"""A rounding may tip a comparison in a sample or two."""


@dataclass(frozen=True)
class _Sums:
    largest_error: float = 0.0
    largest_value: float = 0.0
    signal: float = 0.0
    noise: float = 0.0
    energy: float = 0.0
    product: float = 0.0

    @staticmethod
    def of(found: Array, expected: Array) -> "_Sums":
        error = found - expected
        pairs = (expected, expected), (error, error), (found, found), (found, expected)
        peaks = (float(np.abs(values).max(initial=0)) for values in (error, expected))
        return _Sums(*peaks, *(float(np.vdot(*pair)) for pair in pairs))

    def __add__(self, other: "_Sums") -> "_Sums":
        return _Sums(
            max(self.largest_error, other.largest_error),
            max(self.largest_value, other.largest_value),
            self.signal + other.signal,
            self.noise + other.noise,
            self.energy + other.energy,
            self.product + other.product,
        )

    @property
    def cosine(self) -> float:
        norms = math.sqrt(self.signal) * math.sqrt(self.energy)
        return min(1.0, self.product / norms) if norms else float(not self.noise)


@dataclass
class Difference:
    """Each ratio is the worst of the whole tensor's and of what its masks leave, which they would drown."""

    elements: int = 0
    differing: int = 0
    """Elements on another code, or with another value where there are no codes."""
    most_steps: int = 0
    new_non_finite: int = 0
    _by_octave: dict[int, _Sums] = field(default_factory=dict)
    """By the expected magnitude. All that is too small to be a mask is under 0."""

    def add(self, found: Array, expected: Array, step: Array | None) -> None:
        """Both hold real values. `step` is the distance between codes, if they lie on a grid."""
        self.elements += expected.size
        # The source's own NaNs and infinities, and the deepest masks, say nothing about accuracy.
        ordinary = np.abs(expected) < _AS_GOOD_AS_INFINITE
        masked = np.abs(expected) >= _AS_GOOD_AS_INFINITE
        kept_mask = np.sign(expected) * found >= _AS_GOOD_AS_INFINITE / 2
        self.new_non_finite += int((ordinary & ~np.isfinite(found)).sum() + (masked & ~kept_mask).sum())
        compared = ordinary & np.isfinite(found)
        found, expected = np.where(compared, found, 0), np.where(compared, expected, 0)
        error = np.abs(found - expected)
        steps = error > 0 if step is None else np.rint(error / step)
        self.differing += int(np.count_nonzero(steps))
        self.most_steps = max(self.most_steps, int(steps.max(initial=0)))
        found, expected = found[compared], expected[compared]
        octaves = np.frexp(expected)[1] - 1
        octaves[octaves < _LEAST_MASK_OCTAVE] = 0
        for octave in np.flatnonzero(np.bincount(octaves)).tolist():
            sums = _Sums.of(found[octaves == octave], expected[octaves == octave])
            self._by_octave[octave] = self._by_octave.get(octave, _Sums()) + sums

    @property
    def largest_error(self) -> float:
        return max(part.largest_error for part in self._parts())

    @property
    def relative_error(self) -> float:
        """The largest error over the largest expected value."""
        return max(_ratio(part.largest_error, part.largest_value) for part in self._parts())

    @property
    def cosine(self) -> float:
        return min(part.cosine for part in self._parts())

    @property
    def relative_noise(self) -> float:
        """The error's norm over the expected norm. Unlike the cosine, it sees a wrong scale."""
        return math.sqrt(max(_ratio(part.noise, part.signal) for part in self._parts()))

    @property
    def sqnr_db(self) -> float | None:
        """None if there is no error, or no signal."""
        return -20 * math.log10(self.relative_noise) if 0 < self.relative_noise < math.inf else None

    def _parts(self) -> Iterator[_Sums]:
        """What lies below each mask, and then everything. A mask is a band with a gap on either side."""
        below = _Sums()
        for octave, sums in sorted(self._by_octave.items()):
            above = range(octave + _GAP_OCTAVES, octave + 2 * _GAP_OCTAVES)
            if below.largest_value <= 2.0 ** (octave - _GAP_OCTAVES) and self._by_octave.keys().isdisjoint(
                above
            ):
                yield below
            below += sums
        yield below


def _ratio(error: float, scale: float) -> float:
    if not scale:
        return math.inf if error else 0.0
    return error / scale


class Channels:
    """Finds channels, along the last axis, that the emitted code holds still while they should move.

    A few among hundreds cost too little of the cosine to be seen there.
    """

    def __init__(self, dtype: DType) -> None:
        """Of the tensor. A value may hop between two neighbours of that type by rounding alone."""
        self._hop = 2 * float(ml_dtypes.finfo(dtype.numpy).eps) if dtype.is_float else 0.0
        self._first: tuple[Array, Array] | None = None
        self._moved: Array = np.zeros((), bool)
        self._due: Array = np.zeros((), np.int64)

    def add(self, found: Array, expected: Array) -> None:
        if not found.size:
            return
        expected = np.where(np.abs(expected) < _AS_GOOD_AS_INFINITE, expected, 0)
        found, expected = (values.reshape(-1, *(values.shape[-1:] or (1,))) for values in (found, expected))
        first = self._first = self._first or (found[0], expected[0])
        clear = np.maximum(_CLEAR_MOVE * expected.std(), self._hop * np.abs(first[1]))
        self._moved = self._moved | (found != first[0]).any(0)
        self._due = self._due + (
            np.minimum(np.abs(expected - first[1]), np.abs(expected - found)) > clear
        ).sum(0)

    @property
    def dead(self) -> int:
        return int((~self._moved & (self._due >= _FEWEST_MOVES)).sum())
