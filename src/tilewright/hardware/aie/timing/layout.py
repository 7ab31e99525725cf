"""Where a graph lies on the array, as far as timing cares: distances, and which buffers share a bank."""

from collections.abc import Iterator
from dataclasses import dataclass

from tilewright.counting import ceil_div
from tilewright.errors import Problems
from tilewright.hardware.aie.allocation import allocate
from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.mapping.routing import interface_switch
from tilewright.hardware.aie.netlist import (
    Endpoint,
    Kernel,
    Link,
    Location,
    Netlist,
    PortKind,
    Tile,
    by_tile,
)


@dataclass(frozen=True)
class Banks:
    """The banks that one firing reaches, numbered as they come so that like firings compare equal."""

    bank_bytes: int
    spans: tuple[tuple[int, tuple[int, ...]], ...]
    """For each port, and last for the stack: how far into a bank it starts, and the banks that it covers."""

    def at(self, port: int, offset: int) -> int:
        start, banks = self.spans[port]
        return banks[min((start + offset) // self.bank_bytes, len(banks) - 1)] if len(banks) > 1 else banks[0]


class Layout:
    def __init__(self, netlist: Netlist, device: Device) -> None:
        self._netlist, self._device = netlist, device
        # A design that breaks a rule is timed all the same, with a stand-in for what finds no place.
        self._allocation = allocate(netlist, device, Problems())
        self._banks: dict[tuple[str, int], tuple[Banks, tuple[tuple[int, int], ...]]] = {}
        self.tiles = self._allocation.tiles
        self.cores = by_tile(netlist.firing_order, self.tiles)

    def hops(self, source: Endpoint, sink: Endpoint) -> int:
        """The switches that a stream crosses; from a merge, those from its first input."""
        start = self._switch(self._netlist.origins(source)[0], is_source=True)
        stop = self._switch(sink, is_source=False)
        return 1 + abs(start.column - stop.column) + abs(start.row - stop.row)

    def column(self, end: Endpoint, is_source: bool) -> int:
        """Where a port meets its stream."""
        return self._switch(end, is_source).column

    def _switch(self, end: Endpoint, is_source: bool) -> Tile:
        switches = self._allocation.outputs if is_source else self._allocation.inputs
        return switches.get(end) or interface_switch(self._device.columns // 2, self._device)

    def shares_memory(self, link: Link) -> bool:
        return self._netlist.shares_memory(link, self.tiles)

    def banks(self, kernel: Kernel, firing: int) -> tuple[Banks, tuple[tuple[int, int], ...]]:
        """A firing's banks, and the bytes that DMA moves through any of them meanwhile, as (bank, bytes)."""
        key = kernel.name, firing % 2
        if key not in self._banks:
            self._banks[key] = self._find_banks(kernel, firing % 2)
        return self._banks[key]

    def _find_banks(self, kernel: Kernel, half: int) -> tuple[Banks, tuple[tuple[int, int], ...]]:
        bank_bytes = self._device.bank_bytes
        numbers: dict[tuple[Tile, int], int] = {}

        def span(place: Location, size: int) -> tuple[int, tuple[int, ...]]:
            start = place.offset or 0
            covered = range(start // bank_bytes, (start + max(size, 1) - 1) // bank_bytes + 1)
            banks = tuple(numbers.setdefault((place.tile, bank), len(numbers)) for bank in covered)
            return start % bank_bytes if len(banks) > 1 else 0, banks

        stack = span(self._allocation.stacks.get(tile := self.tiles[kernel.name], Location(tile)), 1)
        spans, idle_halves = [], []
        for number, (port, places) in enumerate(
            zip(kernel.ports, self._allocation.memory[kernel.name], strict=True)
        ):
            is_buffer = port.kind is PortKind.BUFFER
            spans.append(span(places[half * is_buffer % len(places)], port.size_bytes) if places else stack)
            if is_buffer and len(places) > 1 and self._has_dma(kernel, number):
                idle_halves.append((places[1 - half], port))
        traffic = [
            (numbers[place.tile, bank], port.volume_bytes * size // port.size_bytes)
            for place, port in idle_halves
            for bank, size in _bytes_by_bank(place.offset or 0, port.size_bytes, bank_bytes)
            if (place.tile, bank) in numbers
        ]
        return Banks(bank_bytes, (*spans, stack)), tuple(traffic)

    def _has_dma(self, kernel: Kernel, number: int) -> bool:
        if number < len(kernel.inputs):
            return Endpoint(kernel.name, number) in self._allocation.inputs
        return Endpoint(kernel.name, number - len(kernel.inputs)) in self._allocation.outputs


def _bytes_by_bank(start: int, size: int, bank_bytes: int) -> Iterator[tuple[int, int]]:
    for bank in range(start // bank_bytes, ceil_div(start + size, bank_bytes)):
        yield bank, min(start + size, (bank + 1) * bank_bytes) - max(start, bank * bank_bytes)
