"""What the timing model must be told of a compiled call: its useful work, and its way through DDR."""

from collections import Counter

from tilewright.artifact.program import Program
from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.timing.profile import Workload
from tilewright.hardware.aie.timing.samples import Arrivals
from tilewright.hardware.aie.timing.system import DdrPort, Lane
from tilewright.ir.traffic import port_bytes
from tilewright.targets.aie.board.lanes import lane_bytes
from tilewright.targets.aie.board.movers import BURST_BYTES, movers_of
from tilewright.targets.aie.plan import Plan


def workload_of(program: Program, plan: Plan, device: Device, operations: int) -> Workload:
    by_layer: Counter[str] = Counter()
    for layer in program.summary.layers:
        nodes = (program.graph.nodes[index] for index in layer.nodes)
        by_layer[layer.name] += sum(node.op.operations(node) for node in nodes)
    if streams := plan.streams:
        arrivals = Arrivals(streams.samples, [form.timing for form in streams.formats], streams.arrival_rate)
        return Workload(operations=operations, layer_operations=by_layer, arrivals=arrivals)
    return Workload(
        operations=operations,
        layer_operations=by_layer,
        ddr_ports=_ddr_ports(plan, device),
        # A stage on the host, such as a gather, can leave less to send than the ports hold.
        least_ddr_bytes=min(port_bytes(program.graph), sum(lane_bytes(plan.netlist, plan.replays).values())),
    )


def _ddr_ports(plan: Plan, device: Device) -> list[DdrPort]:
    sizes = lane_bytes(plan.netlist, {})
    groups = {name: replay.group_bytes for name, replay in plan.replays.items()}
    return [
        DdrPort(
            mover.instance,
            mover.job == "feed",
            tuple(Lane(plio.name, sizes[plio.name], groups.get(plio.name)) for plio in mover.plios),
            BURST_BYTES,
            mover.controller,
        )
        for mover in movers_of(plan, device)
    ]
