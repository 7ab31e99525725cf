"""Weights that TFLite stores without their zeros, whole or in blocks."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from tilewright.frontends.budget import require_small
from tilewright.ir import Array

Level: TypeAlias = int | tuple[Array, Array]
"""The size of a dense axis, or the segments and indices of a compressed one, as in CSR."""


def densify(
    values: Array, shape: Sequence[int], levels: Sequence[Level], order: Sequence[int], blocked: Sequence[int]
) -> Array:
    """Level n walks axis `order[n]`. Axis `len(shape) + k` counts inside a block of axis `blocked[k]`."""
    require_small(math.prod(shape))
    places = np.zeros((0, 1), np.int64)
    for level in levels:
        parents = places.shape[1]
        if isinstance(level, int):
            require_small(parents * level)
            counts, indices = np.full(parents, level), np.tile(np.arange(level), parents)
        else:
            counts, indices = np.diff(level[0]), level[1]
            if counts.sum() != len(indices):
                raise ValueError("the segments of a sparse tensor do not cover its indices")
        places = np.vstack([np.repeat(places, counts, axis=1), indices])
    index = [places[order.index(axis)] for axis in range(len(shape))]
    for inner, axis in enumerate(blocked, len(shape)):
        depth = order.index(inner)
        index[axis] = index[axis] * levels[depth] + places[depth]
    dense = np.zeros(shape, values.dtype)
    dense.ravel()[np.ravel_multi_index(index, tuple(shape))] = values[: places.shape[1]]
    return dense
