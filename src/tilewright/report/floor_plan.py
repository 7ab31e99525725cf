"""The AI Engine array as shapes: cores above, memory tiles below, and the cascades between cores."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from tilewright.counting import byte_size
from tilewright.hardware.aie.allocation import allocate
from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.netlist import Netlist, PortKind, Tile

PITCH = 28
SIDE = 24
_MARGIN = 22
_GAP_ABOVE_MEMORY = 10


@dataclass(frozen=True)
class Patch:
    """A rectangle in one layer's colour."""

    x: float
    y: float
    width: float
    height: float
    layer: str
    label: str


@dataclass(frozen=True)
class Cascade:
    start: tuple[float, float]
    end: tuple[float, float]
    layer: str


@dataclass(frozen=True)
class FloorPlan:
    device: Device
    width: float
    height: float
    side: float
    slots: list[tuple[float, float]]
    """The corner of every core and memory tile."""
    patches: list[Patch]
    cascades: list[Cascade]
    labels: list[tuple[float, float, str]]
    sharing: Mapping[tuple[str, ...], int]
    """Each group of layers that take turns on cores, and on how many."""


def floor_plan_of(netlist: Netlist, device: Device) -> FloorPlan:
    def core(tile: Tile) -> tuple[float, float]:
        return _MARGIN + tile.column * PITCH, (device.rows - 1 - tile.row) * PITCH

    def memory(tile: Tile) -> tuple[float, float]:
        below_cores = device.rows * PITCH + _GAP_ABOVE_MEMORY
        return _MARGIN + tile.column * PITCH, below_cores + (device.memory_rows - 1 - tile.row) * PITCH

    def centre(kernel: str) -> tuple[float, float]:
        x, y = core(allocation.tiles[kernel])
        return x + SIDE / 2, y + SIDE / 2

    allocation = allocate(netlist, device)
    on_core: dict[Tile, dict[str, None]] = defaultdict(dict)
    for kernel in netlist.kernels:
        on_core[allocation.tiles[kernel.name]][kernel.layer] = None
    in_memory: dict[Tile, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for buffer in netlist.shared_buffers:
        for location in allocation.shared[buffer.name]:
            in_memory[location.tile][buffer.layer] += buffer.size_bytes

    patches = []
    for tile, layers in on_core.items():
        patches += _stripes(core(tile), dict.fromkeys(layers, f"core {tile}"))
    for tile, sizes in in_memory.items():
        patches += _stripes(
            memory(tile), {n: f"memory tile {tile}, {byte_size(size)}" for n, size in sizes.items()}
        )
    cascades = [
        Cascade(
            centre(link.source.node),
            centre(link.sink.node),
            getattr(netlist.nodes[link.sink.node], "layer", ""),
        )
        for link in netlist.links
        if (port := netlist.output_port(link.source)) and port.kind is PortKind.CASCADE
    ]

    columns = range(device.columns)
    slots = [core(Tile(column, row)) for column in columns for row in range(device.rows)]
    slots += [memory(Tile(column, row)) for column in columns for row in range(device.memory_rows)]
    bottom = memory(Tile(0, 0))[1] + PITCH
    labels = [(core(Tile(column, 0))[0] + SIDE / 2, bottom + 6, str(column)) for column in columns[::2]]
    labels += [(8, core(Tile(0, row))[1] + SIDE / 2, str(row)) for row in range(device.rows)]
    labels += [(8, memory(Tile(0, row))[1] + SIDE / 2, "M") for row in range(device.memory_rows)]
    sharing = Counter(tuple(layers) for layers in on_core.values() if len(layers) > 1)
    return FloorPlan(
        device, _MARGIN + device.columns * PITCH, bottom + 16, SIDE, slots, patches, cascades, labels, sharing
    )


def _stripes(corner: tuple[float, float], labels: dict[str, str]) -> list[Patch]:
    """Layers that share a tile each get a stripe of it."""
    width = SIDE / len(labels)
    return [
        Patch(corner[0] + place * width, corner[1], width, SIDE, layer, label)
        for place, (layer, label) in enumerate(labels.items())
    ]
