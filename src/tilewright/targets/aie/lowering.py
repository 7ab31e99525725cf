"""From a graph in machine form to a program."""

import logging
import re
from dataclasses import replace

from tilewright.artifact.program import Program
from tilewright.counting import round_up
from tilewright.errors import Refusal
from tilewright.hardware.aie.devices import device_named
from tilewright.hardware.aie.netlist import Endpoint
from tilewright.hardware.aie.timing.profile import Workload
from tilewright.ir import Graph
from tilewright.options import Options
from tilewright.targets.aie.bundles import packed
from tilewright.targets.aie.design import Design
from tilewright.targets.aie.emit.graph import GRAPH_CLASS
from tilewright.targets.aie.emit.project import project_sources
from tilewright.targets.aie.estimate import Estimate
from tilewright.targets.aie.family import ALIGNMENT, Constant, Scratch
from tilewright.targets.aie.firmware import load_firmware, time_firmware
from tilewright.targets.aie.fusion import Handover
from tilewright.targets.aie.host.program import host_program
from tilewright.targets.aie.partition import prepared
from tilewright.targets.aie.plan import VERSION, Piece, Plan, Value, host_key, parameter_key
from tilewright.targets.aie.search.explore import find_design
from tilewright.targets.aie.summary import summarize
from tilewright.targets.aie.wiring import Wiring

_log = logging.getLogger(__name__)


def lower(graph: Graph, options: Options) -> Program:
    device = device_named(options.target)
    timer = _simulated if options.optlevel == 3 else None
    return program_of(find_design(prepared(graph, device), options, device, timer))


def program_of(design: Design) -> Program:
    wiring, graph = design.wiring, design.wiring.parts.graph
    host = host_program(graph, design.sent, design.received)
    sources = project_sources(design, host.source)
    weights = {host_key(n): values for n, values in enumerate(host.constants)}
    for instance in wiring.kernels():
        for port, item in enumerate(instance.inputs):
            if isinstance(item, Constant):
                weights[parameter_key(Endpoint(instance.name, port))] = packed(item)
    units = (
        *(path for path in sources if path.startswith("src/") and path.endswith(".cpp")),
        "host/stages.h",
    )
    plan = Plan(
        version=VERSION,
        graph_class=GRAPH_CLASS,
        units=(*units, "src/graph.h"),
        netlist=design.netlist,
        values=_values(wiring),
        host_constants=len(host.constants),
        interval_cycles=design.estimate.interval,
        latency_cycles=design.estimate.latency,
        replays={
            plio.name: stream.replay
            for plio, stream in zip(design.netlist.input_plios, design.sent, strict=True)
            if stream.replay
        },
    )
    summary = summarize(design, host.operations)
    return Program(graph=graph, sources=sources, weights=weights, plan=plan.to_json(), summary=summary)


def _values(wiring: Wiring) -> tuple[Value, ...]:
    pieces = {
        node: [Piece(stream.source, stream.walk) for stream in streams if stream.source]
        for node, streams in wiring.written.items()
    }
    for instance in wiring.kernels():
        offset = 0
        for item in instance.kernel.arguments:
            if isinstance(item, Handover):
                pieces.setdefault(item.value, []).append(Piece(Endpoint(instance.name), item.walk, offset))
            if isinstance(item, Scratch):
                offset += round_up(item.elements * item.dtype.itemsize, ALIGNMENT)
    return tuple(Value(wiring.parts.graph.index[node], tuple(each)) for node, each in pieces.items())


def _simulated(design: Design) -> Estimate:
    program, device = program_of(design), design.wiring.device
    with load_firmware(program, Plan.from_json(program.plan), device, checked=True) as simulator:
        profile = time_firmware(simulator, device, Workload())
    return replace(design.estimate, interval=profile.interval_cycles, latency=profile.latency_cycles)


def reweigh(program: Program, graph: Graph, options: Options) -> Program:
    """The search sees shapes and types but no trained value, so the same structure gives the same code."""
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
    raise Refusal(
        f"the new model needs other firmware, since {what}",
        "Compile it instead.",
        changed.name if changed else "",
    )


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
