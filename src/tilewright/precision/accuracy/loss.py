"""Adds up, call by call, how far some results are from the source model's."""

from collections.abc import Mapping

import numpy as np

from tilewright.ir import Array, Graph, Node, ops
from tilewright.ir.loss import Loss
from tilewright.passes.batching import rows_per_call
from tilewright.precision.analysis import masks


class LossTally:
    """The loss at every output of `source`, a graph in canonical form."""

    def __init__(self, source: Graph) -> None:
        self._rows = rows_per_call(source) or 1
        masked = masks.masked_elsewhere(source)
        self._kinds = {name: (is_choice(x), x in masked) for name, x in source.outputs.items()}
        self.clear()

    def clear(self) -> None:
        self._sums = {name: _Sums(*kind) for name, kind in self._kinds.items()}

    def add(self, found: Mapping[str, Array], expected: Mapping[str, Array], rows: int | None = None) -> None:
        """One call's outputs by name, as real values. With `rows`, only so many of its samples count."""
        for name, sums in self._sums.items():
            if expected[name].size:
                pair = (np.asarray(side[name], np.float64) for side in (found, expected))
                sums.add(*(values.reshape(self._rows, -1)[:rows] for values in pair))

    def losses(self) -> dict[str, Loss]:
        return {name: sums.loss() for name, sums in self._sums.items() if sums.samples}


def is_choice(node: Node) -> bool:
    """Whether it holds classes, indices or truth values, of which a near one is no better than a far one."""
    while isinstance(node.op, ops.View | ops.Cast) and not node.quant:
        if not node.dtype.is_float and not node.dtype.is_integer:
            return True
        node = node.inputs[0]
    return not node.dtype.is_float and not node.quant


class _Sums:
    """Of one output, as [samples, elements]. Each element has a mean of its own."""

    def __init__(self, choice: bool, masked: bool) -> None:
        self._choice, self._masked = choice, masked
        self.samples = 0
        self._equal = self._non_finite = 0
        self._noise = 0.0
        # Moments about the first sample keep their digits under any offset.
        self._origin: Array = np.zeros(())
        self._moments: Array = np.zeros(())

    def add(self, found: Array, expected: Array) -> None:
        counted = np.isfinite(expected)
        if self._masked:
            counted &= masks.unmasked(expected) == expected
        self._non_finite += int((counted & ~np.isfinite(found)).sum() + (np.isnan(found) & ~counted).sum())
        self._non_finite -= int((np.isnan(found) & np.isnan(expected)).sum())
        counted &= np.isfinite(found)
        found, expected = np.where(counted, found, 0), np.where(counted, expected, 0)
        if not self.samples:
            self._origin = expected[0]
        self.samples += len(expected)
        self._equal += int((counted & (found == expected)).sum())
        self._noise += float(np.square(found - expected).sum())
        apart = (expected - self._origin) * counted
        self._moments = self._moments + np.stack([counted.sum(0), apart.sum(0), np.square(apart).sum(0)])

    def loss(self) -> Loss:
        elements = max(int(self._moments[0].sum()), 1)
        return Loss(
            samples=self.samples,
            noise=self._noise / elements,
            spread=self._spread(),
            agreement=self._equal / elements if self._choice else None,
            non_finite=self._non_finite,
        )

    def _spread(self) -> float:
        counts, sums, squares = self._moments
        means = sums / np.maximum(counts, 1)
        over_samples = float((squares - sums * means).sum() / max(np.maximum(counts - 1, 0).sum(), 1))
        values = (self._origin + means)[counts > 0]
        if over_samples > 0 or not values.size:
            return max(over_samples, 0.0)
        # One sample, or several alike, leave only the spread among the elements, and one element its size.
        return float(values.var() or np.square(values).mean())
