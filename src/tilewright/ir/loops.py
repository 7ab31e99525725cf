"""Makes loops, and writes them out again. `ops/loops.py` says what they mean."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass

from tilewright.ir import ops
from tilewright.ir.builder import Builder
from tilewright.ir.graph import Graph, Loop, Node, bodies
from tilewright.ir.ops.loops import Flow, Slot, back_edges, yielded


class LoopBuilder:
    """Take the arguments, build the body on them, and `close` it."""

    def __init__(self, b: Builder, loop: Loop) -> None:
        self._b, self.loop = b, loop
        self._carried: list[Node] = []
        self._slots = 0

    def carried(self, first: Node) -> Node:
        self._carried.append(self._argument(Flow.CARRIED, first))
        return self._carried[-1]

    def sliced(self, sequence: Node) -> Node:
        return self._argument(Flow.SLICED, sequence)

    def listed(self, values: Sequence[Node]) -> Node:
        """Constants give a constant that varies with the iteration."""
        return Builder(values[0].layer).apply(ops.Argument(self.loop, self._slot(Flow.LISTED)), *values)

    def close(
        self, carried: Sequence[Node], sliced: Sequence[Node] = (), listed: Sequence[Node] = ()
    ) -> tuple[list[Node], list[Node], list[list[Node]]]:
        """Takes the next value of each carried argument, and the values to keep from every iteration."""
        own = [x.op.slot for x in self._carried if isinstance(x.op, ops.Argument)]
        stacks, lists = [self._slot(Flow.SLICED) for _ in sliced], [self._slot(Flow.LISTED) for _ in listed]
        op = ops.Repeat(self.loop, (*own, *stacks, *lists))
        repeat = self._b.apply(op, *self._carried, *carried, *sliced, *listed)

        def result(slot: Slot, iteration: int = 0) -> Node:
            return self._b.apply(ops.Result(self.loop, slot, iteration), repeat)

        each = [[result(slot, iteration) for iteration in range(self.loop.count)] for slot in lists]
        return list(map(result, own)), list(map(result, stacks)), each

    def _slot(self, flow: Flow) -> Slot:
        self._slots += 1
        return Slot(flow, self._slots)

    def _argument(self, flow: Flow, *operands: Node) -> Node:
        return self._b.apply(ops.Argument(self.loop, self._slot(flow)), *operands)


def repeats(graph: Graph) -> list[Node]:
    return [node for node in graph.nodes if isinstance(node.op, ops.Repeat)]


def sources(graph: Graph) -> dict[Node, tuple[Node, ...]]:
    """For each argument and result of a loop, the nodes whose values it hands on."""
    found = {node: node.inputs for node in graph.bodies if isinstance(node.op, ops.Argument)}
    for repeat in repeats(graph):
        values = yielded(repeat)
        found |= {argument: (*argument.inputs, value) for argument, value in back_edges(repeat).items()}
        found |= {x: (values[x.op.slot],) for x in graph.users[repeat] if isinstance(x.op, ops.Result)}
    return found


def contiguous(order: Sequence[Node]) -> list[Node]:
    """The same order, but each body comes in one piece just before its Repeat, with its arguments first."""
    inside = bodies(order)
    waiting: dict[Loop, list[Node]] = {}
    found = []
    for node in order:
        if node in inside:
            waiting.setdefault(inside[node], []).append(node)
            continue
        if isinstance(node.op, ops.Repeat):
            found += sorted(waiting.get(node.op.loop, ()), key=lambda x: not isinstance(x.op, ops.Argument))
        found.append(node)
    return found


@dataclass(frozen=True)
class Unrolled:
    graph: Graph
    copies: Mapping[Node, Sequence[Node]]
    """What each node became: one node for each iteration if it was in a body, and otherwise one."""


def unrolled(graph: Graph, keep: Container[Loop] = ()) -> Graph:
    return unroll(graph, keep).graph if repeats(graph) else graph


def unroll(graph: Graph, keep: Container[Loop] = ()) -> Unrolled:
    """A copy of the body for each iteration, under that iteration's layer names, but for loops in `keep`."""
    inside = {node: loop for node, loop in graph.bodies.items() if loop not in keep}
    new: dict[Node, Node] = {}
    copies: dict[Node, list[Node]] = {node: [] for node in inside}
    results: dict[tuple[Node, Slot], list[Node]] = {}
    for node in graph.nodes:
        op = node.op
        if node in inside:
            continue
        if isinstance(op, ops.Repeat) and op.loop not in keep:
            body = [x for x, loop in inside.items() if loop is op.loop]
            results |= {(node, slot): x for slot, x in _write_out(node, body, new, copies).items()}
            continue
        if isinstance(op, ops.Result) and op.loop not in keep:
            new[node] = _result(node, op, results[node.inputs[0], op.slot])
        else:
            new[node] = _on(node, tuple(new[x] for x in node.inputs), node.layer, node.name)
        copies[node] = [new[node]]
    inputs, outputs = ({name: new[x] for name, x in ports.items()} for ports in (graph.inputs, graph.outputs))
    return Unrolled(Graph(graph.name, inputs, outputs), copies)


def _write_out(
    repeat: Node, body: list[Node], new: dict[Node, Node], copies: dict[Node, list[Node]]
) -> dict[Slot, list[Node]]:
    """Each slot's value in every iteration."""
    assert isinstance(repeat.op, ops.Repeat)
    loop, values = repeat.op.loop, yielded(repeat)
    found: dict[Slot, list[Node]] = {slot: [] for slot in values}
    for iteration in range(loop.count):
        for node in body:
            layer = loop.layer_at(node.layer, iteration)
            if node.is_constant:
                new[node] = node.at(iteration)
            elif isinstance(node.op, ops.Argument):
                given = found.get(node.op.slot) or [new[x] for x in node.inputs]
                new[node] = _argument(Builder(layer), node.op, given, iteration)
            else:
                name = node.name and f"{node.name}@{iteration}"
                new[node] = _on(node, tuple([new[x] for x in node.inputs]), layer, name)
            copies[node].append(new[node])
        for slot, value in values.items():
            found[slot].append(new[value])
    return found


def _argument(b: Builder, op: ops.Argument, given: Sequence[Node], iteration: int) -> Node:
    if op.slot.flow is not Flow.SLICED:
        return given[iteration if op.slot.flow is Flow.LISTED else -1]
    place = op.loop.place(iteration)
    return b.squeeze(b.slice_axis(given[0], 0, place, place + 1), [0])


def _result(node: Node, op: ops.Result, values: list[Node]) -> Node:
    if op.slot.flow is not Flow.SLICED:
        return values[op.iteration if op.slot.flow is Flow.LISTED else -1]
    b = Builder(node.layer)
    steps = [b.unsqueeze(value, [0]) for value in values]
    return b.concat(steps[:: -1 if op.loop.reverse else 1], 0).named(node.name)


def _on(node: Node, operands: tuple[Node, ...], layer: str, name: str) -> Node:
    """A first iteration may start from constants, which then fold."""
    if (operands, layer, name) == (node.inputs, node.layer, node.name):
        return node
    if all(operand.is_constant for operand in operands):
        return Builder(layer).apply(node.op, *operands).named(name)
    return Node(node.op, operands, node.type, layer, name)
