"""Arguments that several commands share."""

import argparse
import logging
import os
from pathlib import Path
from typing import Any

from tilewright.errors import Refusal
from tilewright.options import split_list


def add_artifact(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("artifact", metavar="OUT.twx", type=Path, help="a compiled model")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--force", action="store_true", help="overwrite our files in a folder that is not empty"
    )


def add_shapes(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--batch", type=int, metavar="N", help="rows per call (default: the model's, or 1)")
    about = "the shape of one input; may be repeated"
    parser.add_argument(
        "--input-shape", type=_shape, action="append", default=[], metavar="NAME=1,3,32,32", help=about
    )


def add_layout(parser: argparse.ArgumentParser, data: str = "DATA") -> None:
    about = f"How to read {data}. Columns with no header are numbered from 1."
    group = parser.add_argument_group("data", about)
    about = "the columns, arrays or datasets that are the model's inputs, in its order"
    group.add_argument("--columns", type=split_list, metavar="NAME,...", help=about)
    about = "whether a CSV file starts with the columns' names (default: if they are not numbers)"
    group.add_argument("--header", action=argparse.BooleanOptionalAction, help=about)
    group.add_argument("--label-column", metavar="NAME", help="the one that holds labels, and is no input")


def layout(args: argparse.Namespace) -> dict[str, Any]:
    """The flags of `add_layout`, as keywords."""
    return {"columns": args.columns, "header": args.header, "label_column": args.label_column}


def add_labels(parser: argparse.ArgumentParser) -> None:
    about = "each sample's class, for the accuracy, AUC and efficiency of the source and of the emitted code"
    parser.add_argument("--labels", type=Path, metavar="FILE", help=about)


def add_verbosity(parser: argparse.ArgumentParser, default: object = argparse.SUPPRESS) -> None:
    about = "debug, info, warning (the default), error or critical; debug shows tracebacks"
    parser.add_argument("--verbose", type=_level, default=default, metavar="LEVEL", help=about)


def require_apart(output: Path, *inputs: object) -> None:
    """A slip of the hand must not replace a file that the command reads."""
    for source in inputs:
        if (
            isinstance(source, Path)
            and source.exists()
            and output.exists()
            and os.path.samefile(source, output)
        ):
            raise Refusal("is also an input of this command", "Name another file to write.", str(output))
    if output.is_dir():
        raise Refusal("is a folder", "Name a file to write.", str(output))


def _level(text: str) -> int:
    level = int(text) if text.isdecimal() else logging.getLevelNamesMapping().get(text.upper())
    if level is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not one of debug, info, warning, error, critical")
    return level


def assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name, value


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    parts = sizes.replace("x", ",").split(",")
    if not name or not all(part.strip().isdecimal() for part in parts):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=1,3,32,32")
    return name, tuple(map(int, parts))


def whole_numbers(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} is not a list of whole numbers, such as 128,512"
        ) from None
