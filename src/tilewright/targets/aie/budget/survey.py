"""The designs worth considering, across batches and mappings, with estimated figures."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import get_args

from tilewright.counting import divisors
from tilewright.errors import Refusal
from tilewright.hardware.aie.devices import Device, device_named
from tilewright.ir import Graph
from tilewright.options import Goal, Options
from tilewright.passes.batching import rows_per_call
from tilewright.passes.rebatch import with_batch
from tilewright.progress import step
from tilewright.targets.aie.allocation.design import Design
from tilewright.targets.aie.board.lanes import lane_bytes
from tilewright.targets.aie.budget.points import OnArray, Point, estimated
from tilewright.targets.aie.costs.pipeline import STREAM_CYCLES
from tilewright.targets.aie.families.network.matrices import Unsuited
from tilewright.targets.aie.model.layer import Split
from tilewright.targets.aie.model.region import tile_budget
from tilewright.targets.aie.search.copies import WholeNetwork, most_stages
from tilewright.targets.aie.search.explore import find_design, pareto_set
from tilewright.targets.aie.search.goals import best_for
from tilewright.targets.aie.search.pareto import figures_of

_SAMPLES_A_COPY = (1, 2, 4, 8, 16, 32, 64)
_MOST_STAGES = 8
_BATCHES = (1, 4, 8, 16, 32, 64, 256, 1024)
_NODES_SEARCHED = 150
"""Over all the batches for which layers are mapped one by one. It holds a survey to about half a minute."""
_MOST_SEARCHES = 5
_LARGE_SAMPLE = 1 << 28
"""In operations. Such a network has the same rate at any batch, unless it loops."""
_LEAST_SHARE = 0.3
"""Of the fastest design's tiles. With fewer, a large network seldom fits at once."""
_RATE_TO_SPARE = 1.5
"""The estimates of small calls can be this much too fast."""


def of_copies(graph: Graph, options: Options) -> list[Point]:
    """Whole networks, on any number of tiles. There are none if the model cannot be one."""
    device = device_named(options.target)
    if options.directives.get("layers"):
        return []
    try:
        return list(_copies(WholeNetwork(graph, device), _is_free(graph, options), options, device))
    except Unsuited:
        return []


