"""Sends seeded random models through the emitted code, across targets, levels and precisions.

    python -m benchmarks.soak --seeds 0:2000
    python -m benchmarks.soak --seeds 0:100 --family aie --sanitize

A seed fixes the model and its options, so `--seeds N:N+1` repeats a failure. Exits with 1 if any model broke
the numerical contract or crashed the compiler. A refusal is counted and shown, but is not a failure.
"""

import argparse
import os
import random
import subprocess
import sys
import traceback
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

import tilewright
from tilewright.options import TARGETS
from tilewright.sim.adf.simulator import sanitizer_environment
from tilewright.sim.nki import KernelError

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.random_graphs import SCHEMES, random_case

# A C++ build costs as much as dozens of Neuron cases.
TARGET_WEIGHTS = {"vek280": 2, "vek385": 1, "trn2": 9, "trn1": 4, "inf2": 2}
CALIBRATED = ({}, {"quantize": "int16x8"}, {"quantize": "int16"})


def options_for(seed: int, family: str | None) -> tuple[str, dict[str, Any]]:
    draw = random.Random(seed)
    targets = [name for name in TARGET_WEIGHTS if family in (None, TARGETS[name])]
    (target,) = draw.choices(targets, [TARGET_WEIGHTS[name] for name in targets])
    scheme = draw.choice(SCHEMES)
    options: dict[str, Any] = {"target": target, "optlevel": draw.choice([1, 2, 2, 3])}
    if TARGETS[target] == "aie":
        options |= {"optimize": draw.choice(["throughput", "latency", "tiles"]), "max_tiles": 48}
    else:
        options["model_type"] = draw.choice(["auto", "generic", "transformer", "unet-inference"])
        options["logical_nc_config"] = draw.choice([1, 2]) if target == "trn2" else 1
        options["tensor_parallel"] = draw.choice([1, 1, 1, 2])
    if scheme == "float":
        casts = [{}, {}, {"auto_cast": "none"}, {"auto_cast": "all"}]
        casts += [{"auto_cast_type": name} for name in ("fp16", "tf32") if TARGETS[target] == "neuron"]
        casts += [{"auto_cast": "all", "auto_cast_type": "fp8_e4m3"}] * (target != "vek280")
        options |= draw.choice([*casts, *({"calibrate": True, **widths} for widths in CALIBRATED)])
    return scheme, options


def try_case(seed: int, scheme: str, options: dict[str, Any], fast_too: bool) -> tuple[str, str]:
    case = random_case(seed, scheme)
    try:
        artifact = tilewright.compile(
            case.graph, **options | {"calibrate": case.data if "calibrate" in options else None}
        )
    except KernelError as error:
        return "failed", str(error)
    except tilewright.Refusal as refusal:
        return "refused", str(refusal)
    report = tilewright.check(artifact, case.graph, case.data)
    if not report.passed:
        return "failed", str(report)
    if fast_too and not all(np.isfinite(y).all() for y in tilewright.load(artifact).run(case.data).values()):
        return "failed", "fast mode gave a value that is not finite"
    return "passed", ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0:2000", metavar="FIRST:END")
    parser.add_argument("--family", choices=["aie", "neuron"])
    parser.add_argument(
        "--sanitize", action="store_true", help="build the C++ under AddressSanitizer and UBSan"
    )
    args = parser.parse_args()
    if args.sanitize and "LD_PRELOAD" not in os.environ:
        return subprocess.call(
            [sys.executable, "-m", __spec__.name, *sys.argv[1:]], env=sanitizer_environment()
        )
    counts: Counter[tuple[str, str]] = Counter()
    for seed in range(*map(int, args.seeds.split(":"))):
        scheme, options = options_for(seed, args.family)
        try:
            outcome, detail = try_case(seed, scheme, options, args.sanitize)
        except Exception:
            outcome, detail = "failed", traceback.format_exc(limit=-3)
        counts[options["target"], outcome] += 1
        if detail:
            print(f"seed {seed} {outcome} ({scheme}, {options}): {detail}", flush=True)
    for (target, outcome), count in sorted(counts.items()):
        print(f"{target}: {count} {outcome}")
    return int(any(outcome == "failed" for _, outcome in counts))


if __name__ == "__main__":
    raise SystemExit(main())
