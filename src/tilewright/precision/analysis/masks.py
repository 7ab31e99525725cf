"""Finds attention masks. They hold the lowest float or minus infinity, which no narrower type may mangle."""

from collections.abc import Iterable

import numpy as np

from tilewright.ir import Array, Graph, Node, loops, ops
from tilewright.ir.ops import Fn
from tilewright.precision.affine import constant_value

MASKED = 1e4
"""An additive mask is at most minus this."""

_STEPS = (ops.Elementwise, ops.View, ops.Cast)
_HAND_ON_A_MASK = (Fn.ADD, Fn.SUB, Fn.MUL, Fn.DIV, Fn.NEG, Fn.MIN, Fn.WHERE)


def masked_scores(graph: Graph) -> set[Node]:
    """Masks, and the sums and softmaxes that they go into."""
    found: set[Node] = set()
    for node in graph.nodes:
        if isinstance(node.op, ops.Attention) and len(node.inputs) > 3:
            found |= feeding(node.inputs[3:], graph)
        elif isinstance(node.op, ops.Softmax):
            path = feeding([node], graph)
            if any(isinstance(item.op, ops.Input) or is_masking_constant(item) for item in path):
                found |= path
    return found


def masked_elsewhere(graph: Graph) -> set[Node]:
    """Tensors whose mask is meant for a maximum, a function or an output, where no one grid can hold it."""
    on_ports = from_ports_alone(graph.nodes)
    holding: set[Node] = set()
    for node in graph.nodes:
        inherits = _hands_on_a_mask(node) and not holding.isdisjoint(node.inputs)
        if node.dtype.is_float and (inherits or _starts_a_mask(node, node in on_ports)):
            holding.add(node)
    # A large number that goes into a layer or a sum is data, and a softmax's scores have a grid of their own.
    for node in reversed(graph.nodes):
        if node in holding and not all(user in holding or _ends_a_mask(user) for user in graph.users[node]):
            holding.remove(node)
    return holding


def steps_around(graph: Graph, masked: set[Node]) -> set[Node]:
    """These tensors, their readers, and the steps that make their masks from the ports."""
    readers = {user for node in masked for user in graph.users[node]}
    return masked | readers | feeding(masked & from_ports_alone(graph.nodes))


def unmasked(values: Array) -> Array:
    """With zeros for the masked elements, which say nothing about range or accuracy."""
    return np.where(values <= -MASKED / 2, values.dtype.type(0), values)


def is_masking_constant(node: Node) -> bool:
    values = constant_value(node) if node.dtype.is_float else None
    return values is not None and values.min(initial=0) <= -MASKED


def feeding(roots: Iterable[Node], around: Graph | None = None) -> set[Node]:
    """The roots, and what they are computed from by elementwise steps and views, and `around` its loops."""
    found: set[Node] = set()
    handed = loops.sources(around) if around and around.bodies else {}
    waiting = list(roots)
    starts = set(waiting)
    while waiting:
        node = waiting.pop()
        if node not in found and node in handed:
            found.add(node)
            waiting += handed[node]
        elif node not in found and (node in starts or isinstance(node.op, _STEPS) or not node.inputs):
            found.add(node)
            waiting += node.inputs
    return found


def from_ports_alone(nodes: Iterable[Node]) -> set[Node]:
    """Those of the nodes, given operands first, that elementwise steps and views make from the ports."""
    found: set[Node] = set()
    for node in nodes:
        if not node.inputs or (isinstance(node.op, _STEPS) and found.issuperset(node.inputs)):
            found.add(node)
    return found


def least_gains(graph: Graph, masked: set[Node]) -> dict[Node, float]:
    """How much constant factors weaken a mask on the way from each tensor to its softmax. At most 1."""
    gains: dict[Node, float] = {}
    for node in reversed(graph.nodes):
        steps = (
            user for user in graph.users[node] if user in masked and not isinstance(user.op, ops.Softmax)
        )
        gains[node] = min([1.0, *(_constant_factor(step) * gains[step] for step in steps)])
    return gains


def run_time_masks(graph: Graph, masked: set[Node]) -> set[Node]:
    """The part of `masked` that is computed from the ports alone, and is then added to scores.

    Where the scores come from a port too, either side may be the mask, so both count.
    """
    sides = from_ports_alone(node for node in graph.nodes if node in masked)
    added = (
        operand
        for node in masked
        if node.op in (ops.Elementwise(ops.Fn.ADD), ops.Elementwise(ops.Fn.SUB))
        and all(not x.is_constant for x in node.inputs)
        for operand in node.inputs
        if operand in sides
    )
    return feeding(added)


def _starts_a_mask(node: Node, is_on_ports: bool) -> bool:
    constants = (values for x in node.inputs if (values := constant_value(x)) is not None and values.size)
    match node.op:
        case ops.Pad():
            return node.op.fill <= -MASKED
        case ops.Elementwise(Fn.WHERE):
            return any(values.min() <= -MASKED for values in constants)
        case ops.Elementwise(Fn.ADD):
            return any(values.min() <= -MASKED and values.max() == 0 for values in constants)
        case ops.Elementwise(Fn.MUL):
            return is_on_ports and any(abs(values).min() >= MASKED for values in constants)
    return False


def _hands_on_a_mask(node: Node) -> bool:
    return (
        node.op.fn in _HAND_ON_A_MASK if isinstance(node.op, ops.Elementwise) else isinstance(node.op, _STEPS)
    )


def _ends_a_mask(node: Node) -> bool:
    if isinstance(node.op, ops.Pool | ops.Reduce):
        return node.op.kind in (ops.Reduction.MAX, ops.Reduction.MIN)
    return isinstance(node.op, ops.Elementwise | ops.TopK) and not _hands_on_a_mask(node)


def _constant_factor(node: Node) -> float:
    match node.op:
        case ops.Elementwise(Fn.MUL):
            return next((abs(x.scalar) for x in node.inputs if x.scalar), 1.0)
        case ops.Elementwise(Fn.DIV):
            return 1 / abs(node.inputs[1].scalar or 1.0)
    return 1.0
