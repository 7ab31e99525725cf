"""Evaluates a graph with NumPy. This defines the right answer; it never stands in for emitted code."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from tilewright.ir.graph import Constant, Graph, Node, in_order
from tilewright.ir.ops.convert import Cast
from tilewright.ir.ops.views import View
from tilewright.ir.types import Array, DType


def run(graph: Graph, inputs: Mapping[str, ArrayLike], *, exact: bool = False) -> dict[str, Array]:
    """The outputs for one call. With `exact`, floats are kept as float64 and never rounded to their type."""
    found = compute(graph.outputs.values(), bind(graph, inputs), exact=exact)
    return {name: found[node] for name, node in graph.outputs.items()}


def bind(graph: Graph, inputs: Mapping[str, ArrayLike]) -> dict[Node, Array]:
    return {node: node.dtype.store(inputs[name]) for name, node in graph.inputs.items()}


def compute(wanted: Iterable[Node], known: Mapping[Node, Array], *, exact: bool = False) -> dict[Node, Array]:
    """The values of `wanted`, starting from `known`, which may cut the graph anywhere."""
    roots = dict.fromkeys(wanted)
    return {node: value for node, value in walk(roots, known, exact=exact) if node in roots}


def walk(
    wanted: Iterable[Node], known: Mapping[Node, Array], *, exact: bool = False
) -> Iterator[tuple[Node, Array]]:
    """Every value on the way from `known` to `wanted`. Each is dropped after its last use."""
    order = in_order(wanted, stop=known)
    uses = Counter(operand for node in order if node not in known for operand in node.inputs)
    live: dict[Node, Array] = {}
    for node in order:
        if node in known:
            value = known[node]
            if value.shape != node.shape:
                raise ValueError(f"{node} was given a value of shape {value.shape}")
        else:
            value = evaluate(node, [live[operand] for operand in node.inputs], exact=exact)
            for operand in node.inputs:
                uses[operand] -= 1
                if not uses[operand]:
                    del live[operand]
        if uses[node]:
            live[node] = value
        yield node, value


def evaluate(node: Node, operands: Sequence[Array], *, exact: bool = False) -> Array:
    """One node's value from its operands' values."""
    if not isinstance(node.op, View | Constant) and not _only_relabels(node):
        pairs = zip(operands, node.inputs, strict=True)
        operands = [value.astype(_working_type(source.dtype, exact), copy=False) for value, source in pairs]
    with np.errstate(all="ignore"):
        result = np.asarray(operands[0] if _only_relabels(node) else node.op.evaluate(node, *operands))
    if result.shape != node.shape:
        raise AssertionError(f"{node} evaluated to shape {result.shape}")
    unrounded = exact and node.dtype.is_float and not node.quant
    return (DType.F64 if unrounded else node.dtype).store(result)


def _only_relabels(node: Node) -> bool:
    """Such a cast of weights must not cost a copy."""
    return isinstance(node.op, Cast) and not node.op.saturate and node.dtype is node.inputs[0].dtype


def _working_type(dtype: DType, exact: bool) -> type:
    if dtype.is_float:
        return np.float64 if exact or dtype is DType.F64 else np.float32
    return np.int64 if dtype.is_integer else np.bool_
