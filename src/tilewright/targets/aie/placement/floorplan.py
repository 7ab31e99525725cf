"""Which layers share a tile, and on which tile each kernel lies."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tilewright.counting import ceil_div
from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.netlist import Tile
from tilewright.targets.aie.model.layer import RESERVED_BYTES, Split
from tilewright.targets.aie.model.region import Region
from tilewright.targets.aie.placement import Block, Floor, Placement, Spot, Wire, place
from tilewright.targets.aie.placement.annealing import EASY_SHARE, annealed, crowding, large_first
from tilewright.targets.aie.placement.footprint import footprint
from tilewright.targets.aie.placement.greedy import packed
from tilewright.targets.aie.placement.problem import COLUMN_COST
from tilewright.targets.aie.placement.traffic import column_loads, stream_wires
from tilewright.targets.aie.routing.fusion import PROGRAM_SHARE
from tilewright.targets.aie.routing.hop import Stream
from tilewright.targets.aie.routing.wiring import Wiring

_WIRES_PER_OPERAND = 2
_FEW_BLOCKS = 14
_MANY_BLOCKS = 40
"""Among more, branching moves only the last few, and the annealing undoes that."""
_FLAT = 12
"""The most tiles of a block that may lie in one row."""


@dataclass(frozen=True)
class Floorplan:
    tiles: Mapping[str, Tile]
    """By the kernel's name."""
    floor: Floor | None = None
    placement: Placement | None = None
    """The problem and its solution, unless the tiles were given."""


def could_fit(splits: Sequence[Split], device: Device) -> bool:
    """A quick test, before any kernel is made."""
    blocks = tuple(_block(split, device) for split in splits for _ in range(split.copies))
    return packed(Floor(device.columns, device.rows, blocks, ())) is not None


def shared_tiles(wiring: Wiring, limit: float, pinned: Mapping[int, Spot]) -> list[list[int]]:
    """Runs of light layers that can take turns on one tile within `limit` cycles per call."""
    groups: list[list[int]] = []
    for layer in range(len(wiring.splits)):
        joins = layer not in pinned and wiring.parts.producers(layer) == [layer - 1]
        if joins and _can_share(wiring, [*groups[-1], layer], limit):
            groups[-1].append(layer)
        else:
            groups.append([layer])
    return groups


def plan_floor(
    wiring: Wiring,
    groups: Sequence[Sequence[int]],
    pinned: Mapping[int, Spot],
    nodes: int,
    *,
    low: bool = False,
    seed: int = 0,
    region: Region | None = None,
) -> Floorplan | None:
    """Many small copies may pack better with their chains side by side than stacked, so both are tried.

    A `low` plan keeps to the fewest rows, so that its streams spread over the columns.
    """
    device = wiring.device
    region = region or Region(range(device.columns), range(device.rows))
    together = [_copies_together(wiring, split, region) for split in wiring.splits]
    stacked = [
        Block(*footprint(split.chains, split.length, len(region.rows), len(region.columns), copies))
        for split, copies in zip(wiring.splits, together, strict=True)
    ]
    flat = [
        Block(split.chains * split.length, 1)
        if split.copies > copies and split.chains * split.length <= _FLAT
        else block
        for split, block, copies in zip(wiring.splits, stacked, together, strict=True)
    ]
    if wiring.parts.is_looped:
        spread = [_spread(*each, wiring, region) for each in zip(wiring.splits, together, strict=True)]
        plans = (_plan(wiring, groups, pinned, x, nodes, low, region, seed) for x in (spread, stacked))
        return next(filter(None, plans), None)
    plans = (
        _plan(wiring, groups, pinned, shapes, nodes, low, region, seed)
        for shapes in [stacked, flat][: 1 + (flat != stacked)]
    )
    return min(
        filter(None, plans), key=lambda plan: plan.placement.cost if plan.placement else 0, default=None
    )


