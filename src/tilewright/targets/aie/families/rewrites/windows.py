"""Rewrites that leave the kernels fewer kinds of window to slide."""

import math
from dataclasses import replace

import numpy as np

from tilewright.ir import DType, Graph, Node, ops
from tilewright.ir.ops import Reduction
from tilewright.passes.rewrite import Rewriter, rewrite, rule
from tilewright.targets.aie.families.rewrites.large_windows import CONV_RULES, POOL_RULES

_SHORT_ROW = 4


@rule(ops.Pool)
def _sum_as_convolution(b: Rewriter, node: Node, op: ops.Pool) -> Node | None:
    """Depthwise, with weights of one. What scales the sums then joins the epilogue."""
    (x,) = node.inputs
    codes = x.dtype.is_integer and x.dtype.itemsize <= 2 and node.dtype is DType.I32
    if op.kind not in (Reduction.SUM, Reduction.MEAN) or not (codes or x.dtype in (DType.BF16, DType.F32)):
        return None
    channels = x.shape[-1]
    ones = b.constant(np.ones((*op.window.size, 1, channels)), DType.I8 if codes else x.dtype)
    total = b.apply(ops.Conv(DType.I32 if codes else DType.F32, op.window, channels), x, ones)
    if op.kind is Reduction.MEAN:
        counts = np.asarray(sum(met for _, met in op.window.taps(np.ones((1, *x.shape[1:-1], 1)), 0)))
        total = b.mul(total, b.constant(1 / (counts if np.ptp(counts) else counts.max()), DType.F32))
    return b.cast(total, node.dtype, node.quant)


@rule(ops.Conv)
def _spread_input(b: Rewriter, node: Node, op: ops.Conv) -> Node | None:
    """A transposed convolution's gaps become padding."""
    if not op.input_dilations:
        return None
    x, *rest = node.inputs
    for axis, step in enumerate(op.input_dilations, 1):
        if step > 1:
            shape, pads = x.shape, [(0, 0)] * (x.rank + 1)
            pads[axis + 1] = 0, step - 1
            x = b.pad(b.unsqueeze(x, [axis + 1]), pads, op.fill)
            x = b.reshape(x, [*shape[:axis], -1, *shape[axis + 1 :]])
            x = b.slice_axis(x, axis, 0, (shape[axis] - 1) * step + 1)
    return b.apply(replace(op, input_dilations=()), x, *rest)


@rule(ops.Conv)
def _patches_as_rows(b: Rewriter, node: Node, op: ops.Conv) -> Node | None:
    """Windows that neither overlap nor leave gaps are the rows of a matrix, as in a patch embedding."""
    (x, weights, *bias), window = node.inputs, op.window
    counts = node.shape[1:-1]
    tiled = all(
        count * size == extent and (stride == size or count == 1)
        for count, size, extent, stride in zip(
            counts, window.size, x.shape[1:-1], window.strides, strict=True
        )
    )
    if not tiled or op.groups > 1 or any(map(any, window.pads)) or window.reach != window.size:
        return None
    if math.prod(window.size) == 1 and counts[-1] >= _SHORT_ROW and x.rank <= 4:
        return None  # It links better with the windows around it as it is.
    if math.prod(window.size[:-1]) > 1:
        pairs = [n for pair in zip(counts, window.size, strict=True) for n in pair]
        x = b.reshape(x, [x.shape[0], *pairs[:-1], -1])
        x = b.transpose(x, [0, *range(1, x.rank, 2), *range(2, x.rank, 2)])
    rows, matrix = b.reshape(x, [*node.shape[:-1], -1]), b.reshape(weights, [-1, node.shape[-1]])
    return b.apply(ops.MatMul(op.accumulator), rows, matrix, *bias)


def with_plain_windows(graph: Graph) -> Graph:
    rules = (*POOL_RULES, _sum_as_convolution, _spread_input, _patches_as_rows, *CONV_RULES)
    wanted = any(isinstance(node.op, ops.Conv | ops.Pool) for node in graph.nodes)
    return rewrite(graph, rules) if wanted else graph
