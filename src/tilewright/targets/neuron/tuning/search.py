"""`-O3`: tries ways to divide and tile the kernels, and keeps what the timing model finds fastest.

A layer that is repeated is timed twice at most, so that the search does not grow with a model's depth.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from tilewright.progress import step
from tilewright.sim.nki import Simulator, load_sources
from tilewright.targets.neuron.schedule.scheduler import Schedule
from tilewright.targets.neuron.settings import Settings, Split
from tilewright.targets.neuron.tuning.design import Design, design

_BUDGET = 1_000_000
"""Simulated instructions. It is a count and not a time, so that the result is the same on every machine."""
_PLANNING_COST = 300
"""Of one step, in simulated instructions."""
_LEAST_GAIN = 0.005


def search(schedule: Schedule, settings: Settings) -> tuple[Settings, dict[int, int]]:
    """The best settings, and the tiling to take for each step, by its place."""
    with step("Searching with the timing model"):
        texts = [call.text for call in design(schedule, replace(settings, block=False, keep=False)).calls]
        seen: Counter[tuple[str, ...]] = Counter()
        places = []
        for place, (item, text) in enumerate(zip(schedule.steps, texts, strict=True)):
            seen[text] += 1
            # One rank cannot run a collective, and no choice changes what it costs.
            if (seen[text] <= 2 or item.core is not None) and not item.is_collective:
                places.append(place)
        trials = _Trials(replace(schedule, steps=[schedule.steps[place] for place in places]), settings)
        for split in Split if settings.cores > 1 else ():
            if split is not settings.split:
                trials.attempt(replace(settings, split=split), {})
        heaviest = sorted(enumerate(trials.best.calls), key=lambda pair: -pair[1].instructions)
        chosen: dict[tuple[str, ...], int] = {}
        for text, variants in {texts[places[n]]: call.variants for n, call in heaviest}.items():
            for variant in range(1, variants):
                tried = chosen | {text: variant}
                if trials.attempt(trials.settings, {n: tried.get(texts[p], 0) for n, p in enumerate(places)}):
                    chosen = tried
        return trials.settings, {place: chosen[text] for place, text in enumerate(texts) if text in chosen}


class _Trials:
    def __init__(self, schedule: Schedule, settings: Settings) -> None:
        self._schedule = schedule
        self.settings = settings
        self.best = design(schedule, settings)
        self._cost = sum(call.instructions * len(call.cores) + _PLANNING_COST for call in self.best.calls)
        self._spent = self._cost
        self._timed = {_code(self.best)}
        self._best_us: float | None = None

    def attempt(self, settings: Settings, variants: dict[int, int]) -> bool:
        """Whether this is the best so far."""
        self._spent += self._cost
        if self._spent > _BUDGET or not self._schedule.steps:
            return False
        candidate = design(self._schedule, settings, variants)
        if _code(candidate) in self._timed:
            return False
        self._timed.add(_code(candidate))
        self._best_us = self._best_us or _time_us(self.best, self.settings)
        time_us = _time_us(candidate, settings)
        if time_us > self._best_us * (1 - _LEAST_GAIN):
            return False
        self.best, self.settings, self._best_us = candidate, settings, time_us
        return True


def _code(candidate: Design) -> str:
    return "".join(candidate.emitted.sources.values())


def _time_us(candidate: Design, settings: Settings) -> float:
    buffers = [*candidate.schedule.inputs.values(), *candidate.emitted.weights.values()]
    blanks = [np.broadcast_to(np.zeros((), b.dtype.numpy), (b.rows, b.columns)) for b in buffers]
    simulator = Simulator(settings.device, arithmetic=False)
    simulator.call(
        load_sources(candidate.emitted.sources).module("model").forward, *blanks, lnc=settings.cores
    )
    return simulator.profile().latency_us
