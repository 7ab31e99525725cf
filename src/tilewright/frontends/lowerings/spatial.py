"""Padding, transposed convolution and block rearrangement. Images are [B, *spatial, C]."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from tilewright import limits
from tilewright.counting import ceil_div
from tilewright.ir import Builder, Node
from tilewright.ir.types import require

LONGEST_INDEXED_AXIS = 1 << 22


def same_pads(
    spatial: Sequence[int],
    size: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    *,
    lower: bool = False,
) -> list[tuple[int, int]]:
    """Padding that gives ceil(extent / stride) positions. An odd element goes last, or first if `lower`."""
    strides, dilations = strides or [1] * len(size), dilations or [1] * len(size)
    fits = len(spatial) == len(size) == len(strides) == len(dilations) and min(strides, default=0) >= 1
    require(fits, "the window does not fit the input")
    totals = [
        max((ceil_div(extent, stride) - 1) * stride + (taps - 1) * dilation + 1 - extent, 0)
        for extent, taps, stride, dilation in zip(spatial, size, strides, dilations, strict=True)
    ]
    return [split_padding(total, lower=lower) for total in totals]


def split_padding(total: int, *, lower: bool) -> tuple[int, int]:
    return (total - total // 2, total // 2) if lower else (total // 2, total - total // 2)


def crop(b: Builder, x: Node, pads: Sequence[Sequence[int]]) -> tuple[Node, list[tuple[int, int]]]:
    """Applies the negative amounts among `pads`, and returns the padding that is left to do."""
    require(len(pads) == x.rank, f"the padding does not fit shape {list(x.shape)}")
    slices = [slice(max(-before, 0), after if after < 0 else None) for before, after in pads]
    return b.slice(x, slices), [(max(before, 0), max(after, 0)) for before, after in pads]


def pad_from_input(
    b: Builder, x: Node, pads: Sequence[Sequence[int]], mode: Literal["reflect", "symmetric", "edge", "wrap"]
) -> Node:
    """As `numpy.pad` with this mode."""
    for axis, (before, after) in enumerate(pads):
        if before or after:
            size = x.shape[axis]
            require(size > 0 and min(before, after) >= 0, f"cannot pad axis {axis} of {list(x.shape)}")
            limits.require_within(before + size + after, LONGEST_INDEXED_AXIS, "elements on a padded axis")
            places = np.pad(np.arange(size), (before, after), mode)
            head, tail = (
                b.gather(x, b.constant(p), axis) for p in (places[:before], places[before + size :])
            )
            x = b.concat([head, x, tail], axis)
    return x


def conv_transpose(
    b: Builder,
    x: Node,
    weights: Node,
    bias: Node | None = None,
    *,
    strides: Sequence[int],
    pads: Sequence[Sequence[int]],
    dilations: Sequence[int] = (),
    groups: int = 1,
) -> Node:
    """The weights are [*window, C, N / groups], not flipped.

    `pads` is cut from the full result, of (extent - 1) * stride + reach; a negative amount extends it.
    """
    *size, channels, outputs = weights.shape
    dilations = dilations or [1] * len(size)
    fits = len(size) == len(pads) == len(dilations) and groups >= 1 and channels % groups == 0
    require(fits, f"weights {list(weights.shape)} do not fit the window and {groups} groups")
    flipped = b.slice(weights, [slice(None, None, -1)] * len(size))
    if groups > 1:
        by_group = b.reshape(flipped, [*size, groups, channels // groups, outputs])
        flipped = b.reshape(b.swap_axes(by_group, -3, -2), [*size, channels // groups, groups * outputs])
    margins = [
        ((taps - 1) * dilation - before, (taps - 1) * dilation - after)
        for taps, dilation, (before, after) in zip(size, dilations, pads, strict=True)
    ]
    inner = [(max(before, 0), max(after, 0)) for before, after in margins]
    full = b.conv(x, flipped, bias, pads=inner, dilations=dilations, groups=groups, input_dilations=strides)
    return crop(b, full, [(0, 0), *margins, (0, 0)])[0]


def depth_to_space(b: Builder, x: Node, block: int, *, channel_major: bool = False) -> Node:
    """Channels are ordered (row, column, channel), or with `channel_major` as PyTorch's pixel shuffle."""
    require(
        x.rank == 4 and block >= 1 and x.shape[3] % block**2 == 0, f"blocks of {block} do not fit {x.type}"
    )
    batch, height, width, depth = x.shape
    channels = depth // block**2
    if channel_major:
        cells = b.transpose(b.reshape(x, [batch, height, width, channels, block, block]), [0, 1, 4, 2, 5, 3])
    else:
        cells = b.swap_axes(b.reshape(x, [batch, height, width, block, block, channels]), 2, 3)
    return b.reshape(cells, [batch, height * block, width * block, channels])


def space_to_depth(b: Builder, x: Node, block: int, *, channel_major: bool = False) -> Node:
    """The inverse of `depth_to_space`."""
    require(x.rank == 4 and block >= 1, f"blocks of {block} do not fit {x.type}")
    batch, height, width, channels = x.shape
    cells = b.reshape(x, [batch, height // block, block, width // block, block, channels])
    cells = b.transpose(cells, [0, 1, 3, 5, 2, 4] if channel_major else [0, 1, 3, 2, 4, 5])
    return b.reshape(cells, [batch, height // block, width // block, channels * block**2])
