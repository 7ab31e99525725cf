"""Views cost nothing on the array: a pattern over a view becomes one over the tensor beneath it."""

from collections.abc import Iterable

from tilewright.ir import Node, ops
from tilewright.targets.aie.model.access import AccessPattern, Loop, Unreachable


def is_view(node: Node) -> bool:
    """Whether the node only moves elements, or only relabels them."""
    if isinstance(node.op, ops.Cast):
        return node.dtype is node.inputs[0].dtype and not node.op.saturate
    return isinstance(node.op, ops.View)


def is_alias(node: Node) -> bool:
    """Whether the node's elements are its operand's, in the same order."""
    return is_view(node) and isinstance(node.op, ops.Reshape | ops.Cast)


def beneath(pattern: AccessPattern, views: Iterable[Node]) -> AccessPattern:
    """A reader's pattern, carried down through `views`, the last view first. Raises Unreachable."""
    for view in views:
        if not is_alias(view):
            pattern = _through(pattern.reshaped(view.shape, reading=True).simplified(), view)
    return pattern.simplified()


def _through(pattern: AccessPattern, view: Node) -> AccessPattern:
    below = view.inputs[0].shape
    axes = range(view.rank)
    match view.op:
        case ops.Transpose(order):
            start = tuple(pattern.start[order.index(axis)] for axis in axes)
            loops = tuple(Loop(order[axis], step, trips) for axis, step, trips in pattern.loops)
            return AccessPattern(below, start, loops, frozenset(order[axis] for axis in pattern.zeroed))
        case ops.Slice(starts, steps):
            if min(steps) < 0:
                raise Unreachable("a DMA cannot step backwards")
            if any(view.shape[axis] != below[axis] for axis in pattern.zeroed):
                raise Unreachable("a DMA cannot pad the inside of a tensor")
            start = tuple(starts[axis] + steps[axis] * pattern.start[axis] for axis in axes)
            loops = tuple(Loop(axis, step * steps[axis], trips) for axis, step, trips in pattern.loops)
            return AccessPattern(below, start, loops, pattern.zeroed)
        case ops.Pad(pads, fill):
            if fill:
                raise Unreachable("a DMA pads with zeros only")
            start = tuple(pattern.start[axis] - pads[axis][0] for axis in axes)
            return AccessPattern(
                below, start, pattern.loops, pattern.zeroed | {axis for axis in axes if any(pads[axis])}
            )
        case ops.Broadcast():
            below = (1,) * (view.rank - len(below)) + below
            spread = {axis for axis in axes if below[axis] != view.shape[axis]}
            if spread & pattern.zeroed:
                raise Unreachable("a DMA cannot pad an axis that it repeats")
            start = tuple(0 if axis in spread else pattern.start[axis] for axis in axes)
            loops = tuple(loop._replace(step=0) if loop.axis in spread else loop for loop in pattern.loops)
            return AccessPattern(below, start, loops, pattern.zeroed)
    raise AssertionError(f"{view} is not a view of one tensor")
