"""Builds a project into a program, in the same two steps as the vendor's tools.

The top file is compiled alone and run as far as `init()`, which tells what kernels there are. Then each
kernel source is compiled apart, with the template instances that the graph needs from it.
"""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tilewright import cache
from tilewright.errors import Refusal
from tilewright.hardware.aie.netlist import DEFAULT_HEAP_BYTES, DEFAULT_STACK_BYTES, Netlist
from tilewright.sim.adf.build import Settings, in_parallel, including, runtime_jobs
from tilewright.sim.adf.faults import Description, KernelCode, SimulationFault, read_description, read_fault
from tilewright.sim.adf.folder import ProjectFolder
from tilewright.sim.adf.symbols import list_symbols, with_own_globals

# Each of these is linked between two kernel sources, so that the runtime can tell whose variables are whose.
_MARK = """\
#include "adf/entry.h"
static char initialized = 1, zeroed;
static thread_local char own_initialized = 1, own_zeroed;
twsim::Marks twsim_mark_{number}() {{ return {{&initialized, &zeroed, &own_initialized, &own_zeroed}}; }}
"""
_ENTRY = """\
#include "adf/entry.h"
TW_DEFINE_MODE;
{declarations}
twsim::Marks (*const twsim::section_marks[])() = {{{marks}}};
const int twsim::source_of_kernel[] = {{{sources}0}};
"""


@dataclass(frozen=True)
class Program:
    executable: Path
    folder: ProjectFolder

    def describe(self) -> Description:
        with TemporaryDirectory() as scratch:
            done = self.execute(Path(scratch), {"DESCRIBE": "1"})
            report = Path(scratch, "design.json")
            if not report.exists():
                raise Refusal(f"main() ends with status {done.returncode} before it calls the graph's init()")
            stack = int(self.folder.setting("stacksize", DEFAULT_STACK_BYTES))
            # At the default level of optimization the vendor's compiler sizes the heap itself (UG1603).
            default_heap = 0 if self.folder.setting("xlopt", 1) else DEFAULT_HEAP_BYTES
            heap = int(self.folder.setting("heapsize", default_heap))
            return read_description(report.read_bytes(), stack, heap)

    def execute(
        self,
        scratch: Path,
        options: Mapping[str, str],
        netlist: Netlist | None = None,
        *,
        capture: bool = True,
    ) -> subprocess.CompletedProcess[bytes]:
        """Run it in the project's folder. It finds its input in `scratch`, and leaves its output there."""
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith("TILEWRIGHT_SIM_")
        }
        settings = {
            f"TILEWRIGHT_SIM_{name}": value for name, value in {**options, "FOLDER": str(scratch)}.items()
        }
        done = subprocess.run(
            [self.executable],
            cwd=self.folder.path,
            env={"ASAN_OPTIONS": "detect_leaks=0"} | inherited | settings,
            stdin=subprocess.DEVNULL,
            capture_output=capture,
            check=False,
        )
        if (scratch / "fault.json").exists():
            raise read_fault((scratch / "fault.json").read_bytes(), netlist)
        if done.returncode < 0:
            last_words = (done.stderr or b"").decode(errors="replace").strip()[-500:]
            cause = signal.strsignal(-done.returncode) or "a signal"
            raise SimulationFault(
                f"the program stopped: {cause}" + (f" ({last_words})" if last_words else "")
            )
        return done


def build_program(folder: ProjectFolder, main: Path, defines: Sequence[str], settings: Settings) -> Program:
    if settings.compiler.is_zig:
        # The first step links a program whose kernels are missing, which zig's linker cannot be told to do.
        raise Refusal(
            "zig can build an artifact's firmware, but not a project folder", "Install g++ or clang."
        )
    project_flags = ["-DTILEWRIGHT_PROJECT", *folder.include_flags(), *(f"-D{define}" for define in defines)]
    compile_with = partial(_compile, settings, folder.path)

    graph_flags = [*settings.graph_flags(), "-O0", "-DTILEWRIGHT_GRAPH_ONLY", *project_flags]
    jobs: list[Callable[[], Path]] = [
        partial(compile_with, graph_flags, _including([main])),
        *runtime_jobs(settings, "program"),
    ]
    graph, *runtime = in_parallel(jobs)
    entry_flags = [*settings.graph_flags(), "-O0"]
    first_step = _link(settings, [*runtime, graph, compile_with(entry_flags, _entry(0, []))], whole=False)
    code = Program(first_step, folder).describe().code

    paths = {name: _kernel_source(folder, name, main) for name in {kernel.source for kernel in code}}
    sources = sorted(set(paths.values()))
    templates = list(_function_templates(graph))
    kernel_flags = [*settings.kernel_flags(), *project_flags]
    units = [
        _unit(source, [each for each in code if paths[each.source] == source], templates)
        for source in sources
    ]
    entry = _entry(len(sources) + 1, [sources.index(paths[kernel.source]) for kernel in code])
    jobs = [partial(compile_with, entry_flags, _MARK.format(number=0))]
    for number, unit in enumerate(units, start=1):
        jobs += [
            partial(compile_with, kernel_flags, unit, is_kernel=True),
            partial(compile_with, entry_flags, _MARK.format(number=number)),
        ]
    jobs.append(partial(compile_with, entry_flags, entry))
    # Of the inline functions that several objects hold, the linker keeps the first: the optimized ones.
    objects = [*runtime, *with_own_globals(in_parallel(jobs)), graph]
    return Program(_link(settings, objects, whole=True), folder)


