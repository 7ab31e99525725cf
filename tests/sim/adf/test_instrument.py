"""Marking a kernel's loops and arithmetic leaves its meaning as it was, whatever the host."""

import re
import shutil
import subprocess

import pytest

from tilewright.hardware.aie.timing.trace import Arithmetic
from tilewright.sim.adf.build import INCLUDE
from tilewright.sim.adf.instrument import VendorOptions, compile_traced, given_fold_limit
from tilewright.sim.adf.instrument.arithmetic import mark_arithmetic
from tilewright.sim.adf.instrument.counters import counter_lines
from tilewright.sim.adf.toolchain import find_compiler

LOOPS = r"""
#include <aie_api/host/chess.hpp>
extern "C" int puts(const char*);
int loops, passes;
void twsim::trace_loop(unsigned, unsigned, unsigned) noexcept { ++loops; }
void twsim::trace_pass_end(bool) noexcept { ++passes; }
void twsim::trace_loop_end() noexcept {}
void twsim::trace_repeat() noexcept {}
template <int N> constexpr int sum() { int s = 0; for (int i = 0; i < N; ++i) s += i; return s; }
constexpr int three = sum<3>();
#define TWICE(body) do { for (int k = 0; k < 2; ++k) body; } while (0)
int main(int count, char**) {
    int total = 1'0, values[] = {1, 2, 3};
    puts("for (;;) do while (1)");
    if (count > 5) for (int value : values) total += value; else total += 1;
    for (int i = 0, n = three; i < n; ++i) chess_prepare_for_pipelining chess_loop_range(, 8) {
        if (i == 0) continue;
        if (i == 2) break;
        total += ';' - ')';
    }
#pragma GCC unroll 2
    for (auto step = [] { return 2; }; total < 31; total += step());
    while (int left = 33 - total)total += left;
    TWICE(++total);
    return total == 35 && loops == 4 && passes == 7 ? 0 : 1;
}
"""


def test_marked_loops_run_as_they_did(tmp_path):
    (tmp_path / "loops.cpp").write_text(LOOPS)
    compiler, flags = find_compiler(), ["-std=c++20", "-O1", "-w", f"-I{INCLUDE}", "-DTILEWRIGHT_CHECKED=1"]
    compile_traced(compiler, flags, "loops.cpp", "loops.o", tmp_path, VendorOptions())
    compiler.run(["loops.o", "-o", "loops"], tmp_path)
    done = subprocess.run([tmp_path / "loops"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "for (;;) do while (1)\n")


@pytest.mark.parametrize("target", ["x86_64-linux-gnu", "aarch64-linux-gnu", "arm64-apple-macos"])
def test_each_host_gives_the_same_counts(target):
    if not shutil.which("clang++"):
        pytest.skip("clang++ is not installed")
    source = """
        namespace twsim { void trace_use(int, float); }
        int f(int a, int b, int c, float x, float y) { twsim::trace_use((a ^ b) / c, x * y + x); return 0; }
    """
    command = [
        "clang++",
        f"--target={target}",
        "-O1",
        "-g1",
        "-ffp-contract=off",
        "-S",
        "-xc++",
        "-",
        "-o",
        "-",
    ]
    assembly = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    marks = re.findall(r"(?:nopl |movz xzr, #)(\d+)", mark_arithmetic(assembly, str(INCLUDE)))
    counts = {Arithmetic(int(mark) >> 12 & 15): int(mark) & 0xFFF for mark in marks}
    kinds = Arithmetic.INTEGER, Arithmetic.DIVIDE, Arithmetic.FLOAT_MULTIPLY, Arithmetic.FLOAT_ADD
    assert counts == dict.fromkeys(kinds, 1)


@pytest.mark.parametrize(
    ("code", "kind"),
    [
        ("imulq\t$1431655766, %rax, %rax", Arithmetic.MULTIPLY),
        ("movl\t$2863311531, %r13d\n\timulq\t%r13, %rax", Arithmetic.MULTIPLY),
        ("movl\t$2863311531, %edx\n\tmovq\t%rsi, %rdx\n\timulq\t%rdx, %rax", Arithmetic.WIDE_MULTIPLY),
    ],
)
def test_a_division_by_a_constant_is_no_wide_multiply(code, kind):
    assembly = f'\t.file 1 "/k.cpp"\n\t.loc 1 1\n\tpushq\t%rbp\n\t{code}\n\tcall\t_ZN5twsim9trace_useEv\n'
    assert f"nopl {0x7E1E << 16 | kind << 12 | 1}(" in mark_arithmetic(assembly, "/simulator")


@pytest.mark.parametrize(
    ("code", "is_counter"),
    [
        ("xorl %ebx, %ebx; .L1:; HERE; addl $1, %ebx; jne .L1", True),
        ("movl $2, 8(%rsp); call f; movl 8(%rsp), %ebx; HERE", True),
        ("HERE", False),
        ("movl (%rdi), %ebx; HERE", False),
        ("xorl %ebx, %ebx; .L1:; HERE; addl (%rdi), %ebx; jne .L1", False),
        ("movl $2, 8(%rsp); leaq 8(%rsp), %rdi; call f; movl 8(%rsp), %ebx; HERE", False),
        ("movl $2, (%rbp); movq %rdi, %rbp; movl (%rbp), %ebx; HERE", False),
        ("movl $2, %ecx; call f; movl %ecx, %ebx; HERE", False),
        ("movl $1, %ebx; movl $2, %ecx; cmpl $0, (%rdi); cmovl %ecx, %ebx; HERE", False),
    ],
)
def test_counters_are_told_from_data(code, is_counter):
    asked = "\tleal 3(%rbx,%rbx,2), %eax"
    lines = [each if ":" in each else f"\t{each}" for each in f"{code}; .cfi_endproc".split("; ")]
    lines[at := lines.index("\tHERE")] = asked
    assert (at in counter_lines(lines, [True] * len(lines))) is is_counter


def test_the_limit_on_pipelining_is_read_in_both_spellings():
    assert given_fold_limit('Xchess="main:backend.mist2.maxfoldk=128"') == 128
    assert given_fold_limit('--aie.Xchess=main:backend.mist2.xargs="-k200"') == 200
    assert given_fold_limit('--aie.Xchess=main:backend.mist2.xargs="+NOdra"') == 0
