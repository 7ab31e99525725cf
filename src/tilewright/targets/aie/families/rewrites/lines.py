"""Rewrites that suit line-buffered layers, which multiply planes of 8 channels."""

from dataclasses import replace
from itertools import product

import numpy as np

from tilewright.counting import ceil_div
from tilewright.ir import Array, DType, Graph, Node, ops
from tilewright.ir.ops import Window
from tilewright.ir.parameter import is_absent, values_of
from tilewright.passes.rewrite import Rewriter, rewrite, rule
from tilewright.targets.aie.model.layer import CHANNEL_GRAIN


@rule(ops.Conv)
def _stride_as_channels(b: Rewriter, node: Node, op: ops.Conv) -> Node | None:
    """An image's three channels leave most of a plane empty, so the pixels of one stride share it."""
    (x, weights, *bias), window = node.inputs, op.window
    stride, (before, _), size = window.strides[-1], window.pads[-1], window.size[-1]
    fits = stride * x.shape[-1] <= CHANNEL_GRAIN and x.shape[-2] % stride == 0 and 1 < stride < size
    if not fits or op.groups > 1 or op.input_dilations or window.dilations[-1] > 1 or not weights.is_constant:
        return None
    skipped = -before % stride
    taps = ceil_div(skipped + size, stride)
    pads = [(0, 0)] * weights.rank
    pads[-3] = skipped, taps * stride - skipped - size
    weights = b.reshape(b.pad(weights, pads, 0), [*window.size[:-1], taps, -1, node.shape[-1]])
    x, left = b.reshape(x, [*x.shape[:-2], -1, stride * x.shape[-1]]), ceil_div(before, stride)
    if (right := node.shape[-2] - 1 + taps - left - x.shape[-2]) < 0:
        return None
    sizes = (*window.size[:-1], taps), (*window.strides[:-1], 1), (*window.pads[:-1], (left, right))
    return b.apply(replace(op, window=Window(*sizes, window.dilations)), x, weights, *bias)


@rule(ops.integer.Requantize)
def _phases_as_channels(b: Rewriter, node: Node, op: ops.integer.Requantize) -> Node | None:
    """A transposed convolution is a plain one for each place between two input pixels, and then a shuffle."""
    offset, sums, multiplier, *others = node.inputs
    if (
        others
        or not isinstance(conv := sums.op, ops.Conv)
        or b.is_shared(sums)
        or not _is_upscaling(sums, conv)
    ):
        return None
    if any(each.type.size not in (1, node.shape[-1]) or each.rank > 1 for each in (offset, multiplier)):
        return None
    x, weights, *bias = sums.inputs
    window, values, gaps = _phases(conv, values_of(weights))
    phases = values.shape[-1] // node.shape[-1]
    total = np.tile(values_of(bias[0]) if bias else np.zeros(node.shape[-1], int), phases) + conv.fill * gaps
    operands = b.constant(values, weights.dtype), b.constant(total, DType.I32)
    made = b.apply(replace(conv, window=window, input_dilations=()), x, *operands)
    offset, multiplier = (b.concat([n] * phases, 0) if n.type.size > 1 else n for n in (offset, multiplier))
    codes = b.reshape(b.apply(op, offset, made, multiplier), [*x.shape[:-1], *conv.input_dilations, -1])
    return b.reshape(b.transpose(codes, [0, 1, 3, 2, 4, 5]), node.shape)


def _is_upscaling(sums: Node, op: ops.Conv) -> bool:
    x, *constants = sums.inputs
    if len(op.input_dilations) != 2 or op.groups > 1 or {*op.window.strides, *op.window.dilations} != {1}:
        return False
    is_whole = sums.shape[1:-1] == tuple(map(int.__mul__, x.shape[1:-1], op.input_dilations))
    is_known = all(each.is_constant and not is_absent(each) for each in constants)
    return is_whole and is_known and sums.dtype is DType.I32 and sums.shape[-1] % CHANNEL_GRAIN == 0


def _phases(op: ops.Conv, weights: Array) -> tuple[Window, Array, Array]:
    """The window and the weights over the pixels themselves, and the sum of the weights that meet gaps."""
    axes = list(zip(op.window.size, op.input_dilations, op.window.pads, strict=True))
    lows = [min(0, -(before // step)) for _, step, (before, _) in axes]
    highs = [max(0, (step + size - 2 - before) // step) for size, step, (before, _) in axes]
    sizes = tuple(high - low + 1 for low, high in zip(lows, highs, strict=True))
    found = np.zeros((*sizes, weights.shape[-2], *op.input_dilations, weights.shape[-1]), weights.dtype)
    gaps = np.zeros(found.shape[-3:], np.int64)
    for phase, tap in product(np.ndindex(*op.input_dilations), np.ndindex(*op.window.size)):
        places = [divmod(n + t - axis[2][0], axis[1]) for n, t, axis in zip(phase, tap, axes, strict=True)]
        if any(rest for _, rest in places):
            gaps[phase] += weights[tap].sum(0, dtype=np.int64)
        else:
            found[places[0][0] - lows[0], places[1][0] - lows[1], :, *phase] = weights[tap]
    pads = tuple((-low, high) for low, high in zip(lows, highs, strict=True))
    return Window(sizes, (1, 1), pads, (1, 1)), found.reshape(*found.shape[:3], -1), gaps.ravel()


def with_full_planes(graph: Graph) -> Graph:
    return rewrite(graph, (_stride_as_channels, _phases_as_channels))
