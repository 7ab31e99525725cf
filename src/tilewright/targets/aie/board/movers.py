"""The HLS kernels that move data between DDR and the PLIOs. Their processes are in `movers.h`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.resources import files
from typing import Literal

from tilewright.counting import ceil_div, round_up
from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.netlist import Plio
from tilewright.targets.aie.board.lanes import lane_bytes
from tilewright.targets.aie.model.text import indented
from tilewright.targets.aie.plan import Plan

BURST_BYTES = 4096
"""As `kBurstLines` in movers.h: the most that one AXI burst may carry."""
# Twice what one 512-bit DDR port can keep busy: a choice between speed and ports of the NoC.
_MOST_LANES = 8
_MOVER_BYTES = 3
"""For each cycle of the array, what a mover is asked to carry: about half of its peak."""
_LEAST_INTERVAL = 1024
"""A shorter call's bursts are too short for more movers to help much."""
_MOVERS_PER_CONTROLLER = 2
"""In each direction. A controller has four ports on the NoC (UG1388)."""
MEMORIES: Mapping[str, Mapping[int, str]] = {
    "vek280": {0: "LPDDR0", 1: "LPDDR1", 2: "LPDDR2"},
    "vek385": {0: "LPDDR01", 2: "LPDDR23", 4: "LPDDR4"},
}
"""The base platforms' tags (`Xilinx/XilinxCEDStore`, 2026.1), by controller. A pair counts as its first."""
Job = Literal["feed", "drain"]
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
    job: Job
    number: int
    plios: Sequence[Plio]
    controller: int = 0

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


def mover_count(call_bytes: int, lanes: int, interval: int, device: Device) -> int:
    """In one direction, for a call every `interval` cycles."""
    wanted = ceil_div(call_bytes, max(interval, _LEAST_INTERVAL) * _MOVER_BYTES)
    most = _MOVERS_PER_CONTROLLER * len(MEMORIES[device.name])
    count = max(min(wanted, most), ceil_div(lanes, _MOST_LANES))
    if wanted > most:  # DDR binds, so each controller gets as many movers.
        count = round_up(count, len(MEMORIES[device.name]))
    return min(count, lanes)


def movers_of(plan: Plan, device: Device) -> list[Mover]:
    """Enough to keep up with the array, where DDR can. The busiest get their controllers first."""
    netlist, sizes = plan.netlist, lane_bytes(plan.netlist, {})

    def load(plios: Sequence[Plio]) -> int:
        return sum(sizes[plio.name] for plio in plios)

    movers: list[Mover] = []
    sides: list[tuple[Job, Sequence[Plio]]] = [("feed", netlist.input_plios), ("drain", netlist.output_plios)]
    for job, plios in sides:
        count = mover_count(load(plios), len(plios), plan.interval_cycles, device)
        lanes: list[list[Plio]] = [[] for _ in range(count)]
        for plio in sorted(plios, key=lambda plio: -sizes[plio.name]):
            min((each for each in lanes if len(each) < _MOST_LANES), key=load).append(plio)
        movers += [Mover(job, n, each) for n, each in enumerate(lanes)]
    loads = dict.fromkeys(MEMORIES[device.name], 0)
    for n in sorted(range(len(movers)), key=lambda n: -load(movers[n].plios)):
        movers[n] = replace(movers[n], controller=min(loads, key=loads.__getitem__))
        loads[movers[n].controller] += load(movers[n].plios)
    return movers


def hls_files(movers: Sequence[Mover], device: Device) -> dict[str, str]:
    found = {"pl/movers.h": (files(__package__) / "movers.h").read_text("utf-8")}
    for mover in movers:
        found[f"pl/{mover.kernel}.cpp"] = "\n".join(_source(mover)) + "\n"
        found[f"pl/{mover.kernel}.cfg"] = hls_configuration(mover.kernel, device)
    return found


def hls_configuration(kernel: str, device: Device) -> str:
    return _CONFIGURATION.format(kernel=kernel, mhz=device.pl_clock_mhz)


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
