"""From the flags that the actions of `tilewright bench` share to a sweep."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path

from tilewright.bench.dataset.families import load_dataset
from tilewright.bench.execution import hardware
from tilewright.bench.execution.job import Setup
from tilewright.bench.execution.sweep import Entry, Sweep, run_sweep, select
from tilewright.cli.compile import options_in
from tilewright.errors import Refusal
from tilewright.hardware.profile import Source
from tilewright.sim.adf.build import host_cores

RESULTS_FOLDER = Path("bench-results")


def setup_of(args: argparse.Namespace) -> Setup:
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


def setup_for_results(args: argparse.Namespace) -> Setup:
    """For an action that stores into the dataset unless it is given --results."""
    setup = setup_of(args)
    if setup.variant and args.results is None:
        raise Refusal("a variant must not replace the dataset's own results", "Give --results DIR.")
    return setup


def source_of(args: argparse.Namespace) -> Source:
    return "hardware" if args.hw else "model"


def entries_of(args: argparse.Namespace, results: Path | None) -> list[Entry]:
    entries = select(load_dataset(args.dataset, results=results), args.entries, args.shard)
    return hardware.on_one_core(entries) if args.hw else entries


def sweep(
    args: argparse.Namespace, entries: Sequence[Entry], setup: Setup, may_spread: bool = False
) -> Sweep:
    """`may_spread` says that --workers and --scheduler are meant for the part that is simulated."""
    if not setup.hardware:
        workers = args.workers or host_cores()
        return run_sweep(entries, setup, workers=workers, force=args.force, scheduler=args.scheduler)
    if not may_spread and (args.scheduler or (args.workers or 1) > 1):
        raise Refusal("times one entry at a time, on this machine", "Use --shard to spread a sweep.", "--hw")
    if len(hardware.on_one_core(entries)) < len(entries):
        raise Refusal("runs only Neuron kernels on one logical core", "Leave it out.", "--hw")
    return run_sweep(entries, setup, force=args.force)
