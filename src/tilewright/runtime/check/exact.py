"""Evaluates a source model in float64, and rounds only where the model means to."""

from collections.abc import Iterable, Mapping

from tilewright.ir import Array, Graph, Node, in_order, interpreter, ops
from tilewright.precision.rewrites import roundings


class Exact:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.roundings = roundings.deliberate(graph)

    def compute(self, wanted: Iterable[Node], known: Mapping[Node, Array]) -> dict[Node, Array]:
        roots, given = list(wanted), dict(known)
        for node in in_order(roots, stop=known):
            if node in self.roundings and node not in known:
                given[node] = node.dtype.store(from_operands(node, given, exact=True))
        return interpreter.compute(roots, given, exact=True)

    def outputs(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """By name, for one call."""
        found = self.compute(self.graph.outputs.values(), self.at_the_ports(inputs))
        return {name: found[node] for name, node in self.graph.outputs.items()}

    def at_the_ports(self, inputs: Mapping[str, Array]) -> dict[Node, Array]:
        """The inputs, and their codes in the model's own arithmetic: float64 settles near ties otherwise."""
        known = interpreter.bind(self.graph, inputs)
        plain, codes = set(known), []
        for node in self.graph.nodes:
            if node.inputs and plain.issuperset(node.inputs) and not ops.does_arithmetic(node.op):
                if isinstance(node.op, ops.Quantize):
                    codes.append(node)
                else:
                    plain.add(node)
        return known | interpreter.compute(codes, known)


def from_operands(node: Node, known: Mapping[Node, Array], exact: bool) -> Array:
    operands = interpreter.compute(node.inputs, known, exact=exact)
    return interpreter.evaluate(node, [operands[operand] for operand in node.inputs], exact=exact)
