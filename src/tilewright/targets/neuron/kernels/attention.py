"""Attention whose scores never leave the chip. Long rows are met in blocks, with online softmax.

Narrow heads lie side by side across the partitions, as the projections leave them, and each multiplies in its
own rows of the array. A block's softmaxes all come before its second products, so that the engines overlap.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tilewright.counting import ceil_div
from tilewright.ir import DType, ops
from tilewright.targets.neuron.geometry import BANK, PARTITIONS
from tilewright.targets.neuron.schedule import terms
from tilewright.targets.neuron.schedule.terms import Stored, Term
from tilewright.targets.neuron.schedule.views import on_device
from tilewright.targets.neuron.writer.arithmetic import Arithmetic, Pending, Value
from tilewright.targets.neuron.writer.code import Iteration, Span
from tilewright.targets.neuron.writer.frames import UNIT, AxisRange, Dim, Frame, coalesce, even_step
from tilewright.targets.neuron.writer.integers import Int
from tilewright.targets.neuron.writer.kernel import KernelBuilder
from tilewright.targets.neuron.writer.tiles import Cut, Run, Tile

_KEY_BLOCK = 4 * BANK
"""Half of PSUM, so that one tile's scores are made while the last one's are used."""
_BLOCK_SCORES = 6144
"""For each partition: enough tiles to keep the engines busy, and little of SBUF."""
_ROW_TILES = (32, 64, 128)
"""The heights into which the Tensor engine's array divides."""


@dataclass(frozen=True)
class _Softmax:
    """For each query of a block, as [queries, groups, tiles, heads of a group, ...]."""

    shift: Tile
    """Minus the greatest score."""
    total: Tile
    values: Tile
    """The weights, or for the keys met so far the weighted sum, not yet divided by the total."""


def attention(k: KernelBuilder) -> str:
    return _Attention(k).write()


