"""A few long vectors, each folded into tiles that lie side by side, so one instruction takes them all."""

from typing import NamedTuple

from tilewright.counting import ceil_div
from tilewright.ir import DType
from tilewright.targets.neuron.geometry import PARTITIONS
from tilewright.targets.neuron.writer.code import Code, Span
from tilewright.targets.neuron.writer.frames import AxisRange, Dim, Frame
from tilewright.targets.neuron.writer.tiles import Cut, Tile


class Fold(NamedTuple):
    """Some tiles of a vector, all of one height."""

    across: AxisRange
    tiles: AxisRange

    def frame(self, *rows: AxisRange) -> Frame:
        return Frame(self.across, (self.tiles, *rows))

    def of(self, tile: Tile) -> Tile:
        """Its part of a tile that `folded_tile` made."""
        span = self.tiles.span
        return tile.part(Cut(span.start, span.size), partitions=self.across.span.size)


def folds(vector: Dim, height: int = PARTITIONS) -> list[Fold]:
    """The whole tiles, and then what is left."""
    whole, rest = divmod(vector.size, height)
    parts = ((height, range(whole)), (rest, range(whole, whole + 1)))
    return [
        Fold(vector.over(Span.whole(size)), AxisRange(vector.axes, Span.of(tiles), height))
        for size, tiles in parts
        if size and tiles
    ]


def folded_tile(
    code: Code, stem: str, dtype: DType, size: int, rows: list[int], height: int = PARTITIONS
) -> Tile:
    return code.tile(stem, dtype, min(size, height), [ceil_div(size, height), *rows])
