"""What the precision stage hands to a target, and the last step for a graph that holds quantizers."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tilewright.errors import listed
from tilewright.ir import DType, Graph, Node, ops
from tilewright.ir.loss import Loss
from tilewright.ir.ops.recurrent import Recurrent
from tilewright.ir.ops.state_space import SelectiveScan
from tilewright.passes.rewrite import expand, rewrite
from tilewright.precision import autocast
from tilewright.precision.analysis import masks
from tilewright.precision.capabilities import Capabilities
from tilewright.precision.codes import float_codes, integers
from tilewright.precision.codes.proofs import NAMED_LAYERS, Headroom
from tilewright.precision.rewrites import prepare

_ARITHMETIC = (
    ops.MatMul,
    ops.Conv,
    ops.Composite,
    ops.Elementwise,
    ops.Pool,
    ops.Reduce,
    ops.Scan,
    SelectiveScan,
)


@dataclass(frozen=True)
class Assignment:
    graph: Graph
    notes: tuple[str, ...] = ()
    """Sentences on what was chosen."""
    proofs: tuple[str, ...] = ()
    losses: Mapping[str, Loss] = field(default_factory=dict)
    """At each output, on the calibration data."""


def lower_codes(graph: Graph, float_types: Mapping[Node, DType], capabilities: Capabilities) -> Assignment:
    narrow = capabilities.narrow_activations
    casting = autocast.Casting(native=capabilities.floats, types=float_types, narrow_results=narrow)
    if any(isinstance(node.op, Recurrent) for node in graph.nodes):
        graph = rewrite(graph, [expand(Recurrent)])
    graph = autocast.cast(graph, casting)
    if not capabilities.integers:
        return Assignment(float_codes.lower(graph))
    headroom = Headroom()
    graph = integers.lower(prepare.along_last_axis(graph), headroom)
    on_ports = masks.from_ports_alone(graph.nodes)
    computed = (node for node in graph.nodes if isinstance(node.op, _ARITHMETIC) and node not in on_ports)
    floats = [node.layer for node in computed if node.dtype.is_float]
    notes = (f"In floating point: {listed(floats, NAMED_LAYERS)}.",) if floats else ()
    return Assignment(graph, notes, headroom.sentences(graph))


def computing_layers(graph: Graph) -> list[str]:
    """The layers whose precision can be chosen."""
    computing = (*_ARITHMETIC, ops.Concat)
    return list(dict.fromkeys(node.layer for node in graph.nodes if isinstance(node.op, computing)))
