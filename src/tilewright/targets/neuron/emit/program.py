"""Prints the program: kernels.py has a function for each distinct layer, and model.py calls them."""

import keyword
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from importlib import resources

from tilewright.targets.neuron.allocation.calls import KernelCall
from tilewright.targets.neuron.allocation.residency import Part, Residency, Staged
from tilewright.targets.neuron.schedule.views import Buffer, Role
from tilewright.targets.neuron.writer.access import Box
from tilewright.targets.neuron.writer.code import INDENT, call_lines
from tilewright.targets.neuron.writer.integers import variable
from tilewright.targets.neuron.writer.tiles import type_text

_RESERVED = (
    "nki",
    "nl",
    "nisa",
    "kernels",
    "core",
    "trace",
    "forward",
    "on_chip",
    "fetch",
    "flush",
    "core_barrier",
)
_BARRIER_IMPORT = (
    "try:",
    "    from nki.lnc import core_barrier",
    "except ImportError:  # Before NKI 0.8",
    "    from nki.isa import core_barrier",
    "",
)
_PLACEHOLDER = "nl.ndarray((1, 1), dtype=nl.uint8, buffer=nl.shared_hbm)"
"""A kernel must return a tensor, even if no output has any elements."""
_LONGEST_NAME = 32
_LONGEST_COMMENT = 90


@dataclass(frozen=True)
class Emitted:
    sources: dict[str, str]
    weights: dict[str, Buffer]
    """In the order of the kernel's arguments."""
    tensors: dict[Buffer, str]
    """The buffers that a traced call leaves in HBM, and their names there."""
    layers: list[tuple[int, KernelCall]]
    """The line of model.py at which each call's code begins."""


def emit(
    calls: Sequence[KernelCall],
    residency: Residency,
    inputs: Iterable[Buffer],
    outputs: Iterable[Buffer],
    cores: int,
) -> Emitted:
    functions, kernels = _kernels(calls)
    model = _Model(calls, functions, residency, list(inputs), list(outputs), cores)
    sources = {"model.py": model.text, "kernels.py": kernels}
    sources |= {name: packaged(name) for name in ("staging.py", "host.py")}
    return Emitted(sources, model.weights, model.tensors, model.layers)


def packaged(name: str) -> str:
    return (resources.files(__package__) / "package" / f"{name}.txt").read_text(encoding="utf-8")


def as_comment(text: str) -> str:
    """Any text, as one line of printable ASCII."""
    shown = "".join(c if " " <= c <= "~" else ascii(c)[1:-1] for c in text)
    return shown if len(shown) <= _LONGEST_COMMENT else "..." + shown[-_LONGEST_COMMENT:]


class _Names:
    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._taken = {*reserved, *keyword.kwlist}
        self._counts: Counter[str] = Counter()

    def take(self, wanted: str) -> str:
        words = re.findall(r"[a-z0-9]+", wanted.lower())
        while len(words) > 1 and len("_".join(words)) > _LONGEST_NAME:
            words.pop(0)
        name = stem = "_".join(words if words and words[0][0].isalpha() else ["t", *words])[:_LONGEST_NAME]
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem] + 1}"
        self._taken.add(name)
        return name


def _kernels(calls: Sequence[KernelCall]) -> tuple[dict[tuple[str, ...], str], str]:
    names = _Names()
    functions: dict[tuple[str, ...], str] = {}
    lines = ['"""The layers. Each takes matrices in HBM, or folded in SBUF as staging.py describes."""', ""]
    lines += ["import nki.collectives as ncc"] * any(call.step.is_collective for call in calls)
    lines += ["import nki.isa as nisa", "import nki.language as nl"]
    for call in calls:
        if call.text not in functions:
            functions[call.text] = name = names.take(call.kind)
            lines += ["", "", *call_lines(f"def {name}", [*call.parameters.values(), *call.starts], 0, ":")]
            lines += [INDENT + line for line in (f'"""{call.description}."""', *call.body)]
    return functions, "\n".join(lines) + "\n"


