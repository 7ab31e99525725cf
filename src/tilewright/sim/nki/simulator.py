"""A simulated device: where kernel calls run, and what they leave behind."""

import logging
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, Self

from tilewright.errors import Refusal
from tilewright.hardware.collector import collector_paused
from tilewright.hardware.neuron import Device, device
from tilewright.hardware.neuron.timing.profile import NeuronProfile
from tilewright.hardware.neuron.timing.tally import build_profile
from tilewright.hardware.neuron.timing.trace import Trace
from tilewright.sim.nki.arguments import outline
from tilewright.sim.nki.dtypes import Array
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.imports import nki_importable
from tilewright.sim.nki.kernel import Kernel
from tilewright.sim.nki.launch import Launch, Rank
from tilewright.sim.nki.ranks import Call, MultiRankExecutionError, calls_from_lists, check_alike
from tilewright.sim.nki.releases import NEWEST, release_named
from tilewright.sim.nki.turns import Turns

logger = logging.getLogger(__name__)

_calling: ContextVar[tuple["Simulator", Rank | None] | None] = ContextVar("calling", default=None)
_entered: list["Simulator"] = []
"""Threads that a script starts inherit no context, and use the innermost of these."""


class Simulator:
    """Runs NKI kernels as `target` would.

    `timing=False` keeps no trace once a kernel has ended. `arithmetic=False` checks and times kernels without
    computing: their outputs are zeros. `keep` names the HBM tensors to leave in `tensors`; True keeps all
    that have a name. `release` is the release of NKI whose names and rules apply; without one it is the
    newest, but what only 0.6 allowed runs with a warning. `fold=True` times repeated calls, and ranks that
    are alike, once. As a context manager it also makes `import nki` find this implementation.
    """

    def __init__(
        self,
        target: str | Device = "trn2",
        *,
        timing: bool = True,
        arithmetic: bool = True,
        keep: Collection[str] | bool = (),
        release: str | None = None,
        fold: bool = False,
    ) -> None:
        if fold and arithmetic:
            raise Refusal("folding leaves work out, so it cannot compute", "Also pass arithmetic=False.")
        self.fold = fold
        self.device = device(target) if isinstance(target, str) else target
        self.release = NEWEST if release is None else release_named(release)
        self._named_release = release
        self.timing = timing
        self.arithmetic = arithmetic
        self.rank_tensors: list[dict[str, Array]] = [{}]
        self.warnings: list[str] = []
        self.executions: list[list[Trace]] = []
        """For each launch so far, the traces of all the cores that took part."""
        self._keep = keep if isinstance(keep, bool) else frozenset([keep] if isinstance(keep, str) else keep)
        self._exits: list[ExitStack] = []

    @property
    def tensors(self) -> dict[str, Array]:
        return self.rank_tensors[0]

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(nki_importable(self.release))
            stack.callback(_calling.reset, _calling.set((self, None)))
            _entered.append(self)
            stack.callback(_entered.remove, self)
            self._exits.append(stack.pop_all())
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.pop().close()

    def call(self, function: Callable[..., Any], /, *args: Any, lnc: int | None = None, **kwargs: Any) -> Any:
        """Call a kernel, or a function that calls kernels. `lnc` serves those that choose none."""
        return self.call_ranks(partial(function, **kwargs), [args], lnc=lnc)[0]

    def call_ranks(
        self, function: Callable[..., Any], arguments: Sequence[Sequence[Any]], *, lnc: int | None = None
    ) -> list[Any]:
        """Make the same call on as many logical cores as there are tuples of arguments."""
        turns = Turns()
        ranks = [Rank(index, len(arguments), turns, lnc) for index in range(len(arguments))]
        if self.fold and all(outline(own) == outline(arguments[0]) for own in arguments[1:]):
            ranks = [replace(ranks[0], stands_for_all=True)]
        self.rank_tensors += [{} for _ in ranks[len(self.rank_tensors) :]]

        def run(rank: Rank) -> Any:
            token = _calling.set((self, rank))
            try:
                return function(*arguments[rank.index])
            finally:
                _calling.reset(token)

        results = turns.run_all([partial(run, rank) for rank in ranks])
        for number in range(max(len(rank.launches) for rank in ranks) if self.timing else 0):
            launches = [rank.launches[number] for rank in ranks if number < len(rank.launches)]
            self.executions.append([trace for traces in launches for trace in traces])
        return results * (len(arguments) // len(ranks))

    def profile(
        self, model_flops: float | None = None, layers: Mapping[int, str] | None = None
    ) -> NeuronProfile:
        """The time of every launch so far, one after another.

        `model_flops` replaces the count of matmul work. `layers` names lines of the outermost kernel
        function; the timeline's spans carry the name of the line that they stem from.
        """
        if not self.executions:
            fix = "Call a kernel first." if self.timing else "Make the Simulator with timing=True."
            raise Refusal("there is no kernel run to profile", fix)
        try:
            return build_profile(
                self.executions, self.device, tuple(self.warnings), model_flops, layers or {}
            )
        except Refusal as error:
            raise KernelError(error.problems) from None

    def _launch(self, rank: Rank, kernel: Kernel, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        from_environment = self.device.max_lnc > 1 and os.environ.get("NEURON_LOGICAL_NC_CONFIG") == "2"
        lnc = kernel.lnc or rank.default_lnc or (2 if from_environment else 1)
        if lnc not in range(1, self.device.max_lnc + 1):
            raise Refusal(
                f"{self.device.name} cannot run at LNC {lnc}", "Use LNC 1, or LNC 2 on trn2 or trn3."
            )
        launch = Launch(
            kernel, self.device, self._named_release, rank, lnc, self.arithmetic, self._keeps, self.fold
        )
        with collector_paused():
            outputs = launch.run(args, kwargs)
        rank.launches.append([core.trace for core in launch.cores] if self.timing else [])
        self.rank_tensors[rank.index].update({name: tensor.array() for name, tensor in launch.kept.items()})
        for warning in map(str, launch.warnings.values()):
            if warning not in self.warnings:
                self.warnings.append(warning)
                logger.warning("%s", warning)
        # The cores and the launch refer to each other; without this their memory would wait for the
        # collector.
        launch.cores.clear()
        return outputs

    def _keeps(self, name: str) -> bool:
        return self._keep if isinstance(self._keep, bool) else name in self._keep


def launch(kernel: Kernel, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Run a kernel on the simulator that is in force."""
    if calls := calls_from_lists(args, kwargs):
        return launch_ranks(kernel, calls)
    simulator, rank = _in_force()
    if rank is None:
        return simulator.call(partial(kernel, **kwargs), *args)
    return simulator._launch(rank, kernel, args, kwargs)


def launch_ranks(kernel: Kernel, calls: Sequence[Call]) -> list[Any]:
    """Run a kernel on one rank for each call."""
    simulator, caller = _in_force()
    check_alike([kernel.bind(*call) for call in calls])

    def run(rank: int) -> Any:
        try:
            return kernel(*calls[rank].args, **calls[rank].kwargs)
        except KernelError as error:
            raise MultiRankExecutionError({rank: error}) from error

    lnc = caller.default_lnc if caller else None
    return simulator.call_ranks(run, [[rank] for rank in range(len(calls))], lnc=lnc)


def _in_force() -> tuple[Simulator, Rank | None]:
    if found := _calling.get():
        return found
    if _entered:
        return _entered[-1], None
    return Simulator(os.environ.get("NEURON_PLATFORM_TARGET_OVERRIDE", "trn2"), timing=False), None
