"""Time and peak memory of `tilewright run` on many rows, and the memory that many calls leave behind.

python -m benchmarks.streaming
"""

import gc
import os
import resource
import subprocess
import sys
from importlib import resources
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import tilewright

DEMO = resources.files("tilewright.cli") / "demo_data"
ROWS = (100_000, 1_000_000)
CALLS = 10_000
# A small parent, since a child's peak memory starts from that of the process that started it.
MEASURE = """import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(os.waitstatus_to_exitcode(status))"""


def run_command(*words: object) -> tuple[float, float]:
    """CPU seconds and peak megabytes."""
    command = [sys.executable, "-m", "tilewright", *map(str, words), "--verbose", "error"]
    seconds, megabytes = subprocess.check_output([sys.executable, "-c", MEASURE, *command]).split()
    return float(seconds), float(megabytes)


def resident_megabytes() -> float:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 2**20


def main() -> None:
    with np.load(DEMO / "digits.npz") as data:
        images = data["test"].astype(np.float32)
    with TemporaryDirectory() as scratch:
        os.chdir(scratch)
        tilewright.compile(DEMO / "digits.onnx", target="vek280", batch=64, calibrate=images).save("net.twx")
        tilewright.load("net.twx")(images)
        noisy = images + np.random.default_rng(0).random(images.shape, np.float32)
        for rows in ROWS:
            np.save("rows.npy", np.resize(images, (rows, images.shape[1])))
            for name, values in (("whole.csv", images.astype(int)), ("decimal.csv", noisy)):
                lines = [",".join(map(str, row)) + "\n" for row in values]
                with open(name, "w") as table:
                    table.writelines(lines[row % len(lines)] for row in range(rows))
            costs = {
                name: run_command("run", "net.twx", name, "-o", "out.npz", "--threads", 1)
                for name in ("rows.npy", "whole.csv", "decimal.csv")
            }
            for name, (seconds, megabytes) in costs.items():
                time = f"{seconds:.1f} CPU s, {seconds / costs['rows.npy'][0]:.1f} times .npy"
                print(f"{rows:>9,} rows from {name}: {time}, {megabytes:.0f} MB at the peak", flush=True)
    for target in ("vek280", "trn2"):
        net = tilewright.load(tilewright.compile(DEMO / "digits.onnx", target=target, batch=16))
        held = []
        for calls in (CALLS // 10, CALLS):
            for _ in range(calls):
                net(images[:16])
            held.append(resident_megabytes())
        print(f"{target}: {CALLS:,} calls grew the process by {held[1] - held[0]:.1f} MB")


if __name__ == "__main__":
    main()
