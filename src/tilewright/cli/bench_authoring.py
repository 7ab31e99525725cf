"""The actions of `tilewright bench` that a kernel's author repeats: add, compare, advise, tune, report."""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from tilewright.bench.analysis import compare as comparing
from tilewright.bench.analysis.tune import Trial, Tuner
from tilewright.bench.analysis.versions import SideBySide, side_by_side
from tilewright.bench.dataset.add import Request, Workload, add_versions
from tilewright.bench.dataset.families import Family, Version, load_dataset
from tilewright.bench.dataset.notes import Advice
from tilewright.bench.dataset.parameters import Point, parameters_of, value_of
from tilewright.bench.execution.sweep import Entry, select
from tilewright.cli.bench_running import (
    RESULTS_FOLDER,
    entries_of,
    setup_for_results,
    setup_of,
    source_of,
    sweep,
)
from tilewright.cli.output import command_line, print_json, print_table, print_text
from tilewright.errors import Refusal, listed, suggest
from tilewright.files import write_file

_ROWS_SHOWN = 12


def add(args: argparse.Namespace) -> int:
    shapes = dict(args.shape) if args.shape else None
    workload = Workload(
        inputs=args.inputs,
        reference=args.reference,
        shape=shapes,
        target=args.target,
        rtol=args.rtol,
        atol=args.atol,
    )
    request = Request(
        family=args.name,
        repository=args.repo,
        revisions=args.rev,
        working_copy=args.working_copy,
        workload=workload,
        kernel_file=args.file,
        entry=args.entry,
        package=args.package,
        launch_grid=args.lnc,
        licence=args.licence,
        parent=args.parent,
        name=args.version_name,
        change=args.message,
        rejected=args.rejected,
    )
    added = add_versions(args.dataset, request)
    for revision, reason in added.skipped.items():
        print_text(f"Skipped {revision}, which {reason}.")
    if not added.versions:
        print_text(f"There is nothing new to add to {args.name}.")
        return 0
    print_text(f"Added {', '.join(added.versions)} to {args.dataset / args.name}.")
    pair = [f"{args.name}/{added.parent}", added.versions[-1]]
    action, *entries = ["compare", *pair] if added.parent and len(added.versions) == 1 else ["run", args.name]
    print_text(f"Next: {command_line('bench', action, '--dataset', args.dataset, *entries)}")
    return 0


def compare_versions(args: argparse.Namespace) -> int:
    setup = setup_of(args)
    if setup.variant or args.plot:
        fix = "Give --name to run a variant, or use `bench report A B` for a page."
        raise Refusal("two versions are compared as they are, without --flags, --env or --plot", fix)
    a, b, shapes = _two_versions(load_dataset(args.dataset, results=args.baseline), args.entries)
    sweep(args, [Entry(version, shape) for version in (a, b) for shape in shapes], setup)
    pairs = [side_by_side(a, b, shape, source_of(args), args.threshold) for shape in shapes]
    if args.json:
        print_json({"shapes": pairs})
    else:
        print_text(f"A is {a.id}, and B is {b.id}.")
        for pair in pairs:
            _print_pair(pair)
    return int(any(pair.change.verdict in ("broke", "regressed", "still failing") for pair in pairs))


def advise(args: argparse.Namespace) -> int:
    version, shapes = _written_version(args, args.results)
    found = sweep(args, [Entry(version, shape) for shape in shapes], setup_for_results(args)).results
    failed = {entry.id: result.message for entry, result in found.items() if not result.timing}
    if args.json:
        print_json({"advice": {e.id: version.notes(e.shape).advice for e in found}, "failed": failed})
        return int(bool(failed))
    for entry in found:
        print_text(
            f"{entry.id}: {failed.get(entry.id) or f'{version.time_us(entry.shape):,.1f} us, modelled'}"
        )
        _print_advice(version.notes(entry.shape).advice)
    return int(bool(failed))


def tune(args: argparse.Namespace) -> int:
    version, shapes = _written_version(args, None)
    given = {name: [value_of(text) for text in values.split(",")] for name, values in args.param}
    tuner = Tuner(
        version,
        shapes,
        parameters_of(version.sources, given, version.manifest.get("entry", "kernel")),
        args.results or RESULTS_FOLDER / "tune",
    )
    chosen = [_point(tuner, text) for text in args.keep if text != "best"]
    setup = setup_of(args)
    simulate = partial(sweep, args, setup=replace(setup, hardware=None), may_spread=True)
    trials = modelled = tuner.search(simulate, args.trials)
    run = simulate
    if args.hw:
        run = partial(sweep, args, setup=setup, may_spread=True)
        finalists = [trial.point for trial in modelled[: args.finalists] if not trial.failure]
        trials = sorted(tuner.measure(run, [tuner.start, *finalists]), key=lambda trial: trial.score)
    start, best = next(trial for trial in trials if trial.point == tuner.start), trials[0]
    wanted = [best] * ("best" in args.keep and not best.failure) + tuner.measure(run, chosen)
    kept = [tuner.keep(trial, start) for trial in wanted]
    if args.json:
        report = {"source": source_of(args), "start": start, "best": None if best.failure else best}
        print_json(report | {"trials": modelled, "finalists": trials if args.hw else [], "kept": kept})
        return int(bool(best.failure))
    _print_trials(f"{len(modelled)} of {tuner.size} settings, in modelled us", modelled, tuner)
    if args.hw:
        _print_trials("The finalists, in measured us", trials, tuner)
    if best.failure:
        print_text("\nNo setting passed.")
    elif best is start:
        print_text("\nNo setting is faster than the present one.")
    else:
        gain = "passes" if start.failure else f"is {start.score / best.score:.3f}x as fast as the present one"
        print_text(f"\n{_setting(best)} {gain}.{'' if kept else ' Add --keep best to make it a version.'}")
    for name, trial in zip(kept, wanted, strict=True):
        print_text(f"{_setting(trial)} is {version.family.id}/{name}.")
    return int(bool(best.failure))


