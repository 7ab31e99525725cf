"""Writes out how 4-bit weights become floats, for a kernel that takes them only as a matrix."""

from tilewright.ir import DType, Graph, Node, ops
from tilewright.passes.rewrite import Rewriter, rewrite, rule

ROUNDER = 1.5 * 2**23
"""Adding it leaves FP32 no bits for a fraction."""


def with_weights_unpacked(graph: Graph) -> Graph:
    return rewrite(graph, [unpack_first]) if any(isinstance(x.op, ops.Unpack) for x in graph.nodes) else graph


@rule(ops.MatMul)
def unpack_first(b: Rewriter, node: Node, op: ops.MatMul) -> Node | None:
    x, weights, *_ = node.inputs
    if not isinstance(weights.op, ops.Unpack):
        return None
    codes, scales = weights.inputs
    blocks, radix = scales.shape[0], ops.Unpack.RADIX
    both = b.apply(ops.Widen(DType.F32), b.reshape(codes, (blocks, -1, codes.shape[1], 1)))
    first = b.sub(b.add(b.mul(both, 1 / radix), ROUNDER), ROUNDER)
    factors = b.reshape(b.cast(scales, DType.F32), (blocks, 1, -1, 2))
    pair = [
        b.cast(b.mul(steps, b.slice_axis(factors, -1, place, place + 1)), weights.dtype)
        for place, steps in enumerate((first, b.sub(both, b.mul(first, radix))))
    ]
    halves = [b.unsqueeze(b.apply(op, x, b.reshape(half, codes.shape)), [-1]) for half in pair]
    return b.reshape(b.concat(halves, -1), node.shape)
