"""Builds small programs against the AIE API alone, with no graph runtime."""

import re
import shutil
import struct
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import tilewright.sim.adf
from tilewright import cache
from tilewright.sim.adf.instrument import VendorOptions, compile_traced
from tilewright.sim.adf.toolchain import find_compiler

ADF = Path(tilewright.sim.adf.__file__).parent
SLOT = 1024
DTYPES = {
    name: np.dtype(name) for name in ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64")
} | {
    "float": np.dtype("float32"),
    "bfloat16": np.dtype(ml_dtypes.bfloat16),
    "float16": np.dtype("float16"),
    "float8": np.dtype(ml_dtypes.float8_e4m3fn),
    "bfloat8": np.dtype(ml_dtypes.float8_e5m2),
}
COMMON = [
    "-std=c++20",
    "-fno-strict-aliasing",
    "-ffp-contract=off",
    "-fwrapv",
    "-Wno-psabi",
    f"-I{ADF}/include",
]
_CPU = Path("/proc/cpuinfo")
CPU_FLAGS = set(_CPU.read_text().replace("_", "").split()) if _CPU.exists() else set()
SIMD = ("-mavx2",) if "avx2" in CPU_FLAGS else ()

# Reads requests (case, rounding, saturation, n, three operands) and answers each with a result or a fault.
DRIVER = """
#include <aie_api/aie.hpp>
#include <aie_api/operators.hpp>
#include <aie_api/utils.hpp>
#include <stdarg.h>
#include <setjmp.h>

alignas(64) static char slots[3][1024], reply[4 + 1024];
static jmp_buf next_request;

TW_UNTRACED void twsim::fail(const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(reply + 4, 1024, format, arguments);
    reply[0] = 1;
    longjmp(next_request, 1);
}

TW_UNTRACED twsim::Place twsim::locate(const void* address, size_t, bool) {
    const size_t offset = uintptr_t(address) - uintptr_t(slots);
    return offset < sizeof slots ? Place{int(offset / 1024), unsigned(offset % 1024)} : Place{-1, 0};
}

template <class T> TW_INLINE T* at(int slot) { return reinterpret_cast<T*>(slots[slot]); }
template <class T, unsigned N> TW_INLINE auto v(int slot) { return aie::load_v<N>(at<T>(slot)); }
template <class Tag, unsigned N> TW_INLINE auto acc(int slot) {
    return aie::accum<Tag, N>(aie::host::read<typename Tag::lane, N>(slots[slot]));
}
template <class R> TW_UNTRACED void answer(const R& result) {
    if constexpr (requires { result.lanes; }) __builtin_memcpy(reply + 4, &result.lanes, sizeof result.lanes);
    else __builtin_memcpy(reply + 4, &result, sizeof result);
}

CASES

TW_UNTRACED int main(int count, char** arguments) {
    int head[4];
#if TILEWRIGHT_CHECKED
    if (count > 1) twsim::keep_traces();
#endif
    while (fread(head, sizeof head, 1, stdin) && fread(slots, sizeof slots, 1, stdin)) {
        reply[0] = 0;
        twsim::modes = {unsigned(head[1]), unsigned(head[2])};
#if TILEWRIGHT_CHECKED
        twsim::tracer = twsim::make_tracer(head[0]);
        twsim::begin_firing();
#endif
        if (!setjmp(next_request)) cases[head[0]](head[3]);
#if TILEWRIGHT_CHECKED
        twsim::end_firing();
#endif
        fwrite(reply, sizeof reply, 1, stdout);
    }
#if TILEWRIGHT_CHECKED
    if (count > 1) twsim::write_traces(arguments[1]);
#endif
}
"""


@dataclass(frozen=True)
class Build:
    compiler: str = "g++"
    flags: tuple[str, ...] = ("-O2", *SIMD)
    arch: int = 20
    checked: bool = False
    launcher: tuple[str, ...] = ()
    vendor: VendorOptions | None = None
    """With these, loops and scalar arithmetic are traced too."""

    def command(self):
        for tool in (self.compiler, *self.launcher):
            if not shutil.which(tool):
                pytest.skip(f"{tool} is not installed")
        for flag in self.flags:
            if flag.startswith("-mavx") and flag[2:] not in CPU_FLAGS:
                pytest.skip(f"this processor has no {flag[2:]}")
        mode = [f"-D__AIE_ARCH__={self.arch}", f"-DTILEWRIGHT_CHECKED={int(self.checked)}"]
        return [self.compiler, *COMMON, *mode, *self.flags]


