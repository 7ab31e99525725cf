"""Tiles for the kernels that have no location."""

from collections.abc import Iterator

from tilewright.errors import Problems
from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.netlist import Kernel, Netlist, PortKind, Tile


def is_core(tile: Tile, device: Device) -> bool:
    return 0 <= tile.column < device.columns and 0 <= tile.row < device.rows


def place_kernels(netlist: Netlist, device: Device, problems: Problems, *, apart: bool) -> dict[str, Tile]:
    """Each goes near the kernel that feeds it or, with `apart`, where it can use its neighbours' memory."""
    tiles = {kernel.name: kernel.tile for kernel in netlist.kernels if kernel.tile}
    for name, tile in tiles.items():
        if not is_core(tile, device):
            what = f"tile {tile} is outside the {device.columns} x {device.rows} array"
            problems.add(what, where=netlist.label(name))
    if len(tiles) == len(netlist.kernels):
        return tiles

    taken = set(tiles.values())
    grid = [Tile(column, row) for column in range(device.columns) for row in range(device.rows)]
    for chain in _cascade_chains(netlist):
        if all(kernel.name in tiles for kernel in chain):
            continue
        pinned = [(offset, tiles[kernel.name]) for offset, kernel in enumerate(chain) if kernel.name in tiles]
        starts = [Tile(tile.column - offset, tile.row) for offset, tile in pinned[:1]]
        starts = starts or _by_preference(grid, _feeder_tile(netlist, chain[0], tiles, device), taken, apart)
        for start in starts:
            row = {
                kernel: Tile(start.column + offset, start.row)
                for offset, kernel in enumerate(chain)
                if kernel.name not in tiles
            }
            if all(
                is_core(tile, device) and tile not in taken and _suits(each, tile)
                for each, tile in row.items()
            ):
                tiles |= {kernel.name: tile for kernel, tile in row.items()}
                taken.update(row.values())
                break
        else:
            problems.add("no free tile suits it", "Give it a location.", netlist.label(chain[0].name))
    return tiles


def _cascade_chains(netlist: Netlist) -> Iterator[list[Kernel]]:
    following = {
        link.source.node: link.sink.node
        for link in netlist.links
        if (port := netlist.output_port(link.source)) and port.kind is PortKind.CASCADE
    }
    fed = set(following.values())
    seen: set[str] = set()
    # Where a stream goes back, a chain's head fires after its tail. It must still come first.
    for kernel in sorted(netlist.firing_order, key=lambda each: each.name in fed):
        chain = []
        node = netlist.nodes.get(kernel.name)
        while isinstance(node, Kernel) and node.name not in seen:
            seen.add(node.name)
            chain.append(node)
            node = netlist.nodes.get(following.get(node.name, ""))
        if chain:
            yield chain


def _feeder_tile(netlist: Netlist, kernel: Kernel, tiles: dict[str, Tile], device: Device) -> Tile:
    feeders = (source.node for sink, source in netlist.sources.items() if sink.node == kernel.name)
    return next((tiles[name] for name in feeders if name in tiles), Tile(device.columns // 2, 0))


def _by_preference(grid: list[Tile], near: Tile, taken: set[Tile], apart: bool) -> list[Tile]:
    def cost(tile: Tile) -> tuple[int, int, int]:
        reach = range(-2, 3) if apart else ()
        crowd = sum(Tile(tile.column + east, tile.row + north) in taken for east in reach for north in reach)
        at_edge = apart and (tile.column == 0 or tile.row in (0, grid[-1].row))
        return crowd + at_edge, abs(tile.column - near.column) + abs(tile.row - near.row), -tile.column

    return sorted((tile for tile in grid if tile not in taken), key=cost)


def _suits(kernel: Kernel, tile: Tile) -> bool:
    places = [*(place for port in kernel.ports for place in port.locations), *filter(None, [kernel.stack])]
    return all(tile.reaches(place.tile) for place in places)
