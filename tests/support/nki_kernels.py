"""Running a few lines of NKI as a kernel."""

import textwrap

import pytest

from tilewright.sim.nki import KernelError, Simulator, load_sources

PRELUDE = """\
import nki
import nki.collectives as ncc
import nki.isa as nisa
import nki.language as nl
from nki.language import bfloat16, float32, int32, load, uint8, uint16, uint32
from helpers import hbm, out, private, psum, tile
"""
HELPERS = """\
import nki.language as nl
def tile(rows, columns, dtype=nl.float32):
    return nl.ndarray((rows, columns), dtype)
def psum(rows, columns, dtype=nl.float32):
    return nl.ndarray((rows, columns), dtype, nl.psum)
def hbm(rows, columns, dtype=nl.float32):
    return nl.ndarray((rows, columns), dtype, nl.shared_hbm)
def private(value):
    result = nl.ndarray(value.shape, value.dtype, nl.private_hbm)
    nl.store(result, value)
    return result
def out(value):
    result = nl.ndarray(value.shape, value.dtype, nl.shared_hbm)
    nl.store(result, nl.copy(value) if value.buffer == nl.psum else value)
    return result
"""
FIRST_LINE = PRELUDE.count("\n") + 3
"""The line of kernel.py at which the body begins, if there is nothing before it."""


def kernel(body, before="", release="0.8"):
    """A kernel with this body, whose arguments are x, y and z. `before` goes at module level."""
    body = textwrap.indent(textwrap.dedent(body).strip(), "    ")
    text = f"{PRELUDE}{textwrap.dedent(before)}@nki.jit\ndef main(x=None, y=None, z=None):\n{body}\n"
    return load_sources({"kernel.py": text, "helpers.py": HELPERS}, release=release).module("kernel").main


def run(body, *args, target="trn2", lnc=1, before="", release="0.8"):
    return Simulator(target, timing=False, release=release).call(
        kernel(body, before, release), *args, lnc=lnc
    )


def simulated(body, *args, target="trn2", lnc=1, **options):
    """The simulator, after the kernel has run on it."""
    simulator = Simulator(target, **options)
    simulator.call(kernel(body), *args, lnc=lnc)
    return simulator


def refusal(body, *args, **options):
    with pytest.raises(KernelError) as caught:
        run(body, *args, **options)
    return str(caught.value)
