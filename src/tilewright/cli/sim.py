"""Run anyone's ADF project or NKI program on the simulators."""

import argparse
import logging
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilewright.cli import arguments
from tilewright.cli.output import print_json, print_profile, print_text
from tilewright.errors import Problem, Refusal
from tilewright.files import file_to_write, write_file

if TYPE_CHECKING:
    from tilewright.hardware.profile import Profile

_PROJECT_FLAGS = {
    "include": "-I",
    "define": "-D",
    "main": "--main",
    "output": "-o",
    "force": "--force",
    "fast": "--fast",
    "sanitize": "--sanitize",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("design", nargs="?", metavar="PROJECT_DIR|SCRIPT.py", help="what to run")
    parser.add_argument("argv", nargs="*", metavar="ARG", help="for the script; put -- before its options")
    parser.add_argument("--target", help="the device (default: a project's own or vek280; trn2 for a script)")
    parser.add_argument("--profile", action="store_true", help="also print the modelled timing")
    parser.add_argument(
        "--trace", type=file_to_write, metavar="FILE", help="write a timeline that Perfetto opens"
    )
    arguments.add_json(parser)

    project = parser.add_argument_group("ADF projects")
    about = "a folder of headers, kernel sources or input files; may be repeated"
    project.add_argument("-I", "--include", type=Path, action="append", metavar="DIR", help=about)
    project.add_argument("-D", "--define", action="append", metavar="NAME[=VALUE]", help="may be repeated")
    project.add_argument("--main", type=Path, metavar="FILE", help="the top file, if there are several")
    about = "where the output files go (default: x86simulator_output in the project)"
    project.add_argument("-o", "--output", type=Path, metavar="DIR", help=about)
    project.add_argument("--force", action="store_true", help="overwrite output files that are not ours")
    project.add_argument("--fast", action="store_true", help="skip the checks of memory and FIFO depths")
    project.add_argument("--sanitize", action="store_true", help="build under AddressSanitizer and UBSan")

    script = parser.add_argument_group("NKI programs")
    script.add_argument("-m", "--module", metavar="MODULE", help="run a module in place of a script")
    script.add_argument("--timing-only", action="store_true", help="model the time and skip the arithmetic")
    script.add_argument("--nki", metavar="RELEASE", help="whose names and rules apply (default: the newest)")


def run(args: argparse.Namespace) -> int:
    if args.design is None and args.module is None:
        raise Refusal("there is nothing to run", "Name a project's folder or a script, or pass -m MODULE.")
    if args.module is None and not Path(args.design).exists():
        raise Refusal("does not exist", "Name a project's folder or a Python script.", args.design)
    if args.module is None and Path(args.design).suffix == ".twx":
        raise Refusal("is a compiled model", "Use `tilewright run` or `tilewright profile`.", args.design)
    if args.trace:
        arguments.require_apart(args.trace, Path(args.design or ""))
    timed = bool(args.profile or args.trace or args.json or args.timing_only)
    is_project = args.module is None and Path(args.design).is_dir()
    status, profile = _run_project(args, timed) if is_project else _run_script(args, timed)
    if profile is None:
        return status

    if args.trace:
        write_file(args.trace, profile.timeline.to_perfetto())
    if args.json:
        print_json(profile.to_dict())
    else:
        print_profile(profile)
    return status


def _run_project(args: argparse.Namespace, timed: bool) -> tuple[int, "Profile | None"]:
    from tilewright.hardware.aie.devices import device_named
    from tilewright.hardware.aie.rules import check
    from tilewright.sim.adf.profile import profile_built
    from tilewright.sim.adf.project import Project, require_output_folder, write_outputs

    if misplaced := [*args.argv, *["--timing-only"] * args.timing_only, *["--nki"] * bool(args.nki)]:
        raise Refusal(f"{misplaced[0]} applies only to a script")
    output = args.output or Path(args.design, "x86simulator_output")
    require_output_folder(output, overwrite=args.force)
    device = device_named(args.target) if args.target else None
    sources: dict[str, Any] = {
        "device": device,
        "main": args.main,
        "includes": args.include or (),
        "defines": args.define or (),
    }
    project = Project(args.design, checked=not args.fast, sanitize=args.sanitize, **sources)

    # The vendor's x86 simulator runs a design that breaks these rules, and so do we, but it fails.
    broken = check(project.netlist, project.device)
    for problem in broken:
        logging.getLogger(__name__).warning("breaks a hardware rule: %s", problem)
    # The timed run goes first, so that the files which main() writes are those of its own run.
    profile, untimed = None, None
    if timed:
        try:
            # Neither of those builds traces all that a kernel does.
            profile = profile_built(
                Project(args.design, **sources) if args.fast or args.sanitize else project
            )
        except Refusal as refusal:
            untimed = refusal
    if args.json:
        done = project.run(partial=True)
        for line in done.stdout.splitlines():
            logging.getLogger(__name__).info("%s", line)
    else:
        done = project.run(capture=False, partial=True)
    written = write_outputs(done, output)
    if done.fault:
        logging.getLogger(__name__).warning("%s holds what came out before the graph stopped", output)
        raise done.fault
    if not args.json:
        verdict = f"breaks {len(broken)} of the rules" if broken else "keeps the rules"
        kernels = len(project.netlist.kernels)
        print_text(
            f"Ran {kernels} kernel{'s' * (kernels != 1)}; the design {verdict} of the {project.device.name}."
        )
        print_text(
            f"Wrote {written[0]}." if len(written) == 1 else f"Wrote {len(written)} files in {output}."
        )
    if done.exit_status:
        logging.getLogger(__name__).warning("main() returned %d", done.exit_status)
    if untimed:
        raise untimed
    return int(bool(broken or done.exit_status)), profile


def _run_script(args: argparse.Namespace, timed: bool) -> tuple[int, "Profile | None"]:
    from tilewright.sim.nki import run_script

    if misplaced := [flag for name, flag in _PROJECT_FLAGS.items() if getattr(args, name)]:
        raise Refusal([Problem("applies only to a project's folder", where=flag) for flag in misplaced])
    words = [] if args.design is None else [args.design, *args.argv]
    with redirect_stdout(sys.stderr if args.json else sys.stdout):
        done = run_script(
            args.target or "trn2",
            script=None if args.module else Path(words.pop(0)),
            module=args.module,
            argv=words,
            profile=timed,
            timing_only=args.timing_only,
            release=args.nki,
        )
    return done.exit_status, done.profile
