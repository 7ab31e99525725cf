"""Sends seeded random models through the emitted code, across targets, structures, levels and precisions.

    python -m benchmarks.soak --seeds 0:2000
    python -m benchmarks.soak --seeds 0:100 --family aie --sanitize

A seed fixes the model and its options, so `--seeds N:N+1` repeats a failure. Exits with 1 if any model broke
the numerical contract or crashed the compiler.
A refusal to compile is counted and shown, but is not a failure.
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
from support.random_graphs import BLOCKS, DENSE, ELEMENTWISE, EVERYTHING, SCHEMES, Case, random_case
from support.random_structures import assert_state_is_kept, repeated_case, stateful_case

# A C++ build costs as much as dozens of Neuron cases.
TARGET_WEIGHTS = {"vek280": 2, "vek385": 1, "trn2": 12, "trn3": 5, "trn1": 6, "inf2": 4}
STRUCTURES = {
    "aie": {"four side by side": 8, "blocks": 3, "few tiles": 2, "repeated": 1, "budget": 2},
    "neuron": {"plain": 14, "blocks": 2, "repeated": 1, "stateful": 3},
}
# Independent graphs in one model share the fixed cost of a build.
GRAPHS = {"four side by side": 4}
CALIBRATED = ({}, {"quantize": "int16x8"}, {"quantize": "int16"})
_FP32_TOLERANCE = 1e-4
"""The numerical contract's."""


def options_for(seed: int, family: str | None, wanted: str | None = None) -> tuple[str, str, dict[str, Any]]:
    """The model's structure, its scheme of quantization, and the options."""
    draw = random.Random(seed)
    targets = [name for name in TARGET_WEIGHTS if family in (None, TARGETS[name])]
    (target,) = draw.choices(targets, [TARGET_WEIGHTS[name] for name in targets])
    (structure,) = draw.choices(*zip(*STRUCTURES[TARGETS[target]].items(), strict=True))
    structure = wanted or structure
    scheme = "float" if structure == "stateful" else draw.choice(SCHEMES)
    options: dict[str, Any] = {"target": target, "optlevel": draw.choice([1, 2, 2, 3])}
    if TARGETS[target] == "aie":
        # -O3 builds several finalists, so it is rare.
        options["optlevel"] = draw.choices([1, 2, 3], [6, 13, 1])[0]
        # Few tiles make layers share them, stream their weights and take turns.
        options["max_tiles"] = draw.choice(
            {"few tiles": [2, 4, 8], "repeated": [8, 16, 48]}.get(structure, [96])
        )
        options["optimize"] = draw.choice(["throughput", "latency", "tiles"])
    else:
        options["model_type"] = draw.choice(["auto", "generic", "transformer", "unet-inference"])
        options["logical_nc_config"] = draw.choice([1, 2]) if target in ("trn2", "trn3") else 1
        options["tensor_parallel"] = draw.choice([1, 1, 1, 2])
    if structure == "budget":
        options |= {"max_tiles": 48, "io": draw.choice(["ddr", "stream"])}
        options |= draw.choice([{"max_latency": 200}, {"min_rate": 1e5}])
    if structure == "stateful":
        options["auto_cast"] = "none"
    elif scheme == "float":
        casts = [{}, {}, {"auto_cast": "none"}, {"auto_cast": "all"}]
        casts += [{"auto_cast_type": name} for name in ("fp16", "tf32") if TARGETS[target] == "neuron"]
        casts += [{"auto_cast": "all", "auto_cast_type": "fp8_e4m3"}] * (target != "vek280")
        options |= draw.choice([*casts, *({"calibrate": True, **widths} for widths in CALIBRATED)])
    return structure, scheme, options


def case_for(seed: int, structure: str, scheme: str) -> Case:
    if structure == "repeated":
        return repeated_case(seed, scheme)
    kinds = {"blocks": (*BLOCKS, "conv", "pool"), "budget": (*DENSE, *ELEMENTWISE, "softmax", "norm")}
    return random_case(seed, scheme, kinds.get(structure, EVERYTHING), chains=GRAPHS.get(structure, 1))


def fault_of(seed: int, structure: str, scheme: str, options: dict[str, Any], fast_too: bool) -> str:
    """Empty if there is none."""
    if structure == "stateful":
        graph, calls = stateful_case(seed)
        net = tilewright.load(tilewright.compile(graph, **options))
        assert_state_is_kept(net, graph, calls, _FP32_TOLERANCE)
        return ""
    case = case_for(seed, structure, scheme)
    data = case.data
    artifact = tilewright.compile(
        case.graph, **options | {"calibrate": data if "calibrate" in options else None}
    )
    if artifact.source.rows_per_call:
        # A budget chooses its own batch.
        data = {name: values.reshape(-1, *values.shape[2:]) for name, values in data.items()}
    try:
        if not (report := tilewright.check(artifact, case.graph, data)).passed:
            return str(report)
        if fast_too and not all(np.isfinite(y).all() for y in tilewright.load(artifact).run(data).values()):
            return "fast mode gave a value that is not finite"
    except tilewright.Refusal as refusal:
        return f"it compiled, but does not run: {refusal}"
    return ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="0:2000", metavar="FIRST:END")
    parser.add_argument("--family", choices=["aie", "neuron"])
    parser.add_argument(
        "--sanitize", action="store_true", help="build the C++ under AddressSanitizer and UBSan"
    )
    parser.add_argument("--structure", help="only this one of the family's")
    args = parser.parse_args()
    if args.structure and args.structure not in STRUCTURES.get(args.family, ()):
        parser.error(f"--structure needs a --family that has it: {STRUCTURES}")
    if args.sanitize and "LD_PRELOAD" not in os.environ:
        return subprocess.call(
            [sys.executable, "-m", __spec__.name, *sys.argv[1:]], env=sanitizer_environment()
        )
    counts: Counter[tuple[str, str]] = Counter()
    for seed in range(*map(int, args.seeds.split(":"))):
        structure, scheme, options = options_for(seed, args.family, args.structure)
        try:
            detail = fault_of(seed, structure, scheme, options, args.sanitize)
            outcome = "failed" if detail else "passed"
        except KernelError as error:
            outcome, detail = "failed", str(error)
        except tilewright.Refusal as refusal:
            outcome, detail = "refused", str(refusal)
        except Exception:
            outcome, detail = "failed", traceback.format_exc(limit=-3)
        counts[options["target"], outcome] += GRAPHS.get(structure, 1)
        if detail:
            print(f"seed {seed} {outcome} ({structure}, {scheme}, {options}): {detail}", flush=True)
    for (target, outcome), count in sorted(counts.items()):
        print(f"{target}: {count} graphs {outcome}")
    return int(any(outcome == "failed" for _, outcome in counts))


if __name__ == "__main__":
    raise SystemExit(main())
