"""Where a design's weights lie, what streams, and how near a call comes to the bandwidth that limits it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tilewright.hardware.profile import Profile

if TYPE_CHECKING:
    from tilewright.hardware.aie.devices import Device
    from tilewright.sim.nki import NeuronProfile
    from tilewright.targets.aie.plan import Plan


@dataclass(frozen=True)
class Flow:
    what: str
    size: int
    """Bytes that are held, or that one call moves."""
    crosses: bool = True
    """Whether every call moves it across the boundary."""
    layers: Sequence[str] = ()


@dataclass(frozen=True)
class Traffic:
    boundary: str
    flows: Sequence[Flow]
    call_us: float
    """From one call to the next, with the traffic."""
    peak_gb_per_s: float

    @property
    def bytes_per_call(self) -> int:
        return sum(flow.size for flow in self.flows if flow.crosses)

    @property
    def share(self) -> float:
        """Of the bandwidth."""
        return self.bytes_per_call / self.call_us / 1e3 / self.peak_gb_per_s


def on_the_array(plans: Sequence["Plan"], device: "Device", profile: Profile, samples: int) -> Traffic:
    """Of all the turns together. A call has so many `samples`."""
    from tilewright.hardware.aie.timing.ddr import sustained_bytes_per_us

    rows = zip(*map(_flows, plans), strict=True)
    flows = [
        Flow(row[0].what, size, row[0].crosses, [layer for flow in row for layer in flow.layers])
        for row in rows
        if (size := sum(flow.size for flow in row))
    ]
    call_us = 1e6 * samples / profile.samples_per_second
    if profile.span == "from DDR to DDR":
        return Traffic("DDR", flows, call_us, sustained_bytes_per_us(device) / 1e3)
    streams = device.max_input_plios() + device.max_output_plios()
    return Traffic("the array's edge", flows, call_us, streams * device.stream_bytes * device.clock_mhz / 1e3)


def _flows(plan: "Plan") -> list[Flow]:
    from tilewright.hardware.aie.netlist import Endpoint
    from tilewright.targets.aie.board.lanes import lane_bytes
    from tilewright.targets.aie.plan import read_only_buffers

    netlist, lanes = plan.netlist, lane_bytes(plan.netlist, {})
    held, buffers = sum(port.size_bytes for _, port in netlist.parameters()), read_only_buffers(netlist)
    readers = (netlist.nodes[end.node] for name in plan.weight_lanes for end in netlist.sinks[Endpoint(name)])
    return [
        Flow("Inputs", sum(lanes[x.name] for x in netlist.input_plios if x.name not in plan.weight_lanes)),
        Flow("Outputs", sum(lanes[x.name] for x in netlist.output_plios)),
        Flow(
            "Weights that stream from DDR",
            sum(lanes[name] for name in plan.weight_lanes),
            layers=[layer for node in readers if (layer := getattr(node, "layer", ""))],
        ),
        Flow(
            "Weights that stream from memory tiles",
            sum(buffer.size_bytes for buffer in buffers),
            crosses=False,
            layers=[buffer.layer for buffer in buffers],
        ),
        Flow("Weights and scales that stay beside their cores", held, crosses=False),
    ]


def on_neuron(profile: "NeuronProfile") -> Traffic:
    """Of all the ranks together."""
    flows = [Flow("Read from HBM", profile.hbm_read_bytes), Flow("Written to HBM", profile.hbm_write_bytes)]
    moved = sum(flow.size for flow in flows)
    peak = moved / profile.total_time / profile.mbu_estimated_percent / 1e9 if moved else 0.0
    return Traffic("HBM", flows, profile.interval_us, peak)
