"""Compare an artifact's emitted code with the source model, layer by layer."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from tilewright.cli import arguments
from tilewright.cli.output import print_json, print_table, print_text

if TYPE_CHECKING:
    from tilewright.runtime.check import CheckReport

_TITLES = {
    "ir": "Each layer against the compiler's arithmetic",
    "source": "Each layer against the source model, from the same inputs",
    "end-to-end": "Each output against the source model",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_artifact(parser)
    parser.add_argument("model", metavar="MODEL", type=Path, help="the model that it was compiled from")
    parser.add_argument("data", metavar="DATA", type=Path, nargs="?", help="default: seeded random input")
    arguments.add_labels(parser)
    arguments.add_json(parser)
    arguments.add_layout(parser)


def run(args: argparse.Namespace) -> int:
    from tilewright.runtime.check import check

    report = check(args.artifact, args.model, args.data, labels=args.labels, **arguments.layout(args))
    if args.json:
        print_json(report.to_dict())
        return int(not report.passed)
    for reference, title in _TITLES.items():
        findings = [finding for finding in report.findings if finding.reference == reference]
        rows = [("ok" if f.passed else "FAILED", f.layer, f.outcome, f.promise) for f in findings]
        print_table(("", "layer", "found", "promised"), rows, title)
    _print_saturation(report)
    scores = [(metric.output, metric.title, *metric.figures) for metric in report.metrics]
    print_table(("output", "metric", "source", "emitted", "change"), scores, "Against the labels")
    print_text(f"\n{report}")
    if report.same_model is None:
        print_text("The artifact does not record its source, so only the contract tells this model from it.")
    if report.random_data:
        print_text("The input was random. Give DATA to see the accuracy on real input.")
    return int(not report.passed)


def _print_saturation(report: "CheckReport") -> None:
    rows = [(layer.layer, layer.share, layer.outcome) for layer in report.saturated]
    print_table(("layer", "values clipped", "at worst it"), rows, "Layers that saturate")
    if report.saturation and not rows:
        print_text("\nNo layer saturates.")
    elif not report.random_data:
        for remedy in report.remedies:
            print_text(f"  {remedy}")