def _including(files: Sequence[str | Path]) -> str:
    for file in files:
        if '"' in str(file) or "\n" in str(file):
            raise Refusal(
                "C++ cannot include a file with a quote or a line break in its path", where=str(file)
            )
    return including(files)


def _kernel_source(folder: ProjectFolder, name: str, main: Path) -> Path:
    if not name:
        raise Refusal("a kernel has no source()", "Set source(kernel) in the graph.", str(main))
    found = folder.locate(name, main.parent, "kernel source")
    if found is None:
        raise Refusal(
            f"the kernel source {name!r} was not found", "Name its folder with -I.", str(folder.path)
        )
    return found


def _unit(source: Path, kernels: Sequence[KernelCode], templates: Sequence[tuple[str, str]]) -> str:
    headers = dict.fromkeys(header for kernel in kernels for header in kernel.headers)
    lines = ["#include <math.h>\n#include <adf.h>\n", _including([*headers, source])]
    lines += [
        f"template struct {each};\n" for each in sorted({kernel.constructor for kernel in kernels} - {""})
    ]
    words = set(re.findall(r"(\w+)\s*[(<]", source.read_text(errors="replace")))
    for number, (name, parameters) in enumerate(templates):
        if name.partition("<")[0].rpartition("::")[2] in words:
            lines.append(f"[[gnu::used]] static void (*const twsim_keep_{number}){parameters} = &{name};\n")
    return "".join(lines)


def _function_templates(graph: Path) -> Iterator[tuple[str, str]]:
    """The name and the parameter list of each function template that the graph uses and does not define."""
    for symbol in re.findall(
        r"^\s*(?:U )?void ((?!std::).*>\(.*\))$", list_symbols(graph, "-uC"), re.MULTILINE
    ):
        depth = 0
        for index in reversed(range(len(symbol))):
            depth += (symbol[index] == ")") - (symbol[index] == "(")
            if depth == 0:
                yield symbol[:index], symbol[index:]
                break


def _entry(marks: int, sources: Sequence[int]) -> str:
    return _ENTRY.format(
        declarations="".join(f"twsim::Marks twsim_mark_{number}();\n" for number in range(marks)),
        marks="".join(f"twsim_mark_{number}, " for number in range(marks)) + "nullptr",
        sources="".join(f"{source}, " for source in sources),
    )


def _compile(
    settings: Settings, folder: Path, flags: Sequence[str], text: str, is_kernel: bool = False
) -> Path:
    """An object file, cached by all that the preprocessor reads: a project may include any file."""
    with TemporaryDirectory() as scratch:
        unit = Path(scratch, "unit.cpp")
        unit.write_text(text, errors="surrogateescape")
        expanded = settings.compiler.run([*flags, "-E", "-P", unit], folder)
        options = [flag for flag in flags if not flag.startswith(("-I", "-iquote", "-idirafter"))]

        def build(target: Path) -> None:
            if is_kernel:
                settings.compile_kernel(flags, unit, target / "unit.o", folder)
            else:
                settings.compiler.run([*flags, "-c", unit, "-o", target / "unit.o"], folder)

        tracing = settings.tracing_key if is_kernel else ""
        key = cache.content_key([settings.compiler.identity, *options, tracing, expanded])
        return cache.fetch("adf-object", key, build) / "unit.o"


def _link(settings: Settings, objects: Sequence[Path], *, whole: bool) -> Path:
    if whole:
        flags = ["-rdynamic"]  # So that kernels can be named after their functions.
    elif sys.platform == "darwin":
        flags = ["-Wl,-undefined,dynamic_lookup"]
    else:
        flags = ["-no-pie", "-Wl,--unresolved-symbols=ignore-all"]

    def build(target: Path) -> None:
        settings.compiler.run([*objects, "-o", target / "program", *flags, *settings.link_flags()])

    key = cache.content_key([*flags, *(each.parent.name for each in objects)])
    return cache.fetch("adf-program", key, build) / "program"
