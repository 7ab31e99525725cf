"""Show the trade-off between latency, rate and tiles on the AI Engines."""

import argparse
import os
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilewright.cli import arguments, port_flags
from tilewright.cli.compile import add_budgets, add_precision
from tilewright.cli.output import command_line, print_json, print_table, print_text
from tilewright.files import file_to_write, write_file
from tilewright.options import CHOICES, TARGETS, Options, flag, join_list

if TYPE_CHECKING:
    from tilewright.report.trade_off import Row
    from tilewright.targets.aie.budget.points import Point

_NOT_FOR_COMPILE = ("max_latency", "max_streams")
"""Limits that only filter the designs. The rate also says how fast a stream's samples arrive."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="a model file or folder")
    targets = [name for name, family in TARGETS.items() if family == "aie"]
    parser.add_argument("--target", choices=targets, required=True, help="the device")
    parser.add_argument("--json", action="store_true", help="print a JSON list of the designs")
    parser.add_argument("-o", "--output", type=file_to_write, metavar="PAGE.html", help="write a page too")
    parser.add_argument("-O", "--optlevel", type=int, choices=CHOICES["optlevel"], help="as for compile")
    arguments.add_shapes(parser)
    port_flags.add_arguments(parser)
    add_precision(parser.add_argument_group("precision"))
    add_budgets(parser.add_argument_group("budgets", "Only designs that keep them are shown."))
    arguments.add_layout(parser, "the data of --calibrate")


def run(args: argparse.Namespace) -> int:
    from tilewright.compiler import explore
    from tilewright.data.layout import described
    from tilewright.report.trade_off import COLUMNS, render

    if args.output:
        arguments.require_apart(args.output, args.model, args.calibrate)
    given: dict[str, Any] = {item.name: getattr(args, item.name, None) for item in fields(Options)}
    given |= {"input_shape": dict(args.input_shape), **port_flags.options_in(args)}
    given = {name: value for name, value in given.items() if value not in (None, {}, [], ())}
    layout = arguments.layout(args)
    points = explore(args.model, Options(**given), described(args.calibrate, **layout))

    given |= {"calibrate": args.calibrate and os.fspath(args.calibrate), **layout}
    ignored = (*_NOT_FOR_COMPILE, *["min_rate"] * (args.io != "stream"))
    common = {name: value for name, value in given.items() if value is not None and name not in ignored}
    rows = [_row(args, point, common | point.choices) for point in points]
    span = "from a sample's first word to its last result" if args.io == "stream" else "from DDR to DDR"
    if args.output:
        write_file(args.output, render(args.model.name, args.target, span, rows))
    if args.json:
        print_json(rows)
        return 0
    print_text(f"Designs for {args.target}, each simulated (modelled, not measured), {span}")
    print_table(
        (*COLUMNS, "add to the command"),
        [(*row.cells, _own_flags(x)) for row, x in zip(rows, points, strict=True)],
    )
    print_text(
        f"\n  {_command(args, {name: x for name, x in common.items() if name not in points[0].choices})}"
    )
    if args.output:
        print_text(f"\nWrote {args.output}")
    return 0


def _row(args: argparse.Namespace, point: "Point", options: dict[str, Any]) -> "Row":
    from tilewright.report.trade_off import Row

    return Row(
        batch=point.batch,
        tiles=point.tiles,
        streams=point.streams,
        copies=point.options.copies,
        system_latency_us=point.system_latency_us,
        samples_per_second=point.samples_per_second,
        options=options | ({"fix_input": point.options.fix_input} if "fix_input" in options else {}),
        command=_command(args, options),
    )


def _own_flags(point: "Point") -> str:
    return " ".join(f"{flag(name)} {value}" for name, value in point.choices.items())


def _command(args: argparse.Namespace, options: dict[str, Any]) -> str:
    flags = (word for name, value in options.items() for word in _words(name, value, args))
    return command_line("compile", args.model, *flags)


def _words(name: str, value: Any, args: argparse.Namespace) -> list[str]:
    """The flags that give an option this value."""
    if name == "fix_input":
        return [f"--fix-input={port}={text}" for port, text in args.fix_input]
    if name == "input_shape":
        return [f"--input-shape={port}={','.join(map(str, shape))}" for port, shape in value.items()]
    if isinstance(value, bool):
        return [flag(name if value else name.replace("enable", "disable").replace("header", "no_header"))]
    text = (
        join_list(value)
        if isinstance(value, list | tuple)
        else str(value).removesuffix(".0" * isinstance(value, float))
    )
    return [f"{flag(name)}={text}"] if text.startswith("-") else [flag(name), text]
