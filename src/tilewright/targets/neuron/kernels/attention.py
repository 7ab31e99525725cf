"""Attention whose scores never leave the chip. Long rows are met in blocks, with online softmax."""

import math
from dataclasses import dataclass

from tilewright.counting import ceil_div
from tilewright.ir import DType, ops
from tilewright.targets.neuron.geometry import BANK, PARTITIONS
from tilewright.targets.neuron.schedule import terms
from tilewright.targets.neuron.schedule.views import on_device
from tilewright.targets.neuron.writer.arithmetic import Arithmetic, Pending, Value
from tilewright.targets.neuron.writer.code import Iteration, Span
from tilewright.targets.neuron.writer.frames import AxisRange, Frame, coalesce
from tilewright.targets.neuron.writer.kernel import KernelBuilder
from tilewright.targets.neuron.writer.tiles import Cut, Tile

_QUERY_BLOCK = 4 * PARTITIONS


@dataclass(frozen=True)
class _Running:
    """For each query of a block, as [queries, tiles, ...]: what the keys met so far add up to."""

    shift: Tile
    """Minus the greatest score."""
    total: Tile
    output: Tile


def attention(k: KernelBuilder) -> str:
    step, code, op = k.step, k.code, k.step.node.op
    assert isinstance(op, ops.Attention)
    *batch, length, width = step.shape
    keys, depth = step.node.inputs[1].shape[-2:]
    shapes = [(length, depth), (keys, depth), (keys, width), (length, keys)]
    q, key, value, *mask = (
        terms.broadcast(t, (*batch, *s)) for t, s in zip(step.operands, shapes, strict=False)
    )
    rows, columns = (len(batch),), (len(batch) + 1,)
    dtype = on_device(step.node.dtype)
    heads = coalesce(range(len(batch)), step.shape, [*terms.leaves(q, key, value, *mask), *step.epilogue])
    splits = k.splits(math.prod(batch) * length * keys)
    halved = next((dim for dim in heads if splits and dim.halves_well), None)
    by_queries = splits and not halved and length > PARTITIONS
    block = min(_QUERY_BLOCK, PARTITIONS * ceil_div(length, 2 * PARTITIONS)) if by_queries else _QUERY_BLOCK
    features = AxisRange(columns, Span.whole(depth))

    with code.scope():
        fixed = tuple(dim.over(code.loop("head", dim.size, split=dim is halved)) for dim in heads)
        asking = code.loop("q", length, block, split=by_queries)
        queries = k.panel(q, Frame(features, (AxisRange(rows, asking),), fixed), dtype)
        height, tiles = min(length, PARTITIONS), ceil_div(asking.most, PARTITIONS)

        def query_tile(across: Span) -> tuple[Iteration, Arithmetic]:
            tile = code.loop("i", asking, PARTITIONS)
            return tile, k.on(Frame(AxisRange(rows, tile), (AxisRange(columns, across),), fixed))

        online = keys > BANK
        sizes = {"shift": [tiles], "total": [tiles], "output": [tiles, width]}
        running = (
            _Running(*(code.tile(stem, DType.F32, height, size) for stem, size in sizes.items()))
            if online
            else None
        )
        if running:
            code.op("memset", dst=running.shift, value=float(DType.F32.bounds[1]))
            code.op("memset", dst=running.total, value=0.0)
            code.op("memset", dst=running.output, value=0.0)
        with code.scope():
            asked = code.loop("s", keys, BANK)
            key_panel = k.panel(key, Frame(features, (AxisRange(rows, asked),), fixed), dtype)
            values = k.panel(
                value, Frame(AxisRange(rows, asked), (AxisRange(columns, Span.whole(width)),), fixed), dtype
            )
            weights = code.tile("weights", dtype, height, [tiles, asked.size])
            sums, shifts = (code.tile(stem, DType.F32, height, [tiles]) for stem in ("sums", "shifts"))

            # All the block's softmaxes come before its second products, so that engines overlap.
            with code.scope():
                tile, m = query_tile(asked)
                scores = code.tile("scores", DType.F32, tile.size, [asked.size], psum=True)
                with code.scope():
                    piece = code.loop("d", depth, PARTITIONS)
                    stationary = queries.part(
                        piece.index, Cut(tile.index * PARTITIONS, tile.size), partitions=piece.size
                    )
                    moving = key_panel.part(piece.index, partitions=piece.size)
                    code.op("nc_matmul", dst=scores, stationary=stationary, moving=moving)
                added = k.value(mask[0], m.frame) if mask else None
                earlier = _of(running.shift, tile) if running else None
                _softmax(
                    m,
                    scores,
                    op.scale,
                    added,
                    earlier,
                    _of(shifts, tile),
                    _of(weights, tile),
                    _of(sums, tile),
                )
            tile, m = query_tile(Span.whole(width))
            product = _weigh(k, _of(weights, tile), values, asked, width)
            if running:
                _merge(m, running, tile, _of(shifts, tile), _of(sums, tile), product)
            else:
                k.finish(
                    m.frame, m.rounded(m.multiply(Pending(product), m.reciprocal(_of(sums, tile))), dtype)
                )
        if running:
            tile, m = query_tile(Span.whole(width))
            scale = m.reciprocal(_of(running.total, tile))
            k.finish(m.frame, m.rounded(m.multiply(_of(running.output, tile), scale), dtype))
    return f"{math.prod(batch)} heads of {length} queries by {keys} keys, {min(keys, BANK)} keys at a time"


