"""The actions of `tilewright bench` that concern a whole dataset."""

import argparse
import logging
import math
import re
from collections import Counter
from dataclasses import replace
from statistics import median

from tilewright.bench.analysis import compare as comparing
from tilewright.bench.analysis import evaluate as evaluating
from tilewright.bench.dataset import publish
from tilewright.bench.dataset.families import load_dataset
from tilewright.bench.execution import hardware
from tilewright.bench.execution.sweep import select
from tilewright.cli.bench_authoring import compare_versions
from tilewright.cli.bench_running import (
    RESULTS_FOLDER,
    entries_of,
    setup_for_results,
    setup_of,
    source_of,
    sweep,
)
from tilewright.cli.output import print_json, print_table, print_text
from tilewright.errors import Refusal
from tilewright.files import write_file

_log = logging.getLogger(__name__)


def run(args: argparse.Namespace) -> int:
    setup = setup_for_results(args)
    done = sweep(args, entries_of(args, args.results), setup)
    failed = {entry: result for entry, result in done.results.items() if result.status != "passed"}
    if args.json:
        print_json({"ran": done.ran, "results": {entry.id: result for entry, result in done.results.items()}})
        return int(bool(failed))
    times = [
        (e.id, f"{result.timing.total_time_us:,.3f}") for e, result in done.results.items() if result.timing
    ]
    print_table(("entry", f"us, {'measured' if args.hw else 'modelled'}"), times)
    print_table((), [(entry.id, result.status, result.message) for entry, result in failed.items()], "Failed")
    print_text(
        f"\n{len(times)} passed and {len(failed)} failed; {len(done.results) - done.ran} were up to date."
    )
    return int(bool(failed))


def compare(args: argparse.Namespace) -> int:
    if args.plot:
        comparing.require_plottable(args.plot.suffix.removeprefix("."))
    if not 0 <= args.threshold < math.inf:
        raise Refusal(f"cannot be {args.threshold}", "Give a percentage from 0 up.", "--threshold")
    if len(args.entries) == 2 and not (args.name or args.against):
        return compare_versions(args)
    if args.against:
        if args.env or args.flags or args.name or args.loaded_host:
            raise Refusal(
                "names stored results, so no variant can be run", "Give one or the other.", "--against"
            )
        if not args.against.is_dir():
            raise Refusal(
                "no such folder", "Make a result set with `bench run --results DIR`.", str(args.against)
            )
        results = args.against
    else:
        if not re.fullmatch(r"\w[\w.-]*", args.name or ""):
            raise Refusal(
                "name the variant",
                "Give a plain --name with --flags or --env, or --against DIR, or two versions.",
            )
        setup, results = setup_of(args), RESULTS_FOLDER / args.name
        quiet_host = setup.hardware and replace(setup.hardware, loaded_host=False)
        if args.baseline is None:
            sweep(
                args, entries_of(args, None), replace(setup, options={}, environment={}, hardware=quiet_host)
            )
        sweep(args, entries_of(args, results), setup)
    sides = entries_of(args, args.baseline), entries_of(args, results)
    found = comparing.compare(*sides, source_of(args), args.threshold, args.across_hosts)
    for warning in found.warnings:
        _log.warning("%s", warning)
    if args.plot:
        write_file(args.plot, comparing.plot(found, results.name, args.plot.suffix.removeprefix(".")))
    if args.json:
        print_json(found)
        return int(found.is_worse)
    shown = sorted((c for c in found.changes if c.verdict != "unchanged"), key=lambda c: c.speedup or 0)
    rows = [
        (
            c.verdict,
            c.entry,
            f"{c.baseline_us:,.3f} -> {c.variant_us:,.3f} us, {c.speedup:.3f}x" if c.speedup else c.message,
        )
        for c in shown
    ]
    print_table((), rows)
    print_text(
        ", ".join(
            f"{count} {verdict}" for verdict, count in Counter(c.verdict for c in found.changes).items()
        )
    )
    if mean := found.geometric_mean_speedup:
        print_text(f"Geometric mean speed-up: {mean:.3f}x ({'measured' if args.hw else 'modelled'})")
    return int(found.is_worse)


def pair(args: argparse.Namespace) -> int:
    families = load_dataset(args.dataset)
    chosen = [hardware.on_one_core(select(families, [pattern])) for pattern in args.entries]
    if any(len(entries) != 1 for entries in chosen):
        raise Refusal("each of the two must name one entry", "Write DOMAIN/FAMILY/VERSION@SHAPE.")
    (first,), (second,) = chosen
    if (first.version.family, first.shape) != (second.version.family, second.shape):
        raise Refusal("the two are no pair", "Name two versions of one family at one shape.")
    times = hardware.paired_times(first, second, setup_of(args), args.rounds)
    speedup = median(times[0]) / median(times[1])
    if args.json:
        print_json(
            {
                "source": "hardware",
                "a": first.id,
                "b": second.id,
                "a_us": times[0],
                "b_us": times[1],
                "speedup": speedup,
            }
        )
    else:
        print_table(
            (),
            [
                (entry.id, ", ".join(f"{t:,.2f}" for t in found))
                for entry, found in zip((first, second), times, strict=True)
            ],
        )
        print_text(f"The second is {speedup:.3f}x as fast as the first (medians, measured in us).")
    return 0


def evaluate(args: argparse.Namespace) -> int:
    families = load_dataset(args.dataset, results=args.results)
    score = evaluating.evaluate(families, evaluating.find_predictor(args.model), source_of(args))
    if args.json:
        print_json(score)
        return 0
    ranking = "no pair differs" if score.ranking_accuracy is None else f"{score.ranking_accuracy:.1%}"
    rows = [
        ("pairs", f"{score.pairs:,}, held out by family; the model abstained on {score.abstained:,} more"),
        ("ranking accuracy", f"{ranking} of the {score.ranked_pairs:,} that differ by more than 1%"),
        ("speed-up error", f"median {score.median_speedup_error:.1%}, mean {score.mean_speedup_error:.1%}"),
    ]
    print_table((), rows)
    if not args.hw:
        print_text(
            "The times are modelled: this is agreement with Tilewright's timing model, not with hardware."
        )
    return 0


def validate(args: argparse.Namespace) -> int:
    problems = publish.problems_in(args.dataset, frozen=args.frozen)
    print_text("\n".join(map(str, problems)) or f"{args.dataset} is valid.")
    return int(bool(problems))


def freeze(args: argparse.Namespace) -> int:
    publish.freeze(args.dataset)
    print_text(f"Wrote DATASET.md, RESULTS.csv and {publish.CONTENTS_FILE} in {args.dataset}")
    return 0
