"""Batched products of two tensors that both arrive at run time, and attention, which is two of them.

Copies take a part of the batch and a range of rows each. Within a copy, chains take a range of columns each
and share the left operand.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np

from tilewright.counting import ceil_div, divisors, round_up
from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.mmul import Mmul
from tilewright.ir import DType, Graph, Node, Shape, ops
from tilewright.ir.ops.integer import ZeroPointMatMul
from tilewright.targets.aie.families.common.epilogue import Epilogue
from tilewright.targets.aie.families.common.mmul import accumulation_delay, mmul_shapes, no_mmul
from tilewright.targets.aie.model.access import AccessPattern, Loop
from tilewright.targets.aie.model.layer import (
    CHANNEL_GRAIN,
    LOOP_CYCLES,
    SHORT_LOOP,
    START_CYCLES,
    Constant,
    Kernel,
    Layer,
    Read,
    Split,
    TemplateArgument,
    Work,
    Write,
    scaled,
    shares,
)

OPS = (ops.MatMul, ZeroPointMatMul)

_MOST_CHAINS = 16
_ITERATIONS = (1, 2, 4)
"""Each turn at new rows reads the right operand again, and that takes a buffer descriptor."""


def claim(node: Node, graph: Graph, device: Device) -> Layer | None:
    left, right = node.inputs[:2]
    # Constant weights belong to the dense family, and a refusal of its must stand.
    if right.is_constant and prod(right.shape[:-2]) == 1 and isinstance(node.op, ops.MatMul):
        return None
    shapes = mmul_shapes(device, left.dtype, right.dtype, node.dtype)
    if not shapes:
        raise no_mmul(device, node)
    mmul = next((shape for shape in reversed(shapes) if shape.m >= max(node.shape[-2], 4)), shapes[0])
    epilogue = Epilogue.after(node, graph, mmul.tag)
    return MatMul(_Operand.of(left), _Operand.of(right), mmul, epilogue, device)


class _Range(NamedTuple):
    """A tile's part of one of a matrix's axes: `iterations` pieces of `size`, in blocks of `block`."""

    first: int
    size: int
    block: int
    iterations: int = 1


class _Operand(NamedTuple):
    """A matrix, or the tensor beneath it if it is a transpose that moves the last axis."""

    value: Node
    order: Shape
    """The axis of `value` that each of the matrix's axes is."""

    @staticmethod
    def of(x: Node) -> "_Operand":
        if isinstance(x.op, ops.Transpose) and x.op.order[-2] == x.rank - 1:
            return _Operand(x.inputs[0], x.op.order)
        return _Operand(x, tuple(range(x.rank)))

    @property
    def is_flipped(self) -> bool:
        return self.order[-1] != self.value.rank - 1

    def panels(self, batch: list[range], iterations: int, rows: _Range, columns: _Range) -> AccessPattern:
        """For each item of the batch and each turn, a part of the matrix in strips one block wide."""
        shape, start, loops = self.value.shape, [0] * self.value.rank, []
        *batch_axes, row_axis, column_axis = self.order
        lacking = len(batch) - len(batch_axes)
        for place, items in enumerate(batch):
            axis = batch_axes[place - lacking] if place >= lacking else None
            if axis is None or shape[axis] == 1:
                loops.append(Loop(0, 0, len(items)))
            else:
                start[axis] = items.start
                loops.append(Loop(axis, 1, len(items)))
        start[row_axis], start[column_axis] = rows.first, columns.first
        loops.append(Loop(row_axis, rows.size if rows.iterations > 1 else 0, iterations))
        (long_axis, long), (strip_axis, strip) = sorted([(row_axis, rows), (column_axis, columns)])
        loops += [
            Loop(strip_axis, strip.block, strip.size // strip.block),
            Loop(long_axis, 1, long.size),
            Loop(strip_axis, 1, strip.block),
        ]
        return AccessPattern(shape, tuple(start), tuple(loops))


@dataclass(frozen=True, kw_only=True)
class MatMulSplit(Split):
    batch: Shape
    """A tile's part of each axis of the batch."""
    items: int
    """Of the batch, per firing."""
    rows: int
    iterations: int
    width: int


class MatMul(Layer):
    kind = "matmul"
    header = "matmul.h"

    def __init__(
        self, left: _Operand, right: _Operand, mmul: Mmul, epilogue: Epilogue, device: Device
    ) -> None:
        super().__init__(epilogue.nodes, [left.value, right.value], device)
        self._left, self._right, self._mmul, self._epilogue = left, right, mmul, epilogue
        node = epilogue.nodes[0]
        self._batch, (self._rows, self._columns) = node.shape[:-2], node.shape[-2:]
        self._depth = node.inputs[0].shape[-1]
        self._zero_points = node.op.zero_points if isinstance(node.op, ZeroPointMatMul) else (0, 0)

    @property
    def precision(self) -> str:
        return " x ".join(dict.fromkeys(x.value.dtype.value for x in (self._left, self._right)))

    @property
    def geometry(self) -> Hashable:
        operands = tuple((x.value.shape, x.value.dtype, x.order) for x in (self._left, self._right))
        return (
            self.kind,
            operands,
            len(self.inputs),
            tuple(map(bool, self._zero_points)),
            self._epilogue.geometry,
        )

    def splits(self, tiles: int) -> Iterator[Split]:
        for batch in self._batch_parts():
            groups = prod(self._batch) // prod(batch)
            for chains, width in shares(self._columns, CHANNEL_GRAIN, min(tiles // groups, _MOST_CHAINS)):
                for row_tiles, share in shares(self._rows, self._mmul.m, tiles // (groups * chains)):
                    for iterations in _ITERATIONS:
                        rows = round_up(ceil_div(share, iterations), self._mmul.m)
                        if (iterations - 1) * rows >= share or (
                            row_tiles - 1
                        ) * iterations * rows >= self._rows:
                            continue
                        small = iterations == row_tiles == 1 and rows * width <= 512
                        for items in divisors(prod(batch)) if small else [1]:
                            yield self._split(
                                groups * row_tiles, chains, batch, items, (rows, iterations, width)
                            )

    def work(self, split: Split) -> Work:
        assert isinstance(split, MatMulSplit)
        mmul, steps = self._mmul, ceil_div(self._depth, self._mmul.k)
        left, right = (x.value.dtype.itemsize for x in (self._left, self._right))
        loads = max(mmul.m * left, mmul.n * right) * mmul.k / self.device.load_bytes
        multiplies = max(mmul.cycles * (1 + bool(self._zero_points[1])), accumulation_delay(mmul))
        block = {
            f"matmul: {self.precision} multiplies": steps * multiplies,
            "matmul: loads beyond the multiplies": steps * max(0, loads - multiplies),
            "matmul: transposes": steps * (self._left.is_flipped + self._right.is_flipped) / 2,
            f"matmul: {self._epilogue.kind}": self._epilogue.size * mmul.m * mmul.n / 32,
            "matmul: blocks": 2,
            "matmul: loops": LOOP_CYCLES * (steps > 1) / 2,
            "matmul: long loops": LOOP_CYCLES * (steps > SHORT_LOOP) / 2,
        }
        columns = split.items * split.width // mmul.n
        work = scaled(block, columns * (split.rows // mmul.m + bool(self._zero_points[0])))
        return work | {"matmul: start": START_CYCLES, "matmul: columns": 2 * columns}

    def kernel(self, split: Split, copy: int, chain: int, position: int) -> Kernel:
        assert isinstance(split, MatMulSplit)
        mmul, epilogue = self._mmul, self._epilogue
        group, row_tile = divmod(copy, ceil_div(self._rows, split.rows * split.iterations))
        places = np.unravel_index(
            group, [size // part for size, part in zip(self._batch, split.batch, strict=True)]
        )
        batch = [
            range(int(at) * part, int(at + 1) * part) for at, part in zip(places, split.batch, strict=True)
        ]
        first = chain * split.width
        rows = _Range(row_tile * split.rows * split.iterations, split.rows, mmul.m, split.iterations)
        depth = _Range(0, round_up(self._depth, mmul.k), mmul.k)
        columns = _Range(first, min(split.width, round_up(self._columns - first, CHANNEL_GRAIN)), mmul.n)
        parameters: dict[str, TemplateArgument] = {
            "kItems": split.items,
            "kRows": rows.size,
            "kDepth": self._depth,
            "kWidth": columns.size,
            "kM": mmul.m,
            "kK": mmul.k,
            "kN": mmul.n,
            "kLeftFlipped": self._left.is_flipped,
            "kRightFlipped": self._right.is_flipped,
            "kLeftZero": bool(self._zero_points[0]),
            "kRightZero": bool(self._zero_points[1]),
        }
        zero_points = Constant("zero_points", DType.I32, 4, lambda: np.array(2 * self._zero_points, np.int32))
        arguments = (
            Read(self._left.value, self._left.panels(batch, split.iterations, rows, depth)),
            Read(self._right.value, self._right.panels(batch, split.iterations, depth, columns)),
            zero_points if any(self._zero_points) else None,
            epilogue.bias(first, columns.size, mmul.n),
            epilogue.table(first, columns.size, mmul.n),
            Write(_Operand.of(self.output).panels(batch, split.iterations, rows, columns)),
        )
        return Kernel("matmul", parameters | epilogue.parameters, arguments)

    def _batch_parts(self) -> Iterator[Shape]:
        """Even parts of the batch. An axis is cut only once those before it are cut to single items."""
        yield self._batch
        for axis, size in enumerate(self._batch):
            for part in divisors(size)[:-1]:
                yield (*[1] * axis, part, *self._batch[axis + 1 :])

    def _split(
        self, copies: int, chains: int, batch: Shape, items: int, block: tuple[int, int, int]
    ) -> Split:
        mmul, (rows, iterations, width) = self._mmul, block
        steps = ceil_div(self._depth, mmul.k)
        left, right = (x.value.dtype.itemsize for x in (self._left, self._right))
        depth = steps * mmul.k
        return MatMulSplit(
            copies=copies,
            chains=chains,
            firings=prod(batch) // items * iterations,
            reads=(items * rows * depth * left, items * depth * width * right),
            writes=(items * rows * width * self.output.dtype.itemsize,),
            resident=self._epilogue.resident(width, mmul.n) + 16,
            batch=batch,
            items=items,
            rows=rows,
            iterations=iterations,
            width=width,
        )
