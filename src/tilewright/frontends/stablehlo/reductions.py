"""StableHLO operations that take their arithmetic as a region: reductions, windows and sorts."""

import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tilewright.frontends.damage import unsupported
from tilewright.frontends.lowerings.scatter import COMBINE
from tilewright.frontends.stablehlo.movement import flipped, iota
from tilewright.frontends.stablehlo.operation import Converter, Operation, dtype_of
from tilewright.ir import Builder, DType, Node
from tilewright.ir.ops import Reduction

_COMPARING = {"compare", "select", "and", "or", "not", "maximum", "minimum"}


def _is_identity(start: Node, kind: Reduction) -> bool:
    return start.scalar == kind.identity(start.dtype)


def _reduce(b: Builder, op: Operation) -> Node | Sequence[Node]:
    if len(op.operands) == 4:
        return _best_and_index(b, op)
    kind = op.reduction()
    total = b.cast(b.reduce(kind, b.cast(op[0], op.dtype), op.get("dimensions"), keep=False), op.dtype)
    return total if _is_identity(op[1], kind) else b.map(COMBINE[kind], total, b.cast(op[1], op.dtype))


def _behaves_as(b: Builder, op: Operation, expected: Callable[..., Sequence[object]]) -> bool:
    """A region that only compares and selects is known by what it does with each order of its arguments."""
    block = op.instruction.regions[0]
    # JAX's sort also replaces -0 by 0, and every NaN by one NaN.
    constants = [step.literal.array() for step in block.instructions if step.literal]
    neutral = all(not value.any() or np.isnan(value).all() for value in constants)
    kinds = {step.kind for step in block.instructions if not step.literal}
    if len(block.arguments) > 4 or not neutral or kinds - _COMPARING:
        return False
    for sample in itertools.product((-1, 0, 2), repeat=len(block.arguments)):
        given = [
            b.constant(value, dtype_of(item)) for value, item in zip(sample, block.arguments, strict=True)
        ]
        wanted = expected(*(value.scalar for value in given))
        if [result.scalar for result in op.region(0, given)] != list(wanted):
            return False
    return True


def _best_and_index(b: Builder, op: Operation) -> Sequence[Node]:
    x, indices, axes = op[0], op[1], op.get("dimensions")
    counts = len(axes) == 1 and _counts_along(b, indices, axes[0]) and op[3].scalar == 0
    for kind, sign in ((Reduction.MAX, -1), (Reduction.MIN, 1)):

        def best(a: float, i: float, c: float, j: float, sign: int = sign) -> Sequence[float]:
            return min((a, i), (c, j), key=lambda pair: (sign * pair[0], pair[1]))

        if counts and _is_identity(op[2], kind) and _behaves_as(b, op, best):
            place = b.squeeze(b.top_k(x, 1, axes[0], largest=kind is Reduction.MAX), axes)
            return b.reduce(kind, x, axes, keep=False), b.cast(place, indices.dtype)
    raise unsupported("a reduction of several tensors, other than to an extreme and its first index,")


def _counts_along(b: Builder, indices: Node, axis: int) -> bool:
    counting = iota(b, indices.shape, axis).constant
    return indices.constant is not None and bool(np.all(indices.constant == counting))


def _reduce_window(b: Builder, op: Operation) -> Node:
    kind, x, ones = op.reduction(), b.cast(op[0], op.dtype), [1] * op[0].rank
    size, strides, dilations = (
        op.get(f"window_{name}", ones) for name in ("dimensions", "strides", "dilations")
    )
    pads = op.get("padding", [[0, 0]] * x.rank)
    if op.get("base_dilations", ones) != ones or not _is_identity(op[1], kind):
        raise unsupported("a window over a dilated input, or one that starts from a value of its own,")
    moving = [axis for axis in range(x.rank) if (size[axis], strides[axis], pads[axis]) != (1, 1, [0, 0])]
    if not moving:
        return x
    axis, extent = moving[0], x.shape[moving[0]]
    running = (kind, len(moving), size[axis], strides, dilations) == (Reduction.SUM, 1, extent, ones, ones)
    if running and pads[axis] in ([extent - 1, 0], [0, extent - 1]):
        backwards = [axis] if pads[axis][1] else []
        return flipped(b, b.scan(1, flipped(b, x, backwards), axis), backwards)
    still = [axis for axis in range(x.rank) if axis not in moving]
    if x.rank < 3 or len(still) < 2:
        order = inner = list(range(x.rank))
        image = b.unsqueeze(x, [0, -1])
    else:
        inner = [axis for axis in range(x.rank) if axis not in (still[0], still[-1])]
        order = [still[0], *inner, still[-1]]
        image = b.transpose(x, order)
    size, strides, dilations, pads = (
        [item[axis] for axis in inner] for item in (size, strides, dilations, pads)
    )
    pooled = b.pool(kind, image, size, strides=strides, pads=pads, dilations=dilations)
    pooled = pooled if pooled.rank == x.rank else b.squeeze(pooled, [0, -1])
    return b.cast(b.transpose(pooled, np.argsort(order).tolist()), op.dtype)


def _sort(b: Builder, op: Operation) -> Sequence[Node]:
    axis = op.get("dimension", -1)
    for sign in (1, -1):

        def before(a: float, c: float, *_: float, sign: int = sign) -> Sequence[bool]:
            return [sign * a < sign * c]

        if _behaves_as(b, op, before):
            order = b.top_k(op[0], op[0].shape[axis], axis, largest=sign < 0)
            return [b.gather_elements(x, order, axis) for x in op.operands]
    raise unsupported("a sort by anything but the order of its first operand")


def _top_k(b: Builder, op: Operation) -> Sequence[Node]:
    places = b.top_k(op[0], op.shape[-1], largest=op.get("largest", True))
    return b.gather_elements(op[0], places, -1), b.cast(places, DType.I32)


REDUCTIONS: Mapping[str, Converter] = {
    "reduce": _reduce,
    "reduce_window": _reduce_window,
    "sort": _sort,
    "top_k": _top_k,
    "topk": _top_k,
}
