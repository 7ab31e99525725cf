"""A program's firmware on the simulator. The runtime runs it, and -O3 times its finalists with it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from tilewright.artifact.program import Program
from tilewright.hardware.aie.devices import Device
from tilewright.ir import Array
from tilewright.ir.traffic import port_bytes
from tilewright.sim.adf.simulator import Simulator
from tilewright.targets.aie.board.lanes import lane_bytes
from tilewright.targets.aie.plan import Plan, parameter_key, read_only_buffers
from tilewright.targets.aie.schedule import Turn

if TYPE_CHECKING:
    from tilewright.hardware.aie.timing.profile import AieProfile, Workload

PACK, UNPACK = "tw::host::pack", "tw::host::unpack"


def load_firmware(program: Program, plan: Plan, device: Device, *, checked: bool) -> Simulator:
    """Build the sources, or find them built, and write the run-time parameters."""
    built = ("src/", "host/", "aie.cfg")
    simulator = Simulator(
        {path: text for path, text in program.sources.items() if path.startswith(built)},
        graph=plan.graph_class,
        units=plan.units,
        device=device,
        checked=checked,
        exports=(PACK, UNPACK),
        planned=plan.netlist,
    )
    for port, _ in plan.netlist.parameters():
        simulator.update(port, program.weights[parameter_key(port)])
    for buffer in read_only_buffers(plan.netlist):
        simulator.update(buffer.name, program.weights[buffer.name])
    return simulator


def weight_streams(program: Program, plan: Plan, calls: int) -> dict[str, Array]:
    """What the movers send on the weight lanes."""
    times = {name: plan.replays[name].times if name in plan.replays else 1 for name in plan.weight_lanes}
    return {name: np.tile(program.weights[name].view(np.uint8), calls * n) for name, n in times.items()}


def time_firmware(
    checked: Simulator, program: Program, plan: Plan, device: Device, workload: "Workload"
) -> "AieProfile":
    """No kernel branches on its data, so zeros take as long as anything."""
    from tilewright.sim.adf.profile import profile_simulator

    sizes, calls = lane_bytes(checked.netlist, {}), workload.iterations
    zeros = {plio.name: np.zeros(calls * sizes[plio.name], np.uint8) for plio in checked.netlist.input_plios}
    return profile_simulator(checked, device, zeros | weight_streams(program, plan, calls), workload)


def time_turns(
    program: Program, turns: Sequence[Turn], profiles: Sequence["AieProfile"], device: Device, operations: int
) -> "AieProfile":
    from tilewright.hardware.aie.timing.ddr import sustained_bytes_per_us
    from tilewright.hardware.aie.timing.turns import TimedTurn, in_turns

    timed = [
        TimedTurn(profile, sum(x.nbytes for x in turn.program.weights.values()), turn.spilled_bytes)
        for turn, profile in zip(turns, profiles, strict=True)
    ]
    # A turn's weights serve many calls, so only the ports must cross DDR for each.
    return in_turns(timed, device, operations, port_bytes(program.graph) / sustained_bytes_per_us(device))
