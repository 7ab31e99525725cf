"""Steps for the tensors of a residual stream at which its sums are exact.

A sum whose operands' steps are whole multiples of its own rounds nothing. That spares each block one of its
two roundings. It also avoids a bias: steps that are only nearly equal round every small code the same way.
"""

from collections.abc import Callable, Container, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tilewright.ir import Graph, Node, ops
from tilewright.ir.ops import Fn
from tilewright.passes.match import fn_of
from tilewright.precision.rewrites import prepare

_NOISE_ALLOWANCE = 1.25
"""One more decibel of rounding is worth the lost bias and the wider ranges."""


class Stream(NamedTuple):
    """Tensors that have codes of their own."""

    entries: tuple[Node, ...]
    """What is added: the branches, and the stream's start."""
    totals: tuple[Node, ...]


def streams(graph: Graph, floats: Container[Node]) -> Iterator[Stream]:
    """Each run of sums in which one feeds the next."""
    runs: dict[Node, list[Node]] = {}
    operands: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        adds = fn_of(node) is Fn.ADD and all(x.shape == node.shape and not x.is_constant for x in node.inputs)
        if adds and node not in floats and (total := _rounded_after(graph, node)):
            operands[total] = [_origin(x) for x in node.inputs]
            earlier = [x for operand in operands[total] for x in runs.get(operand, ())]
            run = [*dict.fromkeys(earlier), total]
            runs |= dict.fromkeys(run, run)
    for total, run in runs.items():
        if total is run[-1]:
            entries = dict.fromkeys(x for each in run for x in operands[each] if x not in runs)
            yield Stream(tuple(entries), tuple(run))


def exact_steps(stream: Stream, step_of: Callable[[Node], float]) -> Mapping[Node, float]:
    """None finer than its own. Empty, if they would be so much coarser as to add noise."""
    entries, totals = (np.array([step_of(x) for x in nodes]) for nodes in stream)
    # A float32 with bits to spare, so that its multiples are float32 too.
    units = np.unique(np.maximum([*entries, *entries / 2, *entries / 3], totals.max()))
    fractions, exponents = np.frexp(units)
    units = np.ldexp(np.ceil(fractions * 2**16), exponents - 16)
    steps = np.ceil(entries / units[:, None]) * units[:, None]
    best = int(np.square(steps).sum(1).argmin())
    if np.square(steps[best]).sum() > _NOISE_ALLOWANCE * np.square([*entries, *totals]).sum():
        return {}
    found = dict(zip(stream.entries, steps[best].tolist(), strict=True))
    return found | dict.fromkeys(stream.totals, float(units[best]))


def _rounded_after(graph: Graph, total: Node) -> Node | None:
    """The sum or its ReLU. None if other arithmetic joins it first."""
    user = graph.sole_user(total)
    if user and isinstance(user.op, ops.Elementwise) and any(x.is_constant for x in user.inputs):
        return user if fn_of(user) is Fn.MAX and user.inputs[1].scalar == 0 else None
    return total


def _origin(node: Node) -> Node:
    """The tensor whose codes this one has."""
    while prepare.selects(node) and not isinstance(node.op, ops.Concat):
        node = node.inputs[0]
    return node
