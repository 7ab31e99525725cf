"""The host's C++ compiler: finding it, calling it, and turning its complaints into refusals."""

import importlib.util
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from tilewright.cache import content_key
from tilewright.errors import Problem, Refusal

_INSTALL = (
    "Install g++ 12 or clang 15 or later, set CXX to one, "
    'or, in the folder of Tilewright\'s source, run: pip install ".[zig]"'
)
_MOST_ERRORS = 8
_ERROR = re.compile(r"^(?P<where>.+?:\d+):(?:\d+:)? (?:fatal )?error: (?P<what>.*)$", re.MULTILINE)
_UNDEFINED = re.compile(r"undefined (?:reference to [`']|symbol: )(?P<name>.*?)'?$", re.MULTILINE)
_MISSING_API = re.compile(
    r"'(?P<gcc>\w+)' (?:is not a member of|in namespace|has not been declared in) '(?P<in>adf|aie)'"
    r"|no (?:member|type|template) named '(?P<clang>\w+)' in namespace '(?P<of>adf|aie)'"
)


# Projects use ADF's names without their namespace, and the intrinsics have none.
_MISSING_NAME = re.compile(
    r"'(?:::)?(?P<name>initialization_function|share_parameter|pktcontrol|bypass|negate|dma_fifo|ss_fifo"
    r"|simulation|(?:add|sub)?(?:neg)?[lf]?p?(?:mul|mac|msc)(?:\d+|_\d+x|_elem_|_conv_)\w*|(?:get|put)_[msw][csm]\w*"
    r"|(?:[lsub]+rs|[ls]?ups|upd|ext|undef|load_lut|fifo_ld|fifo_st|sparse|compr)(?:_\w+)?)'"
)
_UNDECLARED = re.compile(
    "not (?:been )?declared|undeclared|does not name a|unknown type name|no (?:template|member) named"
)


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    version: str
    is_clang: bool
    is_cross: bool
    native_flags: tuple[str, ...]
    """What lets it use all the instructions of this processor."""
    identity: str
    """Changes whenever the same source might compile to different code."""

    @property
    def is_zig(self) -> bool:
        return any(Path(word).stem in ("zig", "ziglang") for word in self.command)

    def run(self, arguments: Sequence[str | Path], folder: Path | None = None) -> bytes:
        """Its standard output. File names in its errors are shown relative to `folder`."""
        done = _call([*self.command, *map(str, arguments)], folder)
        if done.returncode:
            raise Refusal(_problems(done.stderr.decode(errors="replace"), folder))
        return done.stdout


def find_compiler() -> Compiler:
    """$CXX if it is set; otherwise the system's compiler, or else the one in the ziglang package."""
    return _find(os.environ.get("CXX", ""), os.environ.get("PATH", ""))


@lru_cache
def _find(chosen: str, path: str) -> Compiler:
    if chosen:
        try:
            compiler = _probe(tuple(shlex.split(chosen)))
        except ValueError:
            compiler = None
        if compiler is None:
            raise Refusal(f"CXX is {chosen!r}, which is not a working C++20 compiler", _INSTALL)
        # A board's SDK sets CXX to a compiler whose code this machine cannot run.
        if not compiler.is_cross:
            return compiler
    candidates: list[tuple[str, ...]] = [
        (found,) for name in ("c++", "g++", "clang++") if (found := shutil.which(name, path=path))
    ]
    if importlib.util.find_spec("ziglang"):
        candidates.append((sys.executable, "-m", "ziglang", "c++"))
    for command in candidates:
        if compiler := _probe(command):
            return compiler
    raise Refusal("running AI Engine firmware needs a C++20 compiler, and none was found", _INSTALL)


def _probe(command: tuple[str, ...]) -> Compiler | None:
    for native in (("-march=native",), ()):
        try:
            done = _call([*command, "-std=c++20", *native, "-dM", "-E", "-x", "c++", os.devnull], None)
        except OSError:
            return None
        macros = done.stdout.decode(errors="replace")
        if done.returncode == 0 and "__cpp_concepts" in macros:
            version = re.search(r'__VERSION__ "(.*)"', macros)
            identity = content_key(sorted(macros.splitlines()))
            is_cross = ("__aarch64__" in macros) != (platform.machine() in ("aarch64", "arm64"))
            return Compiler(
                command, version[1] if version else "", "__clang__" in macros, is_cross, native, identity
            )
    return None


def _call(command: list[str], folder: Path | None) -> subprocess.CompletedProcess[bytes]:
    environment = os.environ | {"LC_ALL": "C"}
    # A process that hosts sanitized code preloads their runtime, which the compiler must not inherit.
    environment.pop("LD_PRELOAD", None)
    return subprocess.run(
        command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=False
    )


def _problems(messages: str, folder: Path | None) -> list[Problem]:
    if folder:
        messages = messages.replace(f"{folder}{os.sep}", "")
    problems = []
    for error in _ERROR.finditer(messages):
        where = error["where"].removeprefix("./").removeprefix(f"{Path(__file__).parent}{os.sep}")
        if missing := _MISSING_API.search(error["what"]):
            name = f"{missing['in'] or missing['of']}::{missing['gcc'] or missing['clang']}"
            problems.append(Problem(f"the simulator does not implement {name}", where=where))
        elif _UNDECLARED.search(error["what"]) and (missing := _MISSING_NAME.search(error["what"])):
            problems.append(Problem(f"the simulator does not implement {missing['name']}", where=where))
        else:
            problems.append(Problem(f"does not compile: {error['what']}", where=where))
    problems += [Problem(f"nothing defines {found['name']}") for found in _UNDEFINED.finditer(messages)]
    last_words = messages.strip()[-2000:] or "it gave no reason"
    return list(dict.fromkeys(problems))[:_MOST_ERRORS] or [Problem(f"the C++ compiler failed: {last_words}")]
