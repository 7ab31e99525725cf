"""Holding kernels to the part of Python that AWS's parser, the front end of NKI 0.6, accepts.

The parser reads only the functions that a kernel calls, while kernels share their modules with host code.
So every function that a kernel can reach is examined beforehand, and one at fault is refused when it is
called. Calls are watched only if there is such a function.
"""

import ast
import functools
import linecache
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from enum import Enum
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from tilewright.errors import Problem, Refusal
from tilewright.sim.nki.errors import OUR_FOLDER, SOURCE_LINES, KernelError, is_host_module
from tilewright.sim.nki.objects import NKIObject
from tilewright.sim.nki.view import View

_Fault = tuple[int, str, str]

_PARSES = {"custom": True, "parser": True, "standard": False, "tracer": False}
_LOOP = "Write a `for` loop."
_BANNED: dict[type[ast.AST], tuple[str, str]] = {
    ast.ListComp: ("a list comprehension", _LOOP),
    ast.SetComp: ("a set comprehension", _LOOP),
    ast.DictComp: ("a dictionary comprehension", _LOOP),
    ast.GeneratorExp: ("a generator expression", _LOOP),
    ast.Yield: ("`yield`", "Return a list."),
    ast.YieldFrom: ("`yield from`", "Return a list."),
    ast.Lambda: ("`lambda`", "Define a function at module level."),
    ast.Try: ("`try`", "Test with `if`, or use `assert`."),
    ast.Global: ("`global`", "Pass the value as an argument: a compiled kernel keeps no state."),
    ast.Nonlocal: ("`nonlocal`", "Carry values from turn to turn in a tile."),
    ast.ClassDef: ("a class inside a function", "Define it at module level, deriving from nl.NKIObject."),
}


class _Reading(NamedTuple):
    faults: list[_Fault]
    calls: dict[str, int]
    """The plain names that the function calls, each with a line."""


def is_in_force(release: str) -> bool:
    """Whether kernels go to the parser. If not they are traced, and may use all of Python."""
    chosen = os.environ.get("NKI_COMPILER_FRONTEND")
    if chosen and chosen not in _PARSES:
        raise Refusal(f"NKI_COMPILER_FRONTEND is {chosen!r}", "Set it to standard or custom, or unset it.")
    return _PARSES[chosen] if chosen else release < "0.7"


@contextmanager
def enforced(kernel: Callable[..., Any], arguments: Iterable[object]) -> Iterator[None]:
    """Within the block, calling a function that leaves the subset is refused."""
    faulty = {
        id(function.__code__): problems
        for function in _reachable([kernel, *arguments])
        if (problems := _problems_in(function))
    }
    if id(kernel.__code__) in faulty:
        raise KernelError(faulty[id(kernel.__code__)])
    if not faulty:
        yield
        return

    def watch(frame: FrameType, event: str, _: object) -> None:
        if event == "call" and id(frame.f_code) in faulty:
            raise KernelError(faulty[id(frame.f_code)])

    # Tracing is the cheaper hook, but a debugger or a coverage tool may hold it.
    earlier: Any = sys.getprofile() if sys.gettrace() else None
    install: Any = sys.setprofile if sys.gettrace() else sys.settrace
    install(watch)
    try:
        yield
    finally:
        install(earlier)


def _is_host(module_name: object) -> bool:
    return is_host_module(module_name) or f"{module_name}.".startswith(("tilewright.sim.nki.", "nki."))


