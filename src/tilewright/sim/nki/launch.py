"""One call of a kernel on one logical core."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from tilewright.errors import Problem, Refusal, suggest
from tilewright.hardware.neuron import Device
from tilewright.hardware.neuron.timing.capacity import check_capacity
from tilewright.hardware.neuron.timing.trace import Trace
from tilewright.sim.nki import subset
from tilewright.sim.nki.arguments import Arguments, mapped
from tilewright.sim.nki.core import Core, running
from tilewright.sim.nki.dtypes import Array
from tilewright.sim.nki.errors import KernelError, located
from tilewright.sim.nki.folding import Folding
from tilewright.sim.nki.kernel import Kernel, Schedule
from tilewright.sim.nki.memory import Bytes, MemoryRegion
from tilewright.sim.nki.ports import Ports
from tilewright.sim.nki.races import Races
from tilewright.sim.nki.releases import NEWEST
from tilewright.sim.nki.tensor import NkiTensor
from tilewright.sim.nki.turns import Turns


@dataclass
class Rank:
    """One logical core among those that work together."""

    index: int = 0
    count: int = 1
    turns: Turns = field(default_factory=Turns)
    default_lnc: int | None = None
    stands_for_all: bool = False
    """The others would do the same at the same times, and are not run."""
    launches: list[list[Trace]] = field(default_factory=list)


class Launch:
    def __init__(
        self,
        kernel: Kernel,
        device: Device,
        release: str | None,
        rank: Rank,
        lnc: int,
        arithmetic: bool,
        keeps: Callable[[str], bool],
        folds: bool,
    ) -> None:
        self.kernel = kernel
        self.release = release or NEWEST
        self._is_release_named = release is not None
        self.parses = subset.is_in_force(self.release)
        self.device = device
        self.rank = rank
        self.lnc = lnc
        self.arithmetic = arithmetic
        self.races = Races()
        self.ports = Ports()
        self.cores = [Core(self, index) for index in range(lnc)]
        self.kept: dict[str, NkiTensor] = {}
        self.warnings: dict[tuple[str, str], Problem] = {}
        self._keeps = keeps
        self._folding = Folding() if folds else None
        self._unclaimed: dict[Hashable, Bytes] = {}
        self._arguments = Arguments()

    def warn(self, where: str, what: str, fix: str) -> None:
        self.warnings.setdefault((where, fix), Problem(what, fix, where))

    def outdated(self, problem: Problem) -> None:
        """Of what only NKI 0.6 allows. Tilewright 0.1.0 ran such kernels, so by default they still run."""
        if self._is_release_named:
            raise KernelError([problem])
        self.warn(problem.where, f"{problem.what}, so NKI 0.7 and later refuse this kernel", problem.fix)

    def hbm_bytes(self, key: Hashable | None, size: int) -> Bytes:
        """The memory of a new HBM tensor. Cores that ask with the same key get the same memory."""
        if size > self.device.hbm_bytes:
            raise KernelError(
                f"a tensor of {size:,} bytes exceeds the {self.device.hbm_bytes >> 30} GiB of HBM",
                "Split it over several ranks.",
            )
        if key is None or self.lnc == 1:
            return Bytes(size)
        if key in self._unclaimed:
            return self._unclaimed.pop(key)
        held = self._unclaimed[key] = Bytes(size)
        return held

    def offer(self, tensor: NkiTensor) -> None:
        if self.arithmetic and self._keeps(tensor.name):
            self.kept[tensor.name] = tensor

    def run(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        function, where = self.kernel.func, self.kernel.where
        self.kernel.bind(args, kwargs)
        try:
            programs = [partial(self._run_core, core, function, args, kwargs) for core in self.cores]
            results = self.rank.turns.run_all(programs)
            self.races.check()
            for core in self.cores:
                core.check_finished()
                _apply_schedule(core, self.kernel.schedule)
                for problem in check_capacity(core.trace, self.device):
                    self.warn(problem.where, problem.what, problem.fix)
            outputs = self._outputs(results, where)
        except Refusal as error:
            if isinstance(error, KernelError) and all(problem.where for problem in error.problems):
                raise
            raise KernelError(Problem(p.what, p.fix, p.where or where) for p in error.problems) from None
        self._arguments.write_back()
        return outputs

    def _run_core(
        self, core: Core, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        names = function.__code__.co_varnames[: function.__code__.co_argcount]
        given = [
            self._arguments.for_core(core, names[number] if number < len(names) else "", value)
            for number, value in enumerate(args)
        ]
        named = {name: self._arguments.for_core(core, name, value) for name, value in kwargs.items()}
        token = running.set(core)
        try:
            checks = subset.enforced(function, (*given, *named.values())) if self.parses else None
            with np.errstate(all="ignore"), checks or nullcontext():
                return (self._folding.applied(function, core) if self._folding else function)(*given, **named)
        except Exception as error:
            found = located(error)
            if found is error:
                raise
            raise found from error
        finally:
            running.reset(token)
            core.outermost = None

    def _outputs(self, results: list[Any], where: str) -> Any:
        tensors = [_tensors_in(result) for result in results]
        if not tensors[0]:
            raise KernelError(
                "the kernel returns no tensor", "Allocate its output in nl.shared_hbm and return it."
            )
        for tensor in tensors[0]:
            if tensor.buffer is not MemoryRegion.shared_hbm:
                raise KernelError(
                    f"the kernel returns a tensor in {tensor.buffer}",
                    "Allocate outputs with buffer=nl.shared_hbm, and fill them with nisa.dma_copy.",
                )
        if any(
            [t.storage.bytes for t in other] != [t.storage.bytes for t in tensors[0]] for other in tensors
        ):
            raise KernelError(
                "the two cores return different tensors", "Allocate outputs where both cores do so alike."
            )
        returned = {tensor.storage.buffer for own in tensors for tensor in own}
        self.ports.check(returned)
        for problem in self.ports.not_returned(returned):
            self.outdated(problem)
        return mapped(
            results[0], lambda item: self._output(item, where) if isinstance(item, NkiTensor) else item
        )

    def _output(self, tensor: NkiTensor, where: str) -> Any:
        tensor.region()  # Checks its bounds.
        if not self.arithmetic:
            return self._arguments.zeros(tensor.shape, tensor.kind, are_unread=self._folding is not None)
        array: Array = tensor.array()
        if tensor.storage.bytes.borrowed is not None or not array.flags.c_contiguous:
            array = array.copy()
        if tensor.kind.is_float and array.view(tensor.kind.bits).max() == np.iinfo(tensor.kind.bits).max:
            self.warn(
                where,
                f"the output of shape {tensor.shape} holds NaN from memory that was never written",
                "Write every element, and read only what was written.",
            )
        return self._arguments.for_caller(array)


def _tensors_in(result: Any) -> list[NkiTensor]:
    leaves: list[Any] = []
    mapped(result, leaves.append)
    return [leaf for leaf in leaves if isinstance(leaf, NkiTensor)]


def _apply_schedule(core: Core, schedule: Schedule) -> None:
    for later, earlier in schedule:
        names = [later, *([earlier] if isinstance(earlier, str) else earlier)]
        for name in names:
            if name not in core.named:
                raise KernelError(
                    f"the schedule names {name!r}, but no instruction does", suggest(name, core.named)
                )
        core.named[later].depends_on(*(core.named[name] for name in names[1:]))
