"""The public interface as lines of text, so that a release's promises can be stored and compared."""

import argparse
import contextlib
import dataclasses
import inspect
import io
import json
import shutil
from pathlib import Path

import onnx

import tilewright
import tilewright.bench
from support.small_models import two_layers
from tilewright.cli.main import build_parser, main
from tilewright.errors import Problem
from tilewright.runtime.check import CheckReport, Finding
from tilewright.sim.nki import Simulator

TESTS = Path(__file__).parents[1]
MADE_BY_USERS = (tilewright.Refusal, Simulator)
COMMANDS = (
    "inspect net.onnx --target trn2",
    "inspect format1-vek280.twx",
    "inspect format1-trn2.twx",
    "profile format1-vek280.twx",
    "profile format1-trn2.twx",
    "check net.twx net.onnx",
    "doctor",
    "bench run activation/mish/o1 --results again --workers 1",
    "bench compare activation/mish/o2 --against results",
    "bench evaluate roofline",
)


def python_names():
    for module in (tilewright, tilewright.bench):
        for name in module.__all__:
            yield from _describe(f"{module.__name__}.{name}", getattr(module, name))
    for value in (Problem, CheckReport, Finding, Simulator):
        yield from _describe(value.__name__, value)


def flags():
    parsers = [build_parser()]
    for parser in parsers:
        places = [action for action in parser._actions if not action.option_strings]
        for action in parser._actions:
            if isinstance(action, argparse._SubParsersAction):
                parsers += action.choices.values()
            for name in action.option_strings or [f"argument {places.index(action)}"]:
                yield f"{parser.prog} {name}"
                yield from (f"{parser.prog} {name} takes {choice}" for choice in action.choices or ())
                if not action.required:
                    yield f"{parser.prog} {name} is optional"


def json_fields():
    """Works in the current folder."""
    shutil.unpack_archive(TESTS / "bench/stored/format1.zip")
    for target in ("vek280", "trn2"):
        shutil.copy(TESTS / f"artifact/stored/format1-{target}.twx", ".")
    onnx.save(two_layers(), "net.onnx")
    tilewright.compile("net.onnx", target="trn2").save("net.twx")
    for command in COMMANDS:
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            assert main([*command.split(), "--json"]) == 0, command
        yield from (f"{command} --json: {path}" for path in _paths(json.loads(printed.getvalue())))


def _describe(name, value):
    yield name
    if inspect.isclass(value):
        fields = (
            [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        )
        yield from (f"{name}.{field}" for field in fields)
        for member, item in vars(value).items():
            is_public = member in ("__call__", "__enter__") or not member.startswith("_")
            if is_public or (member == "__init__" and value in MADE_BY_USERS):
                yield from _describe(f"{name}.{member}", item)
    elif inspect.isfunction(value):
        parameters = inspect.signature(value).parameters.values()
        required = [p.name for p in parameters if p.default is p.empty and "VAR" not in p.kind.name]
        yield f"{name} requires {', '.join(required) or 'nothing'}"
        for place, p in enumerate(parameters):
            where = (
                "by name" if p.kind is p.KEYWORD_ONLY else "" if p.kind is p.VAR_KEYWORD else f"at {place}"
            )
            yield f"{name} takes {p.replace(annotation=p.empty)} {where}".rstrip()


def _paths(data, path=""):
    if isinstance(data, dict):
        for key, value in data.items():
            yield f"{path}.{key}"
            yield from _paths(value, f"{path}.{key}")
    elif isinstance(data, list):
        for value in data:
            yield from _paths(value, f"{path}[]")
