"""The HLS kernels that move data between DDR and the PLIOs. Their processes are in `movers.h`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Literal

from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.netlist import Netlist, Plio
from tilewright.targets.aie.model.text import indented

BURST_BYTES = 4096
"""As `kBurstLines` in movers.h: the most that one AXI burst may carry."""
# Twice what one 512-bit DDR port can keep busy: a choice between speed and ports of the NoC.
_MOST_LANES = 8
_CONFIGURATION = """\
[hls]
flow_target=vitis
clock={mhz:g}MHz
syn.file={kernel}.cpp
syn.cflags=-I.
syn.top={kernel}
package.output.format=xo
package.output.file={kernel}.xo
"""


@dataclass(frozen=True)
class Mover:
    job: Literal["feed", "drain"]
    number: int
    plios: Sequence[Plio]

    @property
    def kernel(self) -> str:
        return f"{self.job}{len(self.plios)}"

    @property
    def instance(self) -> str:
        return f"{self.job}_{self.number}"

    @property
    def pointers(self) -> dict[str, str]:
        """The types of its first arguments, by name."""
        if self.job == "feed":
            return {"memory": "const tw::Line*"}
        return {"memory": "tw::Line*", "descriptions": "const tw::Line*"}


def movers_of(netlist: Netlist) -> list[Mover]:
    return [*_split("feed", netlist.input_plios), *_split("drain", netlist.output_plios)]


def hls_files(movers: Sequence[Mover], device: Device) -> dict[str, str]:
    found = {"pl/movers.h": (files(__package__) / "movers.h").read_text("utf-8")}
    for mover in movers:
        found[f"pl/{mover.kernel}.cpp"] = "\n".join(_source(mover)) + "\n"
        found[f"pl/{mover.kernel}.cfg"] = hls_configuration(mover.kernel, device)
    return found


def hls_configuration(kernel: str, device: Device) -> str:
    return _CONFIGURATION.format(kernel=kernel, mhz=device.pl_clock_mhz)


def _split(job: Literal["feed", "drain"], plios: Sequence[Plio]) -> Iterator[Mover]:
    for number, first in enumerate(range(0, len(plios), _MOST_LANES)):
        yield Mover(job, number, plios[first : first + _MOST_LANES])


def _source(mover: Mover) -> Iterator[str]:
    """Each lane is a named argument, because the ports of an array of streams have no documented names."""
    lanes = [f"lane_{n}" for n in range(len(mover.plios))]
    arguments = [f"{kind} {name}" for name, kind in mover.pointers.items()]
    arguments += [f"hls::stream<tw::Beat>& {lane}" for lane in lanes]
    yield from ('#include "movers.h"', "", f'extern "C" void {mover.kernel}(')
    yield ",\n".join(indented(arguments)) + ") {"
    burst = f"max_{'read' if mover.job == 'feed' else 'write'}_burst_length = 64"
    for name in mover.pointers:
        yield f"#pragma HLS interface m_axi port = {name} offset = slave bundle = gmem {burst}"
    yield from (f"#pragma HLS interface axis port = {lane}" for lane in lanes)
    for name in (*mover.pointers, "return"):
        yield f"#pragma HLS interface s_axilite port = {name} bundle = control"
    yield "#pragma HLS dataflow"
    yield from indented(_feeding(lanes) if mover.job == "feed" else _draining(lanes))
    yield "}"


def _feeding(lanes: Sequence[str]) -> Iterator[str]:
    yield f"tw::Queue queues[{len(lanes)}];"
    yield f"tw::fetch<{len(lanes)}>(memory, queues);"
    yield from (f"tw::send(queues[{n}], {lane});" for n, lane in enumerate(lanes))


def _draining(lanes: Sequence[str]) -> Iterator[str]:
    yield f"hls::stream<tw::Line> orders[{len(lanes)}];"
    yield f"tw::Queue queues[{len(lanes)}];"
    yield f"tw::describe<{len(lanes)}>(descriptions, orders);"
    yield from (f"tw::receive(orders[{n}], {lane}, queues[{n}]);" for n, lane in enumerate(lanes))
    yield f"tw::store<{len(lanes)}>(queues, memory);"
