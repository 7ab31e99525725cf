"""Every GMIO, and each port of an external buffer, gets a DMA channel in an interface tile."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from tilewright.errors import Problems
from tilewright.hardware.aie.descriptors import Walk, port_walk
from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.netlist import ELEMENT_BITS, Access, Endpoint, ExternalBuffer, Netlist

GMIO_BURSTS = (64, 128, 256)

_GMIO_DESCRIPTORS = 4
"""The host's library keeps one for each task that a channel can queue (Xilinx/aiebaremetal)."""
_MOST_TASK_REPEATS = 256
"""The repeat count of a DMA task (Xilinx/aie-rt)."""


@dataclass(frozen=True)
class InterfacePort:
    end: Endpoint
    reads: bool
    """Whether it brings data from DDR to the array."""
    descriptors: int
    column: int | None = None
    channel: int | None = None


def external_walk(buffer: ExternalBuffer, access: Access, device: Device) -> Walk:
    """The host starts each pass as a task, and a task can repeat its descriptors."""
    tilings = access.tilings
    if len(tilings) == 1 and 1 < tilings[0].repetition <= _MOST_TASK_REPEATS:
        tilings = (replace(tilings[0], repetition=1),)
    return port_walk(tilings, buffer.elements, ELEMENT_BITS[buffer.dtype], 1, device.interface_dma)


def interface_ports(netlist: Netlist, device: Device) -> Iterator[InterfacePort]:
    for gmio in netlist.gmios:
        yield InterfacePort(Endpoint(gmio.name), gmio.is_input, _GMIO_DESCRIPTORS, gmio.column, gmio.channel)
    for buffer in netlist.external_buffers:
        for reads, accesses in ((False, buffer.inputs), (True, buffer.outputs)):
            for index, access in enumerate(accesses):
                pinned = (access.channel.tile.column, access.channel.index) if access.channel else ()
                descriptors = external_walk(buffer, access, device).descriptors
                yield InterfacePort(Endpoint(buffer.name, index), reads, descriptors, *pinned)


def place_interface_ports(
    wanted: Mapping[InterfacePort, float], netlist: Netlist, device: Device, problems: Problems
) -> dict[InterfacePort, int]:
    """A column for each port, as near as it can be to the one that it wants."""
    dma = device.interface_dma
    for reads, side in ((True, "read"), (False, "write")):
        count, limit = sum(port.reads == reads for port in wanted), dma.channels * len(device.noc_columns)
        if count > limit:
            problems.add(
                f"{count} GMIOs and ports of external buffers {side} DDR, and {limit} channels can",
                "Let several kernels share one, through a shared buffer.",
            )
            return {}

    columns: dict[InterfacePort, int] = {}
    taken: set[tuple[int, bool, int]] = set()
    descriptors: Counter[int] = Counter()
    for port in sorted(
        wanted, key=lambda port: (port.channel is None, port.column is None, -port.descriptors)
    ):
        free = [
            (column, channel)
            for column in device.noc_columns
            for channel in range(dma.channels)
            if port.column in (None, column)
            and port.channel in (None, channel)
            and (column, port.reads, channel) not in taken
            and descriptors[column] + port.descriptors <= dma.descriptors
        ]
        if not free:
            problems.add(_lack(port, device), where=netlist.label(port.end.node))
            continue
        column, channel = min(free, key=lambda choice: abs(choice[0] - wanted[port]))
        columns[port] = column
        taken.add((column, port.reads, channel))
        descriptors[column] += port.descriptors
    return columns


def _lack(port: InterfacePort, device: Device) -> str:
    title, limit = f"{'out' if port.reads else 'in'}[{port.end.port}]", device.interface_dma.descriptors
    if port.descriptors > limit:
        return f"{title} needs {port.descriptors} buffer descriptors, and an interface tile has {limit}"
    if port.column is not None and port.column not in device.noc_columns:
        choices = ", ".join(map(str, device.noc_columns))
        return f"{title} is put in column {port.column}, and only columns {choices} reach DDR"
    channel = "no free channel" if port.channel is None else f"no free channel {port.channel}"
    place = "the interface tiles" if port.column is None else f"column {port.column}"
    return f"{title} finds {channel} in {place} with {port.descriptors} buffer descriptors to spare"
