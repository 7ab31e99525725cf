"""Compiles, checks and profiles large int8 networks with default options, and prints a Markdown table.

    python -m benchmarks.aie_networks [NAME ...] [--target vek280] [--shared ../shared/models]

Rates and latencies are modelled, from packed codes in DDR to packed codes in DDR. A name that ends in
`:latency` is compiled with `--optimize latency`, and one that ends in `:budget` with a rate and a latency to
meet. The small models come from the --shared folder, and are left out if there is none. It needs PyTorch.
"""

import argparse
import logging
import os
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import onnx

import tilewright
from benchmarks import mlps
from benchmarks.aie_networks import models
from tilewright.hardware.aie.devices import DEVICES

DPU = {"resnet50": 4432, "resnet18": 6145, "mobilenetv2": 4237}
"""Images a second that AMD measured on a VEK280, with 14 in flight (the Vitis AI 3.5 model zoo)."""
PUBLISHED = {
    "kws-dscnn": "kws-dscnn/kws_ref_model.tflite",
    "shufflenet-int8": "shufflenet-int8/shufflenet-v2-12-int8.onnx",
    "espcn": "espcn/quant_model.onnx",
}
NETWORKS = (*models.MODELS, "mlp7", *PUBLISHED)
VARIANTS: dict[str, dict[str, Any]] = {
    **{name: {} for name in NETWORKS},
    **{f"{name}:latency": {"optimize": "latency"} for name in NETWORKS},
    "mlp7:budget": {"min_rate": 40.9e6, "max_latency": 21},  # That rate is 150 TOPS.
}
ROWS = (*models.MODELS, "mlp7", "mlp7:budget", "resnet50:latency", *(f"{x}:latency" for x in PUBLISHED))
_COLUMNS = (
    "Network",
    "Tiles",
    "Samples/s",
    "AMD's DPU, measured",
    "TOPS",
    "Latency, us",
    "at the array's edge",
    "Time over its roofline",
    "Placement gap",
    "`check`",
    "CPU s to compile",
    "to check and profile",
)


class Case(NamedTuple):
    path: Path
    options: dict[str, Any]
    sample: Any = None


def case_of(name: str, folder: Path, shared: Path) -> Case:
    path = folder / f"{name}.onnx"
    if name in PUBLISHED:
        return Case(shared / PUBLISHED[name], {})
    if name in mlps.MLPS:
        onnx.save(mlps.build(mlps.MLPS[name]), path)
        return Case(path, {}, {"x": mlps.samples(mlps.MLPS[name])})
    sample = {"x": models.write(name, path)}
    # Random weights say nothing of accuracy, so any loss from quantizing them is accepted.
    return Case(path, {"calibrate": sample, "min_sqnr": -100}, sample)


def cells(name: str, case: Case, target: str, options: dict[str, Any]) -> Iterator[str]:
    start = _cpu_seconds()
    try:
        model = tilewright.load(tilewright.compile(case.path, target=target, **options, **case.options))
    except tilewright.Refusal as refusal:
        yield f"refused: {refusal.problems[0].what}"
        return
    compiled = _cpu_seconds()
    failures = (
        tilewright.check(model, case.path, case.sample).failures or model.artifact.program.summary.host_ops
    )
    profile = model.profile().to_dict()
    rows = next(iter(model.artifact.program.graph.inputs.values())).shape[0] if name in mlps.MLPS else 1
    call_us = 1e6 * rows / profile["samples_per_second"]
    yield from (str(profile["tiles"]), f"{profile['samples_per_second']:,.0f}")
    yield f"{DPU[name]:,}" if name in DPU and not options else ""
    yield f"{profile['tops'] * profile['interval_us'] / call_us:.1f}"
    yield from (f"{profile[key]:,.1f}" for key in ("system_latency_us", "latency_us"))
    yield f"{call_us / profile['roofline_us']:.2f}"
    gap = re.search(r"within (\S+)% of optimal", " ".join(model.artifact.program.summary.notes))
    yield f"{float(gap[1]) if gap else 0:.0f} %"
    yield "fails" if failures else "passes"
    yield from (f"{compiled - start:.0f}", f"{_cpu_seconds() - compiled:.0f}")


def _cpu_seconds() -> float:
    return sum(os.times()[:4])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NETWORKS))
    parser.add_argument("--target", choices=DEVICES, default="vek280")
    parser.add_argument("--shared", type=Path, default=Path("../shared/models"))
    args = parser.parse_args()
    if unknown := set(args.names) - set(VARIANTS):
        parser.error(f"there is no network {', '.join(sorted(unknown))}")
    at_hand = [each for each in ROWS if each.partition(":")[0] not in PUBLISHED or args.shared.is_dir()]
    logging.getLogger("tilewright").setLevel(logging.ERROR)
    print("|", " | ".join(_COLUMNS), "|\n|" + "---|" * len(_COLUMNS))
    passed = True
    for title in args.names or at_hand:
        name = title.partition(":")[0]
        with tempfile.TemporaryDirectory() as folder:
            case = case_of(name, Path(folder), args.shared)
            row = list(cells(name, case, args.target, VARIANTS[title]))
        passed &= "passes" in row
        print(f"| `{title}` |", " | ".join(row), "|", flush=True)
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
