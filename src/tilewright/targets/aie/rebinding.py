"""New weights for a compiled program, whose firmware stays as it is."""

import logging
import re
from dataclasses import replace

from tilewright.artifact.program import Program
from tilewright.errors import Refusal
from tilewright.hardware.aie.devices import device_named
from tilewright.ir import Graph
from tilewright.options import Options
from tilewright.targets.aie.emit.program import program_of
from tilewright.targets.aie.lowering import lower
from tilewright.targets.aie.partition.turns import layers_of, turn_graph
from tilewright.targets.aie.plan import Plan
from tilewright.targets.aie.schedule import joined, takes_turns, turns_of
from tilewright.targets.aie.search.repeat import repeat_design
from tilewright.version import VERSION

_log = logging.getLogger(__name__)


def rebind(program: Program, graph: Graph, options: Options) -> Program:
    """Makes the stored design again from the new graph, and keeps it if its code is the same."""
    if takes_turns(program):
        parts, turns = layers_of(graph, device_named(options.target)), turns_of(program)
        if len(parts.layers) != turns[-1].layers.stop:
            raise _needs_other_firmware("its layers differ in number, shape or type")
        fresh = joined(
            graph, [(x.layers, rebind(x.program, turn_graph(parts, x.layers), options)) for x in turns]
        )
        return replace(fresh, summary=replace(fresh.summary, notes=program.summary.notes))
    plan, device = Plan.from_json(program.plan), device_named(options.target)
    if plan.decisions and plan.decisions.release == VERSION:
        tiles = [kernel.tile for kernel in plan.netlist.kernels if kernel.tile]
        if (design := repeat_design(graph, options, device, plan.decisions, tiles)) is None:
            raise _needs_other_firmware("its layers differ in number, shape or type")
        fresh = program_of(design, options)
        fresh = replace(fresh, summary=replace(fresh.summary, notes=program.summary.notes))
    else:
        fresh = lower(graph, options)
    if _code(fresh) == _code(program):
        return replace(fresh, sources=program.sources)
    if _is_from_another_release(program, fresh):
        _log.warning("another release compiled this artifact, so its firmware is new too: build it again")
        return fresh
    ours, theirs = program.summary.layers, fresh.summary.layers
    changed = next(
        (new for old, new in zip(ours, theirs, strict=False) if replace(old, name=new.name) != new), None
    )
    what = "a kernel's arithmetic differs: a zero point, a clamp or a wider multiplier or accumulator is new"
    if changed or len(ours) != len(theirs):
        what = "its layers differ in number, shape or type"
    raise _needs_other_firmware(what, changed.name if changed else "")


def _needs_other_firmware(why: str, where: str = "") -> Refusal:
    return Refusal(f"the new model needs other firmware, since {why}", "Compile it instead.", where)


def _is_from_another_release(program: Program, fresh: Program) -> bool:
    """Whether they are the same work on the same ports, with other versions of the families' headers."""
    headers = (path for path in program.sources if re.fullmatch(r"src/kernels/\w+\.h", path))
    differs = any(fresh.sources.get(path) not in (None, program.sources[path]) for path in headers)
    ours, theirs = (
        (graph.operations, [node.shape for node in (*graph.inputs.values(), *graph.outputs.values())])
        for graph in (program.graph, fresh.graph)
    )
    return differs and ours == theirs


def _code(program: Program) -> dict[str, list[str]]:
    """The sources without the model's names, which are in comments and at the ends of identifiers."""
    return {
        path: re.sub(r"//.*|(?<=\blayer)(\d+)\w*", r"\1", text).split()
        for path, text in program.sources.items()
    }
