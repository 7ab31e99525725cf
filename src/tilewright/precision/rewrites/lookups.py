"""Look-ups between layers, as products with one-hot rows: an AI Engine reads no address that data gives."""

import numpy as np

from tilewright.ir import Builder, DType, Graph, Node, ops
from tilewright.ir.ops import Fn
from tilewright.passes.rewrite import rebuild, with_operands

_ARRAY_ONLY = (ops.MatMul, ops.Conv, ops.Composite, ops.Pool, ops.Scan)


def as_products(graph: Graph) -> Graph:
    """Those before the first layer or after the last are left to the host."""
    computed: set[Node] = set()
    for node in graph.nodes:
        if ops.does_arithmetic(node.op) or not computed.isdisjoint(node.inputs):
            computed.add(node)
    needed: set[Node] = set()
    for node in reversed(graph.nodes):
        if isinstance(node.op, _ARRAY_ONLY) or node in needed:
            needed.update(node.inputs)

    def translate(b: Builder, node: Node, operands: tuple[Node, ...]) -> Node:
        if isinstance(node.op, ops.Gather) and node in computed and node in needed:
            table, indices = operands
            if table.constant is None and indices.constant is None and table.dtype.is_float:
                rows = _one_hot(b, indices, table.shape[node.op.axis], node.inputs[1] not in computed)
                return _product(b, b.cast(rows, table.dtype), table, node.op.axis, node).named(node.name)
        return with_operands(b, node, operands)

    return rebuild(graph, translate)


def _one_hot(b: Builder, indices: Node, size: int, is_on_host: bool) -> Node:
    places, column = b.constant(np.arange(size), DType.I32), b.reshape(indices, [-1, 1])
    if is_on_host:
        # A look-up there counts a negative index from the end, and refuses one that is out of range.
        column = b.gather(places, column)
    else:
        column = b.cast(column, DType.I32)
        column = b.map(Fn.WHERE, b.map(Fn.LESS, column, 0), b.add(column, size), column)
    return b.map(Fn.EQUAL, column, places)


def _product(b: Builder, rows: Node, table: Node, axis: int, result: Node) -> Node:
    matrix = b.reshape(b.move_axis(table, axis, 0), [table.shape[axis], -1])
    found = b.reshape(b.matmul(rows, matrix), [-1, *table.shape[:axis], *table.shape[axis + 1 :]])
    return b.reshape(b.move_axis(found, 0, axis), result.shape)
