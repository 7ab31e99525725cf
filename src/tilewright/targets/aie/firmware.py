"""A program's firmware on the simulator. The runtime runs it, and -O3 times its finalists with it."""

from typing import TYPE_CHECKING

import numpy as np

from tilewright.artifact.program import Program
from tilewright.hardware.aie.devices import Device
from tilewright.sim.adf.simulator import Simulator
from tilewright.targets.aie.board.lanes import lane_bytes
from tilewright.targets.aie.plan import Plan, parameter_key, read_only_buffers

if TYPE_CHECKING:
    from tilewright.hardware.aie.timing.profile import AieProfile, Workload

PACK, UNPACK = "tw::host::pack", "tw::host::unpack"


def load_firmware(program: Program, plan: Plan, device: Device, *, checked: bool) -> Simulator:
    """Build the sources, or find them built, and write the run-time parameters."""
    simulator = Simulator(
        {path: text for path, text in program.sources.items() if path.startswith(("src/", "host/"))},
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


def time_firmware(checked: Simulator, device: Device, workload: "Workload") -> "AieProfile":
    """No kernel branches on its data, so zeros take as long as anything."""
    from tilewright.hardware.aie.timing.profile import ITERATIONS
    from tilewright.sim.adf.profile import profile_simulator

    sizes = lane_bytes(checked.netlist, {})
    zeros = {
        plio.name: np.zeros(ITERATIONS * sizes[plio.name], np.uint8) for plio in checked.netlist.input_plios
    }
    return profile_simulator(checked, device, zeros, workload)
