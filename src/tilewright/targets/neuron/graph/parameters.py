"""Makes parameters of the large weights that are in memory, so that laying them out copies nothing."""

from functools import partial

import numpy as np

from tilewright.ir import Builder, Graph, Node, Parameter, ops, weight_file
from tilewright.ir.parameter import transformed
from tilewright.passes.rewrite import rebuild


def with_parameters(graph: Graph) -> Graph:
    """A constant that varies is also computed here, once for each iteration."""

    def translate(b: Builder, node: Node, operands: tuple[Node, ...]) -> Node:
        if not node.is_constant:
            return node if operands == node.inputs else node.renamed(node.name, operands)
        takers = ops.MatMul | ops.ExpertMatMul | ops.Conv | ops.Gather | ops.Dequantize
        is_weight = all(isinstance(user.op, takers) for user in graph.users[node])
        return transformed(node, _as_parameter if is_weight else lambda same: same)

    return rebuild(graph, translate)


def _as_parameter(constant: Node) -> Node:
    """A broadcast is small, whatever its shape."""
    data = constant.literal
    if data is None or data.nbytes < weight_file.LEAST_PARAMETER_BYTES or 0 in data.squeeze().strides:
        return constant
    parameter = Parameter(constant.layer, constant.type, partial(np.asarray, data))
    return Builder(constant.layer).apply(parameter).named(constant.name)
