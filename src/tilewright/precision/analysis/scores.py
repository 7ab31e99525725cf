"""Finds unbounded scores. An anomaly detector is calibrated on background, and is of use only beyond it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from tilewright.ir import Graph, Node, ops
from tilewright.ir.ops import Fn
from tilewright.passes.match import fn_of
from tilewright.precision.analysis.weights import has_weights

HEADROOM = 16.0
"""How far beyond the calibrated range 16-bit codes reach on the way to a score. Twelve bits remain."""

_BOUNDED = (Fn.SIGMOID, Fn.TANH, Fn.ERF, Fn.SIN, Fn.COS, Fn.SIGN)


@dataclass(frozen=True)
class Scores:
    names: tuple[str, ...]
    """The outputs that hold one value for each row, which grows with the inputs."""
    feeding: set[Node]
    """What they are computed from, back to the ports or to a function that bounds it."""
    tails: set[Node]
    """Their squares, products and powers after the last layer, which span too many octaves for codes."""
    feeding_distances: set[Node]
    """The part of `feeding` that goes into a norm or a squared error, as in an anomaly detector."""

    @staticmethod
    def of(graph: Graph) -> "Scores":
        names, feeding, tails, distances = [], set[Node](), set[Node](), set[Node]()
        for name, output in graph.outputs.items():
            sources = _behind([output], _is_bounded) if _is_single(output) else set()
            if not any(node.dtype.is_float for node in sources):
                continue
            late = _behind([output], lambda node: _is_bounded(node) or has_weights(node))
            tail: set[Node] = set()
            for node in graph.nodes:
                if node in late and (_grows_fast(node) or not tail.isdisjoint(node.inputs)):
                    tail.add(node)
            names.append(name)
            feeding |= sources
            tails |= tail
            if any(isinstance(node.op, ops.Reduce | ops.MatMul) for node in tail):
                distances |= sources
        return Scores(tuple(names), feeding, tails, distances)


def _is_single(output: Node) -> bool:
    """Whether a layer or a reduction left one value for each row."""
    while output.shape[-1:] > (1,) and output.inputs and isinstance(output.op, ops.View | ops.Elementwise):
        output = next(x for x in output.inputs if not x.is_constant)
    return output.shape[-1:] <= (1,)


def _behind(roots: Iterable[Node], stops: Callable[[Node], bool]) -> set[Node]:
    found, waiting = set[Node](), list(roots)
    while waiting:
        if (node := waiting.pop()) not in found and not node.is_constant and not stops(node):
            found.add(node)
            waiting += node.inputs
    return found


def _is_bounded(node: Node) -> bool:
    is_capped = fn_of(node) is Fn.MIN and node.inputs[1].is_constant
    return is_capped or fn_of(node) in _BOUNDED or isinstance(node.op, ops.Composite | ops.TopK)


def _grows_fast(node: Node) -> bool:
    multiplies = fn_of(node) is Fn.MUL or (isinstance(node.op, ops.MatMul) and node.shape[-1] == 1)
    of_variables = multiplies and all(not x.is_constant for x in node.inputs[:2])
    return node.dtype.is_float and (of_variables or fn_of(node) in (Fn.ABS, Fn.POW, Fn.EXP))
