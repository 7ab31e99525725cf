"""Keeps the outputs that the user chose, and turns the inputs that they fixed into constants."""

from tilewright.errors import Refusal, listed
from tilewright.frontends.request import Request
from tilewright.ir import Builder, Graph, Node, in_order, ops
from tilewright.options import flag_with
from tilewright.passes.rewrite import with_operands

_SHOWN_PORTS = 4


def with_requested_ports(graph: Graph, request: Request) -> Graph:
    """A reader may have done some of this already, to get past what it would otherwise refuse."""
    if not request.outputs and not request.fix_input:
        return graph
    kept = {port: graph.outputs[port] for port in request.kept(list(graph.outputs))}
    new = {node: request.value_of(node) for node in graph.inputs.values()}
    for node in in_order(kept.values(), stop=new):
        if node not in new:
            new[node] = with_operands(Builder(node.layer), node, tuple(new[x] for x in node.inputs))
    outputs = {port: new[node] for port, node in kept.items()}
    used = set(in_order(outputs.values()))
    if used.isdisjoint(graph.inputs.values()):
        raise Refusal(
            "no output depends on an input any more, so there is nothing to compile",
            "Keep another output, or fix fewer inputs.",
            "--fix-input" if request.fix_input else "--outputs",
        )
    inputs = {
        port: node
        for port, node in graph.inputs.items()
        if node in used or not (request.outputs or port in request.fix_input)
    }
    return Graph(graph.name, inputs, outputs)


def how_to_fix(value: Node) -> str:
    """Advice for a value that must be known when compiling, and is not."""
    ports = {node.op.port: node for node in in_order([value]) if isinstance(node.op, ops.Input)}
    # Whole numbers and single values are settings. Nobody wants to fix the image.
    if all(not node.dtype.is_float or node.type.size == 1 for node in ports.values()) or not value.inputs:
        flags = " ".join(flag_with("fix_input", f"{name}=VALUE") for name in ports)
        return f"If it never changes, give {flags}."
    return f"It is computed from {listed(map(repr, ports), _SHOWN_PORTS)}; make it a constant in the model."
