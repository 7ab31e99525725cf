"""The symbols of object files, through binutils or LLVM's equivalents."""

import re
import shutil
import subprocess
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tilewright import cache

_STRONG_DEFINITION = re.compile(r"^\S+ [BDRST] (\S+)$", re.MULTILINE)


def list_symbols(path: Path, *flags: str) -> str:
    """What `nm` prints; nothing if it is not installed."""
    nm = _tool("nm")
    return (
        subprocess.run([nm, *flags, path], capture_output=True, text=True, check=False).stdout if nm else ""
    )


def with_own_globals(objects: Sequence[Path]) -> list[Path]:
    """Each tile has a program of its own, so two kernel sources may define one name. Each keeps its own."""
    objcopy = _tool("objcopy")
    if objcopy is None:
        return list(objects)
    defined: set[str] = set()
    found = []
    for path in objects:
        names = set(_STRONG_DEFINITION.findall(list_symbols(path, "-g")))
        if clashes := sorted(names & defined):
            key = cache.content_key([path.parent.name, *clashes])
            found.append(
                cache.fetch("adf-object", key, partial(_localize, objcopy, path, clashes)) / "unit.o"
            )
        else:
            found.append(path)
        defined |= names
    return found


def _localize(objcopy: str, path: Path, names: Sequence[str], target: Path) -> None:
    subprocess.run(
        [objcopy, *(f"--localize-symbol={name}" for name in names), path, target / "unit.o"], check=True
    )


def _tool(name: str) -> str | None:
    return shutil.which(name) or shutil.which(f"llvm-{name}")
