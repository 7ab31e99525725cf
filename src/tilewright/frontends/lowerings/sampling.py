"""Reads an image between its pixels, at places that a grid gives, as PyTorch's `grid_sample` does."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from tilewright.frontends.budget import require_small
from tilewright.frontends.lowerings.axes import unstack
from tilewright.ir import Builder, DType, Node
from tilewright.ir.ops import Fn, Reduction
from tilewright.ir.types import require

Interpolation: TypeAlias = Literal["nearest", "linear", "cubic"]
Padding: TypeAlias = Literal["zeros", "border", "reflection"]

_CUBIC_SLOPE = -0.75
_LARGEST_PRODUCT = 1 << 24
"""Elements: in BF16, about what the memory tiles of a vek280 hold."""


class _Tap(NamedTuple):
    """Along one axis, a pixel that each point reads. It may lie outside, where the image is zero."""

    pixel: Node
    weight: Node


def affine_grid(b: Builder, theta: Node, sizes: Sequence[int], *, align_corners: bool) -> Node:
    """[B, *sizes, axes]. It uses no matmul, which auto-cast would round to a few pixels."""
    rank = len(sizes)
    require(theta.shape[1:] == (rank, rank + 1), f"{list(theta.shape)} is no transform of {rank} axes")
    require_small(max(sizes))
    *factors, total = (b.unsqueeze(column, range(1, rank + 1)) for column in unstack(b, theta, 2))
    for axis, (size, factor) in enumerate(zip(sizes[::-1], factors, strict=True)):
        centres = (2 * np.arange(size) + 1 - size) / max(size - align_corners, 1)
        total = b.add(total, b.mul(factor, b.constant(centres.reshape(-1, *[1] * (axis + 1)), theta.dtype)))
    return total


def grid_sample(
    b: Builder, x: Node, grid: Node, mode: Interpolation, padding: Padding, *, align_corners: bool
) -> Node:
    """`x` is [B, *spatial, C]. `grid` is [B, *points, axes], from -1 to 1, with the last axis first."""
    batch, *sizes, channels = x.shape
    fits = grid.rank == x.rank and (grid.shape[0], grid.shape[-1]) == (batch, len(sizes))
    require(fits and x.dtype.is_float, f"the grid {grid.type} does not fit the image")
    points = b.reshape(b.cast(grid, DType.F32), [batch, -1, len(sizes)])
    if points.constant is not None and (points.constant == points.constant[:1]).all():
        points = b.slice_axis(points, 0, 0, 1)
    taps = [
        [_Tap(b.cast(index, DType.I32), b.cast(weight, x.dtype)) for index, weight in along]
        for size, place in zip(sizes, unstack(b, points, 2)[::-1], strict=True)
        for along in [_taps(b, place, size, mode, padding, align_corners)]
    ]
    largest = points.shape[1] * max(x.type.size // sizes[0], batch * sizes[0])
    sample = _by_products if points.constant is None and largest <= _LARGEST_PRODUCT else _by_looking_up
    return b.reshape(sample(b, x, taps), [*grid.shape[:-1], channels])


def _taps(
    b: Builder, place: Node, size: int, mode: Interpolation, padding: Padding, align_corners: bool
) -> list[_Tap]:
    def within(pixel: Node) -> Node:
        if padding == "zeros":
            return b.clip(pixel, -1, size)
        if padding == "reflection" and size > 1:
            edge, period = 0 if align_corners else -0.5, 2 * (size - align_corners)
            turns = b.map(Fn.ROUND, b.div(b.sub(pixel, edge), period))
            pixel = b.add(b.map(Fn.ABS, b.sub(b.sub(pixel, edge), b.mul(turns, period))), edge)
        return b.clip(pixel, 0, size - 1)

    pixel = b.add(b.mul(place, (size - align_corners) / 2), (size - 1) / 2)
    if mode == "nearest":
        return [_Tap(b.map(Fn.ROUND, within(pixel)), b.constant(np.ones((1, 1)), DType.F32))]
    pixel = pixel if mode == "cubic" else within(pixel)
    first = b.map(Fn.FLOOR, pixel)
    beyond = b.sub(pixel, first)
    short = b.sub(1, beyond)
    if mode == "linear":
        return [_Tap(first, short), _Tap(b.add(first, 1), beyond)]

    # Keys's kernel, at distances d and 1 + d.
    def near(d: Node) -> Node:
        return b.add(b.mul(b.sub(b.mul(d, _CUBIC_SLOPE + 2), _CUBIC_SLOPE + 3), b.mul(d, d)), 1)

    def far(d: Node, rest: Node) -> Node:
        return b.mul(b.mul(d, _CUBIC_SLOPE), b.mul(rest, rest))

    weights = far(beyond, short), near(beyond), near(short), far(short, beyond)
    return [_Tap(within(b.add(first, step)), weight) for step, weight in enumerate(weights, -1)]


def _by_products(b: Builder, x: Node, taps: Sequence[Sequence[_Tap]]) -> Node:
    """Each point weighs a whole axis at a time. That needs no computed address, which AI Engines lack."""

    def shares(along: Sequence[_Tap], size: int) -> Node:
        pixels = b.constant(np.arange(size), DType.I32)
        terms = (
            b.map(Fn.WHERE, b.map(Fn.EQUAL, b.unsqueeze(index, [2]), pixels), b.unsqueeze(weight, [2]), 0)
            for index, weight in along
        )
        return functools.reduce(b.add, terms)

    batch, first, *others, channels = x.shape
    rows = b.reshape(b.move_axis(x, -1, 2), [batch, first, -1])
    total = b.reshape(b.matmul(shares(taps[0], first), rows), [batch, -1, channels, *others])
    for along in taps[:0:-1]:
        weights = b.unsqueeze(shares(along, total.shape[-1]), range(2, total.rank - 1))
        total = b.reduce(Reduction.SUM, b.mul(total, weights), [-1], keep=False)
    return total


def _by_looking_up(b: Builder, x: Node, taps: Sequence[Sequence[_Tap]]) -> Node:
    batch, *sizes, channels = x.shape
    is_shared = taps[0][0].pixel.shape[0] == 1
    table = b.reshape(x, [batch if is_shared else 1, -1, channels])
    images = b.constant(np.arange(1 if is_shared else batch)[:, None], DType.I32)
    inside = [[_inside(b, tap, size) for tap in along] for along, size in zip(taps, sizes, strict=True)]
    terms = []
    for corner in itertools.product(*inside):
        row = b.mul(images, math.prod(sizes))
        for axis, tap in enumerate(corner):
            row = b.add(b.mul(tap.pixel, math.prod(sizes[axis + 1 :])), row)
        weight = functools.reduce(b.mul, (tap.weight for tap in corner))
        found = b.reshape(b.gather(table, b.reshape(row, [-1]), 1), [batch, -1, channels])
        terms.append(b.mul(found, b.unsqueeze(weight, [2])))
    return functools.reduce(b.add, terms)


def _inside(b: Builder, tap: _Tap, size: int) -> _Tap:
    index = b.clip(tap.pixel, 0, size - 1)
    return _Tap(index, b.map(Fn.WHERE, b.map(Fn.EQUAL, index, tap.pixel), tap.weight, 0))