CHECKED = Build(flags=("-O1", *SIMD), checked=True)


@dataclass(frozen=True)
class Request:
    case: int
    operands: tuple = ()
    n: int = 0
    rounding: int = 0
    saturation: int = 0

    def encoded(self):
        slots = [np.ascontiguousarray(operand).tobytes() for operand in self.operands]
        slots += [b""] * (3 - len(slots))
        head = struct.pack("<4i", self.case, self.rounding, self.saturation, self.n)
        return head + b"".join(slot.ljust(SLOT, b"\0") for slot in slots)


def _run(command, **options):
    done = subprocess.run(command, capture_output=True, timeout=300, **options)
    assert done.returncode == 0, done.stderr.decode()[:4000]
    return done.stdout


def _key(*parts):
    sources = sorted(
        [
            *(ADF / "include/aie_api").rglob("*.hpp"),
            *(ADF / "tracer").iterdir(),
            *(ADF / "instrument").glob("*.py"),
        ]
    )
    return cache.content_key([*parts, *(path.read_bytes() for path in sources)])


def _tracer_object():
    def build(folder):
        unit = "".join(f'#include "{path}"\n' for path in sorted((ADF / "tracer").glob("*.cpp")))
        _run(["g++", *COMMON, "-O1", "-c", "-xc++", "-", "-o", folder / "tracer.o"], input=unit.encode())

    return cache.fetch("api-tests", _key("tracer"), build) / "tracer.o"


class Program:
    """Each case is the body of a C++ function of `int n`; it reads its operands with `v`, `acc` or `at`."""

    def __init__(self, build, bodies):
        functions = "".join(f"static void case{i}(int n) {{ {body} }}\n" for i, body in enumerate(bodies))
        table = "void (*cases[])(int) = {" + ", ".join(f"case{i}" for i in range(len(bodies))) + "};"
        source = DRIVER.replace("CASES", functions + table)
        command = build.command()

        def compile_into(folder):
            hooks = ["-fsanitize=thread"] if build.checked else []
            if build.vendor:
                (folder / "cases.cpp").write_text(source)
                compiler = replace(find_compiler(), command=(build.compiler,))
                compile_traced(compiler, [*command[1:], *hooks], "cases.cpp", "cases.o", folder, build.vendor)
            else:
                _run([*command, *hooks, "-c", "-xc++", "-", "-o", folder / "cases.o"], input=source.encode())
            objects = [folder / "cases.o", *([_tracer_object()] if build.checked else [])]
            _run([build.compiler, *(["-static"] if build.launcher else []), *objects, "-o", folder / "cases"])

        self.command = [
            *build.launcher,
            cache.fetch("api-tests", _key(source, *command, str(build.vendor)), compile_into) / "cases",
        ]

    def run(self, requests, trace=None):
        """For each request its result's bytes, or the text of its fault."""
        sent = b"".join(request.encoded() for request in requests)
        output = _run([*self.command, *([trace] if trace else [])], input=sent)
        replies = [output[start : start + 4 + SLOT] for start in range(0, len(output), 4 + SLOT)]
        assert len(replies) == len(requests)
        return [reply[4:].split(b"\0")[0].decode() if reply[0] else reply[4:] for reply in replies]


def compiler_errors(expressions, arch):
    """The errors that each expression causes, from one run of the compiler."""
    source = (
        "#include <aie_api/aie.hpp>\n"
        "template <class T, unsigned N> aie::vector<T, N>& v();\n"
        "template <class Tag, unsigned N> aie::accum<Tag, N>& a();\n"
    )
    for n, expression in enumerate(expressions):
        source += f'#line 1 "case{n}"\nvoid f{n}() {{ {expression}; }}\n'
    command = [*Build(flags=(), arch=arch).command(), "-fsyntax-only", "-xc++", "-"]
    messages = subprocess.run(command, input=source, capture_output=True, text=True, timeout=120).stderr
    # g++ names the case before its errors: as their place, or as what required the template.
    pieces = re.split(r"^case(\d+):", messages, flags=re.MULTILINE)
    errors = dict.fromkeys(expressions, "")
    for n, text in zip(pieces[1::2], pieces[2::2], strict=True):
        errors[list(expressions)[int(n)]] += "".join(re.findall(r"error: .*\n", text))
    return errors
