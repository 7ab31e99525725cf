"""Resizing, as look-ups at constant places and weighted sums of them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright import limits
from tilewright.frontends.budget import require_small
from tilewright.frontends.lowerings.axes import repeat
from tilewright.frontends.lowerings.spatial import LONGEST_INDEXED_AXIS
from tilewright.ir import Array, Builder, InvalidNode, Node, Rounding
from tilewright.ir.rounding import round_real
from tilewright.ir.types import require

_MOST_LOOK_UPS = 4
"""Those of a cubic. The wider kernels of antialiasing are a matmul."""


def coordinates(
    mode: str, old: int, new: int, scale: float | None = None, real: type[np.floating[Any]] = np.float64
) -> Array:
    """Where along an axis of `old` elements each of the `new` ones lies. The modes have ONNX's names.

    Which neighbour is nearest hangs on the last bit, so with float32 for `real` the steps round as those of
    ONNX Runtime do.
    """
    require(min(old, new) >= 1, f"cannot resize {old} elements to {new}")
    limits.require_within(new, LONGEST_INDEXED_AXIS, "elements on a resized axis")
    places, ratio = np.arange(new, dtype=real), real(new / old if scale is None else scale)
    centres: Array = (places + 0.5) / ratio
    match mode:
        case "half_pixel":
            return centres - 0.5
        case "half_pixel_symmetric":
            offset = old / 2 * (1 - new / (ratio * old))
            return np.asarray(offset + (places.astype(np.float64) + 0.5) / ratio - 0.5, real)
        case "pytorch_half_pixel":
            return centres - 0.5 if new > 1 else places
        case "tf_half_pixel_for_nn":
            return centres
        case "asymmetric":
            return places / ratio
        case "align_corners":
            return places * (old - 1) / (new - 1) if new > 1 else places
    raise InvalidNode(f"the coordinate mode {mode!r} is not supported")


def nearest(b: Builder, x: Node, places: Mapping[int, Array], rounding: Rounding) -> Node:
    """`places` has the coordinates for each axis that changes."""
    repeats = {}
    for axis, along in places.items():
        size = x.shape[axis]
        picks = np.clip(round_real(along, rounding), 0, size - 1).astype(np.int64)
        if np.array_equal(picks, np.arange(size).repeat(len(picks) // size)):
            repeats[axis] = len(picks) // size
        else:
            x = b.gather(x, b.constant(picks), axis)
    return repeat(b, x, repeats)


def linear(b: Builder, x: Node, places: Mapping[int, Array]) -> Node:
    for axis, along in places.items():
        x = filtered(b, x, axis, along, TRIANGLE)
    return x


@dataclass(frozen=True)
class Filter:
    reach: int
    weight: Callable[[Array], Array]
    """Of distances that are within reach."""


TRIANGLE = Filter(1, lambda d: 1 - d)


def keys(slope: float) -> Filter:
    """The cubic kernel, whose `slope` is -0.75 or -0.5."""
    return Filter(
        2,
        lambda d: np.where(d <= 1, ((slope + 2) * d - slope - 3) * d * d + 1, slope * (d - 1) * (d - 2) ** 2),
    )


def filtered(
    b: Builder,
    x: Node,
    axis: int,
    along: Array,
    kernel: Filter,
    width: float = 1,
    *,
    inside_only: bool = False,
) -> Node:
    """Interpolates along one axis. Antialiasing stretches the kernel by a `width` over 1."""
    reach = math.ceil(kernel.reach * width)
    require_small(2 * reach * len(along))
    taps = np.floor(along).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
    distances = np.abs(taps - along) / width
    counted = (distances < kernel.reach) & ((taps >= 0) & (taps < x.shape[axis]) | (not inside_only))
    weights = np.where(counted, kernel.weight(distances), 0)
    return _weighted(b, x, axis, np.clip(taps, 0, x.shape[axis] - 1), weights / weights.sum(0))


def _weighted(b: Builder, x: Node, axis: int, taps: Array, weights: Array) -> Node:
    require(x.dtype.is_float, "only floats can be interpolated")
    if len(taps) > _MOST_LOOK_UPS:
        require_small(x.shape[axis] * taps.shape[1])
        matrix = np.zeros((x.shape[axis], taps.shape[1]))
        np.add.at(matrix, (taps, np.arange(taps.shape[1])), weights)
        return b.move_axis(b.matmul(b.move_axis(x, axis, -1), b.constant(matrix, x.dtype)), -1, axis)
    shape = [-1, *[1] * (x.rank - 1 - axis)]
    total, *terms = (
        b.mul(b.gather(x, b.constant(picks), axis), b.constant(shares.reshape(shape), x.dtype))
        for picks, shares in zip(taps, weights, strict=True)
        if shares.any()
    )
    for term in terms:
        total = b.add(total, term)
    return total
