"""Runs an artifact's exported package on a real Neuron device, as a user would."""

import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tilewright.artifact.bundle import Artifact
from tilewright.data.arrays import write_npz
from tilewright.errors import Refusal
from tilewright.files import StrPath, fill_folder
from tilewright.ir import Array
from tilewright.runtime import neuron_explorer, neuron_sdk
from tilewright.runtime.neuron import NeuronExecutor

_LISTER = "neuron-ls"


@dataclass(frozen=True)
class DeviceRun:
    outputs: dict[str, Array]
    time_us: float | None
    """One execution on the device, with no transfer. None without the profiler, or with several ranks."""
    versions: dict[str, str]


def require_device() -> None:
    neuron_sdk.require_sdk()
    fix = "Use a Neuron instance that has the driver and the package aws-neuronx-tools."
    if not shutil.which(_LISTER):
        raise Refusal(f"{_LISTER} is not on the PATH, so no Neuron device can be found", fix)
    try:
        listing = neuron_sdk.call([_LISTER, "--json-output"], Path.cwd(), {}).stdout
    except Refusal as refusal:
        raise Refusal(f"this machine has no Neuron device: {refusal}", fix) from refusal
    if '"neuron_device"' not in listing:
        raise Refusal("this machine has no Neuron device", fix)


def run_on_device(
    artifact: Artifact, inputs: Mapping[str, Array], runtime_python: StrPath | None = None
) -> DeviceRun:
    """One call. `runtime_python` is an interpreter with nrtpy; without one, this one runs the package."""
    require_device()
    python = shutil.which(runtime_python or sys.executable)
    if python is None:
        raise Refusal(
            "is not a program", "Name the Python of an environment with nrtpy.", str(runtime_python)
        )
    executor = NeuronExecutor(artifact.program, artifact.options)
    arguments, cores = executor.arguments(inputs), artifact.program.plan["cores"]
    profilers = [neuron_explorer.TOOL] if shutil.which(neuron_explorer.TOOL) else []
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        fill_folder(folder, executor.export())
        (neff,) = executor.build(folder)
        write_npz(folder / "in.npz", {name: array.shape for name, array in inputs.items()}, [inputs])
        neuron_sdk.call(
            [str(Path(python).absolute()), "-m", neuron_sdk.PACKAGE, "in.npz", "-o", "out.npz"],
            folder,
            neuron_sdk.importing_from(folder) | neuron_sdk.sdk_environment(artifact.target, cores),
        )
        with np.load(folder / "out.npz") as saved:
            outputs = {name: saved[name].astype(port.dtype.numpy) for name, port in artifact.outputs.items()}
        time_us = None
        if profilers and artifact.options.tensor_parallel == 1:
            files = neuron_explorer.input_files(arguments)
            time_us = neuron_explorer.capture(neff.read_bytes(), files, None, cores).time_us
    return DeviceRun(outputs, time_us, neuron_sdk.versions(*profilers))
