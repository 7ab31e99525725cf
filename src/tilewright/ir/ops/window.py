"""The sliding window that convolution and pooling share."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tilewright.ir.types import Array, Shape, require


@dataclass(frozen=True)
class Window:
    """One entry per spatial axis of a channels-last tensor (batch, *spatial, channels)."""

    size: Shape
    strides: Shape
    pads: tuple[tuple[int, int], ...]
    dilations: Shape

    def __post_init__(self) -> None:
        lengths = {len(self.size), len(self.strides), len(self.pads), len(self.dilations)}
        require(len(lengths) == 1 and bool(self.size), "a window needs one entry per spatial axis")
        require(
            min(self.size + self.strides + self.dilations) >= 1, "sizes, strides and dilations start at 1"
        )
        require(min(min(pair) for pair in self.pads) >= 0, "padding cannot be negative")

    @property
    def reach(self) -> Shape:
        """The extent of input that one window spans."""
        return tuple((size - 1) * step + 1 for size, step in zip(self.size, self.dilations, strict=True))

    def positions(self, spatial: Shape) -> Shape:
        """How many windows fit along each axis."""
        require(len(spatial) == len(self.size), f"a {len(self.size)}-D window does not fit {spatial}")
        counts = tuple(
            (extent + sum(pad) - reach) // stride + 1
            for extent, pad, reach, stride in zip(spatial, self.pads, self.reach, self.strides, strict=True)
        )
        require(min(counts) >= 1, f"a window that spans {self.reach} does not fit {spatial}")
        return counts

    def taps(self, x: Array, fill: float) -> Iterator[tuple[Shape, Array]]:
        """For each place in the window, the input that it meets at every output position."""
        counts = self.positions(x.shape[1:-1])
        padded = np.pad(x, [(0, 0), *self.pads, (0, 0)], constant_values=fill)
        for tap in itertools.product(*map(range, self.size)):
            slices = (
                slice(at * dilation, at * dilation + (count - 1) * stride + 1, stride)
                for at, dilation, count, stride in zip(tap, self.dilations, counts, self.strides, strict=True)
            )
            yield tap, padded[(slice(None), *slices)]
