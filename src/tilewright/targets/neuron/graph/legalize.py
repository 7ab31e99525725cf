"""Rewrites every op into the few forms that have a kernel."""

import math
from dataclasses import replace

import numpy as np

from tilewright.ir import DType, Graph, Node, Op, ops
from tilewright.ir.ops import Fn, Reduction
from tilewright.passes.rewrite import Rewriter, Rule, expand, rewrite, rule
from tilewright.targets.neuron.geometry import BANK, FP8_TYPES, PARTITIONS, SHORTEST_RUN
from tilewright.targets.neuron.graph import decoding, extremes, interleaving, norms, pages, resizing, windows
from tilewright.targets.neuron.graph.state import with_updates_in_place

LONGEST_ROW = 4096
"""Of softmax, top-k and a gather within a row, whose kernels hold several copies of it."""
_PRODUCT_TYPES = (*FP8_TYPES, DType.BF16, DType.F16, DType.TF32, DType.F32)


def legalize(graph: Graph, keep_attention: bool, for_bands: bool, for_ranks: bool = False) -> Graph:
    """`for_bands` and `for_ranks` keep to ops that can still be cut into bands, or divided among ranks."""
    attention = Rule((ops.Attention,), lambda b, node, op: _attention(b, node, op, keep_attention))
    expansions = [] if for_bands else [expand(norms.Variance, resizing.Stretch)]
    undivided = [] if for_ranks else [pages.gather_pages, interleaving.multiply_interleaved]
    rules = [
        resizing.gather_is_stretch,
        *_FIRST_RULES,
        *undivided,
        *_RULES,
        *decoding.RULES,
        attention,
        *expansions,
        *norms.RULES,
        *windows.RULES,
    ]
    graph = rewrite(with_updates_in_place(graph), rules)
    if any(isinstance(node.op, norms.GroupNorm) for node in graph.nodes):
        first = [expand(norms.GroupNorm)] * for_ranks + [norms.group_norm_in_bands] * for_bands
        return rewrite(graph, [*first, norms.group_norm_is_scaling, *rules])
    return graph


def _without_empty_tensors(b: Rewriter, node: Node, op: Op) -> Node | None:
    """A tensor with no elements is a constant, and folds away."""

    def empty(like: Node) -> Node:
        return b.constant(np.zeros(like.shape), like.dtype, like.quant)

    if not node.inputs or isinstance(op, ops.LoopOp) or all(x.type.size for x in (node, *node.inputs)):
        return None
    if not node.type.size:
        return empty(node)
    if isinstance(op, ops.Concat):
        return b.concat(node.inputs, op.axis)
    return b.apply(op, *(x if x.type.size else empty(x) for x in node.inputs))


@rule(ops.MatMul, ops.Conv)
def plain_product(b: Rewriter, node: Node, op: Op) -> Node | None:
    """Operands of one float type, or BF16 with FP8 weights; an FP32 sum; the bias as an elementwise op."""
    assert isinstance(op, ops.MatMul | ops.Conv)
    x, weights, *bias = node.inputs
    if bias:
        return b.add(b.apply(op, x, weights), bias[0])
    native = x.dtype is weights.dtype and x.dtype in _PRODUCT_TYPES
    mixed = x.dtype is DType.BF16 and weights.dtype in FP8_TYPES
    if (native or mixed) and op.accumulator is DType.F32:
        return None
    narrow = all(operand.dtype.itemsize == 1 for operand in (x, weights))
    dtype = x.dtype if native else DType.BF16 if narrow else DType.F32
    product = b.apply(replace(op, accumulator=DType.F32), b.cast(x, dtype), b.cast(weights, dtype))
    return b.cast(product, node.dtype)


@rule(ops.Pad)
def pad_is_concat(b: Rewriter, node: Node, op: ops.Pad) -> Node:
    (x,) = node.inputs
    for axis, pair in reversed(list(enumerate(op.pads))):
        shapes = [(*x.shape[:axis], size, *x.shape[axis + 1 :]) for size in pair]
        fill = x.dtype.store(op.fill)
        before, after = (b.constant(np.broadcast_to(fill, shape), x.dtype, x.quant) for shape in shapes)
        x = b.concat([before, x, after], axis)
    return x


