"""NeuronCore facts and cost formulas, shared by the simulator's timing model and the compiler's planner."""

from tilewright.hardware.neuron import costs
from tilewright.hardware.neuron.calibration import Overheads
from tilewright.hardware.neuron.devices import TARGETS, Capability, Device, device

__all__ = ["TARGETS", "Capability", "Device", "Overheads", "costs", "device"]
