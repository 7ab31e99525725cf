"""Makes nodes. It checks types, folds constants, skips views that change nothing, and takes negative axes."""

import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from tilewright import limits
from tilewright.ir import ops
from tilewright.ir.graph import Constant, Input, Node, Op
from tilewright.ir.ops import Fn, Reduction, Window
from tilewright.ir.parameter import folded
from tilewright.ir.types import DType, Quantization, Shape, TensorType, require

Operand: TypeAlias = Node | float
Pads: TypeAlias = Iterable[Sequence[int]]


class Builder:
    def __init__(self, layer: str = "") -> None:
        self.layer = layer

    def apply(self, op: Op, *inputs: Node) -> Node:
        """A node of any op. A node of constants becomes a constant, but quantized weights stay codes."""
        result = op.infer(*(operand.type for operand in inputs))
        limits.require_within(result.rank, limits.TENSOR_RANK, "axes", self.layer)
        elements = math.prod(max(size, 1) for size in result.shape)
        limits.require_within(elements, limits.TENSOR_ELEMENTS, "elements in one tensor", self.layer)
        node = Node(op, inputs, result, self.layer)
        return folded(node) if inputs and all(operand.is_constant for operand in inputs) else node

    def input(self, port: str, shape: Iterable[int], dtype: DType = DType.F32) -> Node:
        return self.apply(Input(port, TensorType(_ints(shape), dtype))).named(port)

    def state(self, port: str, shape: Iterable[int], dtype: DType = DType.F32) -> Node:
        return self.apply(ops.State(port, TensorType(_ints(shape), dtype))).named(port)

    def constant(
        self, data: ArrayLike, dtype: DType | None = None, quant: Quantization | None = None
    ) -> Node:
        dtype = dtype or DType.of(np.asarray(data).dtype)
        stored = dtype.store(data)
        return self.apply(Constant(stored, TensorType(stored.shape, dtype, quant)))

    def map(self, fn: Fn, *operands: Operand) -> Node:
        """An elementwise function. A number takes the type of the last node among the operands."""
        dtype = next(operand.dtype for operand in reversed(operands) if isinstance(operand, Node))
        return self.apply(ops.Elementwise(fn), *(self._node(operand, dtype) for operand in operands))

    def add(self, a: Operand, b: Operand) -> Node:
        return self.map(Fn.ADD, a, b)

    def sub(self, a: Operand, b: Operand) -> Node:
        return self.map(Fn.SUB, a, b)

    def mul(self, a: Operand, b: Operand) -> Node:
        return self.map(Fn.MUL, a, b)

    def div(self, a: Operand, b: Operand) -> Node:
        return self.map(Fn.DIV, a, b)

    def clip(self, x: Node, low: Operand | None = None, high: Operand | None = None) -> Node:
        x = x if low is None else self.map(Fn.MAX, x, low)
        return x if high is None else self.map(Fn.MIN, x, high)

    def relu(self, x: Node) -> Node:
        return self.clip(x, 0)

    def cast(
        self, x: Node, dtype: DType, quant: Quantization | None = None, *, saturate: bool = False
    ) -> Node:
        if (x.dtype, x.quant) == (dtype, quant) and not saturate:
            return x
        return self.apply(ops.Cast(dtype, quant, saturate), x)

    def quantize(self, x: Node, dtype: DType, quant: Quantization) -> Node:
        return self.apply(ops.Quantize(dtype, quant), x)

    def dequantize(self, x: Node, dtype: DType = DType.F32) -> Node:
        return self.apply(ops.Dequantize(dtype), x)

    def matmul(self, a: Node, b: Node, bias: Node | None = None) -> Node:
        """As `numpy.matmul`, vectors included: the sum is kept wide, and the result has the type of `a`."""
        if b.rank == 1:
            return self.squeeze(self.matmul(a, self.unsqueeze(b, [1]), bias), [-1])
        if a.rank == 1:
            return self.squeeze(self.matmul(self.unsqueeze(a, [0]), b, bias), [-2])
        return self._accumulate(ops.MatMul(_accumulator(a.dtype)), a, b, bias)

    def conv(
        self,
        x: Node,
        weights: Node,
        bias: Node | None = None,
        *,
        strides: Iterable[int] = (),
        pads: Pads = (),
        dilations: Iterable[int] = (),
        groups: int = 1,
        input_dilations: Iterable[int] = (),
    ) -> Node:
        """Channels last: x is [B, *spatial, C] and the weights are [*window, C / groups, N]."""
        window = _window(weights.shape[:-2], strides, pads, dilations)
        spread = _ints(input_dilations)
        op = ops.Conv(_accumulator(x.dtype), window, int(groups), () if set(spread) == {1} else spread)
        return self._accumulate(op, x, weights, bias)

    def pool(
        self,
        kind: Reduction,
        x: Node,
        size: Iterable[int],
        *,
        strides: Iterable[int] = (),
        pads: Pads = (),
        dilations: Iterable[int] = (),
    ) -> Node:
        return self.apply(ops.Pool(kind, _window(size, strides, pads, dilations)), x)

    def reduce(self, kind: Reduction, x: Node, axes: Iterable[int], *, keep: bool = True) -> Node:
        along = _axes(axes, x.rank)
        reduced = self.apply(ops.Reduce(kind, along), x) if along else x
        return reduced if keep else self.squeeze(reduced, along)

    def scan(self, decay: Operand, drive: Node, axis: int, start: Operand = 0) -> Node:
        op = ops.Scan(_axis(axis, drive.rank))
        return self.apply(op, self._node(decay, drive.dtype), drive, self._node(start, drive.dtype))

    def softmax(self, x: Node, axis: int = -1) -> Node:
        return self.apply(ops.Softmax(_axis(axis, x.rank)), x)

    def normalize(
        self,
        x: Node,
        axes: Iterable[int],
        epsilon: float,
        gain: Operand = 1,
        bias: Operand = 0,
        *,
        centered: bool = True,
    ) -> Node:
        op = ops.Normalize(_axes(axes, x.rank), float(epsilon), centered)
        return self.apply(op, x, self._node(gain, x.dtype), self._node(bias, x.dtype))

    def attention(self, q: Node, k: Node, v: Node, scale: float, mask: Node | None = None) -> Node:
        return self.apply(ops.Attention(float(scale)), q, k, v, *([mask] if mask else []))

    def gather(self, table: Node, indices: Node, axis: int = 0) -> Node:
        return self.apply(ops.Gather(_axis(axis, table.rank)), table, indices)

    def gather_elements(self, x: Node, indices: Node, axis: int) -> Node:
        return self.apply(ops.GatherElements(_axis(axis, x.rank)), x, indices)

    def top_k(self, x: Node, count: int, axis: int = -1, *, largest: bool = True) -> Node:
        return self.apply(ops.TopK(_axis(axis, x.rank), int(count), largest), x)

    def reshape(self, x: Node, shape: Iterable[int]) -> Node:
        """One size may be -1."""
        sizes = _ints(shape)
        if sizes.count(-1) == 1 and (known := -math.prod(sizes)) > 0:
            sizes = tuple(x.type.size // known if size == -1 else size for size in sizes)
        return x if sizes == x.shape else self.apply(ops.Reshape(sizes), x)

    def squeeze(self, x: Node, axes: Iterable[int]) -> Node:
        dropped = _axes(axes, x.rank)
        require(all(x.shape[axis] == 1 for axis in dropped), f"cannot drop axes {dropped} of {x.shape}")
        return self.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])

    def unsqueeze(self, x: Node, axes: Sequence[int]) -> Node:
        sizes = list(x.shape)
        for axis in _axes(axes, x.rank + len(axes)):
            sizes.insert(axis, 1)
        return self.reshape(x, sizes)

    def transpose(self, x: Node, order: Iterable[int]) -> Node:
        axes = tuple(_axis(axis, x.rank) for axis in order)
        return x if axes == tuple(range(x.rank)) else self.apply(ops.Transpose(axes), x)

    def swap_axes(self, x: Node, first: int, second: int) -> Node:
        first, second = _axis(first, x.rank), _axis(second, x.rank)
        return self.transpose(x, [{first: second, second: first}.get(axis, axis) for axis in range(x.rank)])

    def move_axis(self, x: Node, source: int, destination: int) -> Node:
        order = list(range(x.rank))
        order.insert(_axis(destination, x.rank), order.pop(_axis(source, x.rank)))
        return self.transpose(x, order)

    def slice(self, x: Node, slices: Sequence[slice]) -> Node:
        """Python slices for the leading axes."""
        fits = len(slices) <= x.rank and all(item.step != 0 for item in slices)
        require(fits, "the slice does not fit the tensor")
        ranges = [
            range(size)[slices[axis]] if axis < len(slices) else range(size)
            for axis, size in enumerate(x.shape)
        ]
        if ranges == [range(size) for size in x.shape]:
            return x
        starts = tuple(taken.start if taken else 0 for taken in ranges)
        steps = tuple(taken.step if len(taken) > 1 else 1 for taken in ranges)
        return self.apply(ops.Slice(starts, steps, tuple(map(len, ranges))), x)

    def slice_axis(self, x: Node, axis: int, start: int | None, stop: int | None, step: int = 1) -> Node:
        return self.slice(x, [*[slice(None)] * _axis(axis, x.rank), slice(start, stop, step)])

    def concat(self, parts: Sequence[Node], axis: int) -> Node:
        require(bool(parts), "there is nothing to join")
        joined = self.apply(ops.Concat(_axis(axis, parts[0].rank)), *parts)
        kept = [part for part in parts if part.type.size]
        if len(kept) == 1:
            return kept[0]
        return self.concat(kept, axis) if 0 < len(kept) < len(parts) else joined

    def pad(self, x: Node, pads: Pads, fill: float = 0) -> Node:
        require(not isinstance(fill, int) or float(fill) == fill, f"the fill {fill} has over 53 bits")
        pairs = _pairs(pads)
        return x if pairs == ((0, 0),) * x.rank else self.apply(ops.Pad(pairs, float(fill)), x)

    def broadcast(self, x: Node, shape: Iterable[int]) -> Node:
        sizes = _ints(shape)
        return x if sizes == x.shape else self.apply(ops.Broadcast(sizes), x)

    def _node(self, operand: Operand, dtype: DType) -> Node:
        return operand if isinstance(operand, Node) else self.constant(operand, dtype)

    def _accumulate(self, op: ops.MatMul | ops.Conv, a: Node, b: Node, bias: Node | None) -> Node:
        extra = [self.cast(bias, op.accumulator)] if bias else []
        return self.cast(self.apply(op, a, b, *extra), a.dtype)


def _accumulator(dtype: DType) -> DType:
    if dtype.itemsize == 8:
        return dtype
    return DType.F32 if dtype.is_float else DType.I32


def _ints(values: Iterable[int]) -> Shape:
    return tuple(int(value) for value in values)


def _pairs(pads: Pads) -> tuple[tuple[int, int], ...]:
    return tuple((int(before), int(after)) for before, after in pads)


def _axis(axis: int, rank: int) -> int:
    require(-rank <= axis < rank, f"axis {axis} does not exist in a tensor of rank {rank}")
    return int(axis) % rank


def _axes(axes: Iterable[int], rank: int) -> Shape:
    found = sorted(_axis(axis, rank) for axis in axes)
    require(len(set(found)) == len(found), f"axes {found} repeat")
    return tuple(found)


def _window(size: Iterable[int], strides: Iterable[int], pads: Pads, dilations: Iterable[int]) -> Window:
    sizes = _ints(size)
    ones = (1,) * len(sizes)
    return Window(
        sizes, _ints(strides) or ones, _pairs(pads) or ((0, 0),) * len(sizes), _ints(dilations) or ones
    )
