"""Gathers a kernel and the modules that it imports, by reading them. Nothing is executed."""

import ast
import keyword
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from tilewright.bench.dataset.repository import Snapshot
from tilewright.cache import content_key
from tilewright.errors import Refusal, suggest

_INIT = "__init__.py"
_NEVER_COPIED = frozenset({"nki", "neuronxcc", *sys.stdlib_module_names})


@dataclass(frozen=True)
class Sources:
    files: dict[str, bytes]
    """As they lie in a version's folder."""
    origins: list[PurePosixPath]
    """As they lie in the repository."""


def gather(snapshot: Snapshot, kernel: PurePosixPath, entry: str, package: PurePosixPath | None) -> Sources:
    """`package` is copied whole, for a kernel that imports by computed names."""
    modules = _Modules(snapshot, kernel, package)
    _require_entry(entry, kernel, modules.trees, snapshot.label)
    name = modules.name_of(kernel)
    files = {f"deps/{modules.name_of(path)}": content for path, content in modules.contents.items()}
    if kernel in modules.imported or any(level for level, _ in _imports(modules.trees[kernel])):
        # It works only from inside its package.
        words = [*(name.parent if name.name == _INIT else name.with_suffix("")).parts, entry]
        if not all(word.isidentifier() and not keyword.iskeyword(word) for word in words):
            raise Refusal("cannot be imported by that path", "Name its package with --package.", str(kernel))
        files["kernel.py"] = f"from {'.'.join(words[:-1])} import {entry}  # noqa: F401\n".encode()
    else:
        files["kernel.py"] = files.pop(f"deps/{name}")
    return Sources(files, list(modules.contents))


def fingerprint(files: Mapping[str, bytes]) -> str:
    """The same for sources that differ only in comments, docstrings, layout and the names of files."""
    dumps = []
    for name, content in files.items():
        if not name.endswith(".py"):
            dumps.append(content.hex())
            continue
        tree = parse(content, name)
        for node in ast.walk(tree):
            documented = ast.Module | ast.FunctionDef | ast.ClassDef
            if isinstance(node, documented) and ast.get_docstring(node) is not None:
                del node.body[0]
        forwards = name == "kernel.py" and [type(node) for node in tree.body] == [ast.ImportFrom]
        if tree.body and not forwards:
            dumps.append(ast.dump(tree))
    return content_key(sorted(dumps))


def parse(content: bytes, where: str) -> ast.Module:
    try:
        return ast.parse(content)
    except (SyntaxError, ValueError) as error:
        raise Refusal(f"is not valid Python ({error})", "Correct it.", where) from error


class _Modules:
    """The kernel's file and all that importing it would run."""

    def __init__(self, snapshot: Snapshot, kernel: PurePosixPath, package: PurePosixPath | None) -> None:
        self._snapshot = snapshot
        self.contents: dict[PurePosixPath, bytes] = {}
        self.trees: dict[PurePosixPath, ast.Module] = {}
        self.imported: set[PurePosixPath] = set()
        self._roots: dict[PurePosixPath, PurePosixPath] = {}
        """For each module, the folder from which its dotted name starts."""
        self._packages: list[PurePosixPath] = []
        """Folders that relative imports reach, and which are therefore packages."""
        root = kernel.parent
        while root.parts and snapshot.has(root / _INIT):
            root = root.parent
        self._search = [root, kernel.parent, *root.parents, PurePosixPath("src")]
        self._pending = [(kernel, root)]
        if package is not None:
            self._search.insert(0, package.parent)
            self._packages.append(package)
            self._pending += [(path, package.parent) for path in snapshot.modules_in(package)]
        for path, start in self._pending:
            if path not in self.trees:
                self._read(path, start)

    def name_of(self, path: PurePosixPath) -> PurePosixPath:
        roots = [self._roots[path], *(top.parent for top in self._packages if path.is_relative_to(top))]
        name = path.relative_to(min(roots, key=lambda root: len(root.parts)))
        # The repository may itself be the package.
        return "package" / name if PurePosixPath() in self._packages else name

    def _read(self, path: PurePosixPath, root: PurePosixPath) -> None:
        self.contents[path], self._roots[path] = self._snapshot.read(path), root
        self.trees[path] = parse(self.contents[path], f"{path} at {self._snapshot.label}")
        for level, words in _imports(self.trees[path]):
            if 0 < level <= len(path.parents):
                self._packages.append(base := path.parents[level - 1])
                self._want(base.joinpath(*words), root if base.is_relative_to(root) else base.parent)
            elif not level and words[0] not in _NEVER_COPIED:
                any(self._want(start.joinpath(*words), start) for start in self._search)

    def _want(self, module: PurePosixPath, root: PurePosixPath) -> bool:
        """Whether the repository has it. Importing a module also runs the packages around it."""
        found = [path for path in (module / _INIT, PurePosixPath(f"{module}.py")) if self._snapshot.has(path)]
        if found:
            around = [folder / _INIT for folder in module.parents if root in folder.parents]
            wanted = [found[0], *filter(self._snapshot.has, around)]
            self.imported.update(wanted)
            self._pending += [(path, root) for path in wanted]
        return bool(found)


def _imports(tree: ast.Module) -> Iterator[tuple[int, list[str]]]:
    """The number of leading dots and the words of each name that may be a module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            words = node.module.split(".") if node.module else []
            yield node.level, words
            yield from ((node.level, [*words, alias.name]) for alias in node.names)


def _require_entry(
    entry: str, kernel: PurePosixPath, trees: Mapping[PurePosixPath, ast.Module], label: str
) -> None:
    names = list(_bound_names(trees[kernel].body))
    if "*" in names:
        names = [name for tree in trees.values() for name in _bound_names(tree.body)]
    if entry not in names:
        functions = [node.name for node in trees[kernel].body if isinstance(node, ast.FunctionDef)]
        fix = suggest(entry, functions) or "Check --file and --entry."
        raise Refusal(f"defines no {entry!r}", fix, f"{kernel} at {label}")


def _bound_names(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.alias):
            yield node.asname or node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        else:
            yield from _bound_names(ast.iter_child_nodes(node))
