"""One token's attention to a cache, and the cache's update.

The places of the cache lie across the partitions, so that even one query fills them, and the weights need no
transpose before the second product. The token's own key and value come from SBUF, so reading the cache waits
for nothing that the layer computes.
"""

import math
from dataclasses import replace

from tilewright.ir import DType, ops
from tilewright.targets.neuron.geometry import BANK, MOST_FREE_AXES, PARTITIONS
from tilewright.targets.neuron.graph.decoding import BlockedAttention
from tilewright.targets.neuron.schedule import terms
from tilewright.targets.neuron.schedule.terms import Stored
from tilewright.targets.neuron.writer.arithmetic import Arithmetic, Pending, Stage, Value
from tilewright.targets.neuron.writer.code import Iteration, Span
from tilewright.targets.neuron.writer.frames import (
    UNIT,
    AxisRange,
    Frame,
    axis_dim,
    coalesce,
    even_step,
    longest,
    sweep,
)
from tilewright.targets.neuron.writer.kernel import TILE_ELEMENTS, KernelBuilder
from tilewright.targets.neuron.writer.tiles import Cut, Tile

_MOST_SCORES = 8192
"""Of each partition. Their three copies then take 80 KB."""


def cached_attention(k: KernelBuilder) -> str:
    batch, heads, group, depth = k.step.shape
    places, op = k.step.node.inputs[3].shape[-1], k.step.node.op
    assert isinstance(op, BlockedAttention)
    cache = k.step.node.inputs[3].type
    splits = k.splits(batch * heads * group * places * PARTITIONS) or k.shares_reading(2 * cache.nbytes)
    by_rows = splits and batch > 1 and (batch % 2 == 0 or heads == 1)
    by_heads = splits and not by_rows and heads > 1
    most = min(PARTITIONS, BANK // op.tiles, _MOST_SCORES * PARTITIONS // places) // group
    sums = (
        k.code.tile("results", DType.F32, depth, [batch, heads, group])
        if k.step.mirrored and (by_rows or by_heads)
        else None
    )
    if sums:
        k.code.op("memset", dst=sums, value=0.0)
    with k.code.scope():
        row = k.code.loop("row", batch, split=by_rows)
        some = k.code.loop("heads", heads, even_step(heads, most, halves=by_heads), split=by_heads)
        m, result = _Attention(k, op, AxisRange((0,), row), some).write()
        if sums:
            m.write(result, sums.part(row.start, Cut(some.start, some.size)))
        else:
            k.finish(m.frame, result)
    if sums:
        k.add_other_core(sums)
        across, *others = (axis_dim(k.step.shape, axis).over() for axis in (3, 0, 1, 2))
        k.finish(Frame(across, tuple(others)), sums)
    return f"{heads * group} heads on a cache of {places} places, in blocks of {op.tiles * PARTITIONS}"


class _Attention:
    """For some heads of one row."""

    def __init__(self, k: KernelBuilder, op: BlockedAttention, row: AxisRange, heads: Iteration) -> None:
        self._k, self._code, self._op, self._row, self._heads = k, k.code, op, row, heads
        _, _, self._group, self._depth = k.step.shape
        keys = k.step.node.inputs[3]
        self._dtype, self._tiles = keys.dtype, keys.shape[-1] // PARTITIONS
        self._features = AxisRange((3,), Span.whole(self._depth))
        self._queries = (AxisRange((1,), heads), AxisRange((2,), Span.whole(self._group)))

    def write(self) -> tuple[Arithmetic, Value]:
        k, code, tiles = self._k, self._code, self._tiles
        scores = self._scores()
        m = k.on(Frame(AxisRange((), Span.whole(PARTITIONS)), self._queries))
        top = self._across_partitions(m.reduce("maximum", scores))
        shifted = code.tile("shifted", DType.F32, PARTITIONS, scores.sizes)
        code.op("tensor_tensor", dst=shifted, data1=scores, data2=top.spread(tiles + 1), op="nl.subtract")
        weights = code.tile("weights", self._dtype, PARTITIONS, scores.sizes)
        code.op("activation", dst=weights, op="nl.exp", data=shifted)
        sums = m.reduce("add", weights.part(None, None, Cut(0, tiles)))
        own = weights.part(None, None, tiles, partitions=self._depth)
        mixed = self._mix(weights, own)

        m = k.on(Frame(self._features, self._queries, (self._row,)))
        ones = code.tile("ones", DType.F32, PARTITIONS, [self._depth])
        total = code.tile("total", DType.F32, self._depth, m.frame.sizes, psum=True)
        code.op("memset", dst=ones, value=1.0)
        code.op("nc_matmul", dst=total.flattened(), stationary=ones, moving=sums.flattened())
        return m, m.multiply(mixed, m.reciprocal(m.add(Pending(total), own)))

    def _scores(self) -> Tile:
        """[128, heads, group, tiles + 1]. Each partition's last is the token's score for itself."""
        k, code, op, heads = self._k, self._code, self._op, self._heads
        q, key, _, keys, _, mask, _ = k.step.operands
        frame = Frame(self._features, self._queries, (self._row,))
        queries = k.on(frame).dense(k.value(q, frame, for_matmul=True), self._dtype)
        frame = replace(frame, free=self._queries[:1])
        own_keys = k.on(frame).dense(k.value(key, frame, for_matmul=True), self._dtype)
        scores = code.tile("scores", DType.F32, PARTITIONS, [heads.size, self._group, self._tiles + 1])
        size = op.tiles * PARTITIONS
        with code.scope():
            block = code.loop("block", self._tiles // op.tiles)
            places = Span(block.start * size, size, size, Span.whole(self._tiles * PARTITIONS).cover)
            walks = (self._queries[0], AxisRange((3,), places))
            cached = self._fetch(
                keys, Frame(AxisRange((2,), Span.whole(self._depth)), walks, (self._row,)), block
            )
            found = code.tile("found", DType.F32, PARTITIONS, [op.tiles, heads.size, self._group], psum=True)
            with code.scope():
                head, tile = code.loop("head", heads).index, code.loop("tile", op.tiles).index
                stationary = cached.part(head, Cut(tile, PARTITIONS, op.tiles))
                code.op(
                    "nc_matmul", dst=found.part(tile, head), stationary=stationary, moving=queries.part(head)
                )
            walks3 = (AxisRange((5,), Span.whole(op.tiles)), *self._queries)
            m = k.on(
                Frame(AxisRange((4,), Span.whole(PARTITIONS)), walks3, (self._row, AxisRange((3,), block)))
            )
            added = k.value(
                terms.broadcast(mask, (*k.step.shape[:3], *k.step.node.inputs[5].shape[3:])), m.frame
            )
            part = scores.part(None, None, Cut(block.start * op.tiles, op.tiles))
            m.write(m.add(m.multiply(Pending(found), op.scale), added), part.permuted(2, 0, 1))
        own = code.tile("own", DType.F32, PARTITIONS, [heads.size, self._group], psum=True)
        with code.scope():
            head = code.loop("head", heads).index
            stationary = own_keys.part(head).repeated([PARTITIONS])
            code.op("nc_matmul", dst=own.part(head), stationary=stationary, moving=queries.part(head))
        code.op(
            "activation", dst=scores.part(None, None, self._tiles), op="nl.copy", data=own, scale=op.scale
        )
        return scores

    def _across_partitions(self, tops: Tile) -> Tile:
        """The greatest of all partitions, in each of them."""
        code, count = (
            self._code,
            self._code.bound(self._heads.size * self._group, self._heads.most * self._group),
        )
        flat = tops.flattened()
        assert flat is not None
        top = code.tile("top", DType.F32, count, [])
        code.op("tensor_reduce", dst=top, op="nl.maximum", data=self._k.memory.transpose(flat), axis=1)
        everywhere = code.tile("everywhere", DType.F32, PARTITIONS, tops.sizes, psum=True)
        self._k.memory.transpose(top.repeated([PARTITIONS]), everywhere.flattened())
        return everywhere

    def _mix(self, weights: Tile, own: Tile) -> Tile:
        """The weighted values, [features, heads, group]."""
        k, code, op = self._k, self._code, self._op
        frame = Frame(self._features, self._queries[:1], (self._row,))
        own_values = k.on(frame).dense(k.value(k.step.operands[2], frame, for_matmul=True), DType.F32)
        mixed = code.tile("mixed", DType.F32, self._depth, own.sizes)
        with code.scope():
            head = code.loop("head", self._heads)
            product = code.tile("product", DType.F32, self._depth, [self._group], psum=True)
            with code.scope():
                block = code.loop("block", self._tiles // op.tiles)
                # A partition takes neighbouring places, which makes the transfer's pieces long.
                walks = (AxisRange((2,), Span.whole(op.tiles)), self._features)
                fixed = (self._row, AxisRange((1,), head), AxisRange((2,), block, op.tiles * PARTITIONS))
                frame = Frame(AxisRange((2,), Span.whole(PARTITIONS), op.tiles), walks, fixed)
                cached, tile = (
                    self._fetch(k.step.operands[4], frame, block),
                    code.loop("tile", op.tiles).index,
                )
                moving = weights.part(head.index, None, block.start * op.tiles + tile)
                code.op("nc_matmul", dst=product, stationary=cached.part(tile), moving=moving)
            dst, weight, value = (each.part(head.index) for each in (mixed, own, own_values))
            k.on(frame).write(Pending(weight, (Stage("multiply", value),), Stage("add", product)), dst)
        return mixed

    def _fetch(self, cache: terms.Term, frame: Frame, block: Iteration) -> Tile:
        """An empty block is not read, and counts as zeros."""
        k = self._k
        assert isinstance(cache, Stored)
        if self._tiles > self._op.tiles:
            at = Frame(UNIT.over(), (), (self._row, AxisRange((3,), block)))
            skip = k.on(at).hold(k.value(k.step.operands[6], at), DType.I32)
            k.memory.index_by(cache.view.buffer, skip, cache.view.buffer.columns, at, may_skip=True)
        return k.memory.load(cache, frame, for_matmul=True)


def update_slice(k: KernelBuilder) -> str:
    """The step's one result is the update, and its view is the part of the state at start 0."""
    step, op = k.step, k.step.node.op
    assert isinstance(op, ops.UpdateSlice)
    (starts,), ((_, view),) = step.operands, step.results
    shape, stride = step.node.shape, math.prod(step.node.shape[op.axis + 1 :])
    rows, columns = (
        coalesce((axis for axis in axes if axis), step.shape, step.epilogue)
        for axes in (step.layout.rows, step.layout.columns)
    )
    partition = longest(rows)
    with k.code.scope():
        at = Frame(UNIT.over(), (), (AxisRange((0,), k.code.loop("row", shape[0])),))
        m = k.on(at)
        start = m.hold(k.value(starts, at), DType.F32)
        # The DMA refuses only what lies beyond the whole tensor, so a start out of range is sent there.
        is_outside = m.binary("not_equal", m.clip(start, 0, shape[op.axis] - step.shape[op.axis]), start)
        beyond = 2 * math.prod(shape) // stride
        index = m.hold(
            m.add(m.multiply(is_outside, beyond), m.hold(m.binary("maximum", start, 0))), DType.I32
        )
        k.memory.index_by(view.buffer, index, stride, at)
        others = [dim for dim in rows if dim is not partition] + columns
        k.finish(sweep(k.code, partition, others, TILE_ELEMENTS, MOST_FREE_AXES - 1).at(*at.fixed))
    return f"{list(step.shape)} into {list(shape)}, at a place along axis {op.axis} that the data gives"
