import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tilewright import Refusal
from tilewright.bench import iter_pairs, load_dataset, load_family
from tilewright.bench.execution import job


def ran(cli, words="", status=0):
    return json.loads(cli(f"bench run --json {words}", status).out)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_sweep_gives_pairs_and_repeats_only_what_is_stale(cli, dataset):
    assert ran(cli)["ran"] == 2
    ((a, b, shape),) = iter_pairs(load_dataset())
    assert (a.id, b.id, shape) == ("basic/double/narrow", "basic/double/wide", "small")
    assert a.time_us(shape) > 1.2 * b.time_us(shape)
    timing = json.loads((a.path / "results/small/model/timing.json").read_text())
    assert (timing["source"], timing["total_time_us"]) == ("model", a.time_us(shape))
    assert (a.result(shape).simulator_parity, a.result(shape).hardware_parity) == ("passed", "not run")
    assert a.profile(shape)["hbm_read_bytes"] == 128 * 256 * 4

    assert ran(cli)["ran"] == 0
    dataset.add_version("narrow", step=32)
    assert list(iter_pairs(load_dataset())) == []
    with pytest.raises(Refusal, match="has no model time"):
        load_family(dataset.root / "basic/double").versions["narrow"].time_us("small")
    assert ran(cli)["ran"] == 1
    assert list(ran(cli, "--force --shard 2/2")["results"]) == ["basic/double/wide@small"]
    assert "Did you mean 'basic/double'" in cli("bench run basic/duoble", status=2).err


def test_a_result_is_stale_once_any_code_that_made_it_changes(tmp_path, monkeypatch):
    package = shutil.copytree(job._PACKAGE, tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(job, "_PACKAGE", package)
    monkeypatch.setattr(job, "_digest", job._digest.__wrapped__)
    common = {"family": {"target": "trn2"}, "sizes": {}, "files": {}, "setup": job.Setup()}
    jobs = {kind: job.Job(manifest={"kind": kind}, **common) for kind in ("generated", "nki")}

    def made_stale_by(name):
        before = {kind: each.setup_hash for kind, each in jobs.items()}
        (package / name).write_text("changed")
        return [kind for kind, each in jobs.items() if each.setup_hash != before[kind]]

    for name in ("compiler/source.py", "options.py", "runtime/neuron.py"):
        assert made_stale_by(name) == ["generated"]
    assert made_stale_by("bench/execution/workload.py") == ["generated", "nki"]
    assert made_stale_by("cli/main.py") == []


@pytest.mark.parametrize("field", ["host", "source", "toolchain"])
def test_times_taken_in_different_ways_never_pair(cli, dataset, field):
    ran(cli)
    path = dataset.root / "basic/double/wide/results/small/model/result.json"
    result = json.loads(path.read_text())
    result["timing"][field] = "hardware"
    path.write_text(json.dumps(result))
    assert list(iter_pairs(load_dataset())) == []


def test_a_bad_kernel_fails_only_its_own_entry(cli, dataset):
    dataset.add_version("wrong", factor=3)
    dataset.add_version("crashes", extra="os.abort()")
    dataset.add_version("raises", extra="1 / 0")
    dataset.add_version("greedy", extra="HOARD = bytearray(3 << 30)")
    dataset.add_version("blocked", extra="os.abort()", port={"status": "blocked"})
    results = ran(cli, "--memory 2000", status=1)["results"]
    found = {name.split("/")[2].removesuffix("@small"): result for name, result in results.items()}
    assert {name: result["status"] for name, result in found.items()} == {
        "crashes": "crashed",
        "greedy": "error",
        "narrow": "passed",
        "raises": "error",
        "wide": "passed",
        "wrong": "wrong",
    }
    assert "SIGABRT" in found["crashes"]["message"]
    assert "more than 2000 MB" in found["greedy"]["message"]
    assert "32768 of 32768 values" in found["wrong"]["message"]
    assert len(list(iter_pairs(load_dataset()))) == 1


def test_a_kernel_that_hangs_is_stopped(cli, dataset):
    dataset.add_version("hangs", extra="import time; time.sleep(600)")
    (result,) = ran(cli, "basic/double/hangs --timeout 1", status=1)["results"].values()
    assert result["status"] == "timeout"


def waits_once(marker):
    """Kernel code that, the first time only, writes its process ids and waits."""
    return f"""
if not os.path.exists({str(marker)!r}):
    with open({str(marker)!r} + "~", "w") as file:
        file.write(f"{{os.getpid()}} {{os.getppid()}}")
    os.rename({str(marker)!r} + "~", {str(marker)!r})
    import time; time.sleep(120)
"""


@pytest.mark.slow
def test_a_killed_sweep_resumes_with_nothing_lost_or_redone(cli, dataset, tmp_path):
    marker = tmp_path / "waiting"
    dataset.add_version("x_last", extra=waits_once(marker))
    sweep = subprocess.Popen([sys.executable, "-m", "tilewright", "bench", "run", "--workers", "1"])
    wait_for(lambda: marker.exists() and len(list(dataset.root.rglob("result.json"))) == 2)
    sweep.kill()
    sweep.wait()
    os.kill(int(marker.read_text().split()[0]), signal.SIGKILL)
    assert ran(cli)["ran"] == 1


@pytest.mark.slow
def test_a_cluster_finishes_the_sweep_when_a_worker_is_killed(dataset, tmp_path):
    from distributed import LocalCluster

    marker = tmp_path / "waiting"
    dataset.add_version("victim", extra=waits_once(marker))
    settings = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster:
        command = [
            sys.executable,
            "-m",
            "tilewright",
            "bench",
            "run",
            "--scheduler",
            cluster.scheduler_address,
        ]
        sweep = subprocess.Popen(command)
        wait_for(marker.exists)
        for process in reversed(marker.read_text().split()):
            os.kill(int(process), signal.SIGKILL)
        assert sweep.wait(120) == 0
    assert len(list(iter_pairs(load_dataset()))) == 3


@pytest.mark.slow
def test_a_variant_is_compared_with_the_baseline(cli, dataset):
    dataset.add_version("compiled", kind="generated", recipe={"auto_cast": "none"}, outcome="variant")

    def verdicts(words, status):
        outcome = cli(f"bench compare --json {words}", status)
        return [change["verdict"] for change in json.loads(outcome.out)["changes"]], outcome.err

    assert verdicts("--name step --env STEP=64 --plot step.png", 1)[0] == [
        "unchanged",
        "improved",
        "regressed",
    ]
    assert Path("step.png").read_bytes().startswith(b"\x89PNG")
    assert "Geometric mean" in cli("bench compare --against bench-results/step", 1).out
    assert verdicts("basic/double/wide --name factor --env FACTOR=3", 1)[0] == ["broke"]
    found, warnings = verdicts("basic/double/wide --name level --flags=-O3", 0)
    assert found == ["unchanged"]
    assert "did not change any artifact" in warnings
    assert verdicts("basic/double/compiled --name cast --flags=--auto-cast=all", 1)[0] == ["broke"]
    assert "Give --results" in cli("bench run --env STEP=64", status=2).err
