"""Compiles kernels so that the tracer also sees their loops and their scalar arithmetic."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from tilewright.sim.adf.instrument.arithmetic import mark_arithmetic
from tilewright.sim.adf.instrument.loops import VendorOptions, given_fold_limit, mark_loops
from tilewright.sim.adf.toolchain import Compiler

__all__ = ["VendorOptions", "compile_traced", "given_fold_limit"]

_SIMULATOR = str(Path(__file__).parent.parent / "include")


def compile_traced(
    compiler: Compiler,
    flags: Sequence[str],
    source: str | Path,
    target: str | Path,
    folder: Path,
    options: VendorOptions,
) -> None:
    """As the compiler with `-c`, run in `folder`."""
    # With -dD the text keeps its macros, which g++ leaves unexpanded in the pragmas that it does not know.
    expanded = compiler.run([*flags, "-E", "-dD", source], folder).decode(errors="surrogateescape")
    with TemporaryDirectory() as scratch:
        unit, assembly = Path(scratch, "unit.ii"), Path(scratch, "unit.s")
        unit.write_text(mark_loops(expanded, _SIMULATOR, options), errors="surrogateescape")
        compiler.run([*flags, "-g1", "-S", unit, "-o", assembly], folder)
        marked = mark_arithmetic(assembly.read_text(errors="surrogateescape"), _SIMULATOR)
        assembly.write_text(marked, errors="surrogateescape")
        compiler.run([*compiler.native_flags, "-w", "-c", assembly, "-o", target], folder)
