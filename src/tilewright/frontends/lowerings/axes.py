"""Splitting, repeating and summing along an axis."""

import itertools
from collections.abc import Mapping, Sequence

from tilewright.ir import Builder, Node
from tilewright.ir.types import require


def split(b: Builder, x: Node, axis: int, sizes: Sequence[int]) -> list[Node]:
    fits = sum(sizes) == x.shape[axis] and min(sizes, default=0) >= 0
    require(fits, f"parts {list(sizes)} do not make {x.shape[axis]}")
    ends = itertools.accumulate(sizes)
    return [b.slice_axis(x, axis, end - size, end) for size, end in zip(sizes, ends, strict=True)]


def split_evenly(b: Builder, x: Node, axis: int, count: int) -> list[Node]:
    total = x.shape[axis]
    require(count > 0 and total % count == 0, f"{total} elements do not make {count} equal parts")
    width = total // count
    return [b.slice_axis(x, axis, part * width, (part + 1) * width) for part in range(count)]


def unstack(b: Builder, x: Node, axis: int) -> list[Node]:
    return [b.squeeze(b.slice_axis(x, axis, place, place + 1), [axis]) for place in range(x.shape[axis])]


def repeat(b: Builder, x: Node, counts: Mapping[int, int]) -> Node:
    """Each element along an axis that many times over, as `numpy.repeat`."""
    factors = [[size, counts[a]] if counts.get(a, 1) != 1 else [size] for a, size in enumerate(x.shape)]
    single = b.reshape(x, [size for first, *rest in factors for size in [first, *[1] * len(rest)]])
    copies = b.broadcast(single, [size for sizes in factors for size in sizes])
    return b.reshape(copies, [size * counts.get(axis, 1) for axis, size in enumerate(x.shape)])


def tile(b: Builder, x: Node, counts: Sequence[int]) -> Node:
    """The whole tensor that many times along each axis, as `numpy.tile`."""
    require(len(counts) == x.rank, "it needs a count for each axis")
    for axis, count in enumerate(counts):
        if x.shape[axis] == 1:
            x = b.broadcast(x, [count if other == axis else size for other, size in enumerate(x.shape)])
        elif count != 1:
            before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
            copies = b.broadcast(b.unsqueeze(x, [axis]), [*before, count, size, *after])
            x = b.reshape(copies, [*before, count * size, *after])
    return x


def running_total(
    b: Builder, x: Node, axis: int, *, exclusive: bool, reverse: bool, product: bool = False
) -> Node:
    """The cumulative sum or product. With `exclusive`, each leaves out its own element."""
    step = -1 if reverse else 1
    x = b.slice_axis(x, axis, None, None, step)
    if exclusive:
        pads = [(int(other == axis % x.rank), 0) for other in range(x.rank)]
        x = b.pad(b.slice_axis(x, axis, 0, -1), pads, 1 if product else 0)
    if product:
        totals = b.scan(x, b.broadcast(b.constant(0, x.dtype), x.shape), axis, 1)
    else:
        totals = b.scan(1, x, axis)
    return b.slice_axis(totals, axis, None, None, step)