def _plan(
    wiring: Wiring,
    groups: Sequence[Sequence[int]],
    pinned: Mapping[int, Spot],
    shapes: list[Block],
    nodes: int,
    low: bool,
    region: Region,
    seed: int,
) -> Floorplan | None:
    device = wiring.device
    columns, south, edge = len(region.columns), region.rows.start, region.columns.start
    pinned = {layer: Spot(spot.column - edge, spot.row - south) for layer, spot in pinned.items()}
    blocks: list[Block] = []
    homes: dict[str, tuple[int, Spot]] = {}
    for group in groups:
        split, shape = wiring.splits[group[0]], shapes[group[0]]
        together = _copies_together(wiring, split, region)
        for kernel in (kernel for layer in group for kernel in wiring.instances[layer]):
            block, copy = divmod(kernel.copy, together)
            stack, row = divmod(kernel.chain * together + copy, shape.height)
            homes[kernel.name] = len(blocks) + block, Spot(stack * split.length + kernel.position, row)
        blocks += [shape._replace(pinned=pinned.get(group[0])), *[shape] * (split.copies // together - 1)]
    found = stream_wires(wiring, homes) if wiring.parts.streams_weights else _wires(wiring, homes)
    wires = dict.fromkeys(wire for wire in found if wire.source != wire.target)
    area = sum(block.width * block.height for block in blocks)
    least = max(ceil_div(area, columns), *(block.height for block in blocks))
    rows = min(least, len(region.rows)) if low and not pinned else len(region.rows)
    floor = Floor(columns, rows, tuple(blocks), tuple(wires))
    # The bound is tight only for one small tree of blocks, so other floors get a share of the nodes.
    provable = len(floor.wires) < len(blocks) <= _FEW_BLOCKS and len(floor.groups()) == 1
    is_a_start = wiring.parts.streams_weights and len(blocks) > _MANY_BLOCKS
    if (placement := place(floor, nodes if provable else 0 if is_a_start else nodes // 25)) is None:
        return None

    if wiring.parts.streams_weights and nodes:
        loads, spots = column_loads(wiring, homes, len(blocks)), placement.spots
        if wiring.parts.is_looped and not pinned:
            spots = large_first(floor, spots, loads, device, edge, seed)
        spots = annealed(floor, spots, loads, device, edge, seed)
        crowded, evenly = crowding(floor, spots, loads, device, edge)
        cost, bound = (
            (floor.cost(spots) + crowded) / COLUMN_COST,
            placement.lower_bound + evenly / COLUMN_COST,
        )
        placement = Placement(spots, round(cost, 2), round(bound, 2))

    # Cost does not depend on the column, so the design moves over the columns that reach the logic.
    west = min(spot.column for spot in placement.spots)
    east = max(spot.column + block.width for spot, block in zip(placement.spots, blocks, strict=True))
    margin = min(max(device.pl_columns.start - edge, 0), (columns - east + west) // 2)
    shift = edge if pinned or wiring.parts.is_looped else edge + margin - west
    tiles = {
        name: Tile(
            placement.spots[block].column + shift + within.column,
            placement.spots[block].row + south + within.row,
        )
        for name, (block, within) in homes.items()
    }
    return Floorplan(tiles, floor, placement)


def _spread(split: Split, copies: int, wiring: Wiring, region: Region) -> Block:
    """So low that its streams do not crowd its columns, and that a layer with fewer can lie above it."""
    switch, columns = wiring.device.switch, len(region.columns)
    up = split.weight_streams + sum(split.read_streams or [split.copies * split.length])
    share = max(up / switch.north, split.copies * split.chains / switch.south) / split.tiles
    rows = max(min(int(EASY_SHARE / share), len(region.rows) // 2), copies)
    block = Block(*footprint(split.chains, split.length, rows, columns, copies))
    tallest = Block(*footprint(split.chains, split.length, len(region.rows), columns, copies))
    return block if block.width <= columns // 2 else tallest


def _copies_together(wiring: Wiring, split: Split, region: Region) -> int:
    """In a loop, copies that share many streams of weights lie in one block, where those go straight up."""
    shares = wiring.parts.is_looped and split.shares_streamed and split.weight_streams > 2
    return split.copies if shares and split.copies <= len(region.rows) else 1


def _block(split: Split, device: Device) -> Block:
    return Block(*footprint(split.chains, split.length, device.rows, device.columns))


def _can_share(wiring: Wiring, group: list[int], limit: float) -> bool:
    """Kernels on a tile take turns, so each must do its whole call in one firing."""
    device, splits = wiring.device, [wiring.splits[layer] for layer in group]
    if any(split.tiles > 1 or split.firings > 1 for split in splits):
        return False
    if any(wiring.parts.layers[layer].is_line_buffered for layer in group):
        return False
    if any(route.retiled for (layer, _), route in wiring.routes.items() if layer in group):
        return False
    names = {wiring.instances[layer][0].name for layer in group}
    inside = [
        (writer, reader)
        for (layer, _), route in wiring.routes.items()
        if layer in group
        for writer, reader in route.direct
        if writer.source and writer.source.node in names and len(reader.sinks) == 1
        if wiring.parts.readers[wiring.parts.layers[layer - 1].output] == 1
    ]
    kernels = [wiring.instances[layer][0].kernel for layer in group]
    channels = max(sum(len(k.reads) for k in kernels), sum(len(k.writes) for k in kernels)) - len(inside)
    memory = RESERVED_BYTES + sum(split.memory - RESERVED_BYTES for split in splits)
    constants = sum(len(wiring.instances[layer][0].inputs) for layer in group) - sum(
        len(k.reads) for k in kernels
    )
    locks = 2 * (constants + sum(len(k.reads) + len(k.writes) for k in kernels) - len(inside))
    return (
        channels <= device.tile_dma.channels
        and locks <= device.tile_dma.locks
        and memory <= device.tile_bytes
        and sum(split.code for split in splits) <= PROGRAM_SHARE * device.program_bytes
        and sum(split.period(device) for split in splits) <= limit
    )


def _wires(wiring: Wiring, homes: Mapping[str, tuple[int, Spot]]) -> Iterator[Wire]:
    """`homes` gives each kernel's block, and its tile within the block."""
    for route in wiring.routes.values():
        # Direct links cross the array, so their wire runs between the middles of the kernels at their ends.
        links: dict[tuple[int, int], list[tuple[Spot, Spot]]] = {}
        for writer, reader in route.direct:
            if writer.source:
                source, leaves = homes[writer.source.node]
                for target, enters in (homes[sink.node] for sink in reader.sinks):
                    links.setdefault((source, target), []).append((leaves, enters))
        for (source, target), ends in links.items():
            yield Wire(source, target, _middle([end[0] for end in ends]), _middle([end[1] for end in ends]))

        feeders: dict[Stream, list[Stream]] = {}
        for buffer in route.buffers:
            origins = [
                origin for port in buffer.writers for origin in feeders.get(port.stream, [port.stream])
            ]
            feeders |= dict.fromkeys((port.stream for port in buffer.readers), origins)
        sources: dict[int, dict[int, None]] = {}
        for reader, writers in feeders.items():
            for sink in reader.sinks:
                found = (homes[writer.source.node][0] for writer in writers if writer.source)
                sources.setdefault(homes[sink.node][0], {}).update(dict.fromkeys(found))
        for target, blocks in sources.items():
            yield from (Wire(source, target) for source in list(blocks)[:_WIRES_PER_OPERAND])


def _middle(spots: list[Spot]) -> Spot:
    return Spot(*(sum(values) // len(spots) for values in zip(*spots, strict=True)))
