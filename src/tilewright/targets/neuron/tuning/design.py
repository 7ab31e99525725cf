"""From a legal graph and a set of choices to the finished text."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from tilewright.errors import Problems
from tilewright.targets.neuron.allocation import residency
from tilewright.targets.neuron.allocation.calls import KernelCall, write_call
from tilewright.targets.neuron.allocation.residency import Residency
from tilewright.targets.neuron.emit.program import Emitted, emit
from tilewright.targets.neuron.schedule.steps import Schedule
from tilewright.targets.neuron.settings import Settings
from tilewright.targets.neuron.writer.constants import Constants


@dataclass(frozen=True, eq=False)
class Design:
    schedule: Schedule
    calls: list[KernelCall]
    residency: Residency
    emitted: Emitted


def design(schedule: Schedule, settings: Settings, variants: Mapping[int, int] | None = None) -> Design:
    """`variants` picks, by the place of a step, another than the first of its kernel's tilings."""
    write = partial(write_call, settings=settings, constants=Constants())
    chosen = variants or {}
    drafts = [write(step, on_chip={}, variant=chosen.get(n, 0)) for n, step in enumerate(schedule.steps)]
    _require_room(drafts, settings)
    placed = residency.assign(drafts, schedule.bodies, settings)
    calls = [
        write(draft.step, on_chip=on_chip, variant=draft.variant)
        if (on_chip := placed.on_chip(n, draft))
        else draft
        for n, draft in enumerate(drafts)
    ]
    emitted = emit(schedule, calls, placed, settings.cores)
    return Design(schedule, calls, placed, emitted)


def _require_room(calls: list[KernelCall], settings: Settings) -> None:
    problems = Problems()
    capacity = settings.device.sbuf_bytes_per_partition
    for call in calls:
        # The estimate counts each tile of a loop twice, which is for speed alone.
        if call.scratch_bytes > 2 * capacity:
            what = f"needs {call.scratch_bytes // 2:,} bytes of each SBUF partition, which has {capacity:,}"
            problems.add(what, "Use a smaller window, dilation or depth.", call.step.layer)
    problems.refuse_if_any()
