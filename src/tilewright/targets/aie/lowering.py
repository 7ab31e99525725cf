"""From a graph in machine form to a program."""

import logging
from dataclasses import replace

from tilewright.artifact.program import Program
from tilewright.errors import Refusal
from tilewright.hardware.aie.devices import device_named
from tilewright.hardware.aie.timing.profile import Workload
from tilewright.ir import Graph
from tilewright.options import Options
from tilewright.targets.aie.allocation.design import Design
from tilewright.targets.aie.costs.pipeline import Estimate
from tilewright.targets.aie.emit.program import program_of
from tilewright.targets.aie.firmware import load_firmware, time_firmware
from tilewright.targets.aie.partition.layers import Partition
from tilewright.targets.aie.partition.turns import halves, layers_of, turn_graph
from tilewright.targets.aie.plan import Plan
from tilewright.targets.aie.schedule import joined
from tilewright.targets.aie.search.copies import design_copies
from tilewright.targets.aie.search.explore import find_design

_log = logging.getLogger(__name__)
_MOST_JOINED = 64
"""Layers. Two longer turns seldom fit together, and finding that out takes many seconds."""


def lower(graph: Graph, options: Options) -> Program:
    device = device_named(options.target)
    if options.copies:
        return program_of(design_copies(graph, options, device), options)
    try:
        return _at_once(graph, options)
    except Refusal:
        # A graph to embed has no host to load it, and directives pin the layers of one design.
        if options.io == "stream" or options.region or options.name or options.directives.get("layers"):
            raise
        parts = layers_of(graph, device)
        if len(parts.layers) == 1:
            raise
    turns = _in_turns(parts, options)
    _log.warning("the model does not fit at once, so the device is loaded %d times in each run", len(turns))
    return joined(graph, turns)


def _at_once(graph: Graph, options: Options) -> Program:
    timer = _simulated if options.optlevel == 3 else None
    return program_of(find_design(graph, options, device_named(options.target), timer), options)


def _in_turns(parts: Partition, options: Options) -> list[tuple[range, Program]]:
    """Halves the layers until each run fits, and joins each to the turn before it if they fit together.

    Many runs are tried, and loading takes longer than any of them, so each takes the first design that fits.
    """
    whole = range(len(parts.layers))
    too_much, pending = [whole], list(halves(parts, whole))
    turns: list[tuple[range, Program]] = []

    def attempt(layers: range) -> Program | None:
        if not any(layers.start <= each.start and each.stop <= layers.stop for each in too_much):
            try:
                return _at_once(turn_graph(parts, layers), replace(options, optlevel=1))
            except Refusal:
                if len(layers) == 1:
                    raise
                too_much.append(layers)
        return None

    while pending:
        if (program := attempt(layers := pending.pop(0))) is None:
            pending[:0] = halves(parts, layers)
        elif (
            turns
            and len(both := range(turns[-1][0].start, layers.stop)) <= _MOST_JOINED
            and (longer := attempt(both))
        ):
            turns[-1] = both, longer
        else:
            turns.append((layers, program))
    return turns


def _simulated(design: Design) -> Estimate:
    device = design.wiring.device
    program = program_of(design, Options(target=device.name))
    plan = Plan.from_json(program.plan)
    with load_firmware(program, plan, device, checked=True) as simulator:
        profile = time_firmware(simulator, program, plan, device, Workload())
    return replace(design.estimate, interval=profile.interval_cycles, latency=profile.latency_cycles)
