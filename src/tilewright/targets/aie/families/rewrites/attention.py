"""Expands attention into two products, and takes a computed bias out of a product."""

from tilewright.ir import DType, Graph, Node, ops
from tilewright.passes.rewrite import Rewriter, rewrite, rule


def with_plain_products(graph: Graph) -> Graph:
    wanted = any(isinstance(node.op, ops.Attention) or _has_variable_bias(node) for node in graph.nodes)
    return rewrite(graph, [_attention_in_parts, _bias_follows]) if wanted else graph


@rule(ops.Attention)
def _attention_in_parts(b: Rewriter, node: Node, op: ops.Attention) -> Node:
    """The scores stay in FP32, because the exponential magnifies their rounding."""
    q, k, v, *mask = node.inputs
    scores = b.mul(b.apply(ops.MatMul(DType.F32), q, b.swap_axes(k, -1, -2)), op.scale)
    if mask:
        scores = b.add(scores, b.cast(mask[0], DType.F32))
    return b.matmul(b.cast(b.softmax(scores), v.dtype), v)


@rule(ops.MatMul)
def _bias_follows(b: Rewriter, node: Node, op: ops.MatMul) -> Node | None:
    return b.add(b.apply(op, *node.inputs[:2]), node.inputs[2]) if _has_variable_bias(node) else None


def _has_variable_bias(node: Node) -> bool:
    return isinstance(node.op, ops.MatMul) and any(not bias.is_constant for bias in node.inputs[2:])
