"""Add, tune, compare and publish kernels in the benchmark."""

import argparse
from pathlib import Path

from tilewright.cli import arguments
from tilewright.files import file_to_write
from tilewright.options import TARGETS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", dest="action", required=True)

    def action(name: str, about: str) -> argparse.ArgumentParser:
        found = actions.add_parser(name, help=about, description=about)
        found.add_argument(
            "--dataset", type=Path, default=Path("dataset"), metavar="DIR", help="default: ./dataset"
        )
        arguments.add_verbosity(found)
        return found

    sweep = action("run", "Check and time entries. What is up to date is not run again.")
    _add_sweep(sweep)
    sweep.add_argument("--results", type=Path, metavar="DIR", help="keep results here, not in the dataset")

    compare = action(
        "compare",
        "Set two versions side by side, or a variant against the baseline. Exits with 1 if it is worse.",
    )
    _add_sweep(compare)
    compare.add_argument("--name", help="the variant's name; its results go to bench-results/NAME")
    compare.add_argument("--against", type=Path, metavar="DIR", help="a stored result set, in place of a run")
    compare.add_argument(
        "--baseline", type=Path, metavar="DIR", help="a result set, in place of the dataset's"
    )
    _add_verdicts(compare)
    compare.add_argument(
        "--plot", type=file_to_write, metavar="FILE", help="a .png, .svg or .pdf of the speed-ups"
    )

    pair = action("pair", "Profile two entries in turn on the same core of a device.")
    pair.add_argument("entries", nargs=2, metavar="ENTRY", help="DOMAIN/FAMILY/VERSION@SHAPE")
    pair.add_argument("--rounds", type=_count, default=2, metavar="N", help="of A B B A (default: 2)")
    _add_setup(pair)
    pair.set_defaults(hw=True)

    evaluate = action("evaluate", "Score a performance model on pairs from families that it has not seen.")
    evaluate.add_argument("model", metavar="MODEL", help="roofline, learned, FILE.py:NAME or MODULE:NAME")
    evaluate.add_argument(
        "--results", type=Path, metavar="DIR", help="a result set, in place of the dataset's"
    )
    evaluate.add_argument("--hw", action="store_true", help="score against times from hardware")
    arguments.add_json(evaluate)

    _add_versions(action("add", "Add a kernel to a family, from the working copy or from git revisions."))
    advise = action("advise", "Say which lines of a written kernel cost time, and why.")
    advise.add_argument("entry", metavar="ENTRY", help="DOMAIN/FAMILY/VERSION[@SHAPE]")
    advise.add_argument("--results", type=Path, metavar="DIR", help="keep results here, not in the dataset")
    _add_setup(advise)
    advise.set_defaults(hw=False, workers=None, force=False, scheduler=None)
    _add_tuning(action("tune", "Search the parameters of a written kernel."))
    _add_report(action("report", "Write a page of a dataset or of a comparison, from stored results."))
    validate = action("validate", "Check schemas and hygiene. Exits with 1 if anything is wrong.")
    validate.add_argument(
        "--frozen", action="store_true", help="also check that nothing changed since freeze"
    )
    action(
        "freeze", "Write DATASET.md, RESULTS.csv and CONTENTS.sha256, and scrub machine paths from results."
    )


def run(args: argparse.Namespace) -> int:
    from tilewright.cli import bench_actions, bench_authoring

    module = bench_authoring if args.action in ("add", "advise", "tune", "report") else bench_actions
    return int(getattr(module, args.action)(args))


def _add_sweep(parser: argparse.ArgumentParser) -> None:
    about = "DOMAIN[/FAMILY[/VERSION[@SHAPE]]], with shell wildcards (default: all)"
    parser.add_argument("entries", nargs="*", metavar="ENTRY", help=about)
    parser.add_argument(
        "--shard", type=_shard, default=(1, 1), metavar="I/N", help="the I-th of N parts, from 1"
    )
    _add_workers(parser)
    _add_setup(parser)


