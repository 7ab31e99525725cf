"""The AWS Neuron back end: from the IR to NKI kernels.

`lowering.py` lists its stages, each of which has a folder.
"""

from typing import TYPE_CHECKING

from tilewright import records
from tilewright.artifact.program import Program
from tilewright.errors import Problem, Refusal
from tilewright.hardware.neuron import Capability, device
from tilewright.ir import DType, Graph
from tilewright.options import Options
from tilewright.targets.neuron.interface import Plan

if TYPE_CHECKING:
    from tilewright.precision import Capabilities


def capabilities(options: Options) -> "Capabilities":
    from tilewright.precision import Capabilities

    floats = (DType.BF16, DType.F16, DType.TF32, DType.F32, DType.F8E4M3)
    return Capabilities(
        integers=False, floats=floats, fp8_is_faster=device(options.target).has(Capability.DOUBLE_ROW)
    )


def unsupported(graph: Graph, options: Options) -> list[Problem]:
    from tilewright.targets.neuron.support import problems

    return problems(graph)


def lower(graph: Graph, options: Options) -> Program:
    from tilewright.targets.neuron.lowering import lower

    return lower(graph, options)


def rebind(program: Program, graph: Graph, options: Options) -> Program:
    from tilewright.targets.neuron.lowering import lower

    choices = records.convert(program.plan, Plan).choices
    changed = lower(graph, options, choices)
    # An earlier release may have written other kernels for the same graph.
    if (
        changed.sources != program.sources
        and lower(changed.graph, options, choices).sources != lower(program.graph, options, choices).sources
    ):
        raise Refusal(
            "the new weights need different kernels: on Neuron, shapes and scalar constants are in the code",
            "Compile the new model instead.",
        )
    return changed
