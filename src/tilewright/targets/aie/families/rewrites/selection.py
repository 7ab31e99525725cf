"""Divides a selection that reads more tensors than a kernel can."""

from tilewright.ir import DType, Graph, Node, ops
from tilewright.ir.ops import Fn
from tilewright.passes.rewrite import Rewriter, rewrite, rule
from tilewright.targets.aie.families.common import formula


def with_selections_divided(graph: Graph) -> Graph:
    return rewrite(graph, [_selection_in_halves]) if any(map(_reads_too_many, graph.nodes)) else graph


def _reads_too_many(node: Node) -> bool:
    variables = {x for x in node.inputs if not x.is_constant}
    return node.op == ops.Elementwise(Fn.WHERE) and len(variables) > formula.MOST_READS


@rule(ops.Elementwise)
def _selection_in_halves(b: Rewriter, node: Node, op: ops.Elementwise) -> Node | None:
    """A kernel reads two tensors. Minus zero is the float that leaves any other as it is in a sum."""
    if not _reads_too_many(node):
        return None
    condition, first, second = node.inputs
    nothing = b.constant(-0.0, node.dtype)
    halves = b.map(Fn.WHERE, condition, first, nothing), b.map(Fn.WHERE, condition, nothing, second)
    return b.map(Fn.OR if node.dtype is DType.BOOL else Fn.ADD, *halves)
