"""Stretches the small channels of a hidden tensor over its codes, and shrinks the weights that read them.

The model computes the same, since ReLU, pooling and residual sums commute with a positive factor. This is the
cross-layer equalization of Nagel and others (2019), with factors from calibration and not from the weights.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from tilewright.ir import Array, Builder, DType, Graph, Node, ops
from tilewright.ir.ops import Fn
from tilewright.passes.match import fn_of
from tilewright.passes.rewrite import rebuild, with_operands
from tilewright.precision.analysis import weights
from tilewright.precision.calibration import noise
from tilewright.precision.calibration.grids import SPARE_RANGE
from tilewright.precision.calibration.ranges import FEWEST_ROWS, Channels, Observed


def equalized(graph: Graph, seen: Mapping[Node, Observed], bits: int) -> Graph:
    """The same graph object, if nothing would gain. `bits` is the width of the activations."""
    factors: dict[Node, Array] = {}
    for group in _groups(graph):
        if (found := _factors(graph, group, seen, bits)) is not None:
            factors |= dict.fromkeys(group, found)

    def translate(b: Builder, node: Node, operands: tuple[Node, ...]) -> Node:
        if weights.has_weights(node) and (node in factors or node.inputs[0] in factors):
            matrix, *bias = (np.asarray(x.constant, np.float64) for x in operands[1:])
            if node.inputs[0] in factors:
                matrix = matrix / weights.by_input(matrix, factors[node.inputs[0]])
            scaled = (b.constant(x * factors.get(node, 1), DType.F32) for x in (matrix, *bias))
            operands = (operands[0], *scaled)
        # A stretched tensor is no longer the source's, so it gives up its name.
        return node.renamed("", operands) if node in factors else with_operands(b, node, operands)

    return rebuild(graph, translate)


def _groups(graph: Graph) -> Iterator[list[Node]]:
    """Tensors that must share their factors, which only layers with weights write and read."""
    taken: set[Node] = set()
    outputs = set(graph.outputs.values())
    for start in graph.nodes:
        if start in taken or not weights.has_weights(start):
            continue
        group, is_closed = [start], True
        taken.add(start)
        for node in group:
            passing = [user for user in graph.users[node] if not weights.has_weights(user)]
            is_closed &= node not in outputs and all(map(_commutes, passing))
            is_closed &= _commutes(node) or weights.has_weights(node)
            sources = [x for x in node.inputs if not x.is_constant] if _commutes(node) else []
            joining = [x for x in dict.fromkeys([*sources, *filter(_commutes, passing)]) if x not in taken]
            taken.update(joining)
            group += joining
        if is_closed:
            yield group


def _commutes(node: Node) -> bool:
    """Whether stretching the channels of its operands stretches those of its result, and does no more."""
    variables = [x for x in node.inputs if not x.is_constant]
    if not variables or not node.rank or any(x.shape[-1:] != node.shape[-1:] for x in variables):
        return False
    of_variables, last = len(variables) == len(node.inputs), node.rank - 1
    match node.op:
        case ops.Elementwise(Fn.ADD | Fn.SUB):
            return of_variables
        case ops.Elementwise(Fn.MUL | Fn.PRELU):
            return node.inputs[1].is_constant
        case ops.Elementwise(Fn.MAX):
            return of_variables or node.inputs[1].scalar == 0
        case ops.Elementwise(Fn.MIN):
            # As in ReLU6. `_ceiling` keeps the stretched channels clear of the cap.
            return of_variables or (node.inputs[1].scalar or 0) > 0
        case ops.Pool(kind) | ops.Reduce(kind):
            return kind is not ops.Reduction.PROD
        case ops.Transpose(order):
            return order[last] == last
        case ops.Slice(_, steps):
            return steps[last] == 1
        case ops.Pad(_, fill):
            return fill == 0
    return of_variables and isinstance(node.op, ops.Reshape | ops.Broadcast | ops.Concat)


def _factors(graph: Graph, group: list[Node], seen: Mapping[Node, Observed], bits: int) -> Array | None:
    """A factor of at least 1 for each channel. None unless that lessens the predicted noise enough."""
    channels = {x: found for x in group if x in seen and (found := seen[x].channels) and found.peak.any()}
    if len(channels) < len(group) or max(seen[node].rows for node in group) < FEWEST_ROWS:
        return None
    rounded = [x for x in group if not all(map(_is_fused, graph.users[x])) or fn_of(x) is Fn.MIN]
    needed = np.max([_reach(x, channels) / _ceiling(x, channels[x]) for x in rounded], 0)

    readers = []
    for node in group:
        found = channels[node]
        width = found.high.max() - min(found.low.min(), 0) or found.peak.max()
        for layer in filter(weights.has_weights, graph.users[node]):
            readers.append((noise.LayerNoise(layer, _reach(node, channels), found.variance), width))
    influence = sum(reader.influence * width**2 for reader, width in readers)
    shares = np.minimum(noise.with_slack(np.minimum(needed, 1), np.asarray(influence)), 1)
    shares = np.where(shares > 0, shares, 1)
    before, after = (
        sum(reader.predict(width * trial, bits) for reader, width in readers)
        for trial in (np.ones_like(shares), shares)
    )
    return 1 / shares if before > noise.WORTH_A_CHANGE * after else None


def _ceiling(node: Node, found: Channels) -> float:
    """How far a channel may be stretched. A cap stays where it is, and must not clip what 16 bits hold."""
    cap = node.inputs[1].scalar if fn_of(node) is Fn.MIN else None
    return min(float(found.peak.max()), cap / SPARE_RANGE if cap else math.inf)


def _reach(node: Node, channels: Mapping[Node, Channels]) -> Array:
    """How large each channel may get.

    One that seldom fires has not shown its range. So the longest tail of any channel, in deviations of the
    sums before the activation, is allowed to all.
    """
    sums = node
    while _is_fused(sums):
        sums = sums.inputs[0]
    peak, found = channels[node].peak, channels[sums]
    centre = np.minimum(np.abs(found.mean) if channels[node].low.any() else np.maximum(found.mean, 0), peak)
    deviation = np.sqrt(found.variance)
    tail = np.max((peak - centre) / np.where(deviation > 0, deviation, np.inf))
    return np.asarray(np.maximum(centre + tail * deviation, peak))


def _is_fused(user: Node) -> bool:
    """Whether it takes its operand before that is rounded."""
    return fn_of(user) in (Fn.MAX, Fn.MIN, Fn.MUL) and user.inputs[1].is_constant
