"""Errors in a kernel, and finding the line of the kernel that caused them."""

import os
import sys
import traceback
from dataclasses import replace
from typing import NoReturn

from tilewright.errors import Refusal

OUR_FOLDER = os.path.dirname(__file__) + os.sep
SOURCE_LINES = "__tilewright_lines__"
"""The global in which a module loaded from text keeps that text."""

_HOST_PACKAGES = frozenset(("numpy", "torch", "jax", "ml_dtypes", "scipy", *sys.stdlib_module_names))
_ARGUMENT_ERRORS = (TypeError, ValueError, AttributeError, IndexError, OverflowError)


class KernelError(Refusal):
    """A kernel breaks a rule of NKI or of the hardware."""


class MissingName(KernelError, AttributeError):
    """A name that `nki` does not have. As an AttributeError, it leaves `hasattr` working."""


def refuse_unmodelled(what: str, fix: str) -> NoReturn:
    raise KernelError(f"{what} needs NeuronCore-v4, and is not simulated even there", fix)


def is_host_module(name: object) -> bool:
    """Whether a module is a library of the host's, which holds no kernel code."""
    return str(name).partition(".")[0] in _HOST_PACKAGES


def blame(error: BaseException) -> tuple[str, str]:
    """The innermost line of the user's that led to `error`, and any function of ours that it called."""
    where = called = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        code = frame.f_code
        if code.co_filename.startswith(OUR_FOLDER):
            called = called or (code.co_name if where else "")
        elif not is_host_module(frame.f_globals.get("__name__")):
            where, called = f"{code.co_filename}:{line}", ""
    return where, called


def located(error: Exception) -> Exception:
    """`error` as a KernelError that names the kernel's line, unless it is a bug of ours."""
    where, called = blame(error)
    if not where or (isinstance(error, Refusal) and all(problem.where for problem in error.problems)):
        return error
    prefix = f"{called}: " if called and not called.startswith(("_", "<")) else ""
    if isinstance(error, Refusal):
        return KernelError(replace(p, what=prefix + p.what, where=p.where or where) for p in error.problems)
    if called and isinstance(error, _ARGUMENT_ERRORS):
        return KernelError(f"{prefix}an argument is not of the kind expected ({error})", where=where)
    if called or isinstance(error, MemoryError):
        return error
    if isinstance(error, AssertionError):
        return KernelError(f"assertion failed: {error}" if str(error) else "assertion failed", where=where)
    return KernelError(f"{type(error).__name__}: {error}", _fix_for(str(error)), where)


def _fix_for(message: str) -> str:
    if "keyword argument 'mask'" in message:
        return "Masks belong to the legacy API: slice the partial tile instead."
    if "required positional argument" in message and not message.partition("(")[0].count("."):
        return "Check the call; an nki.isa instruction takes its destination, `dst`, first."
    return ""
