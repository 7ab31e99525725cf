"""Timing a repeated body once: calls that do what the last ones did are counted, and not run."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType
from typing import Any

from tilewright.hardware.neuron.timing.trace import Region, Repeat, Trace, Unit
from tilewright.sim.nki.arguments import mapped
from tilewright.sim.nki.core import Core
from tilewright.sim.nki.registers import Register
from tilewright.sim.nki.tensor import NkiTensor

_LEAST_TURNS = 3
"""The turn that stands for the skipped ones needs a turn on either side, with which it overlaps."""
_LEAST_INSTRUCTIONS = 2000
"""Short turns take longer to settle, and cost little to run."""


class Folding:
    """The cores of a launch share it, so that they run as many turns as each other."""

    def __init__(self) -> None:
        self._turns: dict[Callable[..., Any], int] = {}

    def turns_to_run(self, body: Callable[..., Any], instructions: int) -> int:
        return self._turns.setdefault(body, max(_LEAST_TURNS, _LEAST_INSTRUCTIONS // max(1, instructions)))

    def applied(self, kernel: Callable[..., Any], core: Core) -> Callable[..., Any]:
        """`kernel`, with its calls to the other functions of its module open to folding."""
        folder, names = _Folder(self, core), dict(kernel.__globals__)
        for name in kernel.__code__.co_names:
            if isinstance(body := names.get(name), FunctionType) and body.__globals__ is kernel.__globals__:
                names[name] = partial(folder.run_body, body)
        copy = FunctionType(kernel.__code__, names, kernel.__name__, kernel.__defaults__, kernel.__closure__)
        copy.__kwdefaults__ = kernel.__kwdefaults__
        return copy


@dataclass
class _Run:
    """Calls alike, with no instruction between them."""

    key: Hashable
    starts: list[int] = field(default_factory=list)
    stop: int = 0
    skipped: int = 0
    result: Any = None
    added: Sequence[int] = ()
    """What one turn adds to the trace's totals."""
    written: dict[int, Region] = field(default_factory=dict)
    """The tensors that the latest turn wrote, by their place among the arguments."""


class _Folder:
    def __init__(self, folding: Folding, core: Core) -> None:
        self._folding = folding
        self._core = core
        self._run = _Run(None)

    def run_body(self, body: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        core, trace = self._core, self._core.trace
        leaves: list[Any] = []
        mapped((args, kwargs), leaves.append)
        key, start = (body, *kwargs, *map(_likeness, leaves)), len(trace.instructions)
        if self._run.key != key or self._run.stop != start:
            self._run = _Run(key)
        run = self._run
        tensors = {place: leaf for place, leaf in enumerate(leaves) if type(leaf) is NkiTensor and leaf.size}
        if run.starts and len(run.starts) >= self._folding.turns_to_run(body, start - run.starts[-1]):
            self._skip(run, tensors)
            return run.result
        before, outermost = _totals(trace), core.outermost
        core.outermost = None  # Lines are then told apart by where they are in the body.
        run.result = body(*args, **kwargs)
        core.outermost = outermost
        run.stop = len(trace.instructions)
        run.starts += [start] * (run.stop > start)
        run.added = [now - then for now, then in zip(_totals(trace), before, strict=True)]
        written = {region.buffer for item in trace.instructions[start:] for region in item.writes}
        run.written = {place: t.region() for place, t in tensors.items() if t.storage.space in written}
        return run.result

    def _skip(self, run: _Run, tensors: dict[int, NkiTensor]) -> None:
        trace = self._core.trace
        if run.skipped:
            trace.repeats.pop()
        run.skipped += 1
        trace.repeats.append(Repeat(run.starts[-3], run.starts[-2], run.starts[-1], run.skipped))
        totals = [now + added for now, added in zip(_totals(trace), run.added, strict=True)]
        # A marker keeps the turn's tiles alive, and makes what follows wait for all that it would write.
        earlier = [region for region in run.written.values() if region.buffer.memory == "hbm"]
        tiles = [tensor for tensor in tensors.values() if tensor.storage.on_chip]
        run.written = {place: tensors[place].region() for place in run.written}
        self._core.issue("turn", Unit.NONE, 0, list(run.written.values()), [*earlier, *tiles])
        _set_totals(trace, totals)
        run.stop = len(trace.instructions)


def _likeness(argument: Any) -> Hashable:
    """What of an argument can change the time."""
    if isinstance(argument, NkiTensor):
        storage = argument.storage
        values = storage.bytes.known and (storage, argument.offset)
        return (
            argument.shape,
            argument.strides,
            argument.dtype,
            storage.region,
            not argument.indirection,
            values,
        )
    if isinstance(argument, Register):
        return Register, argument.value
    return argument if isinstance(argument, Hashable) else object()


def _totals(trace: Trace) -> list[int]:
    sizes = (*trace.read_bytes.values(), *trace.written_bytes.values())
    return [trace.matmul_flops, trace.transpose_flops, *sizes]


def _set_totals(trace: Trace, totals: Sequence[int]) -> None:
    trace.matmul_flops, trace.transpose_flops, *sizes = totals
    for by_memory in (trace.read_bytes, trace.written_bytes):
        for memory in by_memory:
            by_memory[memory] = sizes.pop(0)
