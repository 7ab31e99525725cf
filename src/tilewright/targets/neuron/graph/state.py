"""Which updates may write a state where it lies. Any other makes a new tensor."""

import numpy as np

from tilewright.ir import Builder, DType, Graph, Node, loops, ops
from tilewright.ir.ops import Fn
from tilewright.ir.ops.loops import Flow, yielded
from tilewright.passes.rewrite import rebuild, with_operands


def updates_in_place(graph: Graph, outputs: dict[str, Node]) -> set[Node]:
    """Those that give a state its next value, and can run after all that reads the old one."""
    next_value = {node: outputs.get(name) for name, node in graph.state.items()}
    found = set()
    for node in graph.nodes:
        if not isinstance(node.op, ops.UpdateSlice):
            continue
        old = node.inputs[0]
        is_next = (
            _is_next_in_loop(graph, node, next_value) if node in graph.bodies else next_value.get(old) is node
        )
        is_port = old in outputs.values() or sum(node is x for x in outputs.values()) > 1
        if is_next and not is_port and (can_wait(graph, node) or graph.users[old] == (node,)):
            found.add(node)
    return found


def can_wait(graph: Graph, update: Node) -> bool:
    """Whether nothing reads the result."""
    return all(isinstance(user.op, ops.Repeat) for user in graph.users[update])


def _is_next_in_loop(graph: Graph, update: Node, next_value: dict[Node, Node | None]) -> bool:
    argument = update.inputs[0]
    if not isinstance(argument.op, ops.Argument) or argument.op.slot.flow is not Flow.LISTED:
        return False
    (repeat,) = (x for x in loops.repeats(graph) if x.op.loop is argument.op.loop)  # type: ignore[attr-defined]
    slots = [slot for slot, value in yielded(repeat).items() if value in (update, argument)]
    return len(slots) == 1 and all(
        graph.users[state] == (argument,)
        and (result := next_value.get(state)) is not None
        and result.op == ops.Result(argument.op.loop, slots[0], iteration)
        and not graph.users[result]
        for iteration, state in enumerate(argument.inputs)
    )


def with_updates_in_place(graph: Graph) -> Graph:
    """Every other update becomes a selection."""
    kept = updates_in_place(graph, dict(graph.outputs))

    def translate(b: Builder, node: Node, operands: tuple[Node, ...]) -> Node:
        if isinstance(node.op, ops.UpdateSlice) and node not in kept:
            return _selection(b, node.op.axis, *operands).named(node.name)
        return with_operands(b, node, operands)

    return rebuild(graph, translate)


def _selection(b: Builder, axis: int, x: Node, update: Node, starts: Node) -> Node:
    size, extent, ones = update.shape[axis], x.shape[axis], [1] * (x.rank - 1)
    starts = b.reshape(b.cast(starts, DType.I32), [-1, *ones])
    places = b.sub(b.constant(np.arange(extent).reshape(-1, *ones[axis:]), DType.I32), starts)
    nearest = b.clip(places, 0, size - 1)
    # The gather refuses an index beyond the update, and so a start that is out of range.
    indices = b.map(Fn.WHERE, b.map(Fn.EQUAL, b.clip(starts, 0, extent - size), starts), nearest, size)
    spread = b.gather_elements(update, b.broadcast(indices, x.shape), axis)
    return b.map(Fn.WHERE, b.map(Fn.EQUAL, nearest, places), spread, x)
