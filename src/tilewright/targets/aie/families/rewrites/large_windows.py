"""Rewrites for windows that no kernel slides: along three or more axes, or too large for a tile."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from tilewright.counting import ceil_div
from tilewright.ir import DType, Node, Op, ops
from tilewright.ir.ops import Fn, Reduction, Window
from tilewright.passes.rewrite import Rewriter, rule
from tilewright.targets.aie.model.layer import CHANNEL_GRAIN

_MOST_BYTES = 56 << 10
"""Of a tile's 64 KB, what is left beside the stack, the results and the small constants."""
_PART_BYTES = 24 << 10
"""The parts of a window are made smaller than must be, which leaves the search a choice."""
_LONGEST_RUN = 8
"""The most results in one vector."""
_JOINS = {Reduction.MAX: Fn.MAX, Reduction.MIN: Fn.MIN}


def _least_bytes(node: Node, window: Window) -> int:
    """The weights of 8 x 8 channels, and a run of windows in two buffers and a frame."""
    x, *weights = node.inputs[:2]
    pixels = math.prod(window.reach[:-1]) * ((_LONGEST_RUN - 1) * window.strides[-1] + window.reach[-1])
    held = sum(math.prod(window.size) * CHANNEL_GRAIN**2 * each.dtype.itemsize for each in weights)
    return held + 3 * pixels * CHANNEL_GRAIN * x.dtype.itemsize


def _is_too_large(node: Node, window: Window) -> bool:
    return len(window.size) <= 2 and _least_bytes(node, window) > _MOST_BYTES


def _with_axis(window: Window, axis: int, size: int, stride: int = 1, dilation: int = 1) -> Window:
    """The window with other settings, and no padding, along one axis."""
    axes = list(zip(window.size, window.strides, window.pads, window.dilations, strict=True))
    axes[axis] = size, stride, (0, 0), dilation
    return Window(*zip(*axes, strict=True))


def _axes(window: Window, axes: slice) -> Window:
    return Window(window.size[axes], window.strides[axes], window.pads[axes], window.dilations[axes])


def _extended(b: Rewriter, x: Node, axis: int, before: int, length: int, fill: float) -> Node:
    """`length` places along an axis, starting `before` places ahead of its first."""
    pads = [(0, 0)] * x.rank
    pads[axis] = before, max(0, length - before - x.shape[axis])
    return b.slice_axis(b.pad(x, pads, fill), axis, 0, length)


def _first_taps(size: int, taps: int) -> list[int]:
    return [min(tap, size - taps) for tap in range(0, size, taps)]


