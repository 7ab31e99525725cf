"""Stretches the small channels of a hidden tensor over its codes, and shrinks the weights that read them.

The model computes the same, since ReLU, pooling and residual sums commute with a positive factor. This is the
cross-layer equalization of Nagel and others (2019), with factors from calibration and not from the weights.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from tilewright.ir import Builder, DType, Graph, Node, ops
from tilewright.ir.ops import Fn
from tilewright.passes.rewrite import rebuild, with_operands
from tilewright.precision.analysis import weights
from tilewright.precision.calibration import noise
from tilewright.precision.calibration.ranges import FEWEST_ROWS, Observed
from tilewright.precision.calibration.stretching import best_stretch

_WORTH_JOINING = 1.15
"""Once one group makes it worth calibrating again, others are stretched for so small a gain."""


def equalized(graph: Graph, seen: Mapping[Node, Observed], bits: int) -> Graph:
    """The same graph object, if nothing would gain. `bits` is the width of the activations."""
    stretches = []
    for group in _groups(graph):
        channels = {x: c for x in group if x in seen and (c := seen[x].channels) and c.peak.any()}
        if len(channels) == len(group) and max(seen[node].rows for node in group) >= FEWEST_ROWS:
            stretches.append((group, best_stretch(graph, channels, bits)))
    if all(stretch.gain <= noise.WORTH_A_CHANGE for _, stretch in stretches):
        return graph
    factors = {node: x.factors for group, x in stretches if x.gain > _WORTH_JOINING for node in group}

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
