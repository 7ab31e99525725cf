"""Makes parameters of the large weights that are in memory, so that laying them out copies nothing."""

from functools import partial

import numpy as np

from tilewright.ir import Builder, Graph, Node, Parameter, ops, weight_file
from tilewright.passes.rewrite import rebuild


def with_parameters(graph: Graph) -> Graph:
    def translate(b: Builder, node: Node, operands: tuple[Node, ...]) -> Node:
        if not _is_large_weight(graph, node):
            return node if operands == node.inputs else node.renamed(node.name, operands)
        return b.apply(Parameter(node.layer, node.type, partial(np.asarray, node.literal))).named(node.name)

    return rebuild(graph, translate)


def _is_large_weight(graph: Graph, node: Node) -> bool:
    """A broadcast is small, whatever its shape."""
    data = node.literal
    if data is None or data.nbytes < weight_file.LEAST_PARAMETER_BYTES or 0 in data.squeeze().strides:
        return False
    return all(
        isinstance(user.op, ops.MatMul | ops.Conv | ops.Gather | ops.Dequantize) for user in graph.users[node]
    )
