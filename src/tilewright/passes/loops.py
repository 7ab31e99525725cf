"""Decides which loops stay loops, and tidies their edges."""

from collections.abc import Collection
from dataclasses import replace

from tilewright.ir import Builder, Graph, Loop, Node, ops
from tilewright.ir.loops import repeats, unrolled
from tilewright.ir.ops.loops import Flow, Slot, back_edges, yielded
from tilewright.passes.rewrite import rebuild, with_operands

_LEAST_NODES_SAVED = 128
"""About five transformer layers. In less, the transfers at a loop's two ends would show in its time."""


def is_worth_a_loop(count: int, body: Collection[Node]) -> bool:
    """A body without a product is a scan or elementwise work, which is faster over all steps at once."""
    has_product = any(node.op.operations(node) for node in body)
    return has_product and (count - 1) * sum(bool(node.inputs) for node in body) >= _LEAST_NODES_SAVED


def without_short_loops(graph: Graph) -> Graph:
    bodies: dict[Loop, list[Node]] = {}
    for node, loop in graph.bodies.items():
        bodies.setdefault(loop, []).append(node)
    kept = {loop for loop, body in bodies.items() if is_worth_a_loop(loop.count, body)}
    return graph if len(kept) == len(repeats(graph)) else unrolled(graph, kept)


def with_casts_carried(graph: Graph) -> Graph:
    """A cast of a carried value moves to the iteration before, to join the kernel that makes it."""
    casts = {
        node: Slot(Flow.CARRIED, -1 - graph.index[node])
        for node in graph.bodies
        if isinstance(node.op, ops.Cast)
        and isinstance(source := node.inputs[0].op, ops.Argument)
        and source.slot.flow is Flow.CARRIED
    }
    new: dict[Node, Node] = {}

    def cast(node: Node, value: Node) -> Node:
        return Builder(value.layer).apply(node.op, value)

    def translate(b: Builder, node: Node, operands: tuple[Node, ...]) -> Node:
        if node in casts:
            argument = ops.Argument(graph.bodies[node], casts[node])
            new[node] = b.apply(argument, cast(node, operands[0].inputs[0]))
        elif isinstance(node.op, ops.Repeat):
            edges = back_edges(node)
            moved = [x for x in casts if x.inputs[0] in edges]
            values = {slot: new[value] for slot, value in yielded(node).items()}
            values = {casts[x]: cast(x, new[edges[x.inputs[0]]]) for x in moved} | values
            arguments = [*(new[x] for x in moved), *(new[x] for x in edges)]
            new[node] = b.apply(replace(node.op, slots=tuple(values)), *arguments, *values.values())
        else:
            new[node] = with_operands(b, node, operands)
        return new[node]

    return without_idle_slots(rebuild(graph, translate)) if casts else graph


def without_idle_slots(graph: Graph) -> Graph:
    """Drops what a loop keeps though nothing reads it."""

    def translate(b: Builder, node: Node, operands: tuple[Node, ...]) -> Node:
        if not isinstance(node.op, ops.Repeat):
            return with_operands(b, node, operands)
        new = dict(zip(node.inputs, operands, strict=True))
        values = yielded(node)
        read = {user.op.slot for user in graph.users[node] if isinstance(user.op, ops.Result)}
        arguments = {
            x.op.slot: new[x]
            for x in back_edges(node)
            if isinstance(x.op, ops.Argument)
            and (x.op.slot in read or graph.users[x] != (node,) or x in values.values())
        }
        kept = {slot: new[x] for slot, x in values.items() if slot in read or slot in arguments}
        return b.apply(replace(node.op, slots=tuple(kept)), *arguments.values(), *kept.values())

    return rebuild(graph, translate) if graph.bodies else graph
