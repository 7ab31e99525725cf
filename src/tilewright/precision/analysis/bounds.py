"""Bounds on activations that hold for every input, because a normalization comes before them.

They are constants computed from the weights, so FP8 can be scaled by them with no pass over the data. Each is
at most a few hundred times a typical value, which leaves that value well inside FP8's normal range.
"""

import math
from functools import reduce
from typing import NamedTuple

from tilewright.ir import Builder, DType, Graph, Node, Shape, loops, ops
from tilewright.ir.ops import Fn, Reduction
from tilewright.ir.ops.loops import Flow

_LONGEST_ROW = 1 << 16
"""One element of a normalized row can be as large as the root of its length."""
_SHRINKING = (Fn.GELU, Fn.GELU_TANH, Fn.SILU)


class _Bound(NamedTuple):
    peaks: Node
    """Of the value's rank, and broadcasts to it."""
    is_joint: bool = False
    """Whether each row along the last axis, divided by these, also has a length of at most 1."""


class Bounds:
    def __init__(self, graph: Graph) -> None:
        self._handed = loops.sources(graph)
        self._known: dict[Node, _Bound | None] = {}

    def by_channel(self, node: Node) -> Node | None:
        """For each index of the last axis, a magnitude that the value never exceeds."""
        if (bound := self._of(node)) is None:
            return None
        b = Builder(node.layer)
        return b.broadcast(b.reshape(_by_channel(b, bound.peaks), [-1]), node.shape[-1:])

    def _of(self, node: Node) -> _Bound | None:
        if node not in self._known:
            # A carried value that comes back unnormalized has no bound.
            self._known[node] = None
            if node.inputs and node.rank and node.type.size and node.dtype.is_float and not node.quant:
                self._known[node] = self._derived(Builder(node.layer), node)
        return self._known[node]

    def _derived(self, b: Builder, node: Node) -> _Bound | None:
        match node.op:
            case ops.Normalize(axes):
                return _of_norm(b, node, axes)
            case ops.Argument() | ops.Result() if node.op.slot.flow is Flow.CARRIED:
                return _of_any(b, [self._of(source) for source in self._handed[node]])
            case ops.Elementwise(fn) if sum(not x.is_constant for x in node.inputs) == 1:
                x, *constants = sorted(node.inputs, key=lambda x: x.is_constant)
                own = self._of(x) if x.shape == node.shape else None
                return own and _of_function(b, fn, own, constants)
            case ops.Attention():
                # Each result is a weighted mean of the values.
                own = self._of(node.inputs[2]) if node.inputs[2].rank == node.rank else None
                return own and _Bound(b.reduce(Reduction.MAX, own.peaks, [-2]))
            case ops.MatMul():
                own = self._of(node.inputs[0])
                return own and _of_product(b, own, *node.inputs[1:])
            case ops.Cast() if node.dtype.itemsize > 1:
                return self._of(node.inputs[0])
            case ops.Reshape() | ops.Transpose() | ops.Slice() | ops.Broadcast():
                own = self._of(node.inputs[0])
                return own and _of_view(b, node, own)
        return None


def _magnitude(b: Builder, constant: Node, rank: int) -> Node:
    shape = (1,) * (rank - constant.rank) + constant.shape
    return b.map(Fn.ABS, b.reshape(b.cast(constant, DType.F32), shape))


def _by_channel(b: Builder, peaks: Node) -> Node:
    axes = [axis for axis, size in enumerate(peaks.shape[:-1]) if size > 1]
    return b.reduce(Reduction.MAX, peaks, axes) if axes else peaks


def _of_norm(b: Builder, node: Node, axes: Shape) -> _Bound | None:
    _, gain, bias = node.inputs
    count = math.prod(node.shape[axis] for axis in axes)
    if count > _LONGEST_ROW or not (gain.is_constant and bias.is_constant):
        return None
    peaks = _magnitude(b, gain, node.rank)
    if bias.scalar != 0:
        peaks = b.mul(b.map(Fn.MAX, peaks, _magnitude(b, bias, node.rank)), 2)
    return _Bound(b.mul(peaks, math.sqrt(count)), axes == (node.rank - 1,))


