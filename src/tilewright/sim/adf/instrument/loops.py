"""Wraps each loop of a preprocessed kernel in `twsim::Loop` and `twsim::Pass`, with its directives.

The host's compiler would unroll, rotate and merge loops in its own way, and knows no directive of the
vendor's. Lines keep their numbers, so that errors still point at the kernel's source.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.timing.trace import ALL_PASSES, LoopFlag

_FILE = re.compile(r'^# \d+ "(?P<name>.*)"(?P<flags>[ \d]*)$', re.MULTILINE)
_DEFINITION = re.compile(
    r"^#(?:define (?P<name>\w+)(?:\((?P<parameters>[^)]*)\))? ?(?P<text>.*)|undef .*)$", re.MULTILINE
)
_WORD = re.compile(r"\b[A-Za-z_]\w*")
_LITERAL = r"""R"(?P<end>\w*)\((?s:.*?)\)(?P=end)"|"(?:\\.|[^"\\\n])*"|(?<![\da-fA-F])'(?:\\.|[^'\\\n])+'"""
_PROTECTION = "[[chess::protect_access]]"
_LANDMARK = re.compile(rf"{_LITERAL}|^[ \t]*#.*$|\b(?:for|while|do)\b|{re.escape(_PROTECTION)}", re.MULTILINE)
_BRACKET = re.compile(rf"{_LITERAL}|^#.*$|[][(){{}};,]", re.MULTILINE)
_GAP = r'(?:\s|# \d+ ".*)*'
_OPENING = re.compile(_GAP + r"\(")
_ATTRIBUTE = re.compile(_GAP + r"(\[\[(?s:.*?)\]\])")
_NO_BODY = re.compile(_GAP + ";")
_UNROLL = re.compile(
    r"\s*#\s*pragma\s+(?:(?:GCC\s+)?unroll\b(?P<copies>.*)|(?P<never>nounroll)|clang\s+loop\b(?P<clauses>.*))"
)
_COUNTER = re.compile(r"\s*(?P<type>[\w:\s]*?)\b(?P<name>\w+)\s*=(?P<start>[^,]*)")
_FOLD_LIMIT = re.compile(r"""mist2\.(?:maxfoldk=["']?|xargs=["']?-k ?)(\d+)""")
_INTEGER = re.compile(r"\b(?:u?int\d*(?:_t)?|unsigned|long|short|size_t)\b")


@dataclass(frozen=True)
class VendorOptions:
    """What the vendor's compiler is told, as far as it changes the loops."""

    pipelines_unasked: bool = True
    """From `xlopt=1` on, it adds the directive for pipelining by itself."""
    pipelines_outer_loops: bool = True
    """Unless its scheduler is given `pnll=off`."""
    fold_limit: int = 0
    """The scheduler's `maxfoldk`, if it is given."""

    def on(self, device: Device) -> "VendorOptions":
        """For AIE-MLv2 it lowers `xlopt=1` to 0 (UG1076 2026.1, "Optimization Options")."""
        return self if device.arch == 20 else replace(self, pipelines_unasked=False)


def given_fold_limit(settings: str) -> int:
    """The largest that a Makefile or a configuration gives to any kernel, or else zero."""
    return max(map(int, _FOLD_LIMIT.findall(settings)), default=0)


@dataclass
class _Directives:
    copies: str = "0"
    least_passes: str = "0"
    pipelined: bool = False
    protected: bool = False

    def read(self, text: str) -> None:
        """From attributes, or from the clauses of clang's pragma."""
        self.pipelined |= "prepare_for_pipelining" in text
        for found in re.finditer(r"\b(\w*unroll\w*|min_loop_count|min_iteration_count|flatten_loop)\b", text):
            argument = ""
            if opening := _OPENING.match(text, found.end()):
                argument = text[opening.end() : _separators(text, opening.end())[-1]].strip()
            if found[1].startswith("min"):
                self.least_passes = argument or "0"
            else:
                whole = argument in ("", "*", "full", "enable")
                self.copies = str(ALL_PASSES) if whole else "1" if argument == "disable" else argument


def mark_loops(expanded: str, simulator: str, options: VendorOptions) -> str:
    """Loops in system headers, and in files under `simulator`, stay as they are."""
    macros = {found["name"]: found for found in _DEFINITION.finditer(expanded)}
    text = _DEFINITION.sub("", expanded)
    if "trace_pass_end" not in text:
        return text
    pieces, done = [], 0
    for start, stop in _own_code(text, simulator):
        for at, end, replacement in _edits(text, start, stop, macros, options):
            pieces += [text[done:at], replacement]
            done = end
    return "".join([*pieces, text[done:]])


def _own_code(text: str, simulator: str) -> Iterator[tuple[int, int]]:
    """What comes before the simulator's own declarations cannot use them."""
    files = list(_FILE.finditer(text, text.index("trace_pass_end")))
    for file, stop in zip(files, [*(each.start() for each in files[1:]), len(text)], strict=True):
        if "3" not in file["flags"] and not file["name"].startswith(simulator):
            yield file.end(), stop


