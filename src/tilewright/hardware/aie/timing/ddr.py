"""The limits that all traffic to DDR shares: the ports of the network on chip (NoC), and the controllers."""

from collections.abc import Iterable, Mapping

from tilewright.counting import ceil_div, round_up
from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.netlist import Access, Endpoint, ExternalBuffer, Netlist, byte_count
from tilewright.hardware.aie.tiling import Tiling
from tilewright.hardware.aie.timing.constants import DDR_EFFICIENCY, DDR_LATENCY_PL_CYCLES, NOC_PORT_GB_PER_S
from tilewright.hardware.aie.timing.layout import Layout

HOST_TURN_US = 5.0
"""The host sees a transfer end and starts another. This is an assumption: no measurement is public."""
TURN_BYTES = 4096
"""Streams take turns at a shared limit in pieces of at most this. Smaller ones only take longer to play."""

_FLIT_BYTES = 16
_PACKET_BYTES = 256
"""The NoC carries a burst in packets of at most this, each in whole flits, after one of header (PG313)."""
_DRAM_BURST_BYTES = 64
"""The least that a 32-bit LPDDR channel moves, with its burst length of 16 (JESD209-4)."""

Path = Mapping[str, float]
"""The limits on a port's way to DDR, by name, with the cycles that each needs for a byte."""


def sustained_bytes_per_us(device: Device) -> float:
    """Of all the controllers together, reads and writes included."""
    return device.ddr_controllers * device.controller_gb_per_s * DDR_EFFICIENCY * 1e3


def controller_rate(device: Device) -> float:
    """In bytes a cycle."""
    return sustained_bytes_per_us(device) / device.ddr_controllers / device.clock_mhz


def noc_port_rate(device: Device) -> float:
    """In bytes a cycle, with full packets."""
    return NOC_PORT_GB_PER_S * 1e3 / device.clock_mhz


def latency_cycles(device: Device) -> float:
    return DDR_LATENCY_PL_CYCLES * device.clock_mhz / device.pl_clock_mhz


def controller_name(index: int) -> str:
    return f"memory controller {index}"


class Ddr:
    """The paths of a netlist's GMIOs and external buffers. An interface tile has one port on the NoC."""

    def __init__(
        self, netlist: Netlist, device: Device, layout: Layout, controllers: Mapping[str, int]
    ) -> None:
        if any(not 0 <= index < device.ddr_controllers for index in controllers.values()):
            raise ValueError(f"the {device.name} has {device.ddr_controllers} memory controllers")
        self.latency = latency_cycles(device)
        self.reads: dict[Endpoint, Path] = {}
        self.writes: dict[Endpoint, Path] = {}

        def add(end: Endpoint, reads: bool, bursts: Mapping[int, int]) -> None:
            """`bursts` has the bytes that move in bursts of each length."""
            total = sum(bursts.values())
            on_noc, in_dram = (
                sum(size * cost(burst) / burst for burst, size in bursts.items()) / total
                for cost in (_noc_bytes, _dram_bytes)
            )
            port = f"the NoC port of column {layout.column(end, reads)}, {'reading' if reads else 'writing'},"
            (self.reads if reads else self.writes)[end] = {
                port: on_noc / noc_port_rate(device),
                controller_name(controllers.get(end.node, 0)): in_dram / controller_rate(device),
            }

        for gmio in netlist.gmios:
            add(Endpoint(gmio.name), gmio.is_input, {max(gmio.burst_bytes, 1): 1})
        for buffer in netlist.external_buffers:
            for reads, accesses in ((False, buffer.inputs), (True, buffer.outputs)):
                for index, access in enumerate(accesses):
                    add(Endpoint(buffer.name, index), reads, _bursts(buffer, access))

    def paths(self, source: Endpoint, sinks: Iterable[Endpoint]) -> list[Path]:
        """Those that each byte of a stream takes."""
        return list(filter(None, [self.reads.get(source), *map(self.writes.get, sinks)]))


def _bursts(buffer: ExternalBuffer, access: Access) -> dict[int, int]:
    """A burst ends where the addresses jump."""
    bursts: dict[int, int] = {}
    for tiling in access.tilings or [Tiling.linear(buffer.elements)]:
        length = byte_count(buffer.dtype, tiling.contiguous)
        bursts[length] = bursts.get(length, 0) + byte_count(buffer.dtype, tiling.volume)
    return bursts


def _noc_bytes(burst: int) -> float:
    """What a burst costs, as bytes in full packets."""
    carried = round_up(burst, _FLIT_BYTES) + ceil_div(burst, _PACKET_BYTES) * _FLIT_BYTES
    return carried * _PACKET_BYTES / (_PACKET_BYTES + _FLIT_BYTES)


def _dram_bytes(burst: int) -> float:
    return round_up(burst, _DRAM_BURST_BYTES)
