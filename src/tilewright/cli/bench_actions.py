"""What each action of `tilewright bench` does and prints."""

import argparse
import logging
import math
import re
import shlex
from collections import Counter
from dataclasses import replace
from pathlib import Path
from statistics import median

from tilewright.bench.analysis import compare as comparing
from tilewright.bench.analysis import evaluate as evaluating
from tilewright.bench.dataset import publish
from tilewright.bench.dataset.add import NewFamily, add_family
from tilewright.bench.dataset.families import load_dataset
from tilewright.bench.execution import hardware
from tilewright.bench.execution.job import Setup
from tilewright.bench.execution.sweep import Entry, Sweep, run_sweep, select
from tilewright.cli.compile import options_in
from tilewright.cli.output import command_line, print_json, print_table, print_text
from tilewright.errors import Refusal
from tilewright.files import write_file
from tilewright.sim.adf.build import host_cores

_log = logging.getLogger(__name__)

_VARIANTS_FOLDER = Path("bench-results")


def run(args: argparse.Namespace) -> int:
    setup = _setup(args)
    if setup.variant and args.results is None:
        raise Refusal("a variant must not replace the dataset's own results", "Give --results DIR.")
    sweep = _sweep(args, setup, args.results)
    failed = {entry: result for entry, result in sweep.results.items() if result.status != "passed"}
    if args.json:
        print_json(
            {"ran": sweep.ran, "results": {entry.id: result for entry, result in sweep.results.items()}}
        )
        return int(bool(failed))
    times = [
        (e.id, f"{result.timing.total_time_us:,.3f}") for e, result in sweep.results.items() if result.timing
    ]
    print_table(("entry", f"us, {'measured' if args.hw else 'modelled'}"), times)
    print_table((), [(entry.id, result.status, result.message) for entry, result in failed.items()], "Failed")
    print_text(
        f"\n{len(times)} passed and {len(failed)} failed; {len(sweep.results) - sweep.ran} were up to date."
    )
    return int(bool(failed))


def compare(args: argparse.Namespace) -> int:
    if args.plot:
        comparing.require_plottable(args.plot.suffix.removeprefix("."))
    if not 0 <= args.threshold < math.inf:
        raise Refusal(f"cannot be {args.threshold}", "Give a percentage from 0 up.", "--threshold")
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
                "name the variant", "Give a plain --name with --flags or --env, or give --against DIR."
            )
        setup, results = _setup(args), _VARIANTS_FOLDER / args.name
        quiet_host = setup.hardware and replace(setup.hardware, loaded_host=False)
        if args.baseline is None:
            _sweep(args, replace(setup, options={}, environment={}, hardware=quiet_host), None)
        _sweep(args, setup, results)
    sides = _entries(args, args.baseline), _entries(args, results)
    found = comparing.compare(*sides, "hardware" if args.hw else "model", args.threshold, args.across_hosts)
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
    times = hardware.paired_times(first, second, _setup(args), args.rounds)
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
    score = evaluating.evaluate(
        families, evaluating.find_predictor(args.model), "hardware" if args.hw else "model"
    )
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


def add(args: argparse.Namespace) -> int:
    new = NewFamily(
        name=args.name,
        repository=args.repo,
        revisions=args.rev,
        kernel_file=args.file,
        entry=args.entry,
        package=args.package,
        inputs=args.inputs,
        reference=args.reference,
        shapes=dict(args.shape),
        target=args.target,
        launch_grid=args.lnc,
        rtol=args.rtol,
        atol=args.atol,
        licence=args.licence,
    )
    print_text(f"Added {add_family(args.dataset, new)} with {len(args.rev)} versions.")
    print_text(f"Next: {command_line('bench', 'run', '--dataset', args.dataset, args.name)}")
    return 0


def validate(args: argparse.Namespace) -> int:
    problems = publish.problems_in(args.dataset, frozen=args.frozen)
    print_text("\n".join(map(str, problems)) or f"{args.dataset} is valid.")
    return int(bool(problems))


def freeze(args: argparse.Namespace) -> int:
    publish.freeze(args.dataset)
    print_text(f"Wrote DATASET.md, RESULTS.csv and {publish.CONTENTS_FILE} in {args.dataset}")
    return 0


def _setup(args: argparse.Namespace) -> Setup:
    if (args.host or args.loaded_host) and not args.hw:
        raise Refusal("--host and --loaded-host concern a device", "Add --hw.")
    try:
        options = options_in(shlex.split(args.flags))
    except ValueError as error:
        raise Refusal(f"cannot be split into flags ({error})", "Check its quotes.", "--flags") from error
    device = hardware.find_hardware(args.host, args.loaded_host) if args.hw else None
    return Setup(
        options=options,
        environment=dict(args.env),
        hardware=device,
        seconds=args.timeout,
        megabytes=args.memory,
    )


def _entries(args: argparse.Namespace, results: Path | None) -> list[Entry]:
    entries = select(load_dataset(args.dataset, results=results), args.entries, args.shard)
    return hardware.on_one_core(entries) if args.hw else entries


def _sweep(args: argparse.Namespace, setup: Setup, results: Path | None) -> Sweep:
    if args.hw and (args.scheduler or (args.workers or 1) > 1):
        raise Refusal("times one entry at a time, on this machine", "Use --shard to spread a sweep.", "--hw")
    workers = args.workers or (1 if args.hw else host_cores())
    return run_sweep(
        _entries(args, results), setup, workers=workers, force=args.force, scheduler=args.scheduler
    )
