"""How a line-buffered convolution is spread over tiles."""

from dataclasses import dataclass
from typing import NamedTuple

from tilewright.targets.aie.families.lines.frame import Frame
from tilewright.targets.aie.families.lines.raster import LineSplit, Span


class Share(NamedTuple):
    """The input planes of one tile in a chain."""

    segment: int
    planes: Span
    """Of the segment's value."""
    depth: int
    """Where they start among all the layer's input planes."""


class Grid(NamedTuple):
    shares: tuple[Share, ...]
    chains: int
    is_multicast: bool
    """Whether every tile is sent whole rows and picks its planes, so that one stream serves them all."""

    @property
    def tiles(self) -> int:
        """Of one strip."""
        return self.chains * len(self.shares)


@dataclass(frozen=True, kw_only=True)
class ConvSplit(LineSplit):
    frame: Frame
    grid: Grid
    chunk: int
    """The planes in an input buffer, or 0 for a whole row."""
    parts: int
    """The firings of a band."""
    planes: int
    """Of results, in each."""

    @property
    def burst(self) -> int:
        return self.parts

    @property
    def lookahead(self) -> float:
        return self.frame.lookahead