def _edits(
    text: str, start: int, stop: int, macros: dict[str, re.Match[str]], options: VendorOptions
) -> list[tuple[int, int, str]]:
    edits = []
    directives = _Directives()
    head_end = protected_until = start
    for found in _LANDMARK.finditer(text, start, stop):
        if found.start() < head_end:
            continue
        if pragma := _UNROLL.match(found[0]):
            clauses = pragma["clauses"] or f"unroll({'disable' if pragma['never'] else pragma['copies']})"
            directives.read(_substituted(clauses, macros))
            edits.append((found.start(), found.end(), ""))
        elif re.match(r"\s*#\s*pragma\s+(GCC\s+(ivdep|novector)|omp\s+simd)", found[0]):
            edits.append((found.start(), found.end(), ""))
        elif found[0] == _PROTECTION:
            protected_until = max(protected_until, _separators(text, found.end())[-1])
            edits.append((found.start(), found.end(), ""))
        elif found[0] == "do":
            edits.append((found.end(), found.end(), " if (twsim::Repeat tw_repeat{}; false) {} else "))
            directives = _Directives()
        elif found[0] in ("for", "while") and (opening := _OPENING.match(text, found.end())):
            *semicolons, closing = _separators(text, opening.end())
            head_end = closing + 1
            if found[0] == "while" and _NO_BODY.match(text, head_end):
                continue
            while attribute := _ATTRIBUTE.match(text, head_end):
                directives.read(_one_line(attribute[1]))
                head_end = attribute.end()
            counted = "false" if found[0] == "while" else "true"
            if len(semicolons) == 2:
                first, second = semicolons
                counted = _is_counted(text[opening.end() : first], text[first + 1 : second])
            directives.protected = found.start() < protected_until
            edits.append((found.start(), found.start(), _loop_head(directives, found[0] == "for", options)))
            edits.append((head_end, head_end, f" if (twsim::Pass tw_pass{{{counted}}}; false) {{}} else "))
            directives = _Directives()
    return edits


def _loop_head(directives: _Directives, has_counter: bool, options: VendorOptions) -> str:
    flags = (
        LoopFlag.PIPELINED * (directives.pipelined or options.pipelines_unasked)
        | LoopFlag.OVERLAPS_INNER * options.pipelines_outer_loops
        | LoopFlag.HAS_COUNTER * has_counter
        | LoopFlag.PROTECTED * directives.protected
    )
    word = min(options.fold_limit, 0xFFFF) << 16 | int(flags)
    arguments = f"unsigned({directives.copies}), unsigned({directives.least_passes}), {word}u"
    return f"if (twsim::Loop tw_loop{{{arguments}}}; false) {{}} else "


def _is_counted(start: str, condition: str) -> str:
    """A C++ expression for whether a compiler can tell the number of passes."""
    counter = _COUNTER.match(_one_line(start))
    name = counter["name"] if counter else r"\w+"
    bound = re.fullmatch(rf"\s*{name}\s*(?:[<>]=?|!=)((?:(?!&&|\|\|)[^,])+)", _one_line(condition))
    if not counter or not bound:
        return "false"
    difference = f" - ({counter['start']})" if _INTEGER.search(counter["type"]) else ""
    return f"bool(__builtin_constant_p(({bound[1]}){difference}))"


def _separators(text: str, start: int, separator: str = ";") -> list[int]:
    """From just inside a bracket: where its own separators are, and last where it closes."""
    depth = 0
    found: list[int] = []
    for mark in _BRACKET.finditer(text, start):
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if depth < 0:
            return [*found, mark.start()]
        if depth == 0 and mark[0] == separator:
            found.append(mark.start())
    return [len(text) - 1]


def _substituted(text: str, macros: dict[str, re.Match[str]]) -> str:
    """As the preprocessor would, but for `#`, `##` and variable arguments."""
    pieces, done = [], 0
    for word in _WORD.finditer(text):
        if word.start() < done or not (macro := macros.get(word[0])):
            continue
        body, end = macro["text"], word.end()
        if macro["parameters"] is not None:
            if not (opening := _OPENING.match(text, end)):
                continue
            marks = [opening.end() - 1, *_separators(text, opening.end(), ",")]
            arguments = [_substituted(text[start + 1 : stop], macros) for start, stop in pairwise(marks)]
            body = _with_arguments(body, _WORD.findall(macro["parameters"]), arguments)
            end = marks[-1] + 1
        others = {name: each for name, each in macros.items() if name != word[0]}
        pieces += [text[done : word.start()], _substituted(body, others)]
        done = end
    return "".join([*pieces, text[done:]])


def _with_arguments(body: str, parameters: list[str], arguments: list[str]) -> str:
    given = dict(zip(parameters, arguments, strict=False))
    return _WORD.sub(lambda word: given.get(word[0], word[0]), body)


def _one_line(text: str) -> str:
    return _FILE.sub("", text).replace("\n", " ")
