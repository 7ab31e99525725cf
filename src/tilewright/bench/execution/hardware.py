"""Builds a version with the Neuron SDK, checks it on a device, and times it there."""

import hashlib
import logging
import os
import platform
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import msgspec

from tilewright.bench.dataset.results import Parity, Placement, Result, Timing, to_json
from tilewright.bench.execution.device_call import INPUTS_FOLDER, VERDICT_FILE
from tilewright.bench.execution.isolate import run_isolated
from tilewright.bench.execution.job import Hardware, Job, Outcome, Setup
from tilewright.bench.execution.simulate import simulate
from tilewright.bench.execution.sweep import Entry
from tilewright.bench.execution.workload import Verdict, Workload
from tilewright.errors import Refusal
from tilewright.hardware.neuron import device
from tilewright.options import TARGETS
from tilewright.runtime import neuron_explorer as explorer
from tilewright.runtime import neuron_sdk

_log = logging.getLogger(__name__)

NEFF_FILE = "file.neff"
_CAPTURES = 2
_PHYSICAL_CORES_IN_HALF_A_TRN2 = 4
# Ends with its parent, so that a killed sweep leaves no processor spinning.
_SPIN = "import os\nparent = os.getppid()\nwhile os.getppid() == parent: pass"


def find_hardware(host: str | None, loaded_host: bool) -> Hardware:
    """Pin the SDK that is installed here, or refuse."""
    neuron_sdk.require_sdk()
    if not shutil.which(explorer.TOOL):
        raise Refusal(f"{explorer.TOOL} is not on the PATH", "Install the Neuron tools, or leave out --hw.")
    toolchain = ", ".join(
        f"{tool}: {version}" for tool, version in neuron_sdk.versions(explorer.TOOL).items()
    )
    return Hardware(host=host or platform.node(), toolchain=toolchain, loaded_host=loaded_host)


def on_one_core(entries: Iterable[Entry]) -> list[Entry]:
    """The entries that one process can run on a Neuron device."""
    kept = []
    for entry in entries:
        family = entry.version.family
        if TARGETS[family.target] == "neuron" and family.spec.get("ranks", 1) == 1:
            kept.append(entry)
        else:
            _log.warning("%s is left out: --hw runs Neuron kernels on one logical core", entry.id)
    return kept


def measure(job: Job, folder: Path, workload: Workload) -> Outcome:
    """The worker's task under --hw."""
    hardware, lnc = job.setup.hardware, job.manifest["launch_grid"]
    assert hardware is not None
    neff, inputs, verdict = _build_and_call(job, folder)
    result = Result(
        status="passed",
        simulator_parity=_simulator_parity(job, folder, workload),
        hardware_parity="passed",
        largest_error=verdict.largest_error,
        artifact_sha256=hashlib.sha256(neff).hexdigest(),
    )
    if verdict.complaint:
        return Outcome(replace(result, status="wrong", hardware_parity="failed", message=verdict.complaint))
    cores = {"A": 0} | ({"B": _PHYSICAL_CORES_IN_HALF_A_TRN2 // lnc} if job.target == "trn2" else {})
    with _host_load(hardware.loaded_host):
        halves = {
            half: [explorer.capture(neff, inputs, core, lnc) for _ in range(_CAPTURES)]
            for half, core in cores.items()
        }
    times = {half: sorted(capture.time_us for capture in captures) for half, captures in halves.items()}
    faster = min(times, key=lambda half: times[half])
    best = min(halves[faster], key=lambda capture: capture.time_us)
    ramp = _opening_ramp_us(best, job.target)
    timing = Timing(
        total_time_us=best.time_us,
        noise_pct=100 * (times[faster][-1] / best.time_us - 1),
        opening_ramp_us=ramp,
        warm_est_us=best.time_us - ramp,
        ramp_frac=ramp / best.time_us,
        source="hardware",
        target=job.target,
        toolchain=hardware.toolchain,
        host=hardware.host,
        placement=Placement(times["A"][0], times["B"][0], best.time_us) if "B" in times else None,
        throttling=best.throttling,
    )
    attachments = {NEFF_FILE: neff, "profile.json": to_json(best.summary)}
    for half, captures in halves.items():
        for number, capture in enumerate(captures, start=1):
            attachments[f"half_{half}_{number}.ntff"] = capture.trace
            attachments[f"half_{half}_{number}.json"] = to_json(capture.summary)
    return Outcome(replace(result, timing=timing), attachments, inputs)


def paired_times(first: Entry, second: Entry, setup: Setup, rounds: int) -> tuple[list[float], list[float]]:
    """Profile two entries on the same core in the order A B B A, which cancels a steady drift."""
    assert setup.hardware is not None
    builds = []
    for entry in (first, second):
        outcome = run_isolated(Job.of(entry.version, entry.shape, setup))
        if outcome.result.status != "passed":
            raise Refusal(outcome.result.message, "Only versions that pass can be paired.", entry.id)
        builds.append((outcome.attachments[NEFF_FILE], outcome.inputs, entry.version.manifest["launch_grid"]))
    times: tuple[list[float], list[float]] = [], []
    with _host_load(setup.hardware.loaded_host):
        for side in (0, 1, 1, 0) * rounds:
            neff, inputs, lnc = builds[side]
            times[side].append(explorer.capture(neff, inputs, 0, lnc).time_us)
    return times


def _build_and_call(job: Job, folder: Path) -> tuple[bytes, dict[str, bytes], Verdict]:
    """The NEFF, the files of the inputs that it was called on, and the verdict on its outputs."""
    work = folder / ".device"
    artifacts = work / "artifacts"
    artifacts.mkdir(parents=True)
    environment = neuron_sdk.sdk_environment(job.target, job.manifest["launch_grid"])
    environment |= {"NKI_ARTIFACTS_DIR": str(artifacts), "NEURON_RT_VISIBLE_CORES": "0"}
    neuron_sdk.call(
        [sys.executable, "-P", "-m", "tilewright.bench.execution.device_call", str(folder)], work, environment
    )
    if not (neff := artifacts / "kernel.neff").is_file():
        raise Refusal("the SDK left no NEFF", "Make the version a single kernel launch.")
    inputs = {path.name: path.read_bytes() for path in sorted((work / INPUTS_FOLDER).glob("*"))}
    return neff.read_bytes(), inputs, msgspec.json.decode((work / VERDICT_FILE).read_bytes(), type=Verdict)


@contextmanager
def _host_load(wanted: bool) -> Iterator[None]:
    with ExitStack() as stack:
        for _ in range((os.cpu_count() or 1) * wanted):
            stack.callback(stack.enter_context(subprocess.Popen([sys.executable, "-c", _SPIN])).kill)
        yield


def _simulator_parity(job: Job, folder: Path, workload: Workload) -> Parity:
    """The simulator is stricter than the chip, so its refusal does not stop a hardware run."""
    try:
        return (
            "failed"
            if workload.judge(simulate(job, folder, workload).outputs_by_rank).complaint
            else "passed"
        )
    except Refusal:
        return "failed"


def _opening_ramp_us(capture: explorer.Capture, target: str) -> float:
    """An estimate: the profiler's summary does not show the ramp itself."""
    chip = device(target)
    active_us = float(capture.summary.get("tensor_engine_active_time") or 0) * 1e6
    return min(active_us, chip.ramp_ns / 1e3) * (1 - chip.ramp_speed)
