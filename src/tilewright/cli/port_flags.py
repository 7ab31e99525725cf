"""The flags that choose among a model's ports, which `compile`, `explore` and `inspect` share."""

import argparse
import json
from pathlib import Path
from typing import Any

from tilewright.cli.arguments import assignment
from tilewright.errors import Refusal
from tilewright.files import open_file
from tilewright.options import split_list


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about = "keep only these outputs, and what they need"
    parser.add_argument("--outputs", type=split_list, action="extend", metavar="NAME,...", help=about)
    about = "make an input a constant: a number, numbers with commas, or a .npy file; may be repeated"
    parser.add_argument("--fix-input", type=assignment, action="append", metavar="NAME=VALUE", help=about)


def options_in(args: argparse.Namespace) -> dict[str, Any]:
    """The keywords of `Options` for the flags that were given."""
    given = {"outputs": args.outputs, "fix_input": {name: _value(x) for name, x in args.fix_input or ()}}
    return {name: value for name, value in given.items() if value}


def _value(text: str) -> object:
    try:
        if Path(text).suffix == ".npy":
            import numpy as np

            with open_file(text) as stream:
                return np.load(stream, allow_pickle=False)
        if text.startswith("["):
            return json.loads(text)
        numbers = [_number(word.strip()) for word in text.split(",")]
    except (ValueError, EOFError) as error:
        fix = "Give a number, true or false, several of them with commas, or a .npy file."
        raise Refusal(f"cannot read {text!r}", fix, "--fix-input") from error
    return numbers if len(numbers) > 1 else numbers[0]


def _number(word: str) -> float:
    if word.lower() in ("true", "false"):
        return word.lower() == "true"
    return int(word) if word.lstrip("+-").isdecimal() else float(word)
