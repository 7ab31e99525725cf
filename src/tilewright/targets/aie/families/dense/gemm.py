"""Large products of two matrices that both come from the host, shared between the array and the PL.

The array is a grid of cascades, and each firing makes one block of the result in every cascade. A block of
the left matrix is multicast along a row of the grid, and one of the right along a column. Matrices larger
than one such step take turns, for which the PL's movers send each block again: nothing waits on the array.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from math import prod

from tilewright.counting import ceil_div, round_up
from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.mmul import Mmul
from tilewright.ir import Graph, Node, ops
from tilewright.targets.aie.families.common.epilogue import Epilogue
from tilewright.targets.aie.families.common.mmul import mmul_shapes
from tilewright.targets.aie.families.dense.layer import tile_parameters, unconverted
from tilewright.targets.aie.families.dense.work import Product
from tilewright.targets.aie.model.access import AccessPattern, Loop
from tilewright.targets.aie.model.layer import (
    ALIGNMENT,
    RESERVED_BYTES,
    START_CYCLES,
    CascadeIn,
    CascadeOut,
    Kernel,
    Layer,
    Read,
    Split,
    Work,
    Write,
    scaled,
)

OPS = (ops.MatMul,)

_LEAST_PRODUCTS = 1 << 23
"""Below this many multiplications the batched family does as well, on fewer PLIOs."""
_BLOCK_SIZES = (16, 32, 48, 64, 96)
_MOST_FLAT_STEPS = 32


def claim(node: Node, graph: Graph, device: Device) -> Layer | None:
    left, right, *bias = node.inputs
    from_host = all(isinstance(unconverted(x).op, ops.Input) for x in (left, right))
    if not from_host or left is right or any(not b.is_constant for b in bias):
        return None
    shapes = mmul_shapes(device, left.dtype, right.dtype, node.dtype)
    if not shapes or prod(right.shape[:-2]) > 1 or node.type.size * left.shape[-1] < _LEAST_PRODUCTS:
        return None
    return Gemm(left, right, shapes[0], Epilogue.after(node, graph, shapes[0].tag), device)


@dataclass(frozen=True, kw_only=True)
class GemmSplit(Split):
    """`chains` is the whole grid, column by column. The last tile of a cascade takes what depth is left."""

    mmul: Mmul
    grid_rows: int
    rows: int
    depth: int
    width: int
    """These three are one tile's, per firing."""
    row_iterations: int
    fullest: int
    """The bytes of the fullest tile. Only the last holds results, and it may hold less of the operands."""

    @property
    def column_iterations(self) -> int:
        return self.firings // self.row_iterations

    @property
    def memory(self) -> int:
        return self.fullest

    @property
    def read_streams(self) -> tuple[int, int]:
        return self.grid_rows * self.length, self.chains // self.grid_rows * self.length


