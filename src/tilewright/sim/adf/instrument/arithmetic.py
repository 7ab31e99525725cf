"""Counts a kernel's scalar arithmetic in the host's assembly code, and leaves the counts for the tracer.

C++ offers no hook for an operator on built-in types, and only after optimization is it known which of them
remain. Each count becomes an instruction without effect, just after the next call of the tracer. Both arms of
a branch count, as they do where the vendor's compiler computes both and selects.
"""

import re
from collections import Counter
from collections.abc import Iterator

from tilewright.hardware.aie.timing.trace import Arithmetic
from tilewright.sim.adf.instrument.counters import counter_lines

_MOST_IN_A_MARK = 0xFFF
_FILE = re.compile(r'\s*\.file\s+(?P<number>\d+)\s+(?:"(?P<folder>[^"]*)"\s+)?"(?P<name>[^"]*)"')
_HOOK = re.compile(
    r"\s*(?:callq?|bl)\s+\S*(?:5twsim\d+trace_|__tsan_(?:func_exit|(?:unaligned_)?(?:read|write)\d))"
)
_JUMP = re.compile(r"\s*(?:j\w+|b|b\.?\w\w|[ct]bn?z)\s.*?(?P<to>\.?L\w+)\s*(?:(?:#|//|;).*)?$")
_FUNCTIONS = "(?:exp2?|expm1|log(?:2|10|1p)?|pow|sqrt|a?(?:sin|cos|tan)h?|atan2|erfc?|fmod)f?"

# x86-64 first, then AArch64. Sums of 64 bits are the host's addresses, and do not count.
_KINDS = {
    Arithmetic.INTEGER: r"(?!xorl\s+(?P<same>%\w+), (?P=same))"
    r"(?:add|sub|and|or|xor|shl|sal|shr|sar|neg|not|inc|dec|lea|ro[lr]|andn)"
    r"x?[lwb]\s|cmov\w+\s.*%(?:e\w+|r\d+d)|set\w+\s"
    r"|(?:adds?|subs?|ands?|orr|eor|bic|ls[lr]|asr|neg|mvn|cs\w+|[su]bf\w+)\s+w",
    Arithmetic.BRANCH: r"j(?!mp)\w+\s",
    Arithmetic.MULTIPLY: r"i?mul[lw]\s|(?:mul|madd|msub)\s+w|[su]mull\s+x",
    Arithmetic.WIDE_MULTIPLY: r"imulq\s|(?:mul|madd|msub)\s+x",
    Arithmetic.DIVIDE: r"i?div[lqwb]\s|[su]div\s",
    Arithmetic.FLOAT_ADD: r"v?(?:add|sub)s[sd]\s|f(?:add|sub)\s+[sd]",
    Arithmetic.FLOAT_MULTIPLY: r"v?muls[sd]\s|fn?mul\s+[sd]",
    Arithmetic.FLOAT_DIVIDE: r"v?divs[sd]\s|fdiv\s+[sd]",
    Arithmetic.FLOAT_COMPARE: r"v?(?:u?comi|min|max|cmp\w*)s[sd]\s|fcmpe?\s+[sd]",
    Arithmetic.FLOAT_CONVERT: r"v?rounds[sd]\s|v?cvtt?s[isd]2s[isd]|(?:fcvt\w*|[su]cvtf|frint\w)\s+[sdwx]",
    Arithmetic.FLOAT_FUNCTION: rf"v?sqrts[sd]\s|fsqrt\s+[sd]|(?:callq?|bl)\s+_?(?!sqrt){_FUNCTIONS}\b",
}
_OPERATION = re.compile(
    r"\s*(?:" + "|".join(f"(?P<{kind.name}>{each})" for kind, each in _KINDS.items()) + ")"
)
_RECIPROCAL = r"\$-?\d{9,10}\b"
_WRITE = re.compile(rf"\t(?P<constant>mov[lq]\s+{_RECIPROCAL})?.*, %(?P<register>\w+)\s*(?:#.*)?$")


def mark_arithmetic(assembly: str, simulator: str) -> str:
    """What stems from a file under `simulator` is the host's work, and does not count."""
    lines = assembly.split("\n")
    is_arm = not re.search(r"%r[sb]p", assembly)
    own = list(_are_own(lines, simulator))
    on_counters = set() if is_arm else counter_lines(lines, own)
    labels: set[str] = set()
    marks: dict[int, Counter[Arithmetic]] = {}
    waiting: Counter[Arithmetic] = Counter()
    hook = None
    quotients = set(_divisions_by_constants(lines))
    for number, line in enumerate(lines):
        if line.startswith("\t."):
            if line.startswith("\t.cfi_startproc"):
                waiting, hook = Counter(), None
        elif not line.startswith("\t"):
            labels.add(line.partition(":")[0])
        elif _HOOK.match(line):
            hook = number
            marks[hook], waiting = waiting, Counter()
        else:
            if own[number] and (operation := _OPERATION.match(line)):
                kind = Arithmetic.MULTIPLY if number in quotients else Arithmetic[str(operation.lastgroup)]
                is_known = number in on_counters and "FLOAT" not in kind.name
                if kind is not Arithmetic.BRANCH:
                    waiting[Arithmetic.COUNTER if is_known else kind] += 1
                elif hook and not is_known:
                    # The next call lies in only one of its arms.
                    marks[hook][kind] += 1
            if waiting and hook and (jump := _JUMP.match(line)) and jump["to"] in labels:
                # The code that follows a jump back is not where this leads.
                marks[hook], waiting = marks[hook] + waiting, Counter()
    for number, counts in marks.items():
        for kind, count in counts.items():
            mark = kind << 12 | min(count, _MOST_IN_A_MARK)
            lines[number] += f"\n\tmovz xzr, #{mark}" if is_arm else f"\n\tnopl {0x7E1E << 16 | mark}(%rax)"
    return "\n".join(lines)


def _are_own(lines: list[str], simulator: str) -> Iterator[bool]:
    """For each line, whether it stems from the kernel's source."""
    own_files: set[str] = set()
    is_own = False
    for line in lines:
        if line.startswith("\t.loc"):
            is_own = line.split(maxsplit=2)[1] in own_files
        elif line.startswith("\t.file") and (file := _FILE.match(line)):
            path = file["name"] if file["name"].startswith("/") else f"{file['folder']}/{file['name']}"
            own_files |= set() if path.startswith(simulator) else {file["number"]}
        yield is_own


def _divisions_by_constants(lines: list[str]) -> Iterator[int]:
    """The lines on which x86-64 divides 32 bits by a constant, as a 64-bit multiply by its reciprocal."""
    if not any(line.startswith("\timulq") for line in lines):
        return
    holds_reciprocal: dict[str, bool] = {}
    for number, line in enumerate(lines):
        if line.startswith("\timulq"):
            registers = map(_whole_register, re.findall(r"%(\w+)", line))
            if re.search(_RECIPROCAL, line) or any(map(holds_reciprocal.get, registers)):
                yield number
        if write := _WRITE.match(line):
            holds_reciprocal[_whole_register(write["register"])] = bool(write["constant"])


def _whole_register(name: str) -> str:
    return re.sub(r"^e|(?<=\d)d$", lambda part: "r" if part[0] == "e" else "", name)
