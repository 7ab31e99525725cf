"""Run small designs under the vendor's own tools, and set their values and times beside ours.

It needs Vitis for an AI Engine target, or the Neuron SDK and a device. It exits with 1 if a design
fails to build or gives other values, and writes one report to attach to a bug.
"""

import argparse
import platform
from pathlib import Path
from typing import TYPE_CHECKING

from tilewright.cli import arguments
from tilewright.cli.output import print_table, print_text
from tilewright.errors import Refusal, suggest
from tilewright.files import file_to_write, write_file
from tilewright.options import TARGETS
from tilewright.progress import step
from tilewright.version import VERSION

if TYPE_CHECKING:
    from tilewright.verify.results import Result
    from tilewright.verify.vendors import Vendor


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--target", required=True, choices=TARGETS, metavar="T", help=", ".join(TARGETS))
    about = "the report (default: verify-TARGET.json)"
    parser.add_argument("-o", "--output", type=file_to_write, metavar="REPORT.json", help=about)
    about = "run only this design; may be repeated"
    parser.add_argument("--design", action="append", default=[], metavar="NAME", help=about)
    about = "for AI Engines: aiesimulator (the default), or x86simulator, which is quicker and has no timing"
    parser.add_argument("--simulator", choices=("aiesimulator", "x86simulator"), metavar="NAME", help=about)
    about = "for Neuron: the Python of an environment with nrtpy, to run the packages (default: this one)"
    parser.add_argument("--runtime-python", metavar="PROGRAM", help=about)


def run(args: argparse.Namespace) -> int:
    from tilewright.verify.designs import designs_for
    from tilewright.verify.results import verify

    path = args.output or Path(f"verify-{args.target}.json")
    arguments.require_apart(path)
    designs = {design.name: design for design in designs_for(args.target)}
    for name in args.design:
        if name not in designs:
            raise Refusal(f"cannot be {name!r} for {args.target}", suggest(name, designs), "--design")
    names, vendor = list(dict.fromkeys(args.design or designs)), _vendor(args)
    results: list[Result] = []
    # The vendor's tools are slow, so the report is tried first and kept up to date.
    write_file(path, _report(args.target, vendor, results, names))
    for number, name in enumerate(names, 1):
        with step(f"Verifying {name} ({number} of {len(names)})"):
            results.append(verify(designs[name], args.target, vendor))
        write_file(path, _report(args.target, vendor, results, names))
    print_table(("design", "values", "latency, us (modelled)", f"on {vendor.name}"), map(_row, results))
    agreeing = sum(result.status == "agrees" for result in results)
    print_text(f"\n{agreeing} of {len(results)} designs agree. The report is in {path}.")
    return int(agreeing < len(results))


def _vendor(args: argparse.Namespace) -> "Vendor":
    from tilewright.verify.vendors import NeuronDevice, Vitis

    is_aie = TARGETS[args.target] == "aie"
    flag, value = ("--runtime-python", args.runtime_python) if is_aie else ("--simulator", args.simulator)
    if value:
        raise Refusal(f"does not apply to {args.target}", "Leave it out.", flag)
    return Vitis(args.simulator or "aiesimulator") if is_aie else NeuronDevice(args.runtime_python)


def _report(target: str, vendor: "Vendor", results: "list[Result]", names: list[str]) -> bytes:
    import msgspec

    report = {
        "version": VERSION,
        "python": platform.python_version(),
        "platform": platform.platform(),
        "target": target,
        "ran_on": vendor.name,
        "tools": vendor.versions,
        "results": results,
        "not_run": names[len(results) :],
    }
    return msgspec.json.format(msgspec.json.encode(report), indent=1) + b"\n"


def _row(result: "Result") -> tuple[str, ...]:
    wrong = sum(output.beyond_tolerance for output in result.outputs)
    verdict = {"agrees": "agree", "differs": f"{wrong:,} differ", "failed": result.error.partition("\n")[0]}
    theirs = f"{result.theirs.latency_us:,.3f}" if result.theirs else ""
    return result.design, verdict[result.status], f"{result.ours.latency_us:,.3f}", theirs
