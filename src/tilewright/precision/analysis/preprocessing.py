"""What a model does to its inputs before any layer. Raw values may need every bit until they are centred."""

import numpy as np

from tilewright.ir import Graph, Node, in_order, ops
from tilewright.ir.ops import Fn
from tilewright.passes.match import fn_of
from tilewright.precision.analysis import masks
from tilewright.precision.analysis.weights import has_weights

_LAYERS = (ops.MatMul, ops.Conv, ops.Attention)
_STEPS = (ops.Elementwise, ops.View, ops.Cast, ops.Reduce, ops.Pool, ops.Normalize)

_LARGE_OFFSET = 4.0
"""In deviations of a standardized feature. BF16 then errs by a hundredth of one. Images' are near 2."""


def before_any_layer(graph: Graph) -> set[Node]:
    """The tensors that come from the ports through no weights, of a layer or of an embedding."""
    found: set[Node] = set()
    for node in graph.nodes:
        picks = isinstance(node.op, ops.Gather) and not node.inputs[0].is_constant
        if not node.inputs or ((picks or isinstance(node.op, _STEPS)) and found.issuperset(node.inputs)):
            found.add(node)
    return found


def computes(node: Node) -> bool:
    return node.dtype.is_float and isinstance(
        node.op, ops.Elementwise | ops.Reduce | ops.Pool | ops.Normalize
    )


def is_scaling(node: Node) -> bool:
    """Whether it is one step of a scaler, as the canonical form writes them."""
    return fn_of(node) in (Fn.ADD, Fn.MUL, Fn.DIV) and node.inputs[1].is_constant


def steps(graph: Graph) -> set[Node]:
    """The nodes that prepare features: all that leads to a first layer, and scalers whatever follows them."""
    early = before_any_layer(graph) - masks.masked_scores(graph)
    ends = (x for x in early if is_scaling(x) or any(isinstance(y.op, _LAYERS) for y in graph.users[x]))
    return {node for node in in_order(ends) if node.inputs and node.dtype.is_float}


def cancelling(graph: Graph) -> set[Node]:
    """The nodes that take a large offset off raw inputs, and those before them. No data is needed to tell."""
    early, preparing = before_any_layer(graph), steps(graph)
    ends = [node for node in preparing if _centres(graph, node)]
    ends += [x for x in graph.nodes if has_weights(x) and x.inputs[0] in early and _centres_in_its_bias(x)]
    return {node for node in in_order(ends) if node.inputs}


def _centres(graph: Graph, node: Node) -> bool:
    if fn_of(node) is Fn.SUB and all(not x.is_constant for x in node.inputs):
        return True
    offsets = [x for x in node.inputs if x.is_constant]
    if fn_of(node) not in (Fn.ADD, Fn.SUB) or not offsets:
        return False
    gain = max(map(_gain, graph.users[node]), default=1.0)
    return max(map(abs, offsets[0].extremes)) * gain > _LARGE_OFFSET


def _gain(reader: Node) -> float:
    """The most by which a scaling or a layer magnifies its operand, and at least 1."""
    if has_weights(reader) or (is_scaling(reader) and fn_of(reader) is Fn.MUL):
        return max(1.0, *map(abs, reader.inputs[1].extremes))
    if fn_of(reader) is not Fn.DIV or (divisors := reader.inputs[1].literal) is None:
        return 1.0
    with np.errstate(divide="ignore"):
        return float(np.max(1 / np.abs(divisors.astype(np.float64)), initial=1))


def _centres_in_its_bias(layer: Node) -> bool:
    """A scaler that was folded into the weights leaves most of the biases large."""
    bias = layer.inputs[2].literal if len(layer.inputs) > 2 and layer.dtype.is_float else None
    return bias is not None and bias.size > 0 and bool(np.median(np.abs(bias.astype(float))) > _LARGE_OFFSET)
