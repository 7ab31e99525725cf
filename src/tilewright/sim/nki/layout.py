"""Arithmetic on shapes and strides, all counted in elements."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.registers import Register

Shape = tuple[int, ...]


def whole_number(value: Any, what: str) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise KernelError(f"{what} must be an integer, not {value!r}", "Divide with //, not /.") from None


def as_shape(shape: Any, total: int | None = None) -> Shape:
    """`shape` as a tuple of positive sizes. If `total` is given they must make it up, and one may be -1."""
    if not isinstance(shape, tuple | list):
        shape = (shape,)
    sizes = tuple([size if type(size) is int else whole_number(size, "a size") for size in shape])
    if total is not None and sizes.count(-1) == 1 and (known := -math.prod(sizes)) > 0:
        sizes = tuple(total // known if size == -1 else size for size in sizes)
    if not sizes or min(sizes) <= 0:
        raise KernelError(f"the shape {tuple(shape)} is empty", "Every size must be at least 1.")
    if total is not None and math.prod(sizes) != total:
        raise KernelError(f"the shape {tuple(shape)} does not hold {total} elements", "Keep the total.")
    return sizes


def as_pattern(pattern: Any) -> tuple[Shape, Shape]:
    """The counts and the steps of a list of [step, count] pairs."""
    if not isinstance(pattern, tuple | list) or not all(
        isinstance(pair, tuple | list) and len(pair) == 2 for pair in pattern
    ):
        raise KernelError(f"{pattern!r} is not a pattern", "Give a list of [step, count] pairs.")
    if any(isinstance(number, Register) for pair in pattern for number in pair):
        raise KernelError(
            "a pattern with a run-time step or count is not modelled",
            "Loop with nl.fori_loop over fixed parts.",
        )
    steps = tuple([whole_number(pair[0], "a step") for pair in pattern])
    return as_shape([pair[1] for pair in pattern]), steps


def row_major(shape: Sequence[int], innermost: int = 1) -> Shape:
    if len(shape) == 2:
        return shape[1] * innermost, innermost
    strides = []
    for size in reversed(shape):
        strides.append(innermost)
        innermost *= size
    return tuple(reversed(strides))


def merged(shape: Sequence[int], strides: Sequence[int]) -> list[tuple[int, int]]:
    """The fewest (size, stride) axes that visit the same elements in the same order."""
    axes: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if size == 1:
            continue
        if axes and axes[-1][1] == size * stride:
            axes[-1] = (axes[-1][0] * size, stride)
        else:
            axes.append((size, stride))
    return axes


def reshaped(shape: Sequence[int], strides: Sequence[int], new_shape: Sequence[int]) -> Shape | None:
    """Strides that give the same elements the shape `new_shape`, or None if that would take a copy."""
    axes = merged(shape, strides)
    left, stride = 1, 1
    result = []
    for size in reversed(new_shape):
        if left == 1 and size > 1:
            left, stride = axes.pop()
        if left % size:
            return None
        result.append(stride)
        left //= size
        stride *= size
    return tuple(reversed(result))


def reach(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, int]:
    """The lowest offset, and one past the highest, from the first element."""
    low, high = 0, 1
    for size, stride in zip(shape, strides, strict=True):
        if stride < 0:
            low += (size - 1) * stride
        else:
            high += (size - 1) * stride
    return low, high


def runs(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, int, int, int]:
    """`reach`, and the pitch and width of the evenly spaced runs that cover the elements, or 0, 0."""
    low, high = reach(shape, strides)
    axes = sorted(((abs(stride), size) for size, stride in zip(shape, strides, strict=True) if size > 1))
    best = (0, 0)
    width = 1
    for position, (stride, size) in enumerate(axes):
        pitch = math.gcd(*[outer for outer, _ in axes[position:]])
        if pitch > width and (not best[0] or width * best[0] < best[1] * pitch):
            best = (pitch, width)
        width += (size - 1) * stride
    return low, high, *best


def contiguous_run(shape: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements in a row lie next to each other."""
    run = 1
    for axis in range(len(shape) - 1, -1, -1):
        if shape[axis] > 1:
            if strides[axis] != run:
                break
            run *= shape[axis]
    return run
