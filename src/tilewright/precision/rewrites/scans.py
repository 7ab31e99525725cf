"""Recurrences stay in floating point: a state spans too many octaves for codes."""

from functools import reduce

import numpy as np

from tilewright.ir import Builder, Graph, Node, ops
from tilewright.ir.ops import Fn, Reduction
from tilewright.ir.ops.state_space import SelectiveScan
from tilewright.passes import views
from tilewright.passes.match import either_way
from tilewright.passes.rewrite import Rewriter, rewrite, rule


def fused(graph: Graph) -> Graph:
    """Each of Mamba's scans as one op, which then decides the precision of all that is inside it."""
    if not any(isinstance(node.op, ops.Scan) for node in graph.nodes):
        return graph
    return rewrite(graph, [_selective_scan, *views.RULES])


def float_regions(graph: Graph) -> set[Node]:
    """Each scan, with the state-sized tensors around it."""
    region = {node for node in graph.nodes if isinstance(node.op, SelectiveScan)}
    for scan in (node for node in graph.nodes if isinstance(node.op, ops.Scan) and node.dtype.is_float):
        found = [scan]
        for node in found:
            if node.type.size == scan.type.size:
                before = [x for x in node.inputs if x.type.size == scan.type.size]
                steps = [
                    x for x in (*before, *graph.users[node]) if isinstance(x.op, ops.Elementwise | ops.View)
                ]
                found += [x for x in dict.fromkeys(steps) if x not in found]
        region.update(found)
    return region


@rule(ops.Reduce)
def _selective_scan(b: Rewriter, node: Node, op: ops.Reduce) -> Node | None:
    if op != ops.Reduce(Reduction.SUM, (node.rank - 1,)) or not node.dtype.is_float or node.rank < 3:
        return None
    for scan, read in either_way(node.inputs[0], Fn.MUL):
        whole = scan.op == ops.Scan(node.rank - 3) and scan.shape == node.inputs[0].shape
        if whole and not b.is_shared(scan) and _is_flat(read, -2) and (y := _with_read_out(b, scan, read)):
            return b.reshape(y, node.shape)
    return None


def _with_read_out(b: Builder, scan: Node, read: Node) -> Node | None:
    decay, drive, start = scan.inputs
    factors = _factors(drive)
    by_channel = [x for x in factors if _is_flat(x, -1)]
    by_state = [x for x in factors if x not in by_channel]
    separable = by_channel and by_state and all(_is_flat(x, -2) for x in by_state)
    if not separable or decay.op != ops.Elementwise(Fn.EXP) or start.scalar != 0:
        return None

    def rows(parts: list[Node], flat_axis: int) -> Node:
        """The product of operands that do not vary along an axis of the state, as [B, L, the other axis]."""
        shape = list(scan.shape)
        shape[flat_axis] = 1
        final = (-1, shape[-3], shape[-2] * shape[-1])
        return reduce(b.mul, (b.reshape(b.broadcast(part, shape), final) for part in parts))

    for step, rate in either_way(decay.inputs[0], Fn.MUL):
        if rate.constant is not None and rate.rank <= 2 and _is_flat(step, -1):
            rates = b.constant(np.broadcast_to(rate.constant, scan.shape[-2:]).copy(), rate.dtype)
            operands = rows([step], -1), rows(by_channel, -1), rows(by_state, -2), rows([read], -2)
            return b.apply(SelectiveScan(), *operands, rates)
    return None


def _factors(node: Node) -> list[Node]:
    """The operands of a product, as far down as they vary along both axes of the state."""
    if node.op != ops.Elementwise(Fn.MUL) or _is_flat(node, -1) or _is_flat(node, -2):
        return [node]
    return [factor for operand in node.inputs for factor in _factors(operand)]


def _is_flat(node: Node, axis: int) -> bool:
    return node.rank < -axis or node.shape[axis] == 1
