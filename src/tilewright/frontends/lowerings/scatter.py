"""Updates of rows at given places. No target writes to a computed address, so each row fetches its own."""

import functools

import numpy as np

from tilewright.frontends.budget import require_small
from tilewright.frontends.lowerings.axes import unstack
from tilewright.ir import Array, Builder, DType, Node
from tilewright.ir.ops import Fn, Reduction
from tilewright.ir.types import require

COMBINE = {Reduction.SUM: Fn.ADD, Reduction.PROD: Fn.MUL, Reduction.MAX: Fn.MAX, Reduction.MIN: Fn.MIN}
"""The function of two elements that each reduction repeats."""
_MOST_FETCHES_PER_ROW = 8
"""Every row fetches as many updates as the busiest. Past this average, a matmul moves less data."""


def scatter_rows(b: Builder, old: Node, places: Node, updates: Node, reduction: Reduction | None) -> Node:
    """`old` [G, N, F], with each row of `updates` [G, E, F] put at its row among `places` [G or 1, E].

    An update whose place is -1 is dropped. Without a reduction, the last update of a row wins.
    """
    require(old.dtype is updates.dtype, f"cannot put {updates.dtype.value} into {old.dtype.value}")
    if old.dtype is DType.BOOL and reduction:
        counts = scatter_rows(b, b.cast(old, DType.I32), places, b.cast(updates, DType.I32), reduction)
        return b.cast(counts, DType.BOOL)
    if not updates.type.size:
        return old
    if reduction is Reduction.MEAN:
        # The old value counts as one of those that are averaged.
        ones = (
            b.broadcast(b.constant(1, old.dtype), [places.shape[0], x.shape[1], 1]) for x in (old, updates)
        )
        counts = scatter_rows(b, next(ones), places, next(ones), Reduction.SUM)
        return b.div(scatter_rows(b, old, places, updates, Reduction.SUM), counts)
    old, updates, places = b.cast(old, old.dtype), b.cast(updates, old.dtype), b.cast(places, DType.I32)
    require_small(old.shape[0] * (old.shape[1] + updates.shape[1]))
    if places.constant is None:
        return _by_comparing(b, old, places, updates, reduction)
    if len(places.constant) == 1:
        return _at_known_places(b, old, places.constant[0], updates, reduction)
    groups, rows, width = old.shape
    flat = np.where(places.constant < 0, -1, places.constant + rows * np.arange(groups)[:, None]).ravel()
    as_one, updates = (b.reshape(x, [1, -1, width]) for x in (old, updates))
    return b.reshape(_at_known_places(b, as_one, flat, updates, reduction), old.shape)


def _at_known_places(b: Builder, old: Node, places: Array, updates: Node, kind: Reduction | None) -> Node:
    rows, count = old.shape[1], len(places)
    order = np.argsort(places, kind="stable")[np.count_nonzero(places < 0) :]
    targets = places[order]
    if not kind:
        picks = np.arange(rows)
        picks[targets] = rows + order
        return b.gather(b.concat([old, updates], 1), b.constant(picks), 1)
    fetches = np.arange(len(order)) - np.searchsorted(targets, targets)
    most = int(fetches.max(initial=0)) + 1
    if kind is Reduction.SUM and old.dtype.is_float and rows * most > _MOST_FETCHES_PER_ROW * (rows + count):
        return _by_comparing(b, old, b.constant(places[None], DType.I32), updates, kind)
    require_small(rows * most)
    picks = np.full((rows, most), count)
    if kind in (Reduction.MAX, Reduction.MIN):
        # A row's old value fills its spare fetches: an infinity there would spoil a calibration.
        table, picks = b.concat([updates, old], 1), picks + np.arange(rows)[:, None]
    else:
        table = b.pad(updates, [(0, 0), (0, 1), (0, 0)], kind.identity(old.dtype))
    picks[targets, fetches] = order
    return _combined(b, kind, old, b.gather(table, b.constant(picks), 1))


def _by_comparing(b: Builder, old: Node, places: Node, updates: Node, kind: Reduction | None) -> Node:
    (groups, rows, width), count = old.shape, updates.shape[1]
    own = b.constant(np.arange(rows)[:, None], DType.I32)
    hits = b.map(Fn.EQUAL, b.unsqueeze(places, [1]), own)
    if kind is Reduction.SUM and old.dtype.is_float and width > 1:
        return b.add(b.matmul(b.cast(hits, old.dtype), updates), old)
    if kind:
        spare = b.unsqueeze(old, [2]) if kind in (Reduction.MAX, Reduction.MIN) else kind.identity(old.dtype)
        return _combined(
            b, kind, old, b.map(Fn.WHERE, b.unsqueeze(hits, [3]), b.unsqueeze(updates, [1]), spare)
        )
    if count == 1:
        return b.map(Fn.WHERE, hits, updates, old)
    numbers = b.map(Fn.WHERE, hits, b.constant(rows + np.arange(count), DType.I32), own)
    starts = b.constant((rows + count) * np.arange(groups)[:, None], DType.I32)
    picks = b.add(b.reduce(Reduction.MAX, numbers, [2], keep=False), starts)
    return b.gather(b.reshape(b.concat([old, updates], 1), [-1, width]), picks)


def _combined(b: Builder, kind: Reduction, old: Node, fetched: Node) -> Node:
    """`fetched` is [G, N, fetches, F]."""
    combine = functools.partial(b.map, COMBINE[kind])
    if kind is Reduction.PROD and fetched.shape[2] <= _MOST_FETCHES_PER_ROW:
        # AI Engines have no kernel for a product over an axis.
        return functools.reduce(combine, unstack(b, fetched, 2), old)
    return combine(b.cast(b.reduce(kind, fetched, [2], keep=False), old.dtype), old)
