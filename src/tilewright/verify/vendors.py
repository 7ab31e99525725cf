"""One call of an artifact under a vendor's own tools."""

import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

from tilewright.artifact.bundle import Artifact
from tilewright.hardware.profile import Source
from tilewright.ir import Array
from tilewright.runtime import neuron_device, vitis
from tilewright.runtime.vitis_simulators import VitisExecutor


@dataclass(frozen=True)
class Timing:
    source: Source
    latency_us: float
    interval_us: float | None = None


@dataclass(frozen=True)
class VendorRun:
    outputs: Mapping[str, Array]
    timing: Timing | None


class Vendor(Protocol):
    """Making one raises Refusal if its tools are missing."""

    name: str
    versions: dict[str, str]

    def run(self, artifact: Artifact, inputs: Mapping[str, Array]) -> VendorRun: ...


@dataclass
class Vitis:
    name: str
    """The simulator. Only aiesimulator runs the code that AMD's compiler made, and has timing."""
    versions: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        vitis.require_tools(self.name)
        banner = subprocess.run(["v++", "--version"], capture_output=True, text=True, check=False)
        self.versions["v++"] = " ".join(banner.stdout.replace("*", "").split())

    def run(self, artifact: Artifact, inputs: Mapping[str, Array]) -> VendorRun:
        executor = VitisExecutor(artifact.program, artifact.options, self.name)
        calls = executor.run({name: values[None] for name, values in inputs.items()}, None)
        timing = None
        if self.name == "aiesimulator":
            profile = executor.profile(artifact.source.operations)
            timing = Timing(profile.source, profile.latency_us, profile.interval_us)
        return VendorRun({name: values[0] for name, values in calls.items()}, timing)


@dataclass
class NeuronDevice:
    runtime_python: str | None
    name: str = "the device"
    versions: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        neuron_device.require_device()

    def run(self, artifact: Artifact, inputs: Mapping[str, Array]) -> VendorRun:
        done = neuron_device.run_on_device(artifact, inputs, self.runtime_python)
        self.versions |= done.versions
        return VendorRun(done.outputs, None if done.time_us is None else Timing("hardware", done.time_us))
