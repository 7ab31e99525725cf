"""Brings recurrences into the forms that their kernels take."""

import math

from tilewright.ir import Builder, Graph, Node, ops
from tilewright.ir.ops.state_space import SelectiveScan
from tilewright.passes.rewrite import Rewriter, rewrite, rule
from tilewright.targets.aie.families.common.rows import FLOATS


def with_plain_scans(graph: Graph) -> Graph:
    if not any(isinstance(node.op, ops.Scan | SelectiveScan) for node in graph.nodes):
        return graph
    return rewrite(graph, [_plain_scan, _operands_in_pairs])


@rule(ops.Scan)
def _plain_scan(b: Rewriter, node: Node, op: ops.Scan) -> Node | None:
    """The kernel starts from zero, has channels last, and reads a decay as large as the drive or one row."""
    decay, drive, start = node.inputs
    if node.dtype not in FLOATS:
        return None
    whole = b.broadcast(decay, drive.shape)
    if start.scalar != 0:
        first = b.broadcast(start, [1 if axis == op.axis else size for axis, size in enumerate(drive.shape)])
        longer = b.scan(b.concat([first, whole], op.axis), b.concat([first, drive], op.axis), op.axis)
        return b.slice_axis(longer, op.axis, 1, None)
    if op.axis == node.rank - 1:
        decay = b.constant(decay.scalar, node.dtype) if decay.scalar is not None else whole
        decay, drive = (b.swap_axes(b.unsqueeze(x, [0]), -1, -2) if x.rank else x for x in (decay, drive))
        return b.reshape(b.swap_axes(b.scan(decay, drive, -2), -1, -2), node.shape)
    return None if is_one_row(decay) or whole is decay else b.scan(whole, drive, op.axis)


def is_one_row(decay: Node) -> bool:
    return decay.is_constant and math.prod(decay.shape[:-1]) == 1


@rule(SelectiveScan)
def _operands_in_pairs(b: Rewriter, node: Node, op: SelectiveScan) -> Node | None:
    """A tile has two inputs, so a memory tile stacks the four operands in two pairs."""
    if stacked_pairs(node):
        return None
    halves = []
    for pair in (node.inputs[:2], node.inputs[2:4]):
        stacked = b.concat(pair, 0)
        halves += [b.slice_axis(stacked, 0, at, at + node.shape[0]) for at in (0, node.shape[0])]
    return b.apply(op, *halves, node.inputs[4])


def stacked_pairs(node: Node) -> list[Node]:
    """The two stacks, if the operands are their halves."""
    stacks = []
    for first, second in (node.inputs[:2], node.inputs[2:4]):
        if first.is_constant and second.is_constant:
            stacks.append(Builder().concat([first, second], 0))
        elif isinstance(second.op, ops.Slice) and isinstance(second.inputs[0].op, ops.Concat):
            halves = [ops.Slice((at, 0, 0), (1, 1, 1), first.shape) for at in (0, first.shape[0])]
            if [first.op, second.op] == halves and first.inputs == second.inputs:
                stacks.append(first.inputs[0])
    return stacks if len(stacks) == 2 else []