def _reachable(roots: list[object]) -> Iterator[FunctionType]:
    """The functions that can be found from `roots` through names, attributes and containers."""
    seen: dict[int, object] = {}
    while roots:
        item = roots.pop()
        if id(item) in seen or isinstance(item, View | str | int | float):
            continue
        seen[id(item)] = item
        if isinstance(item, FunctionType):
            if not item.__code__.co_filename.startswith(OUR_FOLDER) and not _is_host(item.__module__):
                yield item
                roots += _named_by(item)
        elif isinstance(item, tuple | list):
            roots += item
        elif isinstance(item, dict):
            roots += item.values()
        elif isinstance(item, type):
            roots += [
                value
                for base in item.__mro__
                if not _is_host(base.__module__)
                for value in vars(base).values()
            ]
        elif isinstance(item, NKIObject | Enum):
            roots += [type(item), *vars(item).values()]
        elif isinstance(item, MethodType | staticmethod | classmethod):
            roots.append(item.__func__)
        elif isinstance(item, property):
            roots.append(item.fget)
        elif callable(item):
            roots.append(getattr(item, "func", None))


def _named_by(function: FunctionType) -> list[object]:
    names = _names_in(function.__code__)
    found = [function.__globals__[name] for name in names if name in function.__globals__]
    modules: set[ModuleType] = set()
    for value in found:
        if isinstance(value, ModuleType) and value not in modules and not _is_host(value.__name__):
            modules.add(value)
            found += [vars(value)[name] for name in names if name in vars(value)]
    return [*found, *(function.__defaults__ or ())]


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)


def _problems_in(function: FunctionType) -> list[Problem]:
    code = function.__code__
    lines = function.__globals__.get(SOURCE_LINES)
    text = "\n".join(lines) if lines else "".join(linecache.getlines(code.co_filename, function.__globals__))
    reading = _read_functions(text).get((code.co_name, code.co_firstlineno))
    if reading is None:
        # Without source, as for the methods that `dataclass` writes, there is nothing to judge.
        return []
    captured = [
        (code.co_firstlineno, f"using `{name}`, a local of an enclosing function,", "Pass it as an argument.")
        for name in code.co_freevars
        if name != "__class__"
    ]
    foreign = [
        (line, f"making a `{name}`, which is no NKIObject,", "Derive the class from nl.NKIObject.")
        for name, line in reading.calls.items()
        if _is_plain_class(function.__globals__.get(name))
    ]
    return [
        Problem(f"{what} is outside the Python that NKI parses", fix, f"{code.co_filename}:{line}")
        for line, what, fix in [*captured, *reading.faults, *foreign]
    ]


def _is_plain_class(value: object) -> bool:
    if not isinstance(value, type) or _is_host(value.__module__):
        return False
    return not issubclass(value, NKIObject | Enum | BaseException)


@functools.lru_cache(maxsize=256)
def _read_functions(text: str) -> dict[tuple[str, int], _Reading]:
    """The functions of a module, by name and first line."""
    try:
        tree = ast.parse(text)
    except SyntaxError:
        return {}
    found: dict[tuple[str, int], _Reading] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            found["<lambda>", node.lineno] = _Reading([(node.lineno, *_BANNED[ast.Lambda])], {})
        elif isinstance(node, ast.FunctionDef):
            first_line = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            callees = (call.func for call in ast.walk(node) if isinstance(call, ast.Call))
            calls = {callee.id: callee.lineno for callee in callees if isinstance(callee, ast.Name)}
            found[node.name, first_line] = _Reading(sorted(_faults_in(node)), calls)
    return found


def _faults_in(function: ast.FunctionDef) -> Iterator[_Fault]:
    nodes = [node for statement in function.body for node in ast.walk(statement)]
    inner = [node for node in nodes if isinstance(node, ast.FunctionDef)]
    for definition in (function, *inner):
        if definition.args.kwonlyargs:
            yield definition.lineno, "a keyword-only parameter", "Remove the `*` from the parameters."
    inner_names = {definition.name for definition in inner}
    for node in nodes:
        if type(node) in _BANNED:
            yield getattr(node, "lineno", function.lineno), *_BANNED[type(node)]
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in inner_names:
            yield (
                node.lineno,
                f"calling the nested function `{node.func.id}`",
                "Move it to module level; a nested function can only be the body of a device loop.",
            )