class _Model:
    def __init__(
        self,
        calls: Sequence[KernelCall],
        functions: Mapping[tuple[str, ...], str],
        residency: Residency,
        inputs: list[Buffer],
        outputs: list[Buffer],
        cores: int,
    ) -> None:
        self.tensors: dict[Buffer, str] = {}
        self.layers: list[tuple[int, KernelCall]] = []
        self._calls, self._residency, self._cores = calls, residency, cores
        self._outputs = outputs
        self._names = _Names(_RESERVED)
        self._guarded = "", 0
        self._copies: dict[tuple[int, Buffer], str] = {}
        constants = dict.fromkeys(b for call in calls for b in call.parameters if b.role is Role.CONSTANT)
        self._buffers = {buffer: self._names.take(buffer.label) for buffer in (*inputs, *outputs)}
        self._buffers |= {buffer: self._names.take(f"{buffer.label} w") for buffer in constants}
        self.weights = {self._buffers[buffer]: buffer for buffer in constants}
        self._last_write = {
            buffer: place for place, call in enumerate(calls) for buffer, uses in call.uses.items()
            if any(use.writes for use in uses)
        }  # fmt: skip

        arguments = [self._buffers[buffer] for buffer in (*inputs, *constants)]
        self._lines = [
            '"""The whole model as one kernel. host.py turns its ports into the matrices that this takes."""',
            *("", "import nki", "import nki.language as nl", ""),
            *(_BARRIER_IMPORT if residency.barriers else ()),
            *("from . import kernels", "from .staging import fetch, flush, on_chip", "", "", "@nki.jit"),
            *call_lines("def forward", [*arguments, "trace=False"], 0, ":"),
        ]
        self._add(
            f'"""Launch it as forward[{cores}]. With `trace`, values that stay in SBUF are also stored."""'
        )
        if cores > 1:
            self._add("core = nl.program_id(0)")
        for buffer in outputs:
            self._allocate(buffer)
        for place, call in enumerate(calls):
            self._call(place, call, functions[call.text])
        self._lines.append("")
        results = [self._buffers[buffer] for buffer in outputs] or [_PLACEHOLDER]
        self._add(*(call_lines("return ", results, 1) if len(results) > 1 else [f"return {results[0]}"]))
        self.text = "\n".join(self._lines) + "\n"

    def _add(self, *lines: str) -> None:
        self._lines += [INDENT + line for line in lines]

    def _on(self, cores: Sequence[int], lines: Sequence[str]) -> None:
        """Lines for these cores. They go on in the previous block if that is for the same one."""
        guard = f"if core == {cores[0]}:"
        if len(cores) == self._cores or not lines:
            self._add(*lines)
            return
        if self._guarded != (guard, len(self._lines)):
            self._add(guard)
        self._add(*(INDENT + line for line in lines))
        self._guarded = guard, len(self._lines)

    def _in_hbm(self, name: str, buffer: Buffer) -> list[str]:
        self.tensors[buffer] = name
        shape, dtype = f"({buffer.rows}, {buffer.columns})", type_text(buffer.dtype)
        # A single core has nothing to share, and its collectives take only private HBM.
        memory = "shared_hbm" if self._cores > 1 or buffer in self._outputs else "private_hbm"
        return call_lines(
            f"{name} = nl.ndarray", [shape, f"dtype={dtype}", f"buffer=nl.{memory}", f'name="{name}"'], 2
        )

    def _in_sbuf(self, name: str, buffer: Buffer, height: int) -> str:
        return f"{name} = on_chip({buffer.rows}, {buffer.columns}, {height}, {type_text(buffer.dtype)})"

    def _allocate(self, buffer: Buffer) -> None:
        name, height = self._buffers[buffer], self._residency.kept.get(buffer)
        self._add(*([self._in_sbuf(name, buffer, height)] if height else self._in_hbm(name, buffer)))

    def _call(self, place: int, call: KernelCall, function: str) -> None:
        self._lines.append("")
        self.layers.append((len(self._lines) + 1, call))
        self._add(f"# Layer {as_comment(call.step.layer)}".rstrip())
        for buffer in call.parameters:
            if buffer not in self._buffers:
                self._buffers[buffer] = self._names.take(buffer.label or call.kind)
                self._allocate(buffer)
        staged = self._residency.staged
        self._on(call.cores, self._fetches(place, [item for item in staged[place] if not item.early]))
        if ahead := [item for item in staged[place + 1] if item.early]:
            self._on(self._calls[place + 1].cores, self._fetches(place + 1, ahead))
        arguments = [self._copies.get((place, buffer), self._buffers[buffer]) for buffer in call.parameters]
        lines = call_lines(f"kernels.{function}", [*arguments, *map(str, call.starts.values())], 2)
        for item in staged[place]:
            lines += _transfer(
                "flush",
                self._copies[place, item.buffer],
                self._buffers[item.buffer],
                item.buffer,
                item.flushed,
            )
        self._on(call.cores, lines)
        for buffer in self._residency.barriers.get(place, ()):
            self._add(f"core_barrier({self._buffers[buffer]}, (0, 1))")
        for buffer in call.parameters:
            if buffer in self._residency.kept and self._last_write.get(buffer) == place:
                self._trace(buffer, call)

    def _fetches(self, place: int, items: Iterable[Staged]) -> list[str]:
        lines = []
        for item in items:
            source = self._buffers[item.buffer]
            self._copies[place, item.buffer] = copy = self._names.take(f"{source} sbuf")
            lines += [
                self._in_sbuf(copy, item.buffer, item.height),
                *_transfer("fetch", copy, source, item.buffer, item.fetched),
            ]
        return lines

    def _trace(self, buffer: Buffer, call: KernelCall) -> None:
        if call.fills(buffer):
            boxes = {core: call.boxes(buffer, core, writes=True)[0] for core in call.cores}
            copy = self._names.take(f"{self._buffers[buffer]} seen")
            lines = _transfer("flush", self._buffers[buffer], copy, buffer, [boxes])
            if len(call.cores) < self._cores:
                lines = [f"if core == {call.cores[0]}:", *(INDENT + line for line in lines)]
            self._add("if trace:", *(INDENT + line for line in (*self._in_hbm(copy, buffer), *lines)))


@lru_cache(maxsize=1024)
def _bounds(first: Box, second: Box, rows: int, columns: int) -> tuple[str, ...]:
    """The arguments that give each of the two cores its box of a matrix."""
    arguments = []
    for name, one, two, extent in zip(Box._fields, first, second, (rows, columns), strict=True):
        if not one == two == range(extent):
            start, stop = (
                a + variable("core") * (b - a) for a, b in ((one.start, two.start), (one.stop, two.stop))
            )
            arguments.append(f"{name}=({start}, {stop})")
    return tuple(arguments)


def _transfer(function: str, tiles: str, matrix: str, buffer: Buffer, parts: Iterable[Part]) -> list[str]:
    lines = []
    for part in parts:
        bounds = _bounds(part[min(part)], part[max(part)], buffer.rows, buffer.columns)
        lines += call_lines(function, [tiles, matrix, *bounds], 3)
    return lines