def of_layers(graph: Graph, options: Options) -> list[Point]:
    """Layers on tiles of their own. The batch grows until the rate is met, or the latency no longer is."""
    device, own = device_named(options.target), rows_per_call(graph) or 1
    if graph.operations > _LARGE_SAMPLE * own and not options.copies:
        return _of_a_large_network(graph, options, device)
    pending = list(_BATCHES) if _is_free(graph, options) else [own]
    points: list[Point] = []
    for _ in range(min(max(_NODES_SEARCHED // sum(bool(x.inputs) for x in graph.nodes), 2), _MOST_SEARCHES)):
        if options.copies or not pending:
            break
        batch, found = pending.pop(0), []
        with step(f"Mapping the layers for a batch of {batch}"), suppress(*[Refusal] * bool(points)):
            chosen = replace(options, batch=batch if rows_per_call(graph) else options.batch)
            designs = pareto_set(graph if batch == own else with_batch(graph, batch), chosen, device)
            found = list(_layers(designs, chosen, batch))
        points += found
        if not (timely := [x for x in found if "max_latency" not in x.excess(options)]):
            break
        if options.min_rate:
            shortfall = options.min_rate / max(x.samples_per_second for x in timely)
            if shortfall * _RATE_TO_SPARE < 1:
                break
            pending = [x for x in pending if x >= batch * shortfall] or pending[-1:]
    return points


def at_pace(graph: Graph, options: Options) -> list[Point]:
    """For a budget between the other designs: the shortest latency at its rate, with the model's batch."""
    rows = rows_per_call(graph)
    is_large = graph.operations > _LARGE_SAMPLE * (rows or 1)
    if not (options.min_rate and options.max_latency) or options.copies or is_large:
        return []
    device = device_named(options.target)
    chosen = replace(
        options, optimize="latency", max_tiles=tile_budget(options, device), batch=rows or options.batch
    )
    with step("Mapping the layers for the rate"), suppress(Refusal):
        return [_estimate(find_design(graph, chosen, device), chosen, rows or 1)]
    return []


def _of_a_large_network(graph: Graph, options: Options, device: Device) -> list[Point]:
    """Each design takes many seconds to find, so only those that the budget points to are sought."""
    own, points = rows_per_call(graph) or 1, list[Point]()

    def seek(goal: Goal, tiles: int, batch: int = own) -> None:
        chosen = replace(
            options, optimize=goal, max_tiles=tiles, batch=batch if rows_per_call(graph) else options.batch
        )
        with step(f"Mapping the layers on {tiles} tiles"), suppress(*[Refusal] * bool(points)):
            design = find_design(graph if batch == own else with_batch(graph, batch), chosen, device)
            points.append(_estimate(design, chosen, batch))

    tiles = tile_budget(options, device)
    seek("throughput", tiles)
    fastest = points[0]
    if not options.has_budget or options.optimize == "latency" or "max_latency" in fastest.excess(options):
        seek("latency", tiles)
    shortfall = (options.min_rate or fastest.samples_per_second / 3) / fastest.samples_per_second
    if shortfall * _RATE_TO_SPARE < 1 and (options.min_rate or not options.has_budget):
        seek("throughput", round(fastest.tiles * max(shortfall * _RATE_TO_SPARE, _LEAST_SHARE)))
    elif shortfall > 1 and _is_free(graph, options):
        # A loop's weights serve a whole batch.
        seek("throughput", tiles, next((x for x in _BATCHES if x >= _RATE_TO_SPARE * shortfall * own), own))
    return points


def _is_free(graph: Graph, options: Options) -> bool:
    """Whether the batch is ours to choose."""
    return options.batch is None and not options.input_shape and rows_per_call(graph) is not None


def _copies(network: WholeNetwork, is_free: bool, options: Options, device: Device) -> Iterator[Point]:
    unlimited = replace(options, max_tiles=None)
    heights = {n: most_stages(unlimited, device, n) for n in range(1, device.max_output_plios() + 1)}
    for samples in _SAMPLES_A_COPY if is_free else divisors(network.batch):
        for count in range(1, _MOST_STAGES + 1):
            if not (stages := network.stages(samples, count)):
                continue
            splits = [split for _, split in stages]
            for copies, height in heights.items():
                fits = count <= height and copies * len(splits[0].reads) <= device.max_input_plios()
                if (
                    fits
                    and (is_free or samples * copies == network.batch)
                    and options.copies in (None, copies)
                ):
                    batch = samples * copies if is_free else options.batch
                    chosen = replace(
                        options, batch=batch, copies=copies, max_tiles=copies * count, optimize="throughput"
                    )
                    yield estimated(chosen, samples * copies, _on_array(splits, samples, copies, device))


def _on_array(splits: list[Split], samples: int, copies: int, device: Device) -> OnArray:
    reads, writes = splits[0].reads, splits[-1].writes
    moving = (max(reads) + max(writes)) / device.stream_bytes + 2 * STREAM_CYCLES
    return OnArray(
        tiles=copies * len(splits),
        streams=copies * (len(reads) + len(writes)),
        interval=max(split.period(device) for split in splits),
        latency=moving + sum(split.cycles for split in splits),
        together=samples,
        lane_bytes=max(reads),
        port_bytes=copies * sum(reads),
    )


def _layers(designs: list[Design], options: Options, batch: int) -> Iterator[Point]:
    """Only those that some goal picks when it is held to their tiles, since only they can be built again."""
    for design in designs:
        tiles = figures_of(design).tiles
        rivals = [other for other in designs if figures_of(other).tiles <= tiles]
        if goal := next((goal for goal in get_args(Goal) if best_for(goal, rivals) is design), None):
            yield _estimate(design, replace(options, max_tiles=tiles, optimize=goal), batch)


def _estimate(design: Design, options: Options, batch: int) -> Point:
    """The design's own estimate has counted the weights that it streams."""
    sizes, sent = lane_bytes(design.netlist, {}), zip(design.netlist.input_plios, design.sent, strict=True)
    inputs = [sizes[plio.name] for plio, stream in sent if not stream.weights]
    return estimated(options, batch, OnArray(*figures_of(design), batch, max(inputs), sum(inputs)))
