"""Divides a reduction into stages, each over one run of axes that fits a tile."""

import math

from tilewright.counting import divisors
from tilewright.ir import DType, Graph, Node, ops
from tilewright.ir.ops import Fn, Reduction
from tilewright.passes.rewrite import Rewriter, rewrite, rule
from tilewright.targets.aie.families.common.blocks import LANES
from tilewright.targets.aie.families.common.rows import FLOATS
from tilewright.targets.aie.model.layer import CHANNEL_GRAIN

_TYPES = (*FLOATS, DType.I8, DType.U8, DType.I16, DType.U16, DType.I32, DType.BOOL)
COMBINE = {Reduction.SUM: "Sum", Reduction.MEAN: "Sum", Reduction.MAX: "Greatest", Reduction.MIN: "Least"}
_MOST_BYTES = 16 << 10
"""Of the values behind one vector of results. A longer reduction goes in two stages."""
_FULL_BYTES = 28 << 10
"""The same, when two such buffers just fit a tile."""
_HEAD_FACTOR = 32


def with_staged_reductions(graph: Graph, *, line_buffered: bool) -> Graph:
    @rule(ops.Reduce)
    def in_two_stages(b: Rewriter, node: Node, op: ops.Reduce) -> Node | None:
        return None if line_buffered and adds_up_rows(node) else _in_two_stages(b, node, op)

    wanted = any(isinstance(node.op, ops.Reduce) for node in graph.nodes)
    return rewrite(graph, [_one_run_of_axes, in_two_stages]) if wanted else graph


def adds_up_rows(node: Node) -> bool:
    """Whether it sums images of codes, a row of which fits a tile."""
    (x,) = node.inputs
    if node.op != ops.Reduce(Reduction.SUM, (1, 2)) or x.rank != 4 or x.dtype not in (DType.I8, DType.U8):
        return False
    return node.dtype is DType.I32 and max(x.shape[2], CHANNEL_GRAIN) * x.shape[3] <= _MOST_BYTES


def is_supported(node: Node, op: ops.Reduce) -> bool:
    return op.kind in COMBINE and node.inputs[0].dtype in _TYPES


def last_run(op: ops.Reduce, node: Node) -> tuple[int, ...]:
    """What one kernel can reduce: the last axis alone, or neighbouring axes before it."""
    axes = op.axes[:-1] if op.axes[-1] == node.rank - 1 and len(op.axes) > 1 else op.axes
    return tuple(axis for place, axis in enumerate(axes) if axes[-1] - axis == len(axes) - 1 - place)


@rule(ops.Reduce)
def _one_run_of_axes(b: Rewriter, node: Node, op: ops.Reduce) -> Node | None:
    run = last_run(op, node)
    if run == op.axes or not is_supported(node, op):
        return None
    return b.reduce(op.kind, b.reduce(op.kind, node.inputs[0], run), [a for a in op.axes if a not in run])


def _in_two_stages(b: Rewriter, node: Node, op: ops.Reduce) -> Node | None:
    (x,) = node.inputs
    first, last = op.axes[0], op.axes[-1]
    count, along_rows = x.type.size // max(node.type.size, 1), last == x.rank - 1
    most = _MOST_BYTES // x.dtype.itemsize // (1 if along_rows else LANES)
    if count <= most or not is_supported(node, op):
        return None
    if along_rows:
        parts = [size for size in divisors(count) if size <= most and size % CHANNEL_GRAIN == 0]
        outer = -2
    else:
        parts = [size for size in divisors(count) if 1 < size <= most]
        outer = first + 1
    if not parts:
        return _head_and_tail(b, node, op, count) if count * _MOST_BYTES > most * _FULL_BYTES else None
    inner = min(parts, key=lambda size: abs(math.log(size * size / count)))
    pieces = b.reshape(x, [*x.shape[:first], count // inner, inner, *x.shape[last + 1 :]])
    partial = b.reduce(op.kind, pieces, [outer])
    return b.reshape(b.reduce(op.kind, partial, [-1 if along_rows else first]), node.shape)


def _head_and_tail(b: Rewriter, node: Node, op: ops.Reduce, count: int) -> Node:
    """For a count with no useful factor, such as a prime: a head that has one, and the few values left."""
    (x,), axis = node.inputs, op.axes[0]
    line = b.reshape(x, [*x.shape[:axis], count, *x.shape[op.axes[-1] + 1 :]])
    cut = (count - 1) // _HEAD_FACTOR * _HEAD_FACTOR
    head, tail = (
        b.reduce(op.kind, b.slice_axis(line, axis, *ends), [axis]) for ends in ((0, cut), (cut, count))
    )
    if op.kind is Reduction.MEAN:
        head, tail = (
            b.mul(b.cast(mean, DType.F32), size / count) for mean, size in ((head, cut), (tail, count - cut))
        )
    both = (Fn.OR, Fn.AND) if node.dtype is DType.BOOL else (Fn.MAX, Fn.MIN)
    join = dict(zip((Reduction.MAX, Reduction.MIN), both, strict=True)).get(op.kind, Fn.ADD)
    return b.reshape(b.cast(b.map(join, head, tail), node.dtype, node.quant), node.shape)
