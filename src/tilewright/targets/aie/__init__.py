"""The AI Engine back end: partition, split, route, place, check, pack and emit.

The runtime imports this package for its plan alone, so the compiler's modules load on demand.
"""

from typing import TYPE_CHECKING

from tilewright.artifact.program import Program
from tilewright.errors import Problem, Refusal
from tilewright.hardware.aie.devices import device_named
from tilewright.ir import DType, Graph
from tilewright.options import Options

if TYPE_CHECKING:
    from tilewright.precision import Capabilities


def capabilities(options: Options) -> "Capabilities":
    from tilewright.precision import Capabilities

    fp8 = ("float8", "float8") in device_named(options.target).macs_per_cycle
    floats = (DType.BF16, DType.F32, *([DType.F8E4M3FN] if fp8 else []))
    return Capabilities(integers=True, floats=floats, narrow_activations=True)


def unsupported(graph: Graph, options: Options) -> list[Problem]:
    from tilewright.targets.aie.partition.turns import layers_of

    device = device_named(options.target)
    try:
        layers_of(graph, device)
    except Refusal as refusal:
        return list(refusal.problems)
    return []


def lower(graph: Graph, options: Options) -> Program:
    from tilewright.targets.aie import lowering

    return lowering.lower(graph, options)


def rebind(program: Program, graph: Graph, options: Options) -> Program:
    from tilewright.targets.aie import rebinding

    return rebinding.rebind(program, graph, options)
