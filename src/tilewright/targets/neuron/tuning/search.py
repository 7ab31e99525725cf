"""`-O3`: tries ways to divide and tile the kernels, and keeps what the timing model finds fastest.

A loop is timed for two iterations, so that the search does not grow with a model's depth.
"""

from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from tilewright.errors import Problem
from tilewright.progress import step
from tilewright.sim.nki import KernelError, Simulator, load_sources
from tilewright.sim.nki.releases import NEWEST
from tilewright.targets.neuron.emit.program import Emitted, emit
from tilewright.targets.neuron.schedule.steps import Body, Schedule
from tilewright.targets.neuron.settings import Settings, Split
from tilewright.targets.neuron.tuning.design import Design, design

_BUDGET = 1_000_000
"""Simulated instructions. It is a count and not a time, so that the result is the same on every machine."""
PLANNING_COST = 300
"""Of one step, in simulated instructions."""
_LEAST_GAIN = 0.005
_LEAST_TURNS = 3
_LEAST_TIMED = 600
"""Instructions of a loop. Short turns take longer to settle, and cost little to run."""


def search(schedule: Schedule, settings: Settings) -> tuple[Settings, dict[int, int]]:
    """The best settings, and the tiling to take for each step, by its place."""
    with step("Searching with the timing model"):
        trials = _Trials(_to_time(schedule), settings)
        places = [place for place, item in enumerate(schedule.steps) if not item.is_collective]
        # Calls that share a kernel take the same tiling.
        texts = [
            call.text for call in design(trials.schedule, replace(settings, block=False, keep=False)).calls
        ]
        for split in Split if settings.cores > 1 else ():
            if split is not settings.split:
                trials.attempt(replace(settings, split=split), {})
        heaviest = sorted(zip(texts, trials.best.calls, strict=True), key=lambda pair: -pair[1].instructions)
        chosen: dict[tuple[str, ...], int] = {}
        for text, variants in {text: call.variants for text, call in heaviest}.items():
            for variant in range(1, variants):
                tried = chosen | {text: variant}
                if trials.attempt(trials.settings, {n: tried.get(each, 0) for n, each in enumerate(texts)}):
                    chosen = tried
        return trials.settings, {
            p: chosen[text] for p, text in zip(places, texts, strict=True) if text in chosen
        }


def require_user_kernels_run(schedule: Schedule, settings: Settings) -> None:
    """Each has run alone, but not yet on this device, on all its cores, or beside the others."""
    if any(item.user_kernel for item in schedule.steps):
        try:
            modelled_us(design(_to_time(schedule), settings), settings)
        except KernelError as error:
            fix = " If it was written for one core, launch it as kernel[1]." * (settings.cores > 1)
            raise KernelError(Problem(x.what, x.fix + fix, x.where) for x in error.problems) from error


def _to_time(schedule: Schedule) -> Schedule:
    """One rank cannot run a collective, and no choice changes what it costs."""
    before = [0, *accumulate(not item.is_collective for item in schedule.steps)]
    bodies = [
        replace(
            body, turns=min(body.turns, 2), places=range(before[body.places.start], before[body.places.stop])
        )
        for body in schedule.bodies
    ]
    return replace(schedule, steps=[item for item in schedule.steps if not item.is_collective], bodies=bodies)


class _Trials:
    def __init__(self, schedule: Schedule, settings: Settings) -> None:
        self.schedule = schedule
        self.settings = settings
        self.best = design(schedule, settings)
        self._cost = sum(call.instructions * len(call.cores) + PLANNING_COST for call in self.best.calls)
        self._spent = self._cost
        self._timed = {_code(self.best)}
        self._best_us: float | None = None

    def attempt(self, settings: Settings, variants: dict[int, int]) -> bool:
        """Whether this is the best so far."""
        self._spent += self._cost
        if self._spent > _BUDGET or not self.schedule.steps:
            return False
        candidate = design(self.schedule, settings, variants)
        if _code(candidate) in self._timed:
            return False
        self._timed.add(_code(candidate))
        self._best_us = self._best_us or modelled_us(self.best, self.settings)
        time_us = modelled_us(candidate, settings)
        if time_us > self._best_us * (1 - _LEAST_GAIN):
            return False
        self.best, self.settings, self._best_us = candidate, settings, time_us
        return True


def _code(candidate: Design) -> str:
    return "".join(candidate.emitted.sources.values())


def timed_turns(candidate: Design, body: Body) -> int:
    instructions = sum(candidate.calls[place].instructions for place in body.places)
    return min(body.turns, max(_LEAST_TURNS, _LEAST_TIMED // max(instructions, 1)))


def modelled_us(candidate: Design, settings: Settings) -> float:
    """A long loop runs for a few turns, and its share of the critical path stands for the others."""
    schedule, residency, emitted = candidate.schedule, candidate.residency, candidate.emitted
    short = {body: replace(body, turns=timed_turns(candidate, body)) for body in schedule.bodies}
    repeats = {
        candidate.calls[place]: body.turns / cut.turns
        for body, cut in short.items()
        for place in body.places
        if cut.turns < body.turns
    }
    if repeats:
        schedule = replace(schedule, bodies=list(short.values()))
        residency = replace(residency, hoisted={short[body]: x for body, x in residency.hoisted.items()})
        emitted = emit(schedule, candidate.calls, residency, settings.cores)
    spans = pairwise([*emitted.layers, (emitted.sources["model.py"].count("\n") + 1, None)])
    weights = {
        line: repeats[call]
        for (start, call), (stop, _) in spans
        if call in repeats
        for line in range(start, stop)
    }
    profile = _simulated(schedule, emitted, settings).profile(layers={n: str(n) for n in weights})
    return profile.latency_us + sum(
        x.time_us * (weights[int(x.layer)] - 1) for x in profile.critical_path if x.layer
    )


def _simulated(schedule: Schedule, emitted: Emitted, settings: Settings) -> Simulator:
    ports = (*schedule.inputs.values(), *schedule.state.values())
    matrices = [(buffer, (buffer.rows, buffer.columns)) for buffer in ports]
    matrices += [(weight.buffer, weight.matrix) for weight in emitted.weights.values()]
    blanks = [np.broadcast_to(np.zeros((), buffer.dtype.numpy), shape) for buffer, shape in matrices]
    simulator = Simulator(settings.device, arithmetic=False, release=NEWEST, fold=True)
    simulator.call(load_sources(emitted.sources).module("model").forward, *blanks, lnc=settings.cores)
    return simulator
