"""A streamed input has no host to prepare it, so all that reads it must start from one set of codes."""

from itertools import pairwise

import numpy as np

from tilewright.ir import Builder, Graph, Node, interpreter, ops
from tilewright.ir.ops.integer import Lookup
from tilewright.passes.rewrite import rebuild, with_operands

_MOVES = (ops.Slice, ops.Reshape, ops.Transpose)
_POINTWISE = (ops.Elementwise, ops.Cast)


def with_one_format(graph: Graph) -> Graph:
    """Further codes that an input gives element by element, such as a mask, become tables of its widest."""
    chains = {node: chain for node in graph.nodes if (chain := _chain(node))}
    tables: dict[Node, Node] = {}
    for port in graph.inputs.values():
        own = [node for node, chain in chains.items() if chain[0] is port]
        whole = [node for node in own if len(chains[node]) == 2 and node.dtype.itemsize == 1]
        if whole and len(own) > 1:
            codes = max(whole, key=lambda node: node.quant.scale if node.quant else 0)
            tables |= {node: _looked_up(codes, chains[node]) for node in own if node is not codes}
    return rebuild(graph, lambda b, node, operands: tables.get(node) or with_operands(b, node, operands))


def _chain(last: Node) -> list[Node]:
    """From an input to a quantizer, if each step only moves elements or maps them alike."""
    if not (isinstance(last.op, ops.Quantize) and last.quant and last.quant.axis is None):
        return []
    chain = [last, last.inputs[0]]
    while not isinstance((node := chain[-1]).op, ops.Input):
        varying = {x for x in node.inputs if x.scalar is None}
        if len(varying) != 1 or not isinstance(node.op, _MOVES + _POINTWISE):
            return []
        chain.append(varying.pop())
    return chain[::-1] if last.dtype.itemsize <= 2 else []


def _looked_up(codes: Node, chain: list[Node]) -> Node:
    last, b = chain[-1], Builder(chain[-1].layer)
    assert codes.quant and last.quant
    low, high = codes.dtype.bounds
    every = b.input("codes", (high + 1 - low,), chain[0].dtype)
    moved, mapped = codes, every
    for before, node in pairwise(chain):
        if isinstance(node.op, _MOVES):
            moved = b.apply(node.op, moved)
        else:
            mapped = b.apply(node.op, *(mapped if x is before else _alone(b, x) for x in node.inputs))
    values = (np.arange(low, high + 1) - codes.quant.zero_point) * codes.quant.scale
    table = interpreter.compute([mapped], {every: every.dtype.store(values)})[mapped]
    return b.apply(Lookup(last.dtype, last.quant), moved, b.constant(table, last.dtype)).named(last.name)


def _alone(b: Builder, scalar: Node) -> Node:
    return b.constant(np.asarray(scalar.scalar), scalar.dtype)