def _of_any(b: Builder, bounds: list[_Bound | None]) -> _Bound | None:
    """Over these, and over the iterations of the loop that they are in."""
    known = [bound for bound in bounds if bound]
    if len(known) < len(bounds):
        return None
    each = []
    for peaks, _ in known:
        loop = peaks.op.varies_with()
        each += [peaks.at(iteration) for iteration in range(loop.count if loop else 1)]
    return _Bound(reduce(lambda x, y: b.map(Fn.MAX, x, y), each), all(bound.is_joint for bound in known))


def _of_function(b: Builder, fn: Fn, own: _Bound, constants: list[Node]) -> _Bound | None:
    if fn in _SHRINKING or (fn is Fn.MAX and constants[0].scalar == 0):
        return own
    if fn not in (Fn.MUL, Fn.ADD):
        return None
    other = _by_channel(b, _magnitude(b, constants[0], own.peaks.rank))
    return _Bound(b.map(fn, own.peaks, other), own.is_joint and fn is Fn.MUL)


def _of_product(b: Builder, own: _Bound, weights: Node, *bias: Node) -> _Bound | None:
    """By the Cauchy-Schwarz inequality. Without a joint bound, the sum of magnitudes is too loose to use."""
    if not (own.is_joint and weights.rank == 2 and all(x.is_constant for x in (weights, *bias))):
        return None
    rank, stretch = own.peaks.rank, b.reshape(_by_channel(b, own.peaks), [-1, 1])
    squares = b.map(Fn.POW, b.mul(b.cast(weights, DType.F32), stretch), 2)
    peaks = _magnitude(b, b.map(Fn.SQRT, b.reduce(Reduction.SUM, squares, [0], keep=False)), rank)
    return _Bound(b.add(peaks, _magnitude(b, bias[0], rank)) if bias else peaks)


def _of_view(b: Builder, node: Node, own: _Bound) -> _Bound | None:
    op, source, peaks = node.op, node.inputs[0].shape, own.peaks
    if isinstance(op, ops.Transpose):
        return _Bound(b.transpose(peaks, op.order), own.is_joint and op.order[-1] == node.rank - 1)
    is_joint = own.is_joint and node.shape[-1] == source[-1]
    if isinstance(op, ops.Broadcast):
        return _Bound(_magnitude(b, peaks, node.rank), is_joint)
    if isinstance(op, ops.Slice):
        cuts = zip(op.starts, op.steps, op.shape, peaks.shape, strict=True)
        starts, steps, shape = zip(*(cut[:3] if cut[3] > 1 else (0, 1, 1) for cut in cuts), strict=True)
        return _Bound(b.apply(ops.Slice(starts, steps, shape), peaks), is_joint)
    reshaped = _reshaped(b, peaks, source, node.shape)
    return _Bound(reshaped, is_joint) if reshaped else None


def _reshaped(b: Builder, peaks: Node, source: Shape, shape: Shape) -> Node | None:
    """None unless the axes along which they vary become whole axes."""
    varying = [axis for axis, size in enumerate(peaks.shape) if size > 1]
    if not varying:
        return b.reshape(peaks, [1] * len(shape))
    first, stop = varying[0], varying[-1] + 1
    before = [math.prod(shape[:axis]) for axis in range(len(shape) + 1)]
    edges = math.prod(source[:first]), math.prod(source[:stop])
    if not set(before).issuperset(edges):
        return None
    start, end = map(before.index, edges)
    whole = b.broadcast(peaks, (*peaks.shape[:first], *source[first:stop], *peaks.shape[stop:]))
    return b.reshape(whole, [size if start <= axis < end else 1 for axis, size in enumerate(shape)])
