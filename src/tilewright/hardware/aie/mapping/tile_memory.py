"""Every buffer, run-time parameter and stack gets its bytes, and its tile's locks and DMA."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from tilewright.counting import ceil_div
from tilewright.errors import Problems
from tilewright.hardware.aie.descriptors import port_walk
from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.mapping.cores import is_core
from tilewright.hardware.aie.mapping.space import Space
from tilewright.hardware.aie.netlist import (
    ELEMENT_BITS,
    Endpoint,
    Kernel,
    Link,
    Location,
    Netlist,
    Port,
    PortKind,
    Tile,
    by_tile,
    common_memories,
)

LOCKS_PER_BUFFER = 2
"""One semaphore counts the full halves, and one the empty."""

PortKey = tuple[str, int]
"""A kernel's name, and a port's place among its inputs, outputs and inouts."""


@dataclass
class _Request:
    node: str
    title: str
    size: int
    halves: int
    cores: tuple[Tile, ...]
    locations: tuple[Location, ...]
    ports: tuple[PortKey, ...] = ()
    needs: dict[str, int] = field(default_factory=dict)
    is_stack: bool = False

    @property
    def is_input(self) -> bool:
        return self.title.startswith("in[")

    @property
    def freedom(self) -> int:
        if not self.locations:
            return 3
        return 0 if self.locations[0].offset is not None else 1 if self.locations[0].bank is not None else 2

    def location(self, half: int) -> Location | None:
        if half < len(self.locations):
            return self.locations[half]
        # One address can hold only the first half; one bank or tile holds both.
        return Location(self.locations[0].tile, self.locations[0].bank) if self.locations else None


class TileMemories:
    """With `spread`, a core's buffers avoid each other's banks; without, they are packed tight."""

    def __init__(self, netlist: Netlist, device: Device, tiles: Mapping[str, Tile], *, spread: bool) -> None:
        self.ports: dict[PortKey, tuple[Location, ...]] = {}
        self.stacks: dict[Tile, Location] = {}
        self.spaces: dict[Tile, Space] = defaultdict(lambda: Space(device.tile_bytes))
        self.problems = Problems()
        self._netlist, self._device, self._tiles, self._spread = netlist, device, tiles, spread
        self._busy = set(tiles.values())
        dma = device.tile_dma
        self._limits = {
            "DMA input channels": dma.channels,
            "DMA output channels": dma.channels,
            "buffer descriptors": dma.descriptors,
            "locks": dma.locks,
        }
        self._used: dict[Tile, dict[str, int]] = defaultdict(lambda: dict.fromkeys(self._limits, 0))
        self._bank_users: dict[tuple[Tile, int], list[tuple[_Request, int]]] = defaultdict(list)
        requests = [*self._stack_requests(), *self._port_requests()]
        for request in sorted(requests, key=lambda each: (each.freedom, -len(each.cores), -each.size)):
            self._serve(request)
        for request in self._selector_requests():
            self._serve(request)

    def _stack_requests(self) -> Iterator[_Request]:
        for tile, kernels in by_tile(self._netlist.kernels, self._tiles).items():
            # The tools grow the heap to hold the kernels' objects.
            heap = max(sum(each.object_bytes for each in kernels), *(each.heap_bytes for each in kernels))
            size = max(each.stack_bytes for each in kernels) + heap + self._device.sync_bytes
            places = tuple(each.stack for each in kernels if each.stack)
            places = tuple(sorted(places, key=lambda place: (place.offset is None, place.bank is None)))
            if not all(self._lies_in(places[0], place) for place in places):
                what = f"the kernels on tile {tile} share a stack, and give it different locations"
                self.problems.add(what, where=self._netlist.label(kernels[-1].name))
            yield _Request(kernels[0].name, "its stack and heap", size, 1, (tile,), places[:1], is_stack=True)

    def _selector_requests(self) -> Iterator[_Request]:
        for kernel in self._netlist.kernels:
            for side, ports in (("in", kernel.inputs), ("inout", kernel.inouts)):
                for index in (n for n, port in enumerate(ports) if port.kind is PortKind.PARAMETER):
                    title, size = f"the selector word of {side}[{index}]", self._device.selector_bytes
                    yield _Request(kernel.name, title, size, 1, (self._tiles[kernel.name],), ())

    def _lies_in(self, narrow: Location, wide: Location) -> bool:
        bank = narrow.bank if narrow.offset is None else narrow.offset // self._device.bank_bytes
        return narrow.tile == wide.tile and wide.bank in (None, bank) and wide.offset in (None, narrow.offset)

    def _port_requests(self) -> Iterator[_Request]:
        netlist = self._netlist
        for kernel in netlist.kernels:
            for index, port in enumerate(kernel.inputs):
                sink = Endpoint(kernel.name, index)
                if port.kind is PortKind.PARAMETER:
                    yield self._request(kernel, index, f"in[{index}]", port)
                elif port.kind is PortKind.BUFFER:
                    link = Link(netlist.sources[sink], sink)
                    if self._is_shared(link):
                        yield self._shared_request(link, port)
                    else:
                        yield self._request(kernel, index, f"in[{index}]", port, "DMA input channels")
            for index, port in enumerate(kernel.outputs):
                source, number = Endpoint(kernel.name, index), len(kernel.inputs) + index
                if port.kind is PortKind.BUFFER and not self._is_shared(
                    Link(source, netlist.sinks[source][0])
                ):
                    yield self._request(kernel, number, f"out[{index}]", port, "DMA output channels")
            for index, array in enumerate(kernel.arrays):
                cores = (self._tiles[kernel.name],)
                yield _Request(kernel.name, f"param[{index}]", array.size_bytes, 1, cores, array.locations)
            for index, port in enumerate(kernel.inouts):
                yield self._request(
                    kernel, len(kernel.inputs) + len(kernel.outputs) + index, f"inout[{index}]", port
                )

    def _is_shared(self, link: Link) -> bool:
        return self._netlist.shares_memory(link, self._tiles)

    def _request(self, kernel: Kernel, number: int, title: str, port: Port, channel: str = "") -> _Request:
        needs = {"locks": LOCKS_PER_BUFFER}
        if channel:
            bits, dma = ELEMENT_BITS[port.dtype], self._device.tile_dma
            walk = port_walk(port.tilings, port.elements, bits, port.buffers, dma)
            needs |= {channel: 1, "buffer descriptors": walk.descriptors}
        cores, ports = (self._tiles[kernel.name],), ((kernel.name, number),)
        return _Request(
            kernel.name, title, port.size_bytes, port.buffers, cores, port.locations, ports, needs
        )

    def _shared_request(self, link: Link, read: Port) -> _Request:
        writer = self._netlist.nodes[link.source.node]
        assert isinstance(writer, Kernel)
        written = writer.outputs[link.source.port]
        return _Request(
            link.sink.node,
            f"in[{link.sink.port}]",
            read.size_bytes,
            min(written.buffers, read.buffers),
            (self._tiles[writer.name], self._tiles[link.sink.node]),
            written.locations or read.locations,
            ((writer.name, len(writer.inputs) + link.source.port), (link.sink.node, link.sink.port)),
            {"locks": LOCKS_PER_BUFFER},
        )

    def _serve(self, request: _Request) -> None:
        homes = [place.tile for place in request.locations[:1]] or self._homes(request)
        reasons = []
        for home in homes:
            placed = self._misplaced(request) or self._shortage(request, home) or self._take(request, home)
            if isinstance(placed, str):
                reasons.append(placed)
                continue
            for resource, count in request.needs.items():
                self._used[home][resource] += count
            self.ports |= dict.fromkeys(request.ports, placed)
            if request.is_stack:
                self.stacks[request.cores[0]] = placed[0]
            return
        others = ", and no neighbour can take it" if len(homes) > 1 else ""
        self.problems.add(f"{request.title} {reasons[0]}{others}", where=self._netlist.label(request.node))

    def _homes(self, request: _Request) -> list[Tile]:
        """The tiles that could hold it, best first.

        Vitis gives each half of each buffer a bank of its own, and turns to idle neighbours for them: the DSP
        library's tables list seven banks for a kernel with three buffers and its stack.
        """
        reached = common_memories(request.cores[0], request.cores[-1])
        homes = [tile for tile in reached if is_core(tile, self._device)]
        if self._spread and request.ports:
            wanted = request.halves * ceil_div(request.size, self._device.bank_bytes)
            for tile in homes:
                if (tile in request.cores or tile not in self._busy) and self._free_banks(tile) >= wanted:
                    return [tile, *(other for other in homes if other != tile)]
        return homes

    def _free_banks(self, tile: Tile) -> int:
        size = self._device.bank_bytes
        space = self.spaces[tile]
        return sum(not space.owner_within(bank * size, size) for bank in range(self._device.banks))

    def _misplaced(self, request: _Request) -> str | None:
        for place in request.locations:
            if not is_core(place.tile, self._device):
                return f"is put in tile {place.tile}, outside the array"
            if not all(core.reaches(place.tile) for core in request.cores):
                return (
                    f"is put in tile {place.tile}, whose memory the core at {request.cores[0]} cannot reach"
                )
            if place.tile != request.locations[0].tile and "buffer descriptors" in request.needs:
                return "has its two halves in different tiles, and one DMA must reach both"
            if place.bank is not None and not 0 <= place.bank < self._device.banks:
                return f"is put in bank {place.bank}, and a tile has {self._device.banks}"
            if (place.offset or 0) % self._device.load_bytes:
                return (
                    f"is put at {place.offset:#x}, which is not a multiple of {self._device.load_bytes} bytes"
                )
        return None

    def _shortage(self, request: _Request, home: Tile) -> str | None:
        for resource, count in request.needs.items():
            total, limit = self._used[home][resource] + count, self._limits[resource]
            if total > limit:
                return f"brings tile {home} to {total} {resource}, and it has {limit}"
        return None

    def _take(self, request: _Request, home: Tile) -> tuple[Location, ...] | str:
        owner = f"{request.title} of {request.node}"
        taken: list[tuple[Tile, int]] = []
        for half in range(request.halves):
            wanted = request.location(half) or Location(home)
            offset = self._offset(request, half, wanted)
            if isinstance(offset, str):
                for tile, earlier in taken:
                    self.spaces[tile].give_back(earlier, request.size, owner)
                    self._bank_users[tile, earlier // self._device.bank_bytes].pop()
                return offset
            self.spaces[wanted.tile].take(offset, request.size, owner)
            self._bank_users[wanted.tile, offset // self._device.bank_bytes].append((request, half))
            taken.append((wanted.tile, offset))
        return tuple(Location(tile, offset // self._device.bank_bytes, offset) for tile, offset in taken)

    def _crowding(self, request: _Request, half: int, tile: Tile, bank: int) -> tuple[int, int, int]:
        """Worst are two inputs that one firing reads, since a core loads from two at once."""
        users = self._bank_users[tile, bank]
        at_once = [
            other
            for other, theirs in users
            if other.ports
            and other is not request
            and (theirs == half or 1 in (other.halves, request.halves))
        ]
        return request.is_input * sum(other.is_input for other in at_once), len(at_once), len(users)

    def _offset(self, request: _Request, half: int, wanted: Location) -> int | str:
        size = request.size
        space, bank, alignment = self.spaces[wanted.tile], self._device.bank_bytes, self._device.load_bytes
        if wanted.offset is not None:
            if not 0 <= wanted.offset <= space.size - size:
                return f"needs {size} bytes at {wanted.offset:#x}, past the end of tile {wanted.tile}"
            other = space.owner_within(wanted.offset, size)
            return f"overlaps {other} in tile {wanted.tile}" if other else wanted.offset
        if wanted.bank is not None:
            # It begins in that bank. AMD's MNIST tutorial places larger buffers so, which run on.
            end = (wanted.bank + 1) * bank + (size - alignment if size > bank else 0)
            offset = space.find(size, alignment, wanted.bank * bank, min(end, space.size))
            lacking = f"needs {size} bytes, for which bank {wanted.bank} of tile {wanted.tile} has no room"
            return lacking if offset is None else offset
        banks = range(self._device.banks if self._spread else 0)
        for index in sorted(banks, key=lambda each: self._crowding(request, half, wanted.tile, each)):
            if (offset := space.find(size, alignment, index * bank, (index + 1) * bank)) is not None:
                return offset
        if (offset := space.find(size, alignment)) is not None:
            return offset
        return f"needs {size} bytes in a row, and tile {wanted.tile} has {space.size - space.used} left"
