"""Designs each trigger model to its budget on vek280, in int8 with --io stream, and checks the result.

python -m benchmarks.trigger [--explore] [NAME ...]

A model that misses its budget is shown with the nearest designs. CPU times include the C++ compiler's.
"""

import argparse
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import tilewright
from benchmarks.trigger import models
from tilewright.compiler import explore
from tilewright.options import Options

BUDGETS = {
    "jet_mlp": (0.5, 40e6, 12),
    "axol1tl": (0.5, 40e6, 12),
    "cicada": (1, 40e6, 30),
    "deepsets": (1, 40e6, 30),
    "deepsets_masked": (2, 40e6, 40),
    "jedinet": (2, 40e6, 40),
    "jedi_linear": (2, 40e6, 120),
    "part": (5, 10e6, 100),
    "gru": (4, 2e6, 16),
    "lstm": (4, 2e6, 16),
}
"""Microseconds, samples a second, and tiles."""
COMMON = {"target": "vek280", "quantize": "int8", "io": "stream"}
COLUMNS = ("Model", "Budget: us, M/s, tiles", "Latency, us", "M samples/s", "Tiles", "Batch", "Search, CPU s")


def cpu_seconds() -> float:
    return sum(os.times()[:4])


def row(name: str, folder: Path) -> tuple[list[str], bool]:
    (path, data), (latency, rate, tiles) = models.write(name, folder), BUDGETS[name]
    cells, start = [f"`{name}`", f"{latency:g}, {rate / 1e6:g}, {tiles}"], cpu_seconds()
    try:
        artifact = tilewright.compile(
            path, calibrate=data, max_latency=latency, min_rate=rate, max_tiles=tiles, **COMMON
        )
    except tilewright.Refusal as refusal:
        print(refusal, file=sys.stderr)
        return [*cells, "missed", "", "", "", f"{cpu_seconds() - start:.0f}"], False
    seconds, model = cpu_seconds() - start, tilewright.load(artifact)
    profile, passed = model.profile(), tilewright.check(model, path, data).passed
    cells += [f"{profile.system_latency_us:.2f}", f"{profile.samples_per_second / 1e6:.1f}"]
    cells += [str(profile.tiles), str(artifact.options.batch), f"{seconds:.0f}"]
    return cells + ["check failed"] * (not passed), passed


def explored(name: str, folder: Path) -> Iterator[str]:
    (path, data), start = models.write(name, folder), cpu_seconds()
    points = explore(path, Options(max_tiles=BUDGETS[name][2], **COMMON), data)
    yield f"{name}: {len(points)} designs in {cpu_seconds() - start:.0f} CPU seconds"
    for point in points:
        figures = f"{point.system_latency_us:.2f} us, {point.samples_per_second / 1e6:.1f} M/s"
        yield f"  {point.tiles} tiles, {figures}: {point.choices}"


def long_sequence(folder: Path) -> str:
    (path, data), start = models.write("lstm_1000", folder), cpu_seconds()
    tilewright.compile(path, calibrate=data, copies=1, **COMMON)
    return f"An LSTM of 1,000 steps compiles in {cpu_seconds() - start:.1f} CPU seconds."


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=[*BUDGETS, "lstm_1000"])
    parser.add_argument("--explore", action="store_true", help="time `explore` instead")
    args, met = parser.parse_args(), []
    logging.disable(logging.WARNING)
    with TemporaryDirectory() as scratch:
        folder, names = Path(scratch), [name for name in args.names if name in BUDGETS]
        if args.explore:
            print(*(line for name in names for line in explored(name, folder)), sep="\n")
            return 0
        print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
        for name in names:
            cells, is_met = row(name, folder)
            print(f"| {' | '.join(cells)} |", flush=True)
            met.append(is_met)
        if "lstm_1000" in args.names:
            print(long_sequence(folder))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
