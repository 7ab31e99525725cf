"""Our implementation of AWS's `nki`: it runs a kernel, holds it to the hardware's rules, and times it.

`api` is what kernels import as `nki`. Its instructions check their operands, compute on NumPy arrays and
leave a trace on the running `core`, which `hardware.neuron.timing` turns into a profile.
"""

from tilewright.hardware.neuron.timing.profile import NeuronProfile
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.script import ScriptResult, run_script
from tilewright.sim.nki.simulator import Simulator
from tilewright.sim.nki.sources import Sources, load_sources

__all__ = [
    "KernelError",
    "NeuronProfile",
    "ScriptResult",
    "Simulator",
    "Sources",
    "load_sources",
    "run_script",
]
