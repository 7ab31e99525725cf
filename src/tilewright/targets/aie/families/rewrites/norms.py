"""Takes the gain and the bias out of a normalization."""

from tilewright.ir import Graph, Node, ops
from tilewright.passes.rewrite import Rewriter, rewrite, rule


def with_bare_norms(graph: Graph) -> Graph:
    wanted = any(isinstance(node.op, ops.Normalize) for node in graph.nodes)
    return rewrite(graph, [_gain_and_bias_follow]) if wanted else graph


@rule(ops.Normalize)
def _gain_and_bias_follow(b: Rewriter, node: Node, op: ops.Normalize) -> Node | None:
    """As steps of their own they join the kernel's formula, or become a layer if they vary by row."""
    x, gain, bias = node.inputs
    if is_bare(node):
        return None
    result = b.normalize(x, op.axes, op.epsilon, centered=op.centered)
    result = result if gain.scalar == 1 else b.mul(result, b.cast(gain, x.dtype))
    return result if bias.scalar == 0 else b.add(result, b.cast(bias, x.dtype))


def is_bare(node: Node) -> bool:
    return (node.inputs[1].scalar, node.inputs[2].scalar) == (1, 0)
