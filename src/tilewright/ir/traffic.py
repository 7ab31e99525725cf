"""The fewest bytes that any implementation of a graph must move, for rooflines."""

from tilewright.ir import ops
from tilewright.ir.graph import Graph, Node

_CONVERSIONS = (ops.Cast, ops.Quantize, ops.Dequantize, ops.Reshape, ops.Transpose, ops.Slice)


def weight_bytes_read(graph: Graph) -> int:
    """Of a table that is only gathered from, just the rows that are taken."""
    total = 0
    for node in graph.nodes:
        if node.is_constant:
            users = graph.users[node]
            is_table = all(isinstance(user.op, ops.Gather) and user.inputs[0] is node for user in users)
            taken = sum(user.type.nbytes for user in users) if is_table else node.type.nbytes
            total += min(taken, node.type.nbytes)
    return total


def port_bytes(graph: Graph) -> int:
    """Each input and output in the narrowest form that a host's conversions give it."""
    inputs = sum(_narrowest_after(graph, node) for node in graph.inputs.values())
    return inputs + sum(map(_narrowest_before, dict.fromkeys(graph.outputs.values())))


def _narrowest_after(graph: Graph, node: Node) -> int:
    users = graph.users[node]
    if not all(isinstance(user.op, _CONVERSIONS) for user in users):
        return node.type.nbytes
    return min(node.type.nbytes, sum(_narrowest_after(graph, user) for user in users))


def _narrowest_before(node: Node) -> int:
    if not isinstance(node.op, _CONVERSIONS):
        return node.type.nbytes
    return min(node.type.nbytes, _narrowest_before(node.inputs[0]))
