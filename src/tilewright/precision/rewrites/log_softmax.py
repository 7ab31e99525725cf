"""The form of log-softmax that suits narrow arithmetic: the scores less the log of one sum of powers."""

from tilewright.ir import Graph, Node, ops
from tilewright.ir.ops import Fn, Reduction
from tilewright.passes.match import fn_of, is_reduce
from tilewright.passes.rewrite import Rewriter, rewrite, rule
from tilewright.precision.analysis import masks


def for_narrow_floats(graph: Graph) -> Graph:
    return rewrite(graph, [_sum_once])


def for_codes(graph: Graph) -> Graph:
    return rewrite(graph, [_sum_once, _skip_the_probabilities])


@rule(ops.Elementwise)
def _sum_once(b: Rewriter, node: Node, op: ops.Elementwise) -> Node | None:
    """The front ends write log(sum(p)) as log1p(sum(q) - 1 + sum(p - q)), for digits that only FP32 holds."""
    match _operands(node, Fn.ADD):
        case [logarithm, lost] if fn_of(logarithm) is Fn.LOG and fn_of(lost) is Fn.DIV:
            (total,), (error, divisor) = logarithm.inputs, lost.inputs
        case _:
            return None
    match _operands(_before_adding(total, 1), Fn.ADD), _operands(error, Fn.SUB):
        case [first, small], [excess, kept] if divisor is total is _before_adding(kept, -1):
            large = _before_adding(first, -1)
        case _:
            return None
    if excess is not total.inputs[0] or not (
        large and is_reduce(large, Reduction.SUM) and small.op == large.op
    ):
        return None
    match _operands(small.inputs[0], Fn.SUB):
        case [powers, part] if part is large.inputs[0] and powers.type == part.type:
            return b.map(Fn.LOG, b.apply(small.op, powers))
    return None


@rule(ops.Elementwise)
def _skip_the_probabilities(b: Rewriter, node: Node, op: ops.Elementwise) -> Node | None:
    """log(softmax(x)). As codes, small probabilities would all be 0."""
    softmax = node.inputs[0]
    if op.fn is not Fn.LOG or not isinstance(softmax.op, ops.Softmax):
        return None
    if any(map(masks.is_masking_constant, masks.feeding([softmax]))):
        # The model gives minus infinity there, and the other form would give the mask.
        return None
    (x,), axes = softmax.inputs, [softmax.op.axis]
    shifted = b.sub(x, b.reduce(Reduction.MAX, x, axes))
    return b.sub(shifted, b.map(Fn.LOG, b.reduce(Reduction.SUM, b.map(Fn.EXP, shifted), axes)))


def _operands(node: Node | None, fn: Fn) -> tuple[Node, ...]:
    return node.inputs if node and fn_of(node) is fn else ()


def _before_adding(node: Node, number: float) -> Node | None:
    return node.inputs[0] if fn_of(node) is Fn.ADD and node.inputs[1].scalar == number else None
