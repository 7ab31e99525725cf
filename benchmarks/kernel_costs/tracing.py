"""Times single layers: each is emitted, built and traced with nothing before it or after it."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tilewright import cache
from tilewright.hardware.aie import timing
from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.netlist import Endpoint
from tilewright.hardware.aie.timing.constants import CALIBRATED
from tilewright.hardware.aie.timing.profile import ITERATIONS
from tilewright.hardware.aie.timing.run import simulate
from tilewright.ir import Graph, in_order, ops
from tilewright.sim import adf
from tilewright.sim.adf.profile import trace_simulator
from tilewright.sim.adf.simulator import Simulator
from tilewright.targets.aie.allocation.design import Design, finish
from tilewright.targets.aie.allocation.streams import streamed_constants
from tilewright.targets.aie.board.lanes import lane_bytes
from tilewright.targets.aie.costs.kernels import firing_work
from tilewright.targets.aie.costs.pipeline import Estimate
from tilewright.targets.aie.emit.project import project_sources
from tilewright.targets.aie.model.layer import Constant, Layer, Split
from tilewright.targets.aie.partition.layers import Partition
from tilewright.targets.aie.placement.floorplan import plan_floor
from tilewright.targets.aie.routing.bundles import packed
from tilewright.targets.aie.routing.wiring import Wirer, Wiring

_LAYERS_IN_A_BUILD = 16
MOST_TILES, _MOST_FIRINGS = 4, 4


class Sample(NamedTuple):
    layer: Layer
    split: Split


def sampled(layers: Iterable[Layer]) -> Iterator[Sample]:
    """One small split of each layer, at random. A third of those that can be cascades are."""
    for seed, layer in enumerate(layers):
        random, device = np.random.default_rng(seed), layer.device
        most_firings = _MOST_FIRINGS**2 if layer.is_line_buffered else _MOST_FIRINGS
        splits = [
            split
            for split in layer.splits(MOST_TILES)
            if split.memory <= device.tile_bytes and split.firings <= most_firings and split.buffers > 1
        ]
        is_cascade = seed % 3 == 0
        random.shuffle(splits)  # type: ignore[arg-type]
        for split in sorted(splits, key=lambda each: ((each.length > 1) != is_cascade, each.chains > 1)):
            sample = Sample(layer, replace(split, cycles=round(sum(firing_work(layer, split).values()))))
            if not _wiring([sample], device).unreachable:
                yield sample
                break


def traced_cycles(samples: Sequence[Sample], device: Device) -> list[float]:
    """From one firing to the next, when no stream holds a layer up."""
    builds = (samples[n : n + _LAYERS_IN_A_BUILD] for n in range(0, len(samples), _LAYERS_IN_A_BUILD))
    return [cycles for some in builds for cycles in _remembered(_design(some, device))]


def _wiring(samples: Sequence[Sample], device: Device) -> Wiring:
    layers = tuple(sample.layer for sample in samples)
    outputs = {f"y{n}": layer.output for n, layer in enumerate(layers)}
    ports = {node.op.port: node for node in in_order(outputs.values()) if isinstance(node.op, ops.Input)}
    operands = frozenset(value for layer in layers for value in layer.inputs)
    parts = Partition(Graph("samples", ports, outputs), layers, operands)
    return Wirer(device).wire(parts, [sample.split for sample in samples])


def _design(samples: Sequence[Sample], device: Device) -> Design:
    wiring = _wiring(samples, device)
    floorplan = plan_floor(wiring, [[n] for n in range(len(samples))], {}, nodes=0, low=True)
    assert floorplan
    return finish(wiring, floorplan, Estimate(0, 0, {}))


def _remembered(design: Design) -> list[float]:
    built = ("src/", "aie.cfg")
    sources = {path: text for path, text in project_sources(design, "").items() if path.startswith(built)}
    folders = (Path(package.__file__ or "").parent for package in (timing, adf))
    model = sorted(path for folder in folders for path in folder.rglob("*.*") if path.suffix != ".pyc")
    key = cache.content_key([design.wiring.device.name, *sources.values(), *map(Path.read_bytes, model)])

    def record(folder: Path) -> None:
        (folder / "cycles.json").write_text(json.dumps(_timed(design, sources)))

    return list(json.loads((cache.fetch("kernel-costs", key, record) / "cycles.json").read_text()))


def _timed(design: Design, sources: dict[str, str]) -> list[float]:
    wiring, device = design.wiring, design.wiring.device
    units = [*(path for path in sources if path.endswith(".cpp")), "src/graph.h"]
    with Simulator(
        sources, graph=design.graph_class, units=units, device=device, checked=True, planned=design.netlist
    ) as simulator:
        for instance in wiring.kernels():
            for port, item in enumerate(instance.inputs):
                if isinstance(item, Constant):
                    simulator.update(Endpoint(instance.name, port), packed(item))
        for name, (streamed, _) in streamed_constants(wiring).items():
            simulator.update(name, streamed.pack())
        netlist, sizes = simulator.netlist, lane_bytes(simulator.netlist, {})
        zeros = {plio.name: np.zeros(ITERATIONS * sizes[plio.name], np.uint8) for plio in netlist.input_plios}
        traces = trace_simulator(simulator, zeros)
    # With streams that take no time, only a cascade can make a kernel wait.
    unhindered = replace(device, stream_bytes=1 << 12, pl_clock_mhz=1e6)
    firings = simulate(netlist, unhindered, traces, ITERATIONS, CALIBRATED).activity.firings
    return [
        max(firings[each.name][-1].end - firings[each.name][-1 - 2 * split.firings].end for each in instances)
        / (2 * split.firings)
        for instances, split in zip(wiring.instances, wiring.splits, strict=True)
    ]
