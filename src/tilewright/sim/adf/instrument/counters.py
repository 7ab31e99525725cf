"""Finds the x86-64 instructions that work on nothing but constants and the counters of loops.

In an unrolled loop such arithmetic is done at compile time, and elsewhere it steps a pointer. The host keeps
its loops, so it follows from the flow of values: whatever came from memory or from a caller is data.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

_OPERAND = re.compile(r"(?:[^,(]|\([^)]*\))+")
_REGISTER = re.compile(r"%(?:[re]?([abcd])[xlh]|[re]?([sd]i|bp)l?|(r\d+)[dwb]?)$")
_SLOT = re.compile(r"-?\d*\(%r[sb]p\)")
_FLAGS, _DATA = "flags", "data"
_CLOBBERED = ("a", "c", "d", "si", "di", "r8", "r9", "r10", "r11", _FLAGS)
_COPIES = ("mov", "vmov", "lea", "set", "tzcnt", "lzcnt", "popcnt")


@dataclass(frozen=True, slots=True)
class _Flow:
    """An instruction. Its places are registers, slots of the stack, and the flags."""

    reads: frozenset[str] = frozenset()
    writes: tuple[str, ...] = ()
    target: str = ""
    falls_through: bool = True


def counter_lines(lines: Sequence[str], own: Sequence[bool]) -> set[int]:
    """`own` tells the lines that stem from the kernel's source."""
    found: set[int] = set()
    start = 0
    for number, line in enumerate(lines):
        if line.startswith("\t.cfi_endproc"):
            if any(own[start:number]):
                found.update(_in_function(lines, own, range(start, number)))
            start = number
    return found


def _in_function(lines: Sequence[str], own: Sequence[bool], numbers: range) -> Iterator[int]:
    steps: list[tuple[int, _Flow | str]] = []
    for number in numbers:
        line = lines[number]
        if line.startswith((".L", "L")):
            steps.append((number, line.partition(":")[0]))
        elif line.startswith("\t") and not line.startswith(("\t.", "\t#")):
            steps.append((number, _flow(line)))
    exposed = _exposed("\n".join(lines[numbers.start : numbers.stop]))
    at_labels: dict[str, set[str]] = {}
    while True:
        before = {label: len(known) for label, known in at_labels.items()}
        found = list(_followed(steps, exposed, at_labels))
        if before == {label: len(known) for label, known in at_labels.items()}:
            return (number for number in found if own[number])


def _exposed(function: str) -> set[str]:
    """What looks like a slot, but may change unseen: its address is taken, or %rbp is no frame pointer."""
    exposed = set(re.findall(rf"\tlea\w\s+({_SLOT.pattern})", function))
    if not re.search(r"movq\s+%rsp, %rbp", function):
        exposed.update(re.findall(r"-?\d*\(%rbp\)", function))
    return exposed


def _followed(
    steps: list[tuple[int, _Flow | str]], exposed: set[str], at_labels: dict[str, set[str]]
) -> Iterator[int]:
    """One pass. `at_labels` keeps the places that hold no data on any jump to each label."""
    known: set[str] | None = set()
    for number, step in steps:
        if isinstance(step, str):
            if step in at_labels:
                known = set(at_labels[step]) if known is None else known & at_labels[step]
        elif known is not None:
            if step.reads <= known:
                known.update(place for place in step.writes if place not in exposed)
                yield number
            else:
                known.difference_update(step.writes)
            if step.target:
                at_labels.setdefault(step.target, set(known)).intersection_update(known)
            if not step.falls_through:
                known = None


@lru_cache(maxsize=1 << 14)
def _flow(line: str) -> _Flow:
    name, _, rest = line.partition("#")[0].strip().replace("\t", " ").partition(" ")
    operands = [each.strip() for each in _OPERAND.findall(rest)]
    if name.startswith(("j", "ret")):
        is_conditional = not name.startswith(("jmp", "ret"))
        return _Flow(frozenset([_FLAGS]), target=rest.strip(), falls_through=is_conditional)
    if name.startswith(("call", "rep")):
        return _Flow(frozenset([_DATA]), _CLOBBERED)
    if name in ("cltd", "cqto"):
        return _Flow(frozenset("a"), ("d",))
    if not operands or name.startswith("push"):
        return _Flow()
    places = [_place(each) for each in operands]
    *sources, result = places
    writes: tuple[str, ...] = () if result == _DATA else (result,)
    if name.startswith(("xchg", "pop")) and not name.startswith("popcnt"):
        return _Flow(frozenset([_DATA]), tuple(places))
    if name.startswith(("div", "idiv", "mul", "imul")) and not sources:
        return _Flow(frozenset([result, "a", "d" if "div" in name else "a"]), ("a", "d", _FLAGS))
    if name.startswith("lea"):
        sources = [_place(each) for each in re.findall(r"%\w+", operands[0])]
    elif name.startswith("xor") and sources == [result]:
        sources = []
    elif len(sources) < 2 and not name.startswith(_COPIES):
        sources.append(result)
    if name.startswith(("cmov", "set", "adc", "sbb")):
        sources.append(_FLAGS)
    if name.startswith(("cmp", "test", "bt")):
        writes = ()
    if not name.startswith(("cmov", "mov", "vmov", "lea", "set")):
        writes += (_FLAGS,)
    return _Flow(frozenset(sources) - {""}, writes)


def _place(operand: str) -> str:
    """Empty for a constant."""
    if register := _REGISTER.match(operand):
        return register[register.lastindex or 0]
    return "" if operand.startswith("$") else operand if _SLOT.fullmatch(operand) else _DATA
