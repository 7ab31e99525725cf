"""Integers that a kernel computes on the device."""

import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from tilewright.hardware.neuron import costs
from tilewright.hardware.neuron.timing.trace import Unit
from tilewright.sim.nki import layout, operands
from tilewright.sim.nki.api.isa.constants import engine as Engine
from tilewright.sim.nki.core import current
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.operators import name_of
from tilewright.sim.nki.registers import Register
from tilewright.sim.nki.tensor import NkiTensor


def _quotient(a: int, b: int) -> int:
    if b == 0:
        raise KernelError("a scalar is divided by zero")
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_AT_EVERY_WIDTH = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
_COMPARISONS = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
}
_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    **_AT_EVERY_WIDTH,
    **_COMPARISONS,
    "divide": _quotient,
    "fmod": lambda a, b: a - b * _quotient(a, b),
    "maximum": max,
    "minimum": min,
}


def _method(op: str, reverse: bool = False) -> Callable[[Any, Any], Any]:
    return (lambda a, b: _apply(op, b, a)) if reverse else (lambda a, b: _apply(op, a, b))


class NkiScalar(Register):
    """An integer of a fixed width, which wraps. With an `engine`, only that engine's sequencer holds it."""

    def __init__(self, value: int | None, dtype: str = "int32", engine: Engine | None = None) -> None:
        limits = np.iinfo(dtype)
        super().__init__(None if value is None else (value - limits.min) % (1 << limits.bits) + limits.min)
        self.dtype = dtype
        self.engine = engine

    def __repr__(self) -> str:
        return f"NkiScalar(dtype={self.dtype})"

    def __neg__(self) -> Any:
        return _apply("subtract", 0, self)

    def _refuse_value(self) -> NoReturn:
        raise KernelError(
            "a scalar has no value at compile time",
            "Branch on it with nl.if_else, loop with nl.fori_loop, and slice with nl.ds(start, size).",
        )

    def _refuse_division(self, _: object) -> NoReturn:
        raise KernelError("Python's division does not work on scalars", "Use nisa.scalar_alu.")

    __add__, __radd__ = _method("add"), _method("add", True)
    __sub__, __rsub__ = _method("subtract"), _method("subtract", True)
    __mul__, __rmul__ = _method("multiply"), _method("multiply", True)
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_method, _COMPARISONS)
    __hash__ = Register.__hash__
    __bool__ = __index__ = __int__ = __float__ = _refuse_value
    __floordiv__ = __rfloordiv__ = __truediv__ = __rtruediv__ = __mod__ = __rmod__ = _refuse_division


def scalar_load(src: NkiTensor, engine: Engine | None = None) -> NkiScalar:
    core = current()
    if core.launch.parses:
        raise KernelError("the old front end has no scalars", "Unset NKI_COMPILER_FRONTEND.")
    _check_cell(src, "src", engine)
    scalar = NkiScalar(int(src.array().item()) if core.knows(src) else None, src.dtype, engine)
    core.issue("scalar_load", Unit.SYNC, costs.DYNAMIC_OFFSET_CYCLES, (scalar,), (src,))
    return scalar


def scalar_store(dst: NkiTensor, value: NkiScalar, engine: Engine | None = None) -> None:
    core = current()
    _check_cell(dst, "dst", engine)
    if not isinstance(value, NkiScalar) or value.dtype != dst.dtype:
        raise KernelError(f"value is {value!r}", f"It must be an NkiScalar of dst's type, {dst.dtype}.")
    if value.engine not in (None, engine):
        raise KernelError(f"only {value.engine} holds this scalar", "Pass that as `engine`.")
    core.launch.ports.exclude(core, dst, "a scalar cannot be stored in")
    core.issue("scalar_store", Unit.SYNC, costs.DYNAMIC_OFFSET_CYCLES, (dst,), (value,))
    if core.computes:
        dst.put(value.as_array().astype(dst.kind.numpy))


def scalar_alu(data1: NkiScalar | int, data2: NkiScalar | int, op: Any, name: str | None = None) -> Any:
    """Division rounds towards zero. Two Python integers give a Python value, and no instruction."""
    if name_of(op) not in _OPERATIONS:
        raise KernelError(f"nl.{name_of(op)} does not work on scalars", f"Use {', '.join(_OPERATIONS)}.")
    return _apply(name_of(op), data1, data2, name)


def _apply(op: str, a: Any, b: Any, name: str | None = None) -> Any:
    scalars = [item for item in (a, b) if isinstance(item, NkiScalar)]
    numbers = [x.value if isinstance(x, NkiScalar) else layout.whole_number(x, "an operand") for x in (a, b)]
    known = [number for number in numbers if number is not None]
    value = _OPERATIONS[op](*known) if len(known) == 2 else None
    if not scalars:
        return value
    core, dtype, engines = current(), scalars[0].dtype, {scalar.engine for scalar in scalars} - {None}
    limits = np.iinfo(dtype)
    if scalars[-1].dtype != dtype or not all(limits.min <= number <= limits.max for number in known):
        raise KernelError(f"{a!r} and {b!r} are not both {dtype}", "Load both from tiles of one type.")
    if len(engines) > 1:
        raise KernelError("different engines hold the two scalars", "Load one of them without `engine`.")
    if op not in _AT_EVERY_WIDTH:
        core.needs_release("0.8", f"nl.{op} on a scalar")
        if dtype == "int64":
            raise KernelError(f"a 64-bit scalar has no {op}", "It can add, subtract and multiply.")
    result = NkiScalar(value, "int32" if op in _COMPARISONS else dtype, next(iter(engines), None))
    core.issue("scalar_alu", Unit.SYNC, costs.MIN_CYCLES, (result,), scalars, name)
    return result


def _check_cell(cell: NkiTensor, role: str, engine: object) -> None:
    if operands.tensor(cell, role).size != 1 or cell.storage.memory == "psum":
        raise KernelError(f"{role} is {cell!r}", "A scalar pairs with one element in SBUF or HBM.")
    operands.typed(cell, role, ("int32", "uint32", "int64"))
    if cell.dtype == "uint32" or engine is not None:
        current().needs_release("0.8", "an unsigned scalar, or one held by a single engine,")
    if engine is not None:
        operands.member(engine, Engine, "engine")