def _add_workers(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workers", type=_count, metavar="N", help="default: one for each core; 1 with --hw")
    parser.add_argument("--force", action="store_true", help="run what is up to date too")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    parser.add_argument("--hw", action="store_true", help="build with the Neuron SDK and time on the device")


def _add_setup(parser: argparse.ArgumentParser) -> None:
    about = "an environment variable for each entry; may be repeated"
    parser.add_argument(
        "--env", type=arguments.assignment, action="append", default=[], metavar="K=V", help=about
    )
    parser.add_argument(
        "--flags", default="", metavar="FLAGS", help="for generated versions, as in --flags=-O3"
    )
    parser.add_argument(
        "--timeout", type=_count, default=600, metavar="SECONDS", help="for each entry (default: 600)"
    )
    parser.add_argument(
        "--memory", type=_count, default=8192, metavar="MB", help="for each entry (default: 8192)"
    )
    parser.add_argument("--host", help="with --hw, the name to record for this machine")
    parser.add_argument(
        "--loaded-host", action="store_true", help="with --hw, keep the host's processors busy"
    )
    arguments.add_json(parser)


def _add_tuning(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("entry", metavar="ENTRY", help="DOMAIN/FAMILY/VERSION[@SHAPE]")
    about = "values to try for a constant or a default argument; may be repeated"
    parser.add_argument(
        "--param", type=arguments.assignment, action="append", default=[], metavar="NAME=1,2", help=about
    )
    about = "the most settings to try (default: 64)"
    parser.add_argument("--trials", type=_count, default=64, metavar="N", help=about)
    about = "make a version of `best`, or of a setting such as A=1,B=2; may be repeated"
    parser.add_argument("--keep", action="append", default=[], metavar="SETTING", help=about)
    about = "with --hw, how many of the fastest to time on the device (default: 3)"
    parser.add_argument("--finalists", type=_count, default=3, metavar="N", help=about)
    parser.add_argument(
        "--results", type=Path, metavar="DIR", help="for the trials (default: bench-results/tune)"
    )
    _add_workers(parser)
    _add_setup(parser)


def _add_report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("entries", nargs="*", metavar="ENTRY", help="default: all. Two versions are compared")
    about = "default: bench.html"
    parser.add_argument(
        "-o", "--output", type=file_to_write, default="bench.html", metavar="PAGE", help=about
    )
    parser.add_argument("--results", type=Path, metavar="DIR", help="a result set, in place of the dataset's")
    parser.add_argument("--against", type=Path, metavar="DIR", help="a result set to compare with")
    parser.add_argument("--hw", action="store_true", help="show times from hardware")
    _add_verdicts(parser)
    parser.set_defaults(shard=(1, 1))


def _add_verdicts(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--across-hosts", action="store_true", help="the two sets are of different hosts")
    about = "ignore smaller changes, even where there is no noise (default: 1)"
    parser.add_argument("--threshold", type=float, default=1.0, metavar="PERCENT", help=about)


def _add_versions(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="DOMAIN/FAMILY", help="the family to make, or to append to")
    parser.add_argument("--repo", type=Path, default=Path(), metavar="DIR", help="default: here")
    about = "a revision or a range A..B; repeat it, oldest first (default: the working copy)"
    parser.add_argument("--rev", action="append", default=[], help=about)
    parser.add_argument(
        "--working-copy", action="store_true", help="add the working copy after the revisions"
    )
    parser.add_argument(
        "--package", metavar="FOLDER", help="copy this whole package, and not only what is imported"
    )
    parser.add_argument("--parent", metavar="VERSION", help="default: the latest that was not rejected")
    parser.add_argument("--as", dest="version_name", metavar="VERSION", help="the new version's name")
    parser.add_argument(
        "-m", "--message", metavar="TEXT", help="what was tried (default: the commit's subject)"
    )
    parser.add_argument("--rejected", action="store_true", help="record it as a dead end")

    kernel = parser.add_argument_group("the kernel", "By default, these are as in the parent.")
    kernel.add_argument("--file", help="the kernel's file, from the repository's root")
    kernel.add_argument(
        "--entry", metavar="FUNCTION", help="the kernel's name in that file (at first: kernel)"
    )
    kernel.add_argument("--licence", "--license", help="the kernel's SPDX identifier")
    kernel.add_argument("--lnc", type=int, choices=[1, 2], help="physical cores in a launch (at first: 1)")

    family = parser.add_argument_group("a new family")
    family.add_argument("--inputs", type=Path, metavar="FILE.py", help="defines make_inputs")
    family.add_argument("--reference", type=Path, metavar="FILE.py", help="defines reference")
    about = "named sizes for make_inputs; may be repeated"
    family.add_argument("--shape", type=_shape, action="append", metavar="NAME:M=128,N=512", help=about)
    targets = [name for name, kind in TARGETS.items() if kind == "neuron"]
    family.add_argument("--target", choices=targets, help="default: trn2")
    family.add_argument("--rtol", type=float, help="relative tolerance (default: 0.001)")
    family.add_argument("--atol", type=float, help="absolute tolerance (default: 0.001)")


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _shard(text: str) -> tuple[int, int]:
    part, _, parts = text.partition("/")
    if _count(part) > _count(parts):
        raise argparse.ArgumentTypeError(f"there is no part {part} of {parts}")
    return int(part), int(parts)


def _shape(text: str) -> tuple[str, dict[str, int]]:
    name, _, sizes = text.partition(":")
    return name, {
        key: _count(value) for key, value in map(arguments.assignment, filter(None, sizes.split(",")))
    }
