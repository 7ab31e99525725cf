"""Calls a version once through the real Neuron SDK, and writes its inputs and the verdict on its outputs.

It is a process of its own because the runtime holds a core until its process ends, and the profiler needs it.
It compiles exactly once, since the SDK refuses to compile again into the folder where it keeps the NEFF.
"""

import importlib
import sys
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tilewright.bench.execution.isolate import JOB_FILE
from tilewright.bench.execution.job import Job
from tilewright.bench.execution.simulate import compile_version, import_kernel
from tilewright.bench.execution.workload import Workload
from tilewright.files import fill_folder
from tilewright.runtime.neuron import NeuronExecutor
from tilewright.runtime.neuron_explorer import input_files
from tilewright.runtime.neuron_sdk import PACKAGE

VERDICT_FILE, INPUTS_FOLDER = "verdict.json", "inputs"


def main(folder: Path) -> None:
    job = msgspec.msgpack.decode((folder / JOB_FILE).read_bytes(), type=Job)
    sys.path[:0] = [str(folder / ".sources"), str(folder)]
    workload = Workload(job, folder)
    (inputs,) = workload.inputs()
    outputs = (_call_package if job.manifest["kind"] == "generated" else _call_kernel)(job, folder, inputs)
    Path(VERDICT_FILE).write_bytes(msgspec.json.encode(workload.judge([outputs])))


def _call_package(job: Job, folder: Path, inputs: dict[str, Any]) -> Any:
    artifact = compile_version(job, folder, inputs)
    executor = NeuronExecutor(artifact.program, artifact.options)
    fill_folder(Path(INPUTS_FOLDER), input_files(executor.arguments(inputs)))
    fill_folder(folder / ".sources", executor.export())
    importlib.invalidate_caches()
    return importlib.import_module(f"{PACKAGE}.standalone").Session().run(inputs)


def _call_kernel(job: Job, folder: Path, inputs: dict[str, Any]) -> Any:
    tensors = {name: value for name, value in inputs.items() if isinstance(value, np.ndarray)}
    fill_folder(Path(INPUTS_FOLDER), input_files(tensors))
    kernel = import_kernel(job, folder)
    # NKI 0.6 takes the number of cores only in brackets, which later releases deprecate. 0.8 added `execute`.
    if not hasattr(importlib.import_module("nki"), "execute"):
        kernel = kernel[job.manifest["launch_grid"]]
    return kernel(**inputs)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
