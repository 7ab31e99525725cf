"""The AWS Neuron back end: from the IR to NKI kernels.

`lowering.py` lists its stages, each of which has a folder.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from tilewright import limits, records
from tilewright.artifact.program import Program
from tilewright.counting import byte_size
from tilewright.errors import Problem, Refusal
from tilewright.hardware.neuron import Capability, device
from tilewright.ir import DType, Graph
from tilewright.options import Options
from tilewright.targets.neuron.interface import Plan

if TYPE_CHECKING:
    from tilewright.precision import Capabilities


def capabilities(options: Options) -> "Capabilities":
    from tilewright.precision import Capabilities

    has = device(options.target).has
    floats = (DType.BF16, DType.F16, DType.TF32, DType.F32, DType.F8E4M3)
    return Capabilities(
        integers=False,
        floats=floats + (DType.F8E4M3FN,) * has(Capability.OCP_FP8),
        fp8_is_faster=has(Capability.DOUBLE_ROW),
        fp8_scaling_is_slow=has(Capability.DOUBLE_ROW),
        microscaling=has(Capability.MICROSCALING),
        widens_weights=True,
    )


def unsupported(graph: Graph, options: Options) -> list[Problem]:
    from tilewright.targets.neuron.support import problems

    return problems(graph, device(options.target))


def lower(graph: Graph, options: Options) -> Program:
    return lower_entries({"": graph}, options)[""]


def lower_entries(graphs: Mapping[str, Graph], options: Options) -> dict[str, Program]:
    """Programs that are on the device together, and share their weights and their state."""
    from tilewright.targets.neuron import capacity, lowering

    def lower_each(chosen: Options) -> dict[str, Program]:
        return {name: lowering.lower(graph, chosen) for name, graph in graphs.items()}

    # The first release compiled any degree for a plain model, so there it is only a note.
    problem = capacity.unconnected(options)
    if problem and (options.task or options.tensor_parallel > limits.RANKS):
        raise Refusal(*problem, "--tensor-parallel")
    programs = lower_each(options)
    capacity.require_same_state(programs.values())
    capacity.require_room(programs.values(), options, lower_each)
    notes = [f"{problem[0]}, so this runs only on the simulator. {problem[1]}"] if problem else []
    if len(programs) > 1:
        total = capacity.hbm_bytes(programs.values())
        notes.append(
            f"The model fits: its {len(programs)} entry points take {byte_size(total)} of each rank's HBM."
        )
    return {
        name: replace(x, summary=replace(x.summary, notes=(*x.summary.notes, *notes)))
        for name, x in programs.items()
    }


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


def rebind_entries(
    programs: Mapping[str, Program], graphs: Mapping[str, Graph], options: Options
) -> dict[str, Program]:
    if programs.keys() != graphs.keys():
        raise Refusal("the new model has other entry points", "Compile it instead.")
    return {name: rebind(programs[name], graph, options) for name, graph in graphs.items()}
