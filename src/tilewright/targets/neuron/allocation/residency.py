"""Decides which buffers a kernel finds in SBUF.

A *kept* buffer lives there from its first write to its last read, and never reaches HBM. A *staged* one is
fetched before a call, or flushed after it, in one transfer instead of the kernel's many small ones. Either
way the kernel's tiles must lie as the copy does, so this works from drafts that were written against HBM.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import TypeAlias

from tilewright.hardware.neuron import costs
from tilewright.targets.neuron.allocation.barriers import Barriers
from tilewright.targets.neuron.allocation.calls import KernelCall
from tilewright.targets.neuron.graph.kinds import is_checked
from tilewright.targets.neuron.schedule.views import Buffer, Role
from tilewright.targets.neuron.settings import Settings
from tilewright.targets.neuron.writer.access import Box
from tilewright.targets.neuron.writer.memory import Use

_USABLE = 0.9
"""The share of SBUF that is planned. The rest absorbs fragmentation."""
_STAGED_GAIN = 0.75
"""One transfer does not overlap with the kernel's work, so it must be this much cheaper than the many."""
_MOST_STAGED_BYTES = 48 << 10


Part: TypeAlias = Mapping[int, Box]
"""What one transfer moves, by core."""


@dataclass(frozen=True)
class Staged:
    buffer: Buffer
    height: int
    fetched: tuple[Part, ...]
    flushed: tuple[Part, ...]
    early: bool = False
    """Fetched before the previous call, so that the transfer overlaps with it."""


@dataclass
class Residency:
    kept: dict[Buffer, int] = field(default_factory=dict)
    """The height of each kept buffer."""
    staged: dict[int, list[Staged]] = field(default_factory=lambda: defaultdict(list))
    """By the place of the call."""
    barriers: dict[int, list[Buffer]] = field(default_factory=dict)
    """By the place of the call that they follow."""
    peak_bytes: int = 0

    def on_chip(self, place: int, call: KernelCall) -> dict[Buffer, int]:
        kept = {buffer: self.kept[buffer] for buffer in call.parameters if buffer in self.kept}
        return kept | {item.buffer: item.height for item in self.staged[place]}


def assign(calls: Sequence[KernelCall], settings: Settings) -> Residency:
    places: dict[Buffer, list[int]] = defaultdict(list)
    for place, call in enumerate(calls):
        for buffer in call.parameters:
            places[buffer].append(place)
    barriers = Barriers(calls, places)
    result = Residency(barriers=barriers.after)
    crossing = {buffer for buffers in barriers.after.values() for buffer in buffers}

    def may_keep(buffer: Buffer) -> bool:
        users = [calls[place] for place in places[buffer]]
        writers = [call for call in users if any(use.writes for use in call.uses[buffer])]
        # `check` must be able to see the codes of every quantized layer.
        if any(is_checked(n) for call in writers for n in call.step.nodes) and not writers[-1].fills(buffer):
            return False
        in_band = all(call.step.core is not None for call in users)
        return settings.keep or in_band or all(call.kind in settings.chained for call in users)

    capacity = int(settings.device.sbuf_bytes_per_partition * _USABLE)
    taken = [call.scratch_bytes for call in calls]

    def reserve(amount: int, first: int, last: int) -> bool:
        fits = max(taken[first : last + 1]) + amount <= capacity
        if fits:
            taken[first : last + 1] = [used + amount for used in taken[first : last + 1]]
        return fits

    activations = [b for b in places if b.role is Role.ACTIVATION and b not in crossing and may_keep(b)]
    for buffer in sorted(activations, key=lambda b: places[b][-1] - places[b][0]):
        height = _height(use for place in places[buffer] for use in calls[place].uses[buffer])
        if height and reserve(buffer.partition_bytes(height), places[buffer][0], places[buffer][-1]):
            result.kept[buffer] = height
    stagings: dict[tuple[KernelCall, str], Staged | None] = {}

    def staging(call: KernelCall, buffer: Buffer) -> Staged | None:
        """Repeats of a call move their parameters alike."""
        key = call.original or call, call.parameters[buffer]
        if key not in stagings:
            stagings[key] = _staging(call, buffer, settings)
        return stagings[key]

    for place, call in enumerate(calls if settings.block else ()):
        for buffer in sorted(call.parameters, key=lambda buffer: buffer.nbytes):
            staged = None if buffer in result.kept else staging(call, buffer)
            # A fetch takes in the gaps between what the kernel reads, which may be the other core's to write.
            if staged is None or any(barriers.races(buffer, place, part) for part in staged.fetched):
                continue
            if reserve(size := buffer.partition_bytes(staged.height), place, place):
                early = buffer.role is Role.CONSTANT and place > 0 and reserve(size, place - 1, place - 1)
                result.staged[place].append(replace(staged, buffer=buffer, early=early))
    result.peak_bytes = max(taken, default=0)
    return result


def _height(uses: Iterable[Use]) -> int | None:
    """The height at which a copy in SBUF suits all these uses."""
    listed = list(uses)
    height = max(use.access.height for use in listed)
    return (
        height if all(use.access.fits(height, use.anywhere) and not use.needs_hbm for use in listed) else None
    )


def _staging(call: KernelCall, buffer: Buffer, settings: Settings) -> Staged | None:
    uses = call.uses[buffer]
    height = _height(uses)
    writes = [use.access for use in uses if use.writes]
    if height is None or buffer.partition_bytes(height) > _MOST_STAGED_BYTES:
        return None
    if len(writes) > 1 or not all(access.fills_box(core) for access in writes for core in call.cores):
        return None

    def cost(parts: Iterable[Part]) -> float:
        return sum(_transfer_ns(part[call.cores[0]], buffer, height, settings) for part in parts)

    apart, flushed = (
        tuple({core: use.access.box(core) for core in call.cores} for use in uses if use.writes == writing)
        for writing in (False, True)
    )
    joined = (
        ({core: reduce(Box.joined, (part[core] for part in apart)) for core in call.cores},) if apart else ()
    )
    fetched = min(joined, apart, key=cost)
    if any(box.rows.start % height for part in fetched + flushed for box in part.values()):
        return None
    # A constant can be fetched while the previous kernel runs.
    gain = 1.05 if buffer.role is Role.CONSTANT else _STAGED_GAIN
    worthwhile = cost(fetched + flushed) <= gain * sum(use.transfer_ns for use in uses)
    return Staged(buffer, height, fetched, flushed) if worthwhile else None


def _transfer_ns(box: Box, buffer: Buffer, height: int, settings: Settings) -> float:
    run = len(box.columns) * buffer.dtype.itemsize
    tiles, rest = divmod(len(box.rows), height)
    whole = costs.dma_ns(settings.device, height, tiles * run, run) if tiles else 0
    return whole + (costs.dma_ns(settings.device, rest, run) if rest else 0)