def _parts(
    b: Rewriter, node: Node, window: Window, axis: int, taps: int, fill: float
) -> tuple[list[Node], Window]:
    """What each `taps` taps along an axis slide over, and their window. The last part may overlap."""
    size, stride, dilation = window.size[axis], window.strides[axis], window.dilations[axis]
    length = (node.shape[axis + 1] - 1) * stride + (taps - 1) * dilation + 1
    starts = [first * dilation for first in _first_taps(size, taps)]
    x = _extended(b, node.inputs[0], axis + 1, window.pads[axis][0], starts[-1] + length, fill)
    step = stride if taps == 1 else 1
    slices = [b.slice_axis(x, axis + 1, start, start + length, step) for start in starts]
    return slices, _with_axis(window, axis, taps, stride // step, dilation if taps > 1 else 1)


def _shorter(node: Node, window: Window) -> tuple[int, int] | None:
    """The axis along which to cut a window that is too large, and the taps of each part."""
    axis = int(np.argmax(window.reach))
    size, stride, dilation = window.size[axis], window.strides[axis], window.dilations[axis]
    for count in range(2, size + 1):
        taps = ceil_div(size, count)
        if taps == 1 or _least_bytes(node, _with_axis(window, axis, taps, stride, dilation)) <= _PART_BYTES:
            return axis, taps
    return None


def _in_parts(b: Rewriter, node: Node, op: ops.Conv, axis: int, taps: int) -> Node:
    """The parts become channels, which a cascade sums. Groups have no cascade, so there layers add them,
    unless the sums have 64 bits and cannot leave their tile."""
    weights, *bias = node.inputs[1:]
    slices, window = _parts(b, node, op.window, axis, taps, op.fill)
    # Where the last part overlaps the one before it, its weights are zero.
    shares = [
        _extended(b, b.slice_axis(weights, axis, n * taps, None), axis, n * taps - first, taps, 0)
        for n, first in enumerate(_first_taps(op.window.size[axis], taps))
    ]
    if op.groups == 1:
        slices, shares = [b.concat(slices, -1)], [b.concat(shares, -2)]
    elif node.dtype is DType.I64:
        pixels = slices[0].shape[:-1]
        joined = b.concat([b.reshape(x, [*pixels, op.groups, -1]) for x in slices], -1)
        slices, shares = [b.reshape(joined, [*pixels, -1])], [b.concat(shares, -2)]
    if len(window.size) > 2:
        slices = [b.reshape(x, [-1, *x.shape[2:]]) for x in slices]
        shares, window = [b.squeeze(share, [0]) for share in shares], _axes(window, slice(1, None))
    sums = [
        b.apply(replace(op, window=window), x, share, *([] if n else bias))
        for n, (x, share) in enumerate(zip(slices, shares, strict=True))
    ]
    return b.reshape(reduce(b.add, sums), node.shape)


@rule(ops.Conv)
def _depth_as_batch(b: Rewriter, node: Node, op: ops.Conv) -> Node | None:
    """Each tap along the first axis meets a stack of images."""
    return _in_parts(b, node, op, 0, 1) if len(op.window.size) > 2 else None


@rule(ops.Conv)
def _long_hops_as_rows(b: Rewriter, node: Node, op: ops.Conv) -> Node | None:
    """What lies between two windows' starts becomes the channels of one pixel, or with groups, one row."""
    (x, weights, *bias), window = node.inputs, op.window
    hop, last = window.strides[-1], len(window.size) - 1
    if not _is_too_large(node, window) or hop < _LONGEST_RUN or window.dilations[-1] > 1:
        return None
    if op.groups > 1 and last:
        return None
    taps = ceil_div(window.size[-1], hop)
    x = _extended(b, x, last + 1, window.pads[-1][0], (node.shape[-2] - 1 + taps) * hop, op.fill)
    weights = _extended(b, weights, last, 0, taps * hop, 0)
    if op.groups == 1:
        x = b.reshape(x, [*x.shape[:-2], -1, hop * x.shape[-1]])
        weights = b.reshape(weights, [*window.size[:-1], taps, -1, node.shape[-1]])
        return b.apply(replace(op, window=_with_axis(window, last, taps)), x, weights, *bias)
    x = b.reshape(x, [x.shape[0], -1, hop, x.shape[-1]])
    weights = b.reshape(weights, [taps, hop, *weights.shape[1:]])
    rows = Window((taps, hop), (1, 1), ((0, 0),) * 2, (1, 1))
    return b.reshape(b.apply(replace(op, window=rows), x, weights, *bias), node.shape)


@rule(ops.Conv)
def _long_window_in_parts(b: Rewriter, node: Node, op: ops.Conv) -> Node | None:
    gains = op.groups == 1 or node.dtype is not DType.I64
    cut = _shorter(node, op.window) if gains and _is_too_large(node, op.window) else None
    return _in_parts(b, node, op, *cut) if cut else None


@rule(ops.Pool)
def _long_blocks_as_reduction(b: Rewriter, node: Node, op: ops.Pool) -> Node | None:
    """Windows that lie end to end are the rows of a reduction."""
    (x,), window = node.inputs, op.window
    abuts = window.size == window.strides == window.reach and not any(map(any, window.pads))
    if not abuts or not _is_too_large(node, window):
        return None
    blocks = list(zip(node.shape[1:-1], window.size, strict=True))
    x = b.slice(x, [slice(None), *(slice(count * size) for count, size in blocks)])
    x = b.reshape(x, [x.shape[0], *(n for block in blocks for n in block), x.shape[-1]])
    return b.reduce(op.kind, x, range(2, x.rank - 1, 2), keep=False)


@rule(ops.Pool)
def _extremes_of_long_hops(b: Rewriter, node: Node, op: ops.Pool) -> Node | None:
    """A reduction finds the extreme of each hop. Whole hops from a window's two ends cover all of it."""
    window, last = op.window, len(op.window.size) - 1
    size, hop = window.size[-1], window.strides[-1]
    is_long = _is_too_large(node, window) and hop >= _LONGEST_RUN and window.dilations[-1] == 1
    if op.kind not in _JOINS or not is_long:
        return None
    hops, rest = divmod(max(size, hop), hop)
    length = (node.shape[-2] - 1 + hops) * hop
    x = _extended(b, node.inputs[0], last + 1, window.pads[-1][0], length + rest, _neutral(node, op))
    found = []
    for start in sorted({0, rest}):
        rows = b.reshape(b.slice_axis(x, -2, start, start + length), [*x.shape[:-2], -1, hop, x.shape[-1]])
        extremes = b.reduce(op.kind, b.slice_axis(rows, -2, 0, size), [-2], keep=False)
        found.append(b.apply(ops.Pool(op.kind, _with_axis(window, last, hops)), extremes))
    return _extreme_of(b, found, node, op)


def _extreme_of(b: Rewriter, parts: Iterable[Node], node: Node, op: ops.Pool) -> Node:
    """An elementwise op gives plain integers, so codes get their scale back."""
    return b.cast(reduce(partial(b.map, _JOINS[op.kind]), parts), node.dtype, node.quant)


def _neutral(node: Node, op: ops.Pool) -> float:
    return float(node.dtype.bounds[op.kind is Reduction.MIN])


@rule(ops.Pool)
def _extremes_in_steps(b: Rewriter, node: Node, op: ops.Pool) -> Node | None:
    """A maximum may be taken an axis at a time, or over parts of the window in any order."""
    (x,), window = node.inputs, op.window
    if op.kind not in _JOINS:
        return None
    if len(window.size) > 2:
        images = b.apply(ops.Pool(op.kind, _axes(window, slice(1, None))), b.reshape(x, [-1, *x.shape[2:]]))
        stack = b.reshape(images, [*x.shape[:2], -1, x.shape[-1]])
        down = _with_axis(_axes(window, slice(2)), 1, 1)
        return b.reshape(b.apply(ops.Pool(op.kind, down), stack), node.shape)
    cut = _shorter(node, window) if _is_too_large(node, window) else None
    if cut is None:
        return None
    slices, part = _parts(b, node, window, *cut, _neutral(node, op))
    found = (b.apply(ops.Pool(op.kind, part), each) for each in slices)
    return _extreme_of(b, found, node, op)


@rule(ops.Elementwise, ops.Cast, ops.integer.Requantize)
def _finish_before_reshaping(b: Rewriter, node: Node, op: Op) -> Node | None:
    """What follows the sums of a convolution can then join its kernel."""
    variables = [x for x in node.inputs if not x.is_constant]
    if len(variables) != 1 or not isinstance((reshaped := variables[0]).op, ops.Reshape):
        return None
    (sums,), constants = reshaped.inputs, [x for x in node.inputs if x is not reshaped]
    by_channel = sums.shape[-1:] == node.shape[-1:] and all(math.prod(x.shape[:-1]) == 1 for x in constants)
    per_tensor = node.quant is None or node.quant.axis is None
    if not (by_channel and per_tensor and _is_unfinished(sums)) or b.is_shared(reshaped):
        return None
    operands = (sums if x is reshaped else b.reshape(x, x.shape[-1:]) for x in node.inputs)
    return b.reshape(b.apply(op, *operands), node.shape)


def _is_unfinished(node: Node) -> bool:
    """Whether the node is a convolution's sums, or those after some steps in their own or a float type."""
    if isinstance(node.op, ops.Elementwise | ops.Cast) and (node.dtype.is_float or node.dtype is DType.I32):
        return _is_unfinished(next(x for x in node.inputs if not x.is_constant))
    return isinstance(node.op, ops.Conv)


POOL_RULES = (_long_blocks_as_reduction, _extremes_of_long_hops, _extremes_in_steps)
CONV_RULES = (_depth_as_batch, _long_hops_as_rows, _long_window_in_parts, _finish_before_reshaping)
