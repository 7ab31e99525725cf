"""A whole design, and its netlist."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

from tilewright.counting import round_up
from tilewright.hardware.aie import netlist as adf
from tilewright.hardware.aie.netlist import Endpoint, Link, Location, Netlist, Port, PortKind, Tile
from tilewright.hardware.aie.timing.constants import DMA_ACCESS_BYTES
from tilewright.ir import DType
from tilewright.targets.aie.allocation.banks import Request, addresses
from tilewright.targets.aie.allocation.kernel_types import KernelType, kernel_types
from tilewright.targets.aie.allocation.streams import Interconnect
from tilewright.targets.aie.costs.pipeline import Estimate
from tilewright.targets.aie.host.program import HostStream
from tilewright.targets.aie.model.decisions import Decisions
from tilewright.targets.aie.model.layer import (
    ALIGNMENT,
    C_TYPES,
    HEAP_BYTES,
    STACK_BYTES,
    CascadeIn,
    CascadeOut,
    Constant,
    Feedback,
    Read,
    Scratch,
    Streamed,
    Write,
)
from tilewright.targets.aie.placement.floorplan import Floorplan
from tilewright.targets.aie.routing.wiring import Instance, Wiring

GRAPH_CLASS = "Model"

_PortKey = tuple[Endpoint, bool]
"""A kernel's port, and whether it is an output."""


class DoesNotFit(Exception):
    """The device lacks room for this design. The message says what is short."""


@dataclass(frozen=True)
class Design:
    wiring: Wiring
    floorplan: Floorplan
    estimate: Estimate
    netlist: Netlist
    types: Mapping[str, KernelType]
    sent: tuple[HostStream, ...]
    received: tuple[HostStream, ...]
    """What the input and the output PLIOs carry, in the netlist's order."""
    decisions: Decisions | None = None
    graph_class: str = GRAPH_CLASS


def in_memory(wiring: Wiring, tiles: Mapping[str, Tile]) -> dict[Endpoint, tuple[Endpoint, Tile]]:
    """The kernel inputs that are their writer's own buffer, each with that writer and the buffer's tile."""
    uses = Counter(writer for route in wiring.routes.values() for writer in route.writers)
    uses.update(stream for value in wiring.parts.results for stream in wiring.written[value])
    layer_of = {kernel.name: kernel.layer for kernel in wiring.kernels()}
    found = {}
    for key, route in wiring.routes.items():
        for writer, reader in route.direct:
            is_alone = (
                uses[writer] == 1 and len(reader.sinks) == 1 and writer not in wiring.fifos.get(key, ())
            )
            is_same = reader.transfers == writer.firings and reader not in route.retiled
            if writer.source and is_alone and is_same:
                ends = writer.source.node, reader.sinks[0].node
                ours, theirs = (tiles[name] for name in ends)
                homes = [tile for tile in (theirs, ours) if ours.reaches(tile) and theirs.reaches(tile)]
                if homes and len({wiring.splits[layer_of[name]].buffers for name in ends}) == 1:
                    found[reader.sinks[0]] = writer.source, homes[0]
    return found


def finish(wiring: Wiring, floorplan: Floorplan, estimate: Estimate) -> Design:
    """Give everything a name and an address. Raises DoesNotFit."""
    types = kernel_types(wiring)
    kernels = _Kernels(wiring, floorplan.tiles, types)
    between = Interconnect(wiring)
    netlist = Netlist(
        kernels=tuple(map(kernels.kernel, wiring.kernels())),
        shared_buffers=tuple(between.buffers),
        plios=tuple(between.plios),
        links=(*between.links, *_cascades(wiring)),
    )
    return Design(wiring, floorplan, estimate, netlist, types, tuple(between.sent), tuple(between.received))


def _cascades(wiring: Wiring) -> Iterator[Link]:
    for instances in wiring.instances:
        for west, east in pairwise(instances):
            for port, item in enumerate(east.inputs):
                if isinstance(item, CascadeIn):
                    source = next(n for n, out in enumerate(west.outputs) if isinstance(out, CascadeOut))
                    yield Link(Endpoint(west.name, source), Endpoint(east.name, port))


def _is_core_stream(item: object) -> bool:
    return isinstance(item, Streamed) and item.through_core


