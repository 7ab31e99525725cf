"""Rounds a layer's weights one after another, so that the later ones take up the errors of the earlier.

Inputs that move together make this possible: neighbouring pixels, and correlated channels. It is optimal
brain quantization (Frantar and Alistarh, 2022), with the inputs' covariance taken as the product of one
between taps and one between channels.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from tilewright.counting import ceil_div
from tilewright.ir import Array, Shape
from tilewright.precision.analysis import weights

_WIDEST_BLOCK = 512
"""Channels are related only within blocks, so that time and memory grow no faster than the weights do."""
_ROWS_A_CHANNEL = 8
"""So many rows for each channel of a block give its covariance well enough."""
_DAMPING = 0.01
"""Of the mean variance, as in GPTQ. Every channel counts as varying so much more, also one that lay still."""
_CHUNK = 32
"""So many channels take up the earlier errors in one matrix product."""


class Feedback(NamedTuple):
    """For one block of channels."""

    order: Array
    """The channels, those that vary most first."""
    shares: Array
    """How much each takes of the error of each earlier one: strictly lower triangular, in that order."""


class Covariance:
    """Between the channels of a tensor, from a sample of the `rows` that it will be shown."""

    def __init__(self, channels: int, rows: int) -> None:
        self._blocks = np.array_split(np.arange(channels), ceil_div(channels, _WIDEST_BLOCK))
        self._share = _ROWS_A_CHANNEL * _WIDEST_BLOCK / rows
        self._random = np.random.default_rng(0)
        self._rows = 0
        self._origin: Array | None = None
        self._sums: Array = np.zeros(channels)
        self._products = [np.zeros((len(block),) * 2, np.float32) for block in self._blocks]

    @staticmethod
    def can_be_told(channels: int, rows: int) -> bool:
        return channels > 1 and rows >= min(channels, _WIDEST_BLOCK)

    def add(self, rows: Array) -> None:
        if self._origin is None:
            # Products about a typical row keep their digits under any offset.
            self._origin = np.median(rows[:_CHUNK], 0)
        sample = rows[self._random.random(len(rows)) < self._share] - self._origin
        self._rows += len(sample)
        self._sums += sample.sum(0)
        with np.errstate(over="ignore", invalid="ignore"):
            for block, products in zip(self._blocks, self._products, strict=True):
                part = sample[:, block[0] : block[-1] + 1]
                products += part.T @ part

    def feedback(self, gain: Array | None = None) -> list[Feedback]:
        """For a layer that reads the channels divided by `gain`."""
        found = []
        for block, products in zip(self._blocks, self._products, strict=True):
            means = self._sums[block] / self._rows
            matrix = products.astype(np.float64) / self._rows - np.outer(means, means)
            matrix /= 1 if gain is None else np.outer(gain[block], gain[block])
            if not np.isfinite(matrix).all() or matrix.trace() <= 0:
                matrix = np.eye(len(block))
            variances = np.abs(matrix.diagonal())
            # Few rows show relations that are only chance.
            doubt = len(block) / self._rows
            matrix += np.diag(doubt * variances + _DAMPING * variances.mean())
            rising = np.argsort(variances, kind="stable")
            factor = np.linalg.cholesky(matrix[np.ix_(rising, rising)])
            shares = np.tril(factor / factor.diagonal(), -1)[::-1, ::-1].T
            found.append(Feedback(block[rising[::-1]], np.ascontiguousarray(shares, np.float32)))
        return found


def across_channels(steps: Array, bits: int, feedback: Sequence[Feedback]) -> Array:
    """Rounds [inputs, outputs]. With no feedback, each weight goes to its nearest code."""
    whole, top = weights.rounded(steps, bits), weights.top(bits)
    for order, shares in feedback:
        exact = steps[order].astype(np.float32)
        codes, errors = np.empty_like(exact), np.empty_like(exact)
        for start in range(0, len(order), _CHUNK):
            chunk = slice(start, start + _CHUNK)
            for row, aim in enumerate(exact[chunk] + shares[chunk, :start] @ errors[:start], start):
                nearest = np.rint(aim + shares[row, start:row] @ errors[start:row])
                codes[row] = np.maximum(np.minimum(nearest, top), -top)
                errors[row] = exact[row] - codes[row]
        whole[order] = codes
    return whole


def across_taps(
    steps: Array, bits: int, feedback: Sequence[Feedback], correlation: Array, dilations: Shape
) -> Array:
    """Rounds a window tap by tap, in the closed form for a correlation that falls off geometrically."""
    left, window = steps.copy(), steps.shape[:-2]
    alike = weights.by_input(steps, correlation)
    for tap in np.ndindex(*window):
        whole = across_channels(left[tap], bits, feedback)
        error, left[tap] = left[tap] - whole, whole
        for move in product((0, 1), repeat=len(window)):
            neighbour = np.add(tap, move)
            if any(move) and (neighbour < window).all():
                left[tuple(neighbour)] -= (-1) ** sum(move) * alike ** np.dot(move, dilations) * error
    return left
