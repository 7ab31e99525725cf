"""Holds the interval that `compile` prints against the one that `profile` finds, for each published model.

python -m benchmarks.estimates [FOLDER] [--model resnet8] [--target vek280]
"""

import argparse
import logging
import sys
from pathlib import Path

import tilewright
from benchmarks.real_models.catalog import MODELS
from tilewright.hardware.aie.devices import DEVICES
from tilewright.targets.aie.plan import Plan

_TOLERANCE = 0.15


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("../shared/models"))
    parser.add_argument("--model", action="append", help="only files with this in their name")
    parser.add_argument("--target", choices=DEVICES, default="vek280")
    args = parser.parse_args()
    logging.getLogger("tilewright").setLevel(logging.ERROR)
    print("| Model | Tiles | Estimated interval | Profiled | Error | Profiled latency |\n|" + "---|" * 6)
    errors = []
    for entry in MODELS:
        if any(word in entry.file for word in args.model or [""]):
            artifact = tilewright.compile(
                args.folder / entry.file, target=args.target, input_shape=entry.input_shape
            )
            plan, profile = (
                Plan.from_json(artifact.program.plan),
                tilewright.load(artifact).profile().to_dict(),
            )
            errors.append(plan.interval_cycles / profile["interval_cycles"] - 1)
            cycles = f"{plan.interval_cycles:,} | {profile['interval_cycles']:,}"
            print(
                f"| {entry.file} | {profile['tiles']} | {cycles} | {errors[-1]:+.0%} "
                f"| {profile['latency_cycles']:,} |",
                flush=True,
            )
    return int(any(abs(error) > _TOLERANCE for error in errors))


if __name__ == "__main__":
    sys.exit(main())