def _of(block: Tile, tile: Iteration) -> Tile:
    return block.part(tile.index, partitions=tile.size)


def _softmax(
    m: Arithmetic, scores: Tile, scale: float, mask: Value | None, earlier: Tile | None, shift: Tile,
    weights: Tile, sums: Tile,
) -> None:  # fmt: skip
    """Weights that are not yet divided by their sums."""
    if mask is not None or scale <= 0:
        scores, scale = m.hold(m.add(m.multiply(Pending(scores), scale), mask or 0)), 1.0
    if earlier is None and scale == 1:
        m.code.op("tensor_reduce", dst=shift, op="nl.maximum", data=scores, axis=1, negate=True)
    else:
        own = m.multiply(m.reduce("maximum", scores), -scale)
        m.write(own if earlier is None else m.binary("minimum", own, earlier), shift)
    m.summed("exp", scores, shift, weights, scale, sums)


def _weigh(k: KernelBuilder, weights: Tile, values: Tile, keys: Span, width: int) -> Tile:
    code, count = k.code, ceil_div(keys.most, PARTITIONS)
    height, queries = min(keys.most, PARTITIONS), weights.partitions
    turned = code.tile("turned", weights.dtype, height, [count, queries])
    flipped = code.tile("flipped", k.memory.flipped_type(weights.dtype), height, [count, queries], psum=True)
    even = isinstance(keys.size, int) and keys.size % height == 0
    with code.scope():
        piece = code.loop("j", keys, PARTITIONS)
        k.memory.transpose(weights.part(Cut(piece.index * PARTITIONS, piece.size)), _of(flipped, piece))
        if not even:
            code.op("tensor_copy", dst=_of(turned, piece), src=_of(flipped, piece))
    if even:
        code.op("activation", dst=turned, op="nl.copy", data=flipped)
    product = code.tile("product", DType.F32, queries, [width], psum=True)
    with code.scope():
        piece = code.loop("j", keys, PARTITIONS)
        code.op("nc_matmul", dst=product, stationary=_of(turned, piece), moving=_of(values, piece))
    return product


def _merge(m: Arithmetic, running: _Running, tile: Iteration, shift: Tile, sums: Tile, product: Tile) -> None:
    """What came before is scaled down by as much as the greatest score has risen."""
    earlier, total, output = (_of(block, tile) for block in (running.shift, running.total, running.output))
    fade = m.hold(m.function("exp", m.hold(m.subtract(shift, earlier))))
    m.write(m.add(m.multiply(total, fade), sums), total)
    m.write(m.add(m.multiply(output, fade), product), output)
    m.write(shift, earlier)
