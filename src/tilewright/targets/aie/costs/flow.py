"""When each firing happens if no buffer is ever full, which shows how far branches drift apart."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tilewright.targets.aie.costs.pipeline import (
    HOP_CYCLES,
    STREAM_CYCLES,
    Estimate,
    fill_cycles,
    route_interval,
)
from tilewright.targets.aie.routing.wiring import Wiring

Times = NDArray[np.float64]
_ROUNDING = 1e-9


@dataclass(frozen=True)
class _Schedule:
    done: list[Times]
    """By layer, when each firing ends."""
    arrivals: list[dict[tuple[int, int | None], Times]]
    """By layer, and then by operand and its maker, when each firing's data could be there."""


def flow_estimate(wiring: Wiring, interval: int) -> Estimate:
    """`interval` is that of the busiest tile."""
    parts, done = wiring.parts, _schedule(wiring, 1, None).done
    ends = (
        done[layer][-1] + max(wiring.splits[layer].writes) / wiring.device.stream_bytes
        for layer in map(parts.maker.__getitem__, parts.results)
    )
    return Estimate(round(max(interval, route_interval(wiring))), round(max(ends) + STREAM_CYCLES), {})


def backlogs(wiring: Wiring) -> dict[tuple[int, int, int], float]:
    """By (layer, operand, maker): the calls' worth of data that piles up while other operands are late."""
    interval = wiring.slowest_layer
    calls = math.ceil(flow_estimate(wiring, interval).latency / interval) + 3
    found: dict[tuple[int, int, int], float] = {}
    # What the layers' windows alone require must fit whatever their speeds are, or the graph would deadlock.
    for schedule in (_schedule(wiring, calls, interval, takes_time) for takes_time in (True, False)):
        for layer, arrivals in enumerate(schedule.arrivals):
            ready = np.max(list(arrivals.values()), axis=0)
            for (operand, maker), times in arrivals.items():
                if maker is not None and len(arrivals) > 1:
                    made = np.searchsorted(schedule.done[maker], [times, ready], side="right")
                    backlog = float((made[1] - made[0]).max() / wiring.splits[maker].firings)
                    found[layer, operand, maker] = max(backlog, found.get((layer, operand, maker), 0))
    return found


def _schedule(wiring: Wiring, calls: int, pace: int | None, takes_time: bool = True) -> _Schedule:
    """The host sends a call in `pace` cycles, or else as fast as its streams can."""
    parts, device, schedule = wiring.parts, wiring.device, _Schedule([], [])
    for layer, split in enumerate(wiring.splits):
        needs = (np.arange(calls)[:, None] + parts.layers[layer].progress(split)).ravel()
        arrivals: dict[tuple[int, int | None], Times] = {}
        for operand, source in enumerate(parts.sources[layer]):
            route, readers = wiring.routes[layer, operand], wiring.readers[layer, operand]
            call = (
                max(each.pattern.volume for each in readers)
                * source.value.dtype.itemsize
                / device.stream_bytes
            )
            chunks = min((buffers[0].repetitions for buffers in route.hops), default=0)
            passed = _rounded_up(needs, chunks) / chunks if chunks else needs
            delay: float = STREAM_CYCLES + len(route.hops) * HOP_CYCLES
            if chunks:
                delay += call / readers[0].transfers + call / chunks * (len(route.hops) - 1)
            if source.on_host:
                arrivals[operand, None] = passed * (pace or call) + delay * takes_time
            for maker in (parts.maker[node] for node in source.producers()):
                made = wiring.splits[maker]
                firings = np.maximum(_rounded_up(passed, made.firings).astype(int), 1) - 1
                sending = max(made.writes) / device.stream_bytes
                arrivals[operand, maker] = schedule.done[maker][firings] + (sending + delay) * takes_time
        # Each firing starts when its data is there, and a period after the one before.
        steps = np.arange(len(needs), dtype=float) * split.period(device) * takes_time
        starts = np.maximum.accumulate(np.max(list(arrivals.values()), axis=0) - steps) + steps
        schedule.done.append(starts + fill_cycles(split) * takes_time)
        schedule.arrivals.append(arrivals)
    return schedule


def _rounded_up(calls: Times, parts: int) -> Times:
    """How many parts cover so many calls."""
    return np.asarray(np.ceil(calls * parts - _ROUNDING))
