"""Loading kernel source in private, so that any number of programs with the same file names can coexist."""

import builtins
import itertools
import os
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from tilewright.errors import Refusal, suggest
from tilewright.sim.nki.errors import SOURCE_LINES, KernelError, located
from tilewright.sim.nki.imports import our_modules
from tilewright.sim.nki.releases import NEWEST, release_named

_numbers = itertools.count()


class Sources:
    """Python files that import each other, and our `nki`, without `sys.path` or `sys.modules`."""

    def __init__(self, files: Mapping[str, str], folder: str = "", release: str = NEWEST) -> None:
        self._nki = our_modules(release_named(release))
        self._folder = folder
        self._files: dict[str, tuple[str, str]] = {}
        self._packages = {""}
        for path, text in files.items():
            if path.endswith(".py"):
                *parents, stem = path.removesuffix(".py").split("/")
                self._files[".".join(parents if stem == "__init__" else [*parents, stem])] = (path, text)
                self._packages.update(".".join(parents[: depth + 1]) for depth in range(len(parents)))
        self._modules: dict[str, ModuleType] = {}
        self._prefix = f"_tilewright_sources_{next(_numbers)}"
        self._builtins = vars(builtins) | {"__import__": self._import}
        self._lock = threading.RLock()

    def module(self, name: str) -> ModuleType:
        """The module with this dotted name, run on first use."""
        if not self._has(name):
            raise Refusal(f"the sources have no module {name!r}", suggest(name, self._files))
        try:
            return self._load(name)
        except SyntaxError as error:
            raise KernelError(
                f"syntax error: {error.msg}", where=f"{error.filename}:{error.lineno}"
            ) from None
        except Exception as error:
            found = located(error)
            if found is error:
                raise
            raise found from error

    def _has(self, name: str) -> bool:
        return name in self._files or name in self._packages

    def _load(self, name: str) -> ModuleType:
        with self._lock:
            parent, _, child = name.rpartition(".")
            if parent:
                self._load(parent)
            if name in self._modules:
                return self._modules[name]
            if not self._has(name):
                raise KernelError(f"there is no module {name!r} to import", suggest(name, self._files))
            module = self._modules[name] = ModuleType(f"{self._prefix}.{name}")
            if name in self._files:
                try:
                    self._execute(name, module)
                except BaseException:
                    del self._modules[name]
                    raise
            if parent:
                setattr(self._modules[parent], child, module)
            return module

    def _execute(self, name: str, module: ModuleType) -> None:
        path, text = self._files[name]
        file = os.path.join(self._folder, path)
        package = name if name in self._packages else name.rpartition(".")[0]
        vars(module).update(__builtins__=self._builtins, __file__=file, __package__=package)
        vars(module)[SOURCE_LINES] = text.split("\n")
        # The dataclass decorator looks for the module there.
        sys.modules[module.__name__] = module
        try:
            exec(compile(text, file, "exec", dont_inherit=True), vars(module))
        finally:
            del sys.modules[module.__name__]

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        top = name.partition(".")[0]
        if level:
            package = globals["__package__"].split(".")
            name = ".".join(filter(None, [*package[: len(package) - level + 1], name]))
        elif top in self._nki:
            if name not in self._nki:
                raise _NotInstalled(f"there is no module {name!r} to import", suggest(name, self._nki))
            return self._nki[name if fromlist else top]
        elif not self._has(top):
            try:
                return builtins.__import__(name, globals, locals, fromlist, level)
            except ModuleNotFoundError as error:
                raise _NotInstalled(f"the module {error.name!r} is not installed") from None
        module = self._load(name)
        for child in fromlist or ():
            if self._has(full := f"{name}.{child}".lstrip(".")) and not hasattr(module, child):
                setattr(module, child, self._load(full))
        return module if fromlist else self._load(top)


class _NotInstalled(KernelError, ModuleNotFoundError):
    """Still an ImportError, for sources that try an optional module."""


def load_sources(source: Mapping[str, str] | Path, *, release: str = NEWEST) -> Sources:
    """Sources from their text by relative path, or from every Python file under a folder.

    They import the names of the NKI release `release`.
    """
    if not isinstance(source, Path):
        return Sources(source, release=release)
    if not source.is_dir():
        raise Refusal("this is not a folder", where=str(source))
    files = {}
    for path in sorted(source.rglob("*.py")):
        try:
            files[path.relative_to(source).as_posix()] = path.read_text(encoding="utf-8")
        except (OSError, UnicodeDecodeError) as error:
            raise Refusal(f"cannot be read as UTF-8 text: {error}", where=str(path)) from None
    return Sources(files, str(source), release)