@rule(ops.Slice)
def reversal_is_gather(b: Rewriter, node: Node, op: ops.Slice) -> Node | None:
    """A DMA cannot step backwards across partitions, and is not documented to along a free axis."""
    axis = next((axis for axis, step in enumerate(op.steps) if step < 0), None)
    if axis is None:
        return None
    indices = op.starts[axis] + op.steps[axis] * np.arange(op.shape[axis])
    x = b.gather(node.inputs[0], b.constant(indices, DType.I32), axis)
    starts, steps = list(op.starts), list(op.steps)
    starts[axis], steps[axis] = 0, 1
    return b.apply(ops.Slice(tuple(starts), tuple(steps), op.shape), x)


@rule(ops.Gather)
def gather_before_widening(b: Rewriter, node: Node, op: ops.Gather) -> Node | None:
    """Only what is picked is converted, and not the whole table."""
    table, indices = node.inputs
    if (
        table.op != ops.Cast(DType.F32)
        or table.is_constant
        or table.inputs[0].dtype not in (DType.BF16, DType.F16)
    ):
        return None
    return b.cast(b.apply(op, table.inputs[0], indices), DType.F32)


@rule(ops.Gather)
def gather_matrices_by_rows(b: Rewriter, node: Node, op: ops.Gather) -> Node | None:
    """A gather gives each index one partition, so a few pages or experts would leave most of them idle."""
    table, indices = node.inputs
    if op.axis or table.rank < 3 or indices.type.size >= PARTITIONS or table.shape[-1] < SHORTEST_RUN:
        return None
    size, rows = table.shape[0], math.prod(table.shape[1:-1])
    if rows == 1 or (size + 1) * rows >= 1 << 24:
        return None
    # An index that is negative, or out of range, stays so.
    firsts = b.mul(
        b.clip(b.cast(b.reshape(indices, [-1, 1]), DType.I32, saturate=True), -size - 1, size), rows
    )
    places = b.reshape(b.add(firsts, b.constant(np.arange(rows), DType.I32)), [-1])
    return b.reshape(b.gather(b.reshape(table, [size * rows, -1]), places), node.shape)


@rule(ops.Gather)
def gather_rows(b: Rewriter, node: Node, op: ops.Gather) -> Node | None:
    table, indices = node.inputs
    if table.rank == 2 and op.axis == 0:
        return None
    size = table.shape[op.axis]
    if op.axis == table.rank - 1 and size <= LONGEST_ROW and table.type.size > size:
        spread = b.broadcast(b.reshape(indices, [-1]), (*table.shape[:-1], indices.type.size))
        return b.reshape(b.gather_elements(table, spread, -1), node.shape)
    front = b.move_axis(table, op.axis, 0)
    found = b.reshape(b.gather(b.reshape(front, [size, -1]), indices), (indices.type.size, *front.shape[1:]))
    return b.reshape(b.move_axis(found, 0, op.axis), node.shape)


@rule(ops.GatherElements)
def gather_from_long_rows(b: Rewriter, node: Node, op: ops.GatherElements) -> Node | None:
    x, indices = node.inputs
    size = x.shape[op.axis]
    if size <= 4 * LONGEST_ROW:
        return None
    indices = b.cast(indices, DType.I32)
    indices = b.map(Fn.WHERE, b.map(Fn.LESS, indices, 0), b.add(indices, size), indices)
    # With the axis outermost, an index that is out of range for its row is so for the whole table.
    rows = x.type.size // size
    starts = np.arange(rows).reshape([1 if axis == op.axis else n for axis, n in enumerate(x.shape)])
    indices = b.clip(indices, -size - 1, size)
    flat = b.add(
        b.mul(b.map(Fn.WHERE, b.map(Fn.LESS, indices, 0), size, indices), rows), b.constant(starts, DType.I32)
    )
    return b.gather(b.reshape(b.move_axis(x, op.axis, 0), [-1]), flat)


