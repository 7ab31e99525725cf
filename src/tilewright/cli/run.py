"""Run an artifact's emitted code on any number of rows."""

import argparse
from pathlib import Path

from tilewright.cli import arguments
from tilewright.cli.output import print_text
from tilewright.files import file_to_write


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_artifact(parser)
    parser.add_argument("data", metavar="DATA", type=Path, help=".npy, .npz, .pb, HDF5, Parquet or CSV")
    about = "the outputs, by name"
    parser.add_argument("-o", "--output", type=file_to_write, metavar="RESULT.npz", required=True, help=about)
    parser.add_argument("--threads", type=int, metavar="N", help="default: every core")
    about = "use AMD's, where Vitis is installed"
    parser.add_argument("--simulator", choices=("x86simulator", "aiesimulator"), help=about)
    arguments.add_layout(parser)


def run(args: argparse.Namespace) -> int:
    from tilewright.errors import Refusal
    from tilewright.runtime.model import load

    arguments.require_apart(args.output, args.artifact, args.data)
    if args.output.suffix.lower() in (".npy", ".csv", ".txt", ".json", ".pb", ".twx"):
        raise Refusal("results are written as a .npz archive", "Give the file that ending.", str(args.output))
    model = load(args.artifact, threads=args.threads, simulator=args.simulator)
    samples = model.run_to_file(args.data, args.output, **arguments.layout(args))
    names = ", ".join(map(repr, model.outputs))
    print_text(f"Ran {samples:,} sample{'s' * (samples != 1)}; wrote {names} to {args.output}")
    return 0
