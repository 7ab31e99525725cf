"""Products of any size: the depth comes in steps of time, and only a block of the sums stays in a tile.

Copies take a range of rows each and share the weights' streams, chains take a range of columns each, and the
tiles of a chain a range of the depth. The right matrix is streamed weights, or a second input from the host.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from math import prod

import numpy as np

from tilewright.counting import ceil_div, divisors, round_up
from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.mmul import Mmul
from tilewright.ir import Array, DType, Graph, Node, ops
from tilewright.ir.parameter import values_of
from tilewright.targets.aie.families.common.epilogue import Epilogue
from tilewright.targets.aie.families.common.mmul import mmul_shapes
from tilewright.targets.aie.families.dense.layer import tile_parameters, unconverted
from tilewright.targets.aie.families.dense.work import Product
from tilewright.targets.aie.model.access import AccessPattern, Loop
from tilewright.targets.aie.model.layer import (
    ALIGNMENT,
    START_CYCLES,
    CascadeIn,
    CascadeOut,
    Constant,
    Kernel,
    Layer,
    Read,
    Scratch,
    Split,
    Streamed,
    Work,
    Write,
    scaled,
)

OPS = (ops.MatMul,)

_ROWS = (16, 32, 48, 64, 96, 128)
_WIDTHS = (16, 32, 48, 64, 96, 128, 256, 512, 1024)
_LENGTHS = (1, 2, 3, 4)
_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48)
"""Of copies, and of chains."""
_MOST_REREADS = 4
"""By a memory tile, for which each takes buffer descriptors. A mover can repeat its stream any number."""
_MOST_PRODUCTS = 32
_MOST_FLAT_PRODUCTS = 16
"""Down the depth of one step. Its code is there three times: for the first step, the last and the others."""
_CODE_BYTES = 6000
_LEAST_PRODUCTS = 1 << 23
"""Below this many multiplications, two inputs are left to the batched family."""


def claim(node: Node, graph: Graph, device: Device) -> Layer | None:
    left, right, *bias = node.inputs
    shapes = mmul_shapes(device, left.dtype, right.dtype, node.dtype)
    if not shapes or prod(right.shape[:-2]) > 1 or not all(each.is_constant for each in bias):
        return None
    if not right.is_constant and not is_product_of_ports(node):
        return None
    rows = prod(left.shape[:-1])
    mmul = next((shape for shape in reversed(shapes) if shape.m >= max(rows, 4)), shapes[0])
    # Half of the accumulators hold one block of sums while those of the block before are put away.
    mmul = replace(mmul, block_rows=1, block_columns=max(2, mmul.in_cascade[1]))
    return TiledProduct(left, right, mmul, Epilogue.after(node, graph, mmul.tag), device)


def is_product_of_ports(node: Node) -> bool:
    """Whether it is a large product of two matrices that both come from the host."""
    left, right = node.inputs[:2]
    is_large = isinstance(node.op, ops.MatMul) and node.type.size * left.shape[-1] >= _LEAST_PRODUCTS
    return is_large and left is not right and _is_port(left) and _is_port(right)


def _is_port(value: Node) -> bool:
    return isinstance(unconverted(value).op, ops.Input)


@dataclass(frozen=True, kw_only=True)
class TiledSplit(Split):
    rows: int
    depth: int
    width: int
    """These three are of one step."""
    steps: int
    row_iterations: int
    streams: tuple[int, ...]

    @property
    def column_iterations(self) -> int:
        return self.firings // self.row_iterations

    @property
    def read_streams(self) -> tuple[int, ...]:
        return self.streams

    def period(self, device: Device) -> int:
        return max(super().period(device), self.steps * max(self.reads) // device.stream_bytes)


class TiledProduct(Layer):
    header = "tiled.h"

    def __init__(self, left: Node, right: Node, mmul: Mmul, epilogue: Epilogue, device: Device) -> None:
        super().__init__(epilogue.nodes, [left] if right.is_constant else [left, right], device)
        self._left, self._right, self._mmul, self._epilogue = left, right, mmul, epilogue
        self._rows, (self._depth, self._columns) = prod(left.shape[:-1]), right.shape[-2:]
        self.kind = "dense" if right.is_constant else "gemm"
        self.replays_inputs = _is_port(left)

    @property
    def precision(self) -> str:
        return " x ".join(dict.fromkeys(x.dtype.value for x in (self._left, self._right)))

    @property
    def geometry(self) -> Hashable:
        operands = tuple((x.shape, x.dtype, x.is_constant) for x in (self._left, self._right))
        return type(self), operands, self.replays_inputs, self._epilogue.geometry, self._is_uniform

    def splits(self, tiles: int) -> Iterator[Split]:
        mmul, products = self._mmul, ceil_div(self._depth, self._mmul.k)
        for rows in _sizes(self._rows, mmul.m, _ROWS):
            for width in _sizes(self._columns, mmul.n * mmul.block_columns, _WIDTHS):
                for length in (n for n in _LENGTHS if products % n == 0 and n <= tiles):
                    depths = (
                        n * mmul.k for n in reversed(divisors(products // length)) if n <= _MOST_PRODUCTS
                    )
                    blocks = (self._block(rows, depth, width, length) for depth in depths)
                    if block := next((x for x in blocks if x.memory <= self.device.tile_bytes), None):
                        yield from self._grids(block, tiles // length)

    def work(self, split: Split) -> Work:
        """Every step is counted as the last, since putting sums away costs about as much as finishing."""
        assert isinstance(split, TiledSplit)
        mmul, port = self._mmul, self.device.load_bytes
        loads = (
            ceil_div(mmul.m * mmul.k * self._left.dtype.itemsize, port),
            ceil_div(mmul.k * mmul.n * self._right.dtype.itemsize, port),
        )
        tile = Product(self.precision, mmul, loads, 1, self._is_unrolled(split))
        row = tile.work((split.depth, split.depth), split.width, 1, self._epilogue, self.device)
        step = scaled(row, split.rows / mmul.m) | {"dense: start": START_CYCLES}
        waits = max(split.reads) / self.device.stream_bytes - sum(step.values())
        return scaled(step | {"tiled: waits for streams": max(waits, 0)}, split.steps)

    def kernel(self, split: Split, copy: int, chain: int, position: int) -> Kernel:
        assert isinstance(split, TiledSplit)
        mmul, is_last = self._mmul, position == split.length - 1
        top, first = copy * split.row_iterations * split.rows, chain * split.column_iterations * split.width
        share, uses = split.steps * split.depth, split.steps * split.firings
        down = Loop(0, split.rows, split.row_iterations)
        across = Loop(1, split.width, split.column_iterations)
        strips = Loop(1, mmul.k, share // mmul.k), Loop(0, 1, split.rows), Loop(1, 1, mmul.k)
        left = AccessPattern(
            (self._rows, self._depth), (top, position * share), (down, across._replace(step=0), *strips)
        )
        tail = self._tail(split.width, split.steps) * is_last
        sizes = split.rows, split.depth, split.width
        parameters = tile_parameters(
            self._left.dtype, self._right.dtype, mmul, sizes, unrolled=self._is_unrolled(split)
        ) | {"kSteps": split.steps, "kTail": tail}
        right: Read | Streamed
        if self._right.is_constant:
            size = split.depth * split.width * self._right.dtype.itemsize + tail
            pack = partial(self._pack, split, first, position)
            blocks = split.column_iterations * split.steps
            right = Streamed("weights", size, blocks, split.row_iterations, (chain, position), pack, True)
        else:
            panels = self._panels(split, (position * share, first), (down._replace(step=0), across))
            right = Read(self._right, panels, duty=0.9, uses=uses)
        arguments = (
            Read(self._left, left, duty=0.5, uses=uses),
            right,
            Scratch("sums", DType.I32, self._kept_bytes(split.rows, split.width, split.steps) // 4),
            CascadeIn(mmul.tag) if position else None,
        )
        if not is_last:
            return Kernel("tiled_part", parameters, (*arguments, CascadeOut(mmul.tag)))
        bias, table = self._epilogue.sizes(split.width // mmul.n)
        constants = (
            Scratch("constants", DType.I32, tail * split.steps // 4)
            if tail
            else Constant(
                "constants", DType.I32, (table + bias) // 4, partial(self._constants, first, split.width)
            )
        )
        strips = Loop(1, mmul.n, split.width // mmul.n), Loop(0, 1, split.rows), Loop(1, 1, mmul.n)
        written = Write(AccessPattern((self._rows, self._columns), (top, first), (down, across, *strips)))
        parameters |= self._epilogue.parameters | {"kBiasAt": table // 4 * bool(bias)}
        return Kernel("tiled", parameters, (*arguments, constants, written))

    def _block(self, rows: int, depth: int, width: int, length: int) -> TiledSplit:
        """One cascade, for one firing."""
        steps = ceil_div(self._depth, depth * length)
        tail, weights = self._tail(width, steps), depth * width * self._right.dtype.itemsize
        constants = tail * steps or self._epilogue.resident(width, self._mmul.n)
        return TiledSplit(
            length=length,
            reads=(rows * depth * self._left.dtype.itemsize, weights + tail),
            writes=(rows * width * self.output.dtype.itemsize,),
            resident=self._kept_bytes(rows, width, steps) + constants,
            code=_CODE_BYTES,
            rows=rows,
            depth=depth,
            width=width,
            steps=steps,
            row_iterations=1,
            streams=(),
        )

    def _grids(self, block: TiledSplit, cascades: int) -> Iterator[TiledSplit]:
        for copies, down in _shared_out(ceil_div(self._rows, block.rows), cascades):
            for chains, across in _shared_out(ceil_div(self._columns, block.width), cascades // copies):
                can_repeat = self.replays_inputs or across <= _MOST_REREADS
                if can_repeat and (across == 1 or self._right.is_constant or self._is_uniform):
                    yield replace(
                        block,
                        copies=copies,
                        chains=chains,
                        firings=down * across,
                        streamed=self._right.is_constant * across * block.steps * block.reads[1],
                        row_iterations=down,
                        streams=(copies * block.length, chains * block.length)[: len(self.inputs)],
                    )

    @property
    def _is_uniform(self) -> bool:
        """Whether every column is finished alike, so that one tile's constants serve all its firings."""
        operands = (x for node in self.nodes[1:] for x in node.inputs if x not in self.nodes)
        return not self._epilogue.has_bias and all(x.type.size == 1 for x in operands)

    def _is_unrolled(self, split: TiledSplit) -> bool:
        products = split.depth // self._mmul.k
        return products == 1 or products * self._mmul.cycles <= 2 * _MOST_FLAT_PRODUCTS

    def _kept_bytes(self, rows: int, width: int, steps: int) -> int:
        return rows * width * (8 if self._mmul.tag == "acc64" else 4) if steps > 1 else ALIGNMENT

    def _tail(self, width: int, steps: int) -> int:
        """The bytes of scaling and bias that follow each step's weights."""
        constants = self._epilogue.resident(width, self._mmul.n) * self._right.is_constant
        return round_up(ceil_div(constants, steps), ALIGNMENT)

    def _panels(self, split: TiledSplit, start: tuple[int, int], outer: tuple[Loop, ...]) -> AccessPattern:
        mmul, group = self._mmul, self._mmul.block_columns * self._mmul.n
        loops = (
            *(*outer, Loop(0, split.depth, split.steps), Loop(1, group, split.width // group)),
            *(Loop(0, mmul.k, split.depth // mmul.k), Loop(1, mmul.n, mmul.block_columns)),
            *(Loop(0, 1, mmul.k), Loop(1, 1, mmul.n)),
        )
        return AccessPattern((self._depth, self._columns), start, loops, frozenset([0]))

    def _constants(self, first: int, width: int) -> Array:
        epilogue, channels = self._epilogue, (first, width, self._mmul.n)
        parts = filter(None, (epilogue.table(*channels), epilogue.bias(*channels)))
        return np.concatenate([np.ascontiguousarray(part.pack()).view(np.int32) for part in parts])

    def _pack(self, split: TiledSplit, first: int, position: int) -> Array:
        mmul, share, pieces = self._mmul, split.steps * split.depth, []
        matrix = values_of(self._right).reshape(self._depth, self._columns)
        tail = self._tail(split.width, split.steps) * (position == split.length - 1)
        for left in range(first, first + split.column_iterations * split.width, split.width):
            mine = matrix[position * share : (position + 1) * share, left : left + split.width]
            padded = np.zeros((share, split.width), mine.dtype)
            padded[: mine.shape[0], : mine.shape[1]] = mine
            blocks = padded.reshape(
                split.steps, split.depth // mmul.k, mmul.k, -1, mmul.block_columns, mmul.n
            )
            steps = blocks.transpose(0, 3, 1, 4, 2, 5).reshape(split.steps, -1).view(np.int8)
            constants = self._constants(left, split.width).view(np.int8)[: tail * split.steps]
            tails = np.pad(constants, (0, tail * split.steps - len(constants))).reshape(split.steps, tail)
            pieces.append(np.hstack([steps, tails]).ravel())
        return np.concatenate(pieces)


def _sizes(total: int, unit: int, usual: tuple[int, ...]) -> list[int]:
    """The usual sizes of a block, each made as small as it can be with no more blocks."""
    return sorted({round_up(ceil_div(total, ceil_div(total, size)), unit) for size in usual})


def _shared_out(blocks: int, most: int) -> list[tuple[int, int]]:
    """(tiles, blocks of each), for up to `most` tiles. The most come first, since they repeat nothing."""
    each = {ceil_div(blocks, count) for count in _COUNTS if count <= most}
    return [(ceil_div(blocks, share), share) for share in sorted(each)]
