"""Builds a graph and its kernels as a shared library, from objects that other graphs may share."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from tilewright import cache
from tilewright.errors import Refusal
from tilewright.files import fill_folder
from tilewright.progress import step
from tilewright.sim.adf.build import Settings, in_parallel, including, runtime_jobs, sources_key

# Each object parses the API's headers again, which takes about as long as compiling one kernel.
_KERNELS_PER_OBJECT = 7

_INCLUDE = re.compile(rb'^\s*#\s*include\s*["<](?:.*/)?(.+?)[">]', re.MULTILINE)
_CLASS = re.compile(rb"^class (\w+) \{\n.*?^\};\s*", re.MULTILINE | re.DOTALL)
_WORD = re.compile(rb"\w+")
_CXX_NAME = re.compile(r"[A-Za-z_]\w*(::[A-Za-z_]\w*)*", re.ASCII)

# The graph's constructor runs once, and optimizing its thousands of statements would take most of the build.
_ENTRY = """\
#include <adf.h>
#include "adf/entry.h"
{optimized}
#ifdef __clang__
#pragma clang optimize off
#else
#pragma GCC optimize("O0")
#endif
{graph_header}
TW_DEFINE_MODE;
void* twsim::create_graph() {{ return new ::{graph}; }}
void twsim::destroy_graph(void* graph) {{ delete static_cast<::{graph}*>(graph); }}
TW_EXPORT void* const twsim_exports[] = {{{exports}nullptr}};
"""


def build_library(
    files: Mapping[str, bytes | str],
    graph: str,
    units: Sequence[str],
    exports: Sequence[str],
    settings: Settings,
) -> Path:
    """The last few kernels are compiled with the graph, so that a small design takes one compiler run."""
    _check_names((graph, *exports), units)
    texts = {name: text.encode() if isinstance(text, str) else text for name, text in sorted(files.items())}
    kernels = [unit for unit in units[:-1] if unit.endswith(".cpp")]
    starts = range(0, len(kernels) - _KERNELS_PER_OBJECT, _KERNELS_PER_OBJECT)
    groups = [kernels[start : start + _KERNELS_PER_OBJECT] for start in starts]
    entry = _ENTRY.format(
        optimized=including(unit for unit in units[:-1] if not any(unit in group for group in groups)),
        graph_header=including(units[-1:]),
        graph=graph,
        exports="".join(f"reinterpret_cast<void*>(&::{name}), " for name in exports),
    )

    def build(target: Path) -> None:
        with step("Building the firmware for the simulator"), TemporaryDirectory(dir=target) as scratch:
            runtime = runtime_jobs(settings, "library")
            ours = partial(_compile, texts, entry, settings, Path(scratch))
            shared = [partial(_kernels_object, texts, group, settings) for group in groups]
            # The runtime comes first, so that its copies of the standard templates, untraced, are linked.
            jobs: list[Callable[[], Path]] = [*runtime, ours, *shared]
            flags = [*settings.link_flags(), *settings.strict_link_flags()]
            settings.compiler.run(
                ["-shared", *in_parallel(jobs), "-o", target / "graph.so", *flags], Path(scratch)
            )

    key = cache.content_key([settings.key, sources_key(), entry, *units, *_flat(texts)])
    return cache.fetch("adf-library", key, build) / "graph.so"


def _check_names(names: Sequence[str], units: Sequence[str]) -> None:
    for name in names:
        if not _CXX_NAME.fullmatch(name):
            raise Refusal(f"{name!r} is not the name of a C++ class or function")
    for unit in units:
        if not unit.isprintable() or '"' in unit:
            raise Refusal(f"{unit!r} cannot be the name of a C++ source file")


def _kernels_object(texts: Mapping[str, bytes], kernels: Sequence[str], settings: Settings) -> Path:
    """Only what is in its key is compiled, so an object is never stale."""
    needed = _without_other_kernels(_included(texts, kernels))

    def build(target: Path) -> None:
        with TemporaryDirectory(dir=target) as scratch:
            _compile(needed, including(kernels), settings, Path(scratch)).rename(target / "kernels.o")

    key = cache.content_key([settings.key, *kernels, *_flat(needed)])
    return cache.fetch("adf-kernels", key, build) / "kernels.o"


def _included(texts: Mapping[str, bytes], units: Sequence[str]) -> dict[str, bytes]:
    """The units, and every file that has the name of one that they include, however deeply."""
    found = list(units)
    for name in found:
        wanted = _INCLUDE.findall(texts.get(name, b""))
        found += [each for each in texts if PurePosixPath(each).name.encode() in wanted and each not in found]
    return {name: text for name, text in texts.items() if name in found}


def _without_other_kernels(texts: Mapping[str, bytes]) -> dict[str, bytes]:
    """One header declares all of a graph's kernel classes. Those that nothing else here names are cut."""

    def cut(kept: set[bytes], found: re.Match[bytes]) -> bytes:
        return found[0] if found[1] in kept or b"registerKernelClass" not in found[0] else b""

    rest = (_CLASS.sub(partial(cut, set()), text) for text in texts.values())
    named = {word for text in rest for word in _WORD.findall(text)}
    return {name: _CLASS.sub(partial(cut, named), text).rstrip() + b"\n" for name, text in texts.items()}


def _compile(texts: Mapping[str, bytes], unit: str, settings: Settings, folder: Path) -> Path:
    fill_folder(folder, {**texts, ".entry.cpp": unit})
    folders = {f"-I./{parent}" for name in texts for parent in PurePosixPath(name).parents}
    flags = [*settings.kernel_flags(), "-fvisibility=hidden", *sorted(folders)]
    settings.compile_kernel(flags, ".entry.cpp", ".entry.o", folder)
    return folder / ".entry.o"


def _flat(texts: Mapping[str, bytes]) -> list[bytes | str]:
    return [part for pair in texts.items() for part in pair]