def report(args: argparse.Namespace) -> int:
    from tilewright.bench.analysis import page

    source, comparison, pairs = source_of(args), None, []
    families = load_dataset(args.dataset, results=args.results)
    if len(args.entries) == 2 and _names_versions(families, args.entries):
        a, b, shapes = _two_versions(families, args.entries)
        entries = [Entry(version, shape) for version in (a, b) for shape in shapes]
        pairs = [side_by_side(a, b, shape, source, args.threshold) for shape in shapes]
    else:
        entries = select(families, args.entries)
    if args.against:
        sides = (entries_of(args, results) for results in (args.results, args.against))
        comparison = comparing.compare(next(sides), next(sides), source, args.threshold, args.across_hosts)
    write_file(args.output, page.render(args.dataset.resolve().name, entries, source, comparison, pairs))
    print_text(f"Wrote {args.output}")
    return 0


def _one_version(families: Sequence[Family], pattern: str) -> tuple[Version, list[str]]:
    entries = select(families, [pattern])
    if len(versions := dict.fromkeys(entry.version.id for entry in entries)) > 1:
        raise Refusal("names several versions", f"Name one of {listed(versions, _ROWS_SHOWN)}.", pattern)
    return entries[0].version, [entry.shape for entry in entries]


def _two_versions(families: Sequence[Family], patterns: Sequence[str]) -> tuple[Version, Version, list[str]]:
    """The second may leave out the family. Either may name a shape."""
    a, first = _one_version(families, patterns[0])
    b, second = _one_version(families, patterns[1] if "/" in patterns[1] else f"{a.family.id}/{patterns[1]}")
    shapes = [shape for shape in first if shape in second]
    if a.family is not b.family or not shapes:
        raise Refusal("the two are no pair", "Name two versions of one family, with a shape in common.")
    return a, b, shapes


def _names_versions(families: Sequence[Family], patterns: Sequence[str]) -> bool:
    try:
        return bool(_two_versions(families, patterns))
    except Refusal:
        return False


def _written_version(args: argparse.Namespace, results: Path | None) -> tuple[Version, list[str]]:
    version, shapes = _one_version(load_dataset(args.dataset, results=results), args.entry)
    if version.manifest["kind"] != "nki":
        fix = "Use `tilewright profile` or `tilewright sim --profile`, or name a version with a kernel.py."
        raise Refusal("is not a written NKI kernel", fix, version.id)
    return version, shapes


def _point(tuner: Tuner, text: str) -> Point:
    """`NAME=VALUE,...`; the other parameters keep their present values."""
    values = {parameter.name: parameter.current for parameter in tuner.parameters}
    for name, equals, value in (part.partition("=") for part in text.split(",")):
        if not equals or name not in values:
            fix = f"Give `best` or NAME=VALUE. {suggest(name, values)}"
            raise Refusal(f"{name!r} sets no parameter", fix, "--keep")
        values[name] = value_of(value)
    return tuple(values.values())


def _setting(trial: Trial) -> str:
    return ",".join(f"{name}={value}" for name, value in trial.values.items())


def _print_trials(title: str, trials: Sequence[Trial], tuner: Tuner) -> None:
    passed = [trial for trial in trials if not trial.failure]
    rows = [
        (*trial.point, *(f"{time:,.1f}" for time in trial.times_us.values()), "present" * is_start)
        for place, trial in enumerate(passed)
        if (is_start := trial.point == tuner.start) or place < _ROWS_SHOWN
    ]
    print_table([*trials[0].values, *tuner.shapes, ""], rows, title)
    failed = [(_setting(trial), trial.failure) for trial in trials if trial.failure]
    print_table((), failed[:_ROWS_SHOWN], f"{len(failed)} failed")


def _print_pair(pair: SideBySide) -> None:
    change = pair.change
    how = "modelled" if pair.source == "model" else "measured"
    detail = change.message or "A does not pass"
    if change.speedup:
        detail = f"{change.baseline_us:,.3f} -> {change.variant_us:,.3f} us, {change.speedup:.3f}x ({how})"
    print_text(f"\nAt {pair.shape}: {change.verdict}, {detail}")
    rows = [(f"{f.name}, busy us", f"{f.a:,.1f}", f"{f.b:,.1f}", f"{f.b - f.a:+,.1f}") for f in pair.busy_us]
    rows += [(f.name, f"{f.a:,.0f}", f"{f.b:,.0f}", f"{f.b - f.a:+,.0f}") for f in pair.counts]
    print_table(("", "A", "B", "change"), rows)
    lines = [
        (f"{line.b_us - line.a_us:+,.1f}", line.unit, line.a_where or "-", line.b_where or "-", line.text)
        for line in pair.lines[:_ROWS_SHOWN]
    ]
    print_table(("us", "unit", "in A", "in B", "source"), lines, "Lines that gained or lost")


def _print_advice(advice: Sequence[Advice]) -> None:
    for item in advice:
        print_text(
            f"  {item.time_us:8,.1f} us  {item.kind}{f' at {item.where}:  {item.text}' * bool(item.where)}"
        )
        print_text(f"{'':15}{item.what} {item.fix}")
