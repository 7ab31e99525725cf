"""Write one HTML page on an artifact: fit, accuracy, timing, floor plan and roofline."""

import argparse
from pathlib import Path

from tilewright.cli import arguments
from tilewright.cli.output import print_text
from tilewright.errors import Refusal
from tilewright.files import file_to_write, write_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_artifact(parser)
    parser.add_argument(
        "-o", "--output", type=file_to_write, metavar="PAGE.html", required=True, help="the page to write"
    )
    parser.add_argument("--data", type=Path, help="measure accuracy on this (default: seeded random input)")
    parser.add_argument("--model", type=Path, help="the source model, if the artifact holds no copy of it")
    arguments.add_labels(parser)
    arguments.add_layout(parser, "--data")


def run(args: argparse.Namespace) -> int:
    from tilewright.data.layout import described
    from tilewright.report.page import render
    from tilewright.runtime.check import check, compare
    from tilewright.runtime.model import load

    arguments.require_apart(args.output, args.artifact, args.data, args.model, args.labels)
    model = load(args.artifact)
    accuracy, data = None, described(args.data, **arguments.layout(args))
    if args.model:
        accuracy = check(model, args.model, data, labels=args.labels)
    elif reference := model.artifact.reference:
        accuracy = compare(model.artifact, reference, reference, data, args.labels)
    elif args.data or args.labels:
        raise Refusal(
            "the source model was too large to be kept in the artifact", "Give --model too.", "--data"
        )
    write_file(args.output, render(model.artifact, model.profile(), accuracy))
    print_text(f"Wrote {args.output}")
    return 0
