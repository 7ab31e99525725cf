"""Finds the constants of a kernel that may be tuned, and writes other values into its source."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tilewright.bench.dataset.imports import parse
from tilewright.errors import Refusal, suggest

DECLARATION = "TUNE"
Value = bool | int | float | str
Point = tuple[Value, ...]
"""A value for each parameter, in their order."""


@dataclass(frozen=True)
class Parameter:
    name: str
    current: Value
    choices: tuple[Value, ...]
    """The current value is among them."""
    file: str
    span: tuple[int, int]
    """The bytes of the file that spell the value."""


def parameters_of(
    sources: Mapping[str, bytes], given: Mapping[str, Sequence[Value]], entry: str = "kernel"
) -> list[Parameter]:
    """Those that the kernel declares in `TUNE`, and those that are `given`, which take precedence."""
    trees = {file: parse(content, file) for file, content in sources.items() if file.endswith(".py")}
    settings = [(file, name, node) for file, tree in trees.items() for name, node in _settings(tree)]
    entries = (node for tree in trees.values() for node in tree.body if getattr(node, "name", "") == entry)
    own = {node for function in entries for _, node in _settings(function)}
    wanted: dict[str, Sequence[Value]] = {}
    for file, name, node in settings:
        if name == DECLARATION:
            wanted |= _declared(node, f"{file}:{node.lineno}")
    wanted |= given
    if not wanted:
        fix = f'Write {DECLARATION} = {{"BLOCK": [128, 256]}} in it, or give --param BLOCK=128,256.'
        raise Refusal("the kernel declares no parameters", fix)
    parameters = []
    for name, choices in wanted.items():
        places = [(file, node) for file, found, node in settings if found == name]
        if not places:
            constants = [found for _, found, node in settings if isinstance(node, ast.Constant)]
            raise Refusal("is no constant or default argument of the kernel", suggest(name, constants), name)
        places = [(file, node) for file, node in places if node in own] or places
        (file, node), *others = places
        if others or not isinstance(current := _literal(node), Value):
            lines = ", ".join(f"{file}:{node.lineno}" for file, node in places)
            raise Refusal(f"is set at {lines}", "Set it once, to a number, a string, True or False.", name)
        values = tuple(dict.fromkeys([*choices, current]))
        parameters.append(Parameter(name, current, values, file, _span(sources[file], node)))
    return parameters


def with_values(
    sources: Mapping[str, bytes], parameters: Sequence[Parameter], point: Point
) -> dict[str, bytes]:
    changed = dict(sources)
    # From the end, so that the spans still to come stay true.
    for parameter, value in sorted(zip(parameters, point, strict=True), key=lambda pair: -pair[0].span[0]):
        if value != parameter.current:
            (start, stop), content = parameter.span, changed[parameter.file]
            changed[parameter.file] = content[:start] + ascii(value).encode() + content[stop:]
    return changed


def value_of(text: str) -> Value:
    """What a command line means: a Python literal if it is one, and otherwise a string."""
    value = _literal(text)
    return value if isinstance(value, Value) else text


def _settings(tree: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """Each assignment to a plain name, and each default of an argument."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign):
            yield from ((target.id, node.value) for target in node.targets if isinstance(target, ast.Name))
        elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name) and node.value:
            yield node.target.id, node.value
        elif isinstance(node, ast.arguments):
            positional = zip(reversed(node.posonlyargs + node.args), reversed(node.defaults), strict=False)
            pairs = [*positional, *zip(node.kwonlyargs, node.kw_defaults, strict=True)]
            yield from ((argument.arg, default) for argument, default in pairs if default)


def _declared(node: ast.expr, where: str) -> dict[str, Sequence[Value]]:
    declared = _literal(node)
    if not isinstance(declared, dict) or not all(
        isinstance(name, str)
        and isinstance(values, list | tuple)
        and all(isinstance(v, Value) for v in values)
        for name, values in declared.items()
    ):
        raise Refusal(f"{DECLARATION} is not a plain table", 'Write it as {"BLOCK": [128, 256]}.', where)
    return declared


def _literal(node: ast.expr | str) -> object:
    try:
        return ast.literal_eval(node)
    except (ValueError, SyntaxError, TypeError):
        return None


def _span(content: bytes, node: ast.expr) -> tuple[int, int]:
    lines = content.splitlines(keepends=True)
    assert node.end_lineno is not None
    assert node.end_col_offset is not None
    start, stop = (sum(map(len, lines[: line - 1])) for line in (node.lineno, node.end_lineno))
    return start + node.col_offset, stop + node.end_col_offset
