"""The process that runs one entry: `python -m tilewright.bench.execution.worker FOLDER`. See `isolate`."""

import math
import os
import resource
import sys
import traceback
from dataclasses import replace
from pathlib import Path

import msgspec

from tilewright.bench.dataset.notes import NOTES_FILE
from tilewright.bench.dataset.results import Result, Timing, to_json
from tilewright.bench.execution.isolate import JOB_FILE, OUTCOME_FILE
from tilewright.bench.execution.job import Job, Outcome
from tilewright.bench.execution.simulate import Simulation, simulate
from tilewright.bench.execution.workload import Workload
from tilewright.errors import Refusal
from tilewright.files import fill_folder, write_file

_BULKY_PROFILE_FIELDS = ("lines", "critical_path", "model_error")


def main(folder: Path) -> None:
    job = msgspec.msgpack.decode((folder / JOB_FILE).read_bytes(), type=Job)
    _limit(resource.RLIMIT_DATA, job.setup.megabytes << 20)
    # If the sweep is killed, nobody is left to end a worker that spins.
    _limit(resource.RLIMIT_CPU, math.ceil(job.setup.seconds) * (os.cpu_count() or 1) + 10)
    fill_folder(folder, job.files)
    sys.path.insert(0, str(folder))
    try:
        outcome = _run(job, folder)
    except Refusal as refusal:
        outcome = Outcome(Result(status="error", message=str(refusal)))
    except MemoryError:
        outcome = Outcome(
            Result(status="error", message=f"needs more than {job.setup.megabytes} MB of memory")
        )
    except Exception as error:
        frames = [
            frame for frame in traceback.extract_tb(error.__traceback__) if str(folder) in frame.filename
        ]
        where = f"{frames[-1].filename}:{frames[-1].lineno}: " if frames else ""
        outcome = Outcome(Result(status="error", message=f"{where}{type(error).__name__}: {error}"))
    write_file(folder / OUTCOME_FILE, msgspec.msgpack.encode(outcome))


def _run(job: Job, folder: Path) -> Outcome:
    workload = Workload(job, folder)
    if job.setup.hardware:
        from tilewright.bench.execution.hardware import measure

        return measure(job, folder, workload)
    simulation = simulate(job, folder, workload)
    verdict = workload.judge(simulation.outputs_by_rank)
    result = Result(
        status="passed", largest_error=verdict.largest_error, artifact_sha256=simulation.artifact_sha256
    )
    if verdict.complaint:
        return Outcome(replace(result, status="wrong", simulator_parity="failed", message=verdict.complaint))
    figures = simulation.profile.to_dict()
    summary = {key: value for key, value in figures.items() if key not in _BULKY_PROFILE_FIELDS}
    result = replace(result, simulator_parity="passed", timing=_timing(job, simulation))
    notes = {NOTES_FILE: msgspec.json.encode(simulation.notes) + b"\n"} if simulation.notes else {}
    return Outcome(result, {"profile.json": to_json(summary), **notes})


def _timing(job: Job, simulation: Simulation) -> Timing:
    total = simulation.profile.interval_us
    ramp = getattr(simulation.profile, "opening_ramp_us", 0.0)
    return Timing(
        total_time_us=round(total, 4),
        opening_ramp_us=round(ramp, 4),
        warm_est_us=round(total - ramp, 4),
        ramp_frac=round(ramp / total, 4),
        source="model",
        target=job.target,
        toolchain=job.toolchain,
    )


def _limit(kind: int, amount: int) -> None:
    _, hard = resource.getrlimit(kind)
    resource.setrlimit(kind, (amount if hard == resource.RLIM_INFINITY else min(amount, hard), hard))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