class Gemm(Layer):
    kind = "gemm"
    header = "dense.h"
    replays_inputs = True

    def __init__(self, left: Node, right: Node, mmul: Mmul, epilogue: Epilogue, device: Device) -> None:
        super().__init__(epilogue.nodes, [left, right], device)
        self._mmul, self._epilogue = mmul, epilogue
        self._rows, (self._depth, self._columns) = prod(left.shape[:-1]), right.shape[-2:]

    @property
    def precision(self) -> str:
        return " x ".join(dict.fromkeys(x.dtype.value for x in self.inputs))

    @property
    def geometry(self) -> Hashable:
        return (
            self.kind,
            *((x.shape, x.dtype) for x in self.inputs),
            self._epilogue.geometry,
            self._is_uniform,
        )

    @property
    def _is_uniform(self) -> bool:
        """Whether every column is finished alike, so that one tile's constants serve all its turns."""
        operands = (x for node in self.nodes[1:] for x in node.inputs if x not in self.nodes)
        return not self._epilogue.has_bias and all(x.type.size == 1 for x in operands)

    def splits(self, tiles: int) -> Iterator[Split]:
        device = self.device
        for rows in _BLOCK_SIZES:
            for width in _BLOCK_SIZES:
                for length, depth, fullest in self._cascades(rows, width):
                    # A row of switches carries only so many multicasts of the left matrix.
                    most_columns = device.columns // length if length <= device.switch.east else 2
                    for grid_rows in _even_counts(
                        ceil_div(self._rows, rows), min(device.rows, tiles // length)
                    ):
                        room = min(
                            most_columns,
                            tiles // (length * grid_rows),
                            device.max_input_plios() // length - grid_rows,
                            device.max_output_plios() // grid_rows,
                        )
                        for grid_columns in _even_counts(ceil_div(self._columns, width), room):
                            split = self._split(
                                (grid_rows, grid_columns, length), (rows, depth, width), fullest
                            )
                            if split.column_iterations == 1 or self._is_uniform:
                                yield split

    def work(self, split: Split) -> Work:
        assert isinstance(split, GemmSplit)
        mmul, (left, right), port = split.mmul, self.inputs, self.device.load_bytes
        loads = (
            ceil_div(mmul.m * mmul.k * left.dtype.itemsize, port),
            ceil_div(mmul.k * mmul.n * right.dtype.itemsize, port),
        )
        tile = Product(self.precision, mmul, loads, 1, split.depth // mmul.k <= _MOST_FLAT_STEPS)
        depths = split.depth, round_up(self._depth, mmul.k) - (split.length - 1) * split.depth
        work = tile.work(depths, split.width, split.length, self._epilogue, self.device)
        return scaled(work, split.rows / (mmul.m * mmul.block_rows)) | {"dense: start": START_CYCLES}

    def kernel(self, split: Split, copy: int, chain: int, position: int) -> Kernel:
        assert isinstance(split, GemmSplit)
        (left, right), mmul, epilogue = self.inputs, split.mmul, self._epilogue
        grid_column, grid_row = divmod(chain, split.grid_rows)
        top, first = (
            grid_row * split.row_iterations * split.rows,
            grid_column * split.column_iterations * split.width,
        )
        start = position * split.depth
        depth = min(split.depth, round_up(self._depth, mmul.k) - start)
        down, across = (
            Loop(0, split.rows, split.row_iterations),
            Loop(1, split.width, split.column_iterations),
        )

        blocks = AccessPattern.blocks(
            (self._rows, self._depth), (top, start), (split.rows, depth), (mmul.m, mmul.k)
        )
        left_pattern = replace(
            blocks, loops=(down, across._replace(step=0), *blocks.loops), zeroed=frozenset([1])
        )
        group = mmul.block_columns * mmul.n
        panels = (
            *(down._replace(step=0), across, Loop(1, group, split.width // group)),
            *(Loop(0, mmul.k, depth // mmul.k), Loop(1, mmul.n, mmul.block_columns)),
            *(Loop(0, 1, mmul.k), Loop(1, 1, mmul.n)),
        )
        right_pattern = AccessPattern((self._depth, self._columns), (start, first), panels, frozenset([0]))

        sizes, unrolled = (split.rows, depth, split.width), depth // mmul.k <= _MOST_FLAT_STEPS
        parameters = tile_parameters(left.dtype, right.dtype, mmul, sizes, unrolled=unrolled)
        arguments = (
            Read(left, left_pattern),
            Read(right, right_pattern),
            None,
            None if position else epilogue.bias(first, split.width, mmul.n),
            CascadeIn(mmul.tag) if position else None,
        )
        if position < split.length - 1:
            return Kernel("dense_part", parameters, (*arguments, CascadeOut(mmul.tag)))
        shape, extents = (self._rows, self._columns), (split.rows, split.width)
        results = AccessPattern.blocks(shape, (top, first), extents, (mmul.m, mmul.n))
        written = Write(replace(results, loops=(down, across, *results.loops)))
        table = epilogue.table(first, split.width, mmul.n)
        return Kernel("dense", parameters | epilogue.parameters, (*arguments, table, written))

    def _cascades(self, rows: int, width: int) -> list[tuple[int, int, int]]:
        """(length, depth, bytes of the fullest tile): the shortest cascades that hold the whole depth."""
        unit, (left, right) = self._mmul.k, (x.dtype.itemsize for x in self.inputs)
        total = round_up(self._depth, unit)
        fixed = RESERVED_BYTES + 8 * ALIGNMENT
        constants = self._epilogue.resident(width, self._mmul.n)
        results = 2 * rows * width * self.output.dtype.itemsize + constants
        per_step = 2 * (rows * left + width * right)
        found = []
        for length in range(1, min(self.device.columns, total // unit) + 1):
            even = round_up(ceil_div(total, length), unit)
            for depth in range(even, even + 8 * unit, unit) if length > 1 else [even]:
                last = total - (length - 1) * depth
                first = depth * per_step + constants * self._epilogue.has_bias
                fullest = fixed + max(first, last * per_step + results)
                if last > 0 and fullest <= self.device.tile_bytes:
                    found.append((length, depth, fullest))
                    break
            if len(found) == 3:
                break
        return found

    def _split(self, grid: tuple[int, int, int], block: tuple[int, int, int], fullest: int) -> GemmSplit:
        (grid_rows, grid_columns, length), (rows, depth, width) = grid, block
        mmul, (left, right) = self._mmul, (x.dtype.itemsize for x in self.inputs)
        if length > 1 or self._epilogue.multipliers is not None:
            mmul = replace(mmul, block_rows=mmul.in_cascade[0], block_columns=mmul.in_cascade[1])
        row_iterations = ceil_div(self._rows, grid_rows * rows)
        return GemmSplit(
            chains=grid_rows * grid_columns,
            length=length,
            firings=row_iterations * ceil_div(self._columns, grid_columns * width),
            reads=(rows * depth * left, depth * width * right),
            writes=(rows * width * self.output.dtype.itemsize,),
            mmul=mmul,
            grid_rows=grid_rows,
            rows=rows,
            depth=depth,
            width=width,
            row_iterations=row_iterations,
            fullest=fullest,
        )


def _even_counts(blocks: int, most: int) -> list[int]:
    """The counts of tiles, up to `most`, for which no smaller count takes as few turns."""
    return sorted({ceil_div(blocks, ceil_div(blocks, count)) for count in range(1, most + 1)})