class _Kernels:
    """The kernels, with every byte of their tiles' memory placed."""

    def __init__(self, wiring: Wiring, tiles: Mapping[str, Tile], types: Mapping[str, KernelType]) -> None:
        self._wiring, self._tiles, self._types = wiring, tiles, types
        self._heaps: Counter[Tile] = Counter()
        self._stack_bytes = dict.fromkeys(tiles.values(), STACK_BYTES)
        self._selectors: Counter[Tile] = Counter()
        self._kernels_on = Counter(tiles.values())
        self._places: dict[_PortKey, tuple[Location, ...]] = {}
        self._stacks: dict[Tile, Location] = {}
        self._tilings = {
            (sink, False): (tiling,)
            for route in wiring.routes.values()
            for reader, tiling in route.retiled.items()
            for sink in reader.sinks
        }
        shared = in_memory(wiring, tiles)
        handed_over = {source for source, _ in shared.values()}
        wanted: dict[Tile, list[tuple[_PortKey, Request]]] = {tile: [] for tile in tiles.values()}
        for instance in wiring.kernels():
            tile, halves = tiles[instance.name], wiring.splits[instance.layer].buffers
            stack = STACK_BYTES + wiring.splits[instance.layer].extra_stack
            self._stack_bytes[tile] = max(self._stack_bytes[tile], stack)
            scratch = [item for item in instance.kernel.arguments if isinstance(item, Scratch)]
            self._heaps[tile] += sum(round_up(s.elements * s.dtype.itemsize, ALIGNMENT) for s in scratch)
            for n, item in enumerate(instance.inputs):
                end = Endpoint(instance.name, n)
                if isinstance(item, Constant):
                    self._selectors[tile] += 1
                    wanted[tile].append(
                        ((end, False), Request(item.elements * item.dtype.itemsize, item.duty))
                    )
                elif isinstance(item, Read | Streamed | Feedback) and not _is_core_stream(item):
                    source, home = shared.get(end, (None, tile))
                    count = 1 if source and tiles[source.node] == tile else halves
                    count = (isinstance(item, Streamed) and item.buffers) or count
                    wanted[home] += [((end, False), each) for each in self._halves(instance, item, count)]
            for n, output in enumerate(instance.outputs):
                if (
                    isinstance(output, Write | Feedback)
                    and (end := Endpoint(instance.name, n)) not in handed_over
                ):
                    wanted[tile] += [((end, True), each) for each in self._halves(instance, output, halves)]
        for tile, requests in wanted.items():
            self._place(tile, requests)
        self._places |= {(source, True): self._places[sink, False] for sink, (source, _) in shared.items()}

    def kernel(self, instance: Instance) -> adf.Kernel:
        tile, kind = self._tiles[instance.name], self._types[instance.name]
        inputs, outputs = (
            tuple(
                replace(
                    self._port(instance, item, self._places.get(key, ())), tilings=self._tilings.get(key, ())
                )
                for n, item in enumerate(items)
                for key in [(Endpoint(instance.name, n), is_output)]
            )
            for is_output, items in ((False, instance.inputs), (True, instance.outputs))
        )
        return adf.Kernel(
            instance.name,
            kind.source,
            inputs,
            outputs,
            tile,
            repetitions=self._wiring.splits[instance.layer].firings
            * self._wiring.parts.layers[instance.layer].passes,
            stack=self._stacks[tile],
            stack_bytes=self._stack_bytes[tile],
            heap_bytes=HEAP_BYTES + self._heaps[tile],
            ratio=100 // self._kernels_on[tile] / 100,
            function=kind.class_name,
            layer=self._wiring.parts.layers[instance.layer].name,
        )

    def _halves(
        self, instance: Instance, item: Read | Write | Streamed | Feedback, count: int
    ) -> list[Request]:
        device = self._wiring.device
        size, period = (
            self._port(instance, item).size_bytes,
            self._wiring.splits[instance.layer].period(device),
        )
        busy = item.duty if isinstance(item, Read) else float(isinstance(item, Streamed))
        duty = max(size / device.load_bytes / period, busy)
        dma_duty = size / DMA_ACCESS_BYTES / period
        return [
            Request(size, duty, half if count > 1 else None, dma_duty * (count > 1)) for half in range(count)
        ]

    def _place(self, tile: Tile, wanted: list[tuple[_PortKey, Request]]) -> None:
        device = self._wiring.device
        stack = Request(
            self._stack_bytes[tile] + HEAP_BYTES + self._heaps[tile] + device.sync_bytes,
            0.5 if self._heaps[tile] else 0.02,
        )
        requests = (*(request for _, request in wanted), stack)
        found = addresses(requests, device.banks, device.bank_bytes)
        # The tools put the parameters' selector words in what is left.
        left = device.tile_bytes - sum(round_up(request.size, ALIGNMENT) for request in requests)
        if found is None or left < self._selectors[tile] * round_up(device.selector_bytes, device.load_bytes):
            raise DoesNotFit(f"the buffers of tile {tile} overflow its memory")
        self._stacks[tile] = Location(tile, offset=found[-1])
        for (key, _), address in zip(wanted, found, strict=False):
            self._places[key] = (*self._places.get(key, ()), Location(tile, offset=address))

    def _port(
        self,
        instance: Instance,
        item: Read | Write | Constant | Streamed | Feedback | CascadeIn | CascadeOut,
        places: tuple[Location, ...] = (),
    ) -> Port:
        if isinstance(item, CascadeIn | CascadeOut):
            return Port(PortKind.CASCADE, item.tag)
        if isinstance(item, Constant):
            return Port(PortKind.PARAMETER, C_TYPES[item.dtype], item.elements, 1, True, places)
        if _is_core_stream(item):
            return Port(PortKind.STREAM, "int8")
        layer = self._wiring.parts.layers[instance.layer]
        dtype: DType = item.value.dtype if isinstance(item, Read) else layer.output.dtype
        if isinstance(item, Streamed):
            dtype, elements = DType.I8, item.block_bytes
            uses = item.is_async * item.blocks * item.passes * item.stages
        elif isinstance(item, Feedback):
            elements, uses = item.elements, item.uses
        else:
            elements = item.pattern.volume // (item.uses or self._wiring.splits[instance.layer].firings)
            uses = item.uses * (layer.read_passes if isinstance(item, Read) else 1)
        return Port(PortKind.BUFFER, C_TYPES[dtype], elements, len(places), bool(uses), places, uses=uses)
