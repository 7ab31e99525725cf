"""Writes api.md from the docstrings of the public interface: `python docs/generate_api.py`."""

import ast
import inspect
import textwrap
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import tilewright
import tilewright.bench
from tilewright.errors import Problem
from tilewright.hardware.profile import Profile
from tilewright.runtime.check import CheckReport, Finding
from tilewright.sim.nki import Simulator

PAGE = Path(__file__).with_name("api.md")
WIDTH = 110
INTRODUCTION = """\
# Python API

`docs/generate_api.py` writes this page from the docstrings. These names are the public interface, and a
program that uses them keeps working in later releases. Any other module or attribute may change.

```python
import numpy as np

import tilewright

artifact = tilewright.compile("digits.onnx", target="trn2", batch=16)
net = tilewright.load(artifact)
scores = net(np.load("test.npy"))
print(net.profile().latency_us)
```

The options of `compile` are explained with [the command's flags](commands.md#options-of-compile).
"""
INTERNAL = {
    "Artifact": {"source", "program", "reference", "entries", "generation"},
    "Model": {"__init__"},
    "Profile": {"timeline", "headline", "tables"},
}
SECTIONS = {
    "Compiling and running": {
        f"tilewright.{name}": getattr(tilewright, name)
        for name in ("compile", "Artifact", "load", "Model", "check", "jit", "Refusal")
    },
    "What those return": {kind.__name__: kind for kind in (Profile, CheckReport, Finding, Problem)},
    "The kernel benchmark": {
        f"tilewright.bench.{name}": getattr(tilewright.bench, name) for name in tilewright.bench.__all__
    },
    "The NKI simulator": {"tilewright.sim.nki.Simulator": Simulator},
}


def page() -> str:
    lines = [INTRODUCTION]
    for title, values in SECTIONS.items():
        lines.append(f"## {title}\n")
        for name, value in values.items():
            (definition,) = ast.parse(inspect.getsource(inspect.unwrap(value))).body
            lines += [f"### `{name}`\n", *_described(definition, name.rpartition(".")[2])]
    return "\n".join(lines)


def _described(definition: Any, name: str) -> Iterator[str]:
    if isinstance(definition, ast.FunctionDef):
        yield _signature(definition, name)
    if text := ast.get_docstring(definition):
        yield text + "\n"
    if isinstance(definition, ast.ClassDef):
        hidden = INTERNAL.get(name, set())
        if attributes := list(_attributes(definition, hidden)):
            yield "\n".join(["| Attribute | Type | Meaning |", "|---|---|---|", *attributes, ""])
        for method in filter(_is_documented_method, definition.body):
            if method.name in hidden:
                continue
            yield from _described(method, name if method.name.startswith("__") else f"{name}.{method.name}")


def _signature(function: ast.FunctionDef, name: str) -> str:
    """Without the parameters' types, which would bury their names and defaults."""
    arguments = function.args
    for listed in (arguments.posonlyargs, arguments.args):
        listed[:] = [item for item in listed if item.arg != "self"]
    for item in ast.walk(arguments):
        if isinstance(item, ast.arg):
            item.annotation = None
    result = "" if function.name == "__init__" else f" -> {_type(function.returns)}"
    name = name.lower() if function.name == "__call__" else name
    text = textwrap.fill(f"{name}({ast.unparse(arguments)}){result}", WIDTH, subsequent_indent="    ")
    return f"```text\n{text}\n```\n"


def _attributes(kind: ast.ClassDef, hidden: set[str]) -> Iterator[str]:
    for item, following in pairwise([*kind.body, None]):
        if isinstance(item, ast.AnnAssign):
            name, annotation = ast.unparse(item.target), item.annotation
            text = ast.literal_eval(following.value) if isinstance(following, ast.Expr) else ""
        elif _is_property(item):
            name, annotation, text = item.name, item.returns, ast.get_docstring(item) or ""
        else:
            continue
        if not name.startswith("_") and name not in hidden:
            cells = f"`{name}`", f"`{_type(annotation)}`", " ".join(text.split())
            yield "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _type(annotation: Any) -> str:
    return ast.unparse(annotation).strip("'")


def _is_property(item: ast.stmt) -> bool:
    return isinstance(item, ast.FunctionDef) and any(
        "property" in ast.unparse(x) for x in item.decorator_list
    )


def _is_documented_method(item: Any) -> bool:
    if not isinstance(item, ast.FunctionDef) or _is_property(item):
        return False
    is_special = item.name == "__call__" or (
        item.name == "__init__" and bool(item.args.defaults or item.args.kw_defaults)
    )
    return is_special or (not item.name.startswith("_") and bool(ast.get_docstring(item)))


if __name__ == "__main__":
    PAGE.write_text(page())
