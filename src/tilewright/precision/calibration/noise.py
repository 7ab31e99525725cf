"""Predicts the rounding noise of a layer from the range that each of its input channels is given."""

import numpy as np

from tilewright.ir import Array, Node
from tilewright.precision.analysis import weights

_SLACK = 0.5
"""A channel of little influence gets more range than it was seen to need, for 1 dB of noise at most."""
WORTH_A_CHANGE = 2.0
"""Half the noise. Less would not repay calibrating again, or the risk in ranges for single channels."""


class LayerNoise:
    """Each output channel's noise counts against that channel's own size, so scaling one changes nothing."""

    def __init__(self, layer: Node, ranges: Array, variances: Array) -> None:
        """`ranges` and `variances` are those of the input's channels."""
        matrix = np.asarray(layer.inputs[1].constant)
        taps = matrix.reshape(-1, *matrix.shape[-2:])
        self._taps, self._variances = len(taps), variances
        self._largest = np.abs(taps).max(0).astype(np.float64)
        squares = np.einsum("tcn,tcn->cn", taps, taps, dtype=np.float64)
        sizes = weights.response(squares, ranges**2)
        self._shares = 1 / np.where(sizes > 0, sizes, np.inf)
        groups = len(ranges) // len(squares)
        by_group = (squares * self._shares).reshape(len(squares), groups, -1).sum(2)
        self.influence: Array = by_group.T.ravel()
        """How much of each input channel's noise reaches the output."""

    def predict(self, ranges: Array, bits: int) -> float:
        """If each channel's codes span `ranges`, and its weights, in 8 bits, are scaled to match."""
        steps = (self._largest * weights.by_input(self._largest, ranges)).max(0) / weights.top(8)
        met = self._taps * weights.response(np.ones_like(self._largest), self._variances / ranges**2)
        return float(self.influence @ (ranges / 2**bits) ** 2 + self._shares @ (steps**2 * met)) / 12


def with_slack(ranges: Array, influence: Array) -> Array:
    """Infinite for a channel that has no influence at all."""
    with np.errstate(divide="ignore", invalid="ignore"):
        affordable = _SLACK * np.sqrt(np.mean(influence * ranges**2) / influence)
    return np.asarray(np.maximum(ranges, np.where(influence > 0, affordable, np.inf)))
