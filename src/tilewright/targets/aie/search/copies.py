"""A whole network on one tile, or in stages on a few, in copies that take a call's samples in turn."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise

from tilewright.errors import Refusal
from tilewright.hardware.aie import rules
from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.netlist import Tile
from tilewright.ir import Graph
from tilewright.options import Options
from tilewright.passes.batching import rows_per_call
from tilewright.targets.aie.allocation.design import Design, DoesNotFit, finish, in_memory
from tilewright.targets.aie.costs.kernels import with_cycles
from tilewright.targets.aie.costs.pipeline import estimate
from tilewright.targets.aie.families.network.distances import with_integer_distances
from tilewright.targets.aie.families.network.layer import Stage, reads, stored
from tilewright.targets.aie.families.network.layout import lay_out
from tilewright.targets.aie.families.network.matrices import Unsuited
from tilewright.targets.aie.families.network.scaling import with_short_factors
from tilewright.targets.aie.model.layer import Split
from tilewright.targets.aie.model.region import Region, region_of, tile_budget
from tilewright.targets.aie.partition.layers import Partition
from tilewright.targets.aie.placement.floorplan import Floorplan
from tilewright.targets.aie.routing.fusion import PROGRAM_SHARE
from tilewright.targets.aie.routing.wiring import Wirer

_Run = tuple[int, int]
"""From one cut to another."""


class WholeNetwork:
    """Raises Unsuited if the graph cannot be one."""

    def __init__(self, graph: Graph, device: Device) -> None:
        self.graph, self._device = with_short_factors(with_integer_distances(graph)), device
        self.batch = rows_per_call(graph) or 1
        network = lay_out(self.graph, self.batch)
        self.before, self._kept = network.before, stored(network)
        self._made = [matrix for matrix in self._kept if matrix.source]
        if len(self._kept) - len(self._made) > device.tile_dma.channels:
            raise Unsuited(f"a tile reads at most {device.tile_dma.channels} inputs")
        self._cuts = [0, *filter(self._can_cut, range(1, len(self._made))), len(self._made)]
        self._stage = cache(self._new_stage)

    def stages(self, samples: int, count: int) -> list[tuple[Stage, Split]] | None:
        """So many stages of about equal work, for one copy. None if there are none that fit their tiles."""
        pieces = [self._stage(samples, run)[1] for run in pairwise(range(len(self._cuts)))]

        @cache
        def best(start: int, left: int) -> tuple[int, tuple[_Run, ...]] | None:
            if not left:
                return (0, ()) if start == len(pieces) else None
            found = [
                (max(sum(split.cycles for split in pieces[start:end]), rest[0]), ((start, end), *rest[1]))
                for end in range(start + 1, len(pieces) + 1)
                if self._fit_together(pieces[start:end]) and (rest := best(end, left - 1))
            ]
            return min(found, default=None)

        found = best(0, count)
        return found and [self._stage(samples, run) for run in found[1]]

    def _can_cut(self, position: int) -> bool:
        """Whether one plain matrix is all that the rest of the network needs."""
        rest, last = self._made[position:], self._made[position - 1]
        return last.is_plain and all(x is last or x in rest for each in rest for x in reads(each, self._kept))

    def _new_stage(self, samples: int, run: _Run) -> tuple[Stage, Split]:
        made = self._made[self._cuts[run[0]] : self._cuts[run[1]]]
        stage = Stage(made, self._kept, self.graph, samples, self._device)
        (split,) = stage.splits(1)
        return stage, with_cycles(stage, split)

    def _fit_together(self, pieces: Sequence[Split]) -> bool:
        """A tile may also hold the buffers of the stage before it."""
        resident = sum(split.resident for split in pieces) + sum(split.writes[0] for split in pieces[:-1])
        whole = replace(pieces[0], writes=pieces[-1].writes, resident=resident)
        code = sum(split.code for split in pieces)
        return whole.memory <= self._device.tile_bytes and code <= PROGRAM_SHARE * self._device.program_bytes


def design_copies(graph: Graph, options: Options, device: Device) -> Design:
    copies, region = options.copies or 1, region_of(options, device)
    if options.directives.get("layers"):
        raise Refusal("has no layers for the directives to pin", "Leave out one of the two.", "--copies")
    try:
        network = WholeNetwork(graph, device)
        if network.batch % copies:
            what = f"{copies} copies cannot share a batch of {network.batch} evenly"
            raise Refusal(what, f"Give --batch {copies}, or a multiple of that.", "--copies")
        layers, splits = zip(*_stages(network, options, device), strict=True)
    except Unsuited as reason:
        what = f"the network cannot live whole on a tile: {reason}"
        raise Refusal(what, "Leave it out, so that each layer gets tiles of its own.", "--copies") from reason
    parts = Partition(network.graph, layers, network.before)
    wiring = Wirer(device).wire(parts, [replace(split, copies=copies) for split in splits])
    feet = _feet(region, device, len(layers))
    tiles = {
        each.name: Tile(feet[each.copy].column, feet[each.copy].row + each.layer) for each in wiring.kernels()
    }
    figures = estimate(wiring, [[n] for n in range(len(layers))], in_memory(wiring, tiles))
    try:
        design = finish(wiring, Floorplan(tiles), figures)
    except DoesNotFit as error:
        raise Refusal(str(error), "Give a smaller batch, or more copies.", "--copies") from error
    if problems := rules.check(design.netlist, device):
        raise Refusal(f"{copies} copies do not fit: {problems[0].what}", "Give fewer.", "--copies")
    return design


def most_stages(options: Options, device: Device, copies: int) -> int:
    """A copy's stages stand in one column."""
    region, budget = region_of(options, device), tile_budget(options, device)
    heights = range(min(len(region.rows), budget // copies), 0, -1)
    return next((count for count in heights if len(_feet(region, device, count)) >= copies), 0)


def _stages(network: WholeNetwork, options: Options, device: Device) -> list[tuple[Stage, Split]]:
    """The fewest that fit, unless tiles are granted for the sake of throughput."""
    copies = options.copies or 1
    counts = range(1, most_stages(options, device, copies) + 1)
    if not counts:
        raise Refusal(f"{copies} copies need more tiles than the budget has", "Give fewer.", "--copies")
    for count in reversed(counts) if options.max_tiles and options.optimize == "throughput" else counts:
        if stages := network.stages(network.batch // copies, count):
            return stages
    raise Unsuited(f"{network.batch // copies} samples at a time overflow the memory of {len(counts)} tiles")


def _feet(region: Region, device: Device, stages: int) -> list[Tile]:
    """Where each copy starts: low, and side by side above the columns that reach the logic."""
    rows = region.rows[: len(region.rows) - stages + 1 : stages]
    spots = (Tile(column, row) for row in rows for column in region.columns)
    return sorted(spots, key=lambda tile: tile.column not in device.pl_columns)