@rule(ops.TopK)
def top_k_of_long_rows(b: Rewriter, node: Node, op: ops.TopK) -> Node | None:
    """The best of each piece of the row, and then the best of those. NaN is the worst, so it pads."""
    x = b.move_axis(node.inputs[0], op.axis, -1)
    *outer, size = x.shape
    if size <= LONGEST_ROW or op.count > LONGEST_ROW // 4:
        return None
    piece = min(max(BANK, 4 * op.count), LONGEST_ROW)
    pieces = math.ceil(size / piece)
    padded = b.pad(b.cast(x, DType.F32), [(0, 0)] * len(outer) + [(0, pieces * piece - size)], math.nan)
    rows = b.reshape(padded, (*outer, pieces, piece))
    local = b.top_k(rows, op.count, largest=op.largest)
    values = b.reshape(b.gather_elements(rows, local, -1), (*outer, -1))
    places = b.reshape(b.add(local, b.constant(np.arange(pieces)[:, None] * piece, DType.I64)), (*outer, -1))
    best = b.gather_elements(places, b.top_k(values, op.count, largest=op.largest), -1)
    return b.move_axis(best, -1, op.axis)


@rule(ops.Softmax)
def expand_long_softmax(b: Rewriter, node: Node, op: ops.Softmax) -> Node | None:
    if node.shape[op.axis] <= LONGEST_ROW:
        return None
    return b.cast(op.expand(b, b.cast(node.inputs[0], DType.F32)), node.dtype)


def _attention(b: Rewriter, node: Node, op: ops.Attention, keep: bool) -> Node | None:
    q, k, v, *mask = node.inputs
    fits = q.dtype in (DType.BF16, DType.F16, DType.F32) and max(q.shape[-1], v.shape[-1]) <= BANK
    if keep and fits:
        return None
    scores = b.mul(b.apply(ops.MatMul(DType.F32), q, b.swap_axes(k, -1, -2)), op.scale)
    weights = b.softmax(b.add(scores, b.cast(mask[0], DType.F32)) if mask else scores)
    return b.cast(b.apply(ops.MatMul(DType.F32), b.cast(weights, v.dtype), v), node.dtype)


@rule(ops.Cast)
def narrow_early(b: Rewriter, node: Node, op: ops.Cast) -> Node | None:
    """Above a view or a max pool, a cast can join the kernel that makes its operand, and less is stored."""
    (x,) = node.inputs
    if (
        op.dtype.itemsize >= x.dtype.itemsize
        or not (op.dtype.is_float and x.dtype.is_float)
        or op.quant
        or x.quant
    ):
        return None
    picks = isinstance(x.op, ops.Pool) and x.op.kind is Reduction.MAX
    if not (picks or isinstance(x.op, ops.Reshape | ops.Transpose | ops.Slice | ops.Broadcast | ops.Concat)):
        return None
    if b.is_shared(x) or (isinstance(x.op, ops.Slice) and x.type.size * 4 < x.inputs[0].type.size):
        return None
    return b.apply(x.op, *(b.apply(op, operand) for operand in x.inputs))


@rule(ops.Cast)
def skip_round_trip(b: Rewriter, node: Node, op: ops.Cast) -> Node | None:
    (x,) = node.inputs
    widened = isinstance(x.op, ops.Cast) and x.dtype is DType.F32 and not x.op.saturate and not op.saturate
    return (
        x.inputs[0]
        if widened and node.dtype.is_float and node.dtype.itemsize < 4 and x.inputs[0].type == node.type
        else None
    )


@rule(ops.Reshape)
def join_reshapes(b: Rewriter, node: Node, op: ops.Reshape) -> Node | None:
    (x,) = node.inputs
    return b.reshape(x.inputs[0], op.shape) if isinstance(x.op, ops.Reshape) else None


_FIRST_RULES = (Rule((Op,), _without_empty_tensors), plain_product, gather_before_widening)
_RULES = (
    pad_is_concat,
    reversal_is_gather,
    gather_matrices_by_rows,
    gather_rows,
    gather_from_long_rows,
    extremes.exact_extreme,
    top_k_of_long_rows,
    expand_long_softmax,
    narrow_early,
    skip_round_trip,
    join_reshapes,
)