class _Attention:
    def __init__(self, k: KernelBuilder) -> None:
        step, op = k.step, k.step.node.op
        assert isinstance(op, ops.Attention)
        self._k, self._code, self._scale, self._dtype = k, k.code, op.scale, on_device(step.node.dtype)
        *batch, self._length, self._width = step.shape
        self._keys, self._depth = keys, depth = step.node.inputs[1].shape[-2:]
        shapes = [(self._length, depth), (keys, depth), (keys, self._width), (self._length, keys)]
        self._terms = [terms.broadcast(t, (*batch, *s)) for t, s in zip(step.operands, shapes, strict=False)]
        self._rows, self._columns = (len(batch),), (len(batch) + 1,)
        dims = coalesce(range(len(batch)), step.shape, [*terms.leaves(*self._terms), *step.epilogue])
        *self._outer, self._heads = dims or [UNIT]
        self._packed = self._lies_packed()
        self._members = PARTITIONS // depth if self._packed else 1
        """The heads of a group, which share a tile."""

    def _lies_packed(self) -> bool:
        """Whether each head's features follow the last one's, in every operand and result."""
        step, heads = self._k.step, self._heads
        if (
            self._depth != self._width
            or self._depth not in _ROW_TILES
            or heads.size * self._depth % PARTITIONS
        ):
            return False
        leaves = [*terms.leaves(*self._terms[:3]), *(Stored(view) for _, view in step.results)]
        return heads is not UNIT and len(coalesce((*heads.axes, *self._columns), step.shape, leaves)) == 1

    def write(self) -> str:
        k, code, heads, members = self._k, self._code, self._heads, self._members
        count, row = math.prod(k.step.shape[:-2]), min(self._keys, _KEY_BLOCK)
        splits, groups = k.splits(count * self._length * self._keys), Dim((), heads.size // members)
        halved = next((dim for dim in self._outer if splits and dim.halves_well), None)
        # The layers around divide their positions, so that this keeps the result on the core that needs it.
        by_queries = splits and not halved and self._length > PARTITIONS
        by_heads = splits and not halved and not by_queries and groups.size > 1
        tiles = min(max(_BLOCK_SCORES // (members * row), 1), BANK // PARTITIONS)
        block = even_step(self._length, tiles * PARTITIONS, by_queries)
        if not by_queries and block < self._length:
            block = ceil_div(block, PARTITIONS) * PARTITIONS
        self._tiles = ceil_div(block, PARTITIONS)
        most = _BLOCK_SCORES // (members * max(row, PARTITIONS) * self._tiles) if self._packed else 1
        most = min(most, groups.size // 2) if by_heads else most
        self._groups = max(n for n in range(1, max(most, 1) + 1) if groups.size % n == 0)
        self._height = min(block, PARTITIONS)
        with code.scope():
            self._fixed = tuple(d.over(code.loop("batch", d.size, split=d is halved)) for d in self._outer)
            self._block = code.loop("head", heads.size, self._groups * members, split=by_heads)
            if self._keys > _KEY_BLOCK:
                self._online(code.loop("q", self._length, block, split=by_queries))
            else:
                asked = Span.whole(self._keys)
                keys, values = self._features(self._terms[1], asked), self._values(asked)
                asking = code.loop("q", self._length, block, split=by_queries)
                own = self._softmaxes(self._features(self._terms[0], asking), keys, asking, asked, None)
                for group, tile in self._each_tile(asking):
                    product = self._weighed(own.values, values, asked, group, tile)
                    self._finish(Pending(product), own.total, group, tile)
        return f"{count} heads of {self._length} queries by {self._keys} keys, {row} keys at a time"

    def _online(self, asking: Span) -> None:
        code, queries = self._code, self._features(self._terms[0], asking)
        running = self._new_softmax("output", DType.F32, self._width)
        code.op("memset", dst=running.shift, value=float(DType.F32.bounds[1]))
        code.op("memset", dst=running.total, value=0.0)
        code.op("memset", dst=running.values, value=0.0)
        with code.scope():
            asked = code.loop("s", self._keys, _KEY_BLOCK)
            keys, values = self._features(self._terms[1], asked), self._values(asked)
            own = self._softmaxes(queries, keys, asking, asked, running.shift)
            for group, tile in self._each_tile(asking):
                product = self._weighed(own.values, values, asked, group, tile)
                for member in range(self._members):
                    m = self._k.on(self._frame(group, member, tile, Span.whole(self._width)))
                    parts = (own.shift, own.total, running.shift, running.total, running.values)
                    shift, sums, earlier, total, output = (_of(x, group, tile, member) for x in parts)
                    # What came before is scaled down by as much as the greatest score has risen.
                    fade = m.hold(m.function("exp", m.hold(m.subtract(shift, earlier))))
                    m.write(m.add(m.multiply(total, fade), sums), total)
                    m.write(m.add(m.multiply(output, fade), self._member(product, member)), output)
                    m.write(shift, earlier)
        for group, tile in self._each_tile(asking):
            output = _of(running.values, group, tile, None if self._members > 1 else 0)
            self._finish(output, running.total, group, tile)

    def _features(self, term: Term, positions: Span) -> Tile:
        """Queries or keys as [features, tiles, positions]. Packed, a tile is a group of heads."""
        along, block, depth = (AxisRange(self._rows, positions),), self._block, self._depth
        if self._packed:
            one, two = (range(cover.start * depth, cover.stop * depth) for cover in block.cover)
            span = Span(block.start * depth, block.most * depth, block.most * depth, (one, two))
            frame = Frame(AxisRange((*self._heads.axes, *self._columns), span), along, self._fixed)
        else:
            frame = Frame(AxisRange(self._columns, Span.whole(depth)), along, self._fixed)
            frame = frame.at(self._heads.over(block))
        return self._k.panel(term, frame, self._dtype)

    def _values(self, asked: Span) -> Tile:
        """As [keys, tiles, heads, features], without the heads if the block has one."""
        frame = self._of_heads(AxisRange(self._rows, asked), self._block, Span.whole(self._width))
        return self._k.panel(self._terms[2], frame, self._dtype)

    def _of_heads(self, partition: AxisRange, heads: Span, across: Span) -> Frame:
        frame, own = Frame(partition, fixed=self._fixed), self._heads.over(heads)
        return (frame.along(own) if heads.most > 1 else frame.at(own)).along(AxisRange(self._columns, across))

    def _frame(self, group: Iteration, member: int, tile: Span, across: Span) -> Frame:
        head = Span(group.start + member, 1, 1, group.cover)
        return self._of_heads(AxisRange(self._rows, tile), head, across)

    def _each_tile(self, asking: Span) -> Iterator[tuple[Iteration, Iteration]]:
        """Yields once, inside the loops over the block's groups and tiles of queries."""
        with self._code.scope():
            yield (
                self._code.loop("group", self._block, self._members),
                self._code.loop("i", asking, PARTITIONS),
            )

    def _new_softmax(self, stem: str, dtype: DType, size: Int) -> _Softmax:
        sizes = [self._groups, self._tiles, self._members]
        shift, total = (self._code.tile(name, DType.F32, self._height, sizes) for name in ("shifts", "sums"))
        return _Softmax(shift, total, self._code.tile(stem, dtype, self._height, [*sizes, size]))

    def _softmaxes(
        self, queries: Tile, keys: Tile, asking: Span, asked: Span, earlier: Tile | None
    ) -> _Softmax:
        own = self._new_softmax("weights", self._dtype, asked.size)
        for group, tile in self._each_tile(asking):
            for member in range(self._members):
                m = self._k.on(self._frame(group, member, tile, asked))
                scores, scale = self._scores(queries, keys, asked, group, tile, member), self._scale
                mask = self._k.value(self._terms[3], m.frame) if self._terms[3:] else 0
                if mask != 0 or scale <= 0:
                    scores, scale = m.hold(m.add(m.multiply(Pending(scores), scale), mask)), 1.0
                shift, total, weights = (
                    _of(x, group, tile, member) for x in (own.shift, own.total, own.values)
                )
                _shift(m, scores, scale, earlier and _of(earlier, group, tile, member), shift)
                m.summed("exp", scores, shift, weights, scale, total)
        return own

    def _scores(
        self, queries: Tile, keys: Tile, asked: Span, group: Iteration, tile: Iteration, member: int
    ) -> Tile:
        code, first = self._code, member * self._depth
        scores = code.tile("scores", DType.F32, tile.size, [asked.size], psum=True)
        place = (
            {"tile_position": (first, 0), "tile_size": (self._depth, PARTITIONS)} if self._members > 1 else {}
        )
        with code.scope():
            bank, piece = code.loop("b", asked, BANK), code.loop("d", self._depth, PARTITIONS)
            cuts = Cut(tile.index * PARTITIONS, tile.size), Cut(bank.index * BANK, bank.size)
            stationary, moving = (
                replace(x.part(group.index + piece.index, cut, partitions=piece.size), first_partition=first)
                for x, cut in zip((queries, keys), cuts, strict=True)
            )
            code.op("nc_matmul", dst=scores.part(cuts[1]), stationary=stationary, moving=moving, **place)
        return scores

    def _member(self, product: Tile, member: int) -> Tile:
        return product.part(member) if self._members > 1 else product

    def _weighed(self, weights: Tile, values: Tile, asked: Span, group: Iteration, tile: Iteration) -> Tile:
        code, members = self._code, range(self._members)
        turned = [_turned(self._k, _of(weights, group, tile, member), asked) for member in members]
        sizes = [self._members] * (self._members > 1) + [self._width]
        product = code.tile("product", DType.F32, tile.size, sizes, psum=True)
        for member in members:
            head = [group.index * self._members + member] * (self._block.most > 1)
            with code.scope():
                piece = code.loop("j", asked, PARTITIONS)
                stationary = turned[member].part(piece.index, partitions=piece.size)
                moving = values.part(piece.index, *head, partitions=piece.size)
                code.op("nc_matmul", dst=self._member(product, member), stationary=stationary, moving=moving)
        return product

    def _finish(self, sums: Value, totals: Tile, group: Iteration, tile: Iteration) -> None:
        m = self._k.on(self._of_heads(AxisRange(self._rows, tile), group, Span.whole(self._width)))
        if self._members > 1:
            scale = self._code.tile("inverse", DType.F32, tile.size, [self._members])
            self._code.op("reciprocal", dst=scale, data=_of(totals, group, tile, None))
            scale = replace(scale, runs=(*scale.runs, Run(None, 0, self._width)))
        else:
            scale = m.reciprocal(_of(totals, group, tile, 0))
        self._k.finish(m.frame, m.rounded(m.multiply(sums, scale), self._dtype))


def _of(block: Tile, group: Iteration, tile: Iteration, member: int | None) -> Tile:
    return block.part(group.index, tile.index, member, partitions=tile.size)


def _shift(m: Arithmetic, scores: Tile, scale: float, earlier: Tile | None, shift: Tile) -> None:
    if earlier is None and scale == 1:
        m.code.op("tensor_reduce", dst=shift, op="nl.maximum", data=scores, axis=1, negate=True)
    else:
        own = m.multiply(m.reduce("maximum", scores), -scale)
        m.write(own if earlier is None else m.binary("minimum", own, earlier), shift)


def _turned(k: KernelBuilder, weights: Tile, keys: Span) -> Tile:
    """As [keys, tiles, queries]. Whole tiles leave PSUM a bank at a time."""
    code, queries, dtype = k.code, weights.partitions, k.memory.flipped_type(weights.dtype)
    height, count = min(keys.most, PARTITIONS), ceil_div(keys.most, PARTITIONS)
    turned = code.tile("turned", weights.dtype, height, [count, queries])
    whole = keys.size // PARTITIONS if isinstance(keys.size, int) else 0
    if whole:
        with code.scope():
            bank = code.loop(
                "b", whole, even_step(whole, BANK * DType.F32.itemsize // dtype.itemsize // height)
            )
            flipped = code.tile("flipped", dtype, height, [bank.size, queries], psum=True)
            with code.scope():
                piece = code.loop("j", bank)
                k.memory.transpose(weights.part(Cut(piece.start * height, height)), flipped.part(piece.index))
            code.op("tensor_copy", dst=turned.part(Cut(bank.start, bank.size)), src=flipped)
    if whole * PARTITIONS < keys.most:
        done = whole * PARTITIONS
        with code.scope():
            piece = code.loop("j", Span(done, keys.size - done, keys.most - done, keys.cover), PARTITIONS)
            flipped = k.memory.transpose(weights.part(Cut(piece.start, piece.size)))
            code.op("tensor_copy", dst=turned.part(whole + piece.index, partitions=piece.size), src=flipped)
    return turned
