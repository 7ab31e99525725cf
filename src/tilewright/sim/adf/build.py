"""How code is compiled for the simulator, and the parts of the simulator that every build links."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache as remember
from functools import partial
from pathlib import Path
from typing import Literal, TypeVar

from tilewright import cache
from tilewright.hardware.aie.devices import Device
from tilewright.sim.adf.instrument import VendorOptions, compile_traced
from tilewright.sim.adf.toolchain import Compiler

HOME = Path(__file__).parent
INCLUDE = HOME / "include"

_COMMON_FLAGS = ("-std=c++20", "-fPIC", "-pipe", "-w", "-fno-strict-aliasing", "-ffp-contract=off", "-fwrapv")
# g++ would spend a fifth of its time collecting garbage. This lets its heap grow to 512 MB first.
_COLLECT_LATE = "--param=ggc-min-heapsize=524288"
_SANITIZERS = ("-fsanitize=address,undefined", "-fno-sanitize=vptr", "-fno-sanitize-recover=all")

# The runtime is one translation unit of C++17, whose standard library compiles faster than that of C++20.
_RUNTIME = (
    *("fault", "design", "rates", "locations", "api", "describe", "machine"),
    *("walk", "fiber", "channel", "core", "movers", "packets", "ddr", "scheduler"),
)
_OWN = {"library": ("external_data", "library"), "program": ("globals", "program", "transfers", "events")}

T = TypeVar("T")


@dataclass(frozen=True)
class Settings:
    compiler: Compiler
    device: Device
    checked: bool
    sanitize: bool = False
    """Build under AddressSanitizer and UndefinedBehaviorSanitizer."""
    portable: bool = False
    """Use plain C++ in place of the host's SIMD instructions."""
    vendor: VendorOptions = field(default_factory=VendorOptions)

    @property
    def key(self) -> str:
        return cache.content_key(
            [self.compiler.identity, *self.kernel_flags()[1:], _digest(INCLUDE), self.tracing_key]
        )

    @property
    def is_traced(self) -> bool:
        return self.checked and not self.sanitize

    @property
    def tracing_key(self) -> str:
        return f"{self.vendor.on(self.device)}{_digest(HOME / 'instrument')}" if self.is_traced else ""

    def compile_kernel(
        self, flags: Sequence[str], source: str | Path, target: str | Path, folder: Path
    ) -> None:
        if self.is_traced:
            compile_traced(self.compiler, flags, source, target, folder, self.vendor.on(self.device))
        else:
            self.compiler.run([*flags, "-c", source, "-o", target], folder)

    def base_flags(self) -> list[str]:
        sanitizers = [*_SANITIZERS, "-DTILEWRIGHT_SANITIZE", "-g1"] if self.sanitize else []
        memory = [] if self.compiler.is_clang else [_COLLECT_LATE]
        # zig turns the undefined-behaviour checks on by itself.
        return [f"-I{INCLUDE}", *_COMMON_FLAGS, *memory, "-fno-sanitize=undefined", *sanitizers]

    def graph_flags(self) -> list[str]:
        """For a project's own code, but for the level of optimization."""
        return [
            *self.base_flags(),
            *self.compiler.native_flags,
            "-Wno-c++11-narrowing" if self.compiler.is_clang else "-Wno-narrowing",
            f"-D__AIE_ARCH__={self.device.arch}",
            "-D__X86SIM__",
            f"-DTILEWRIGHT_CHECKED={int(self.checked)}",
            *(["-DTILEWRIGHT_PORTABLE"] if self.portable else []),
        ]

    def kernel_flags(self) -> list[str]:
        # The tracer stands in for the thread sanitizer's runtime, and so sees every scalar access.
        traced = ["-fsanitize=thread"] if self.is_traced else []
        level = "-O1" if self.checked or self.sanitize else "-O2"
        return [*self.graph_flags(), "-D__AIENGINE__", level, *traced]

    def link_flags(self) -> list[str]:
        libraries = [] if sys.platform == "darwin" else ["-ldl"]
        return ["-pthread", *libraries, *(_SANITIZERS if self.sanitize else ())]

    def strict_link_flags(self) -> list[str]:
        """Make a library's missing functions an error of the link, where the message is clearest."""
        return [] if self.sanitize or sys.platform == "darwin" else ["-Wl,--no-undefined"]


def sources_key() -> str:
    """Changes with the runtime's sources."""
    return _digest(HOME / "runtime") + _digest(HOME / "tracer")


def runtime_jobs(settings: Settings, form: Literal["library", "program"]) -> list[Callable[[], Path]]:
    """For each object file of the runtime, a job that fetches it from the cache or builds it."""
    units = [(["-O1", "-std=c++17"], [f"runtime/{name}.cpp" for name in (*_RUNTIME, *_OWN[form])])]
    if settings.checked:
        units.append((["-O2"], sorted(f"tracer/{path.name}" for path in (HOME / "tracer").glob("*.cpp"))))
    return [partial(_runtime_object, settings, own, files) for own, files in units]


def in_parallel(jobs: Sequence[Callable[[], T]]) -> list[T]:
    with ThreadPoolExecutor(host_cores()) as pool:
        try:
            return list(pool.map(lambda job: job(), jobs))
        finally:
            pool.shutdown(cancel_futures=True)


def host_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def including(files: Iterable[str | Path]) -> str:
    return "".join(f'#include "{file}"\n' for file in files)


def _runtime_object(settings: Settings, own_flags: list[str], files: list[str]) -> Path:
    flags = [*settings.base_flags(), "-fvisibility=hidden", *own_flags, *["-O0"] * settings.sanitize]
    folder = HOME / files[0].partition("/")[0]
    seam = [INCLUDE / "aie_api" / "host" / "core.hpp", INCLUDE / "adf"]
    reads = [folder, *(seam if folder.name == "runtime" else [INCLUDE])]
    key = cache.content_key([settings.compiler.identity, *flags[1:], *files, *map(_digest, reads)])

    def build(scratch: Path) -> None:
        (scratch / "unit.cpp").write_text(including(files))
        settings.compiler.run([*flags, f"-I{HOME}", "-c", "unit.cpp", "-o", "unit.o"], scratch)

    return cache.fetch("adf-runtime", key, build) / "unit.o"


@remember
def _digest(path: Path) -> str:
    files = sorted(path.rglob("*.*[!c]")) if path.is_dir() else [path]
    return cache.content_key(part for file in files for part in (file.name, file.read_bytes()))
