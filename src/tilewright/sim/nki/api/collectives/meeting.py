"""What all collectives share: the rules for their tensors, and the meeting at which the data moves."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from tilewright.hardware.neuron import Capability
from tilewright.hardware.neuron.timing.trace import Exchange, Instruction, Unit
from tilewright.sim.nki import operands
from tilewright.sim.nki.core import Core, current
from tilewright.sim.nki.dtypes import Array
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.tensor import NkiTensor

Tensors = Sequence[NkiTensor]


class Part(NamedTuple):
    """What one core brings to a collective."""

    reads: Tensors
    writes: Tensors
    metadata: Array | None = None


Receive = Callable[[list[Part], int], Sequence[Array | None]]
"""From every member's part and one member's position, what goes into each tensor that this one writes."""


class _Offer(NamedTuple):
    op: str
    core: Core
    part: Part
    arrival: Instruction


def pairs(srcs: Tensors, dsts: Tensors, priority: Any, hbm_only: bool = False) -> list[tuple[NkiTensor, ...]]:
    """Each source with its destination, once both are checked."""
    core = current()
    operands.priority(core, priority)
    if not (isinstance(srcs, list | tuple) and isinstance(dsts, list | tuple) and len(srcs) == len(dsts) > 0):
        raise KernelError("srcs and dsts must be lists of equal length")
    memories = {operands.tensor(end, "each of srcs and dsts").storage.memory for end in (*srcs, *dsts)}
    if memories != {"hbm"} and (hbm_only or memories != {"sbuf"} or len(srcs) > 1):
        fix = "Use HBM tensors." if hbm_only else "Use HBM tensors, or one pair of SBUF tiles."
        raise KernelError(f"this collective cannot work on tensors in {' and '.join(sorted(memories))}", fix)
    if memories == {"sbuf"}:
        operands.needs(core, Capability.SBUF_COLLECTIVES, "a collective on SBUF", "Use HBM tensors.")
    for src, dst in zip(srcs, dsts, strict=True):
        operands.same_type(dst, src)
        core.launch.ports.exclude(core, src, "a collective cannot read")
        # The reference of NKI 0.8 has a collective write the kernel's result.
        core.launch.ports.exclude(core, dst, "a collective cannot write", outputs=core.launch.release < "0.8")
    return list(zip(srcs, dsts, strict=True))


def meet(
    op: str, members: tuple[int, ...], part: Part, receive: Receive, cost: Exchange, name: str | None
) -> Instruction:
    """Meet every core of every member; the last to come moves the data for all."""
    core = current()
    launch = core.launch

    def exchange(offers: dict[tuple[int, int], _Offer]) -> None:
        if len({(o.op, o.part.reads[0].shape, o.part.reads[0].dtype) for o in offers.values()}) > 1:
            raise KernelError("the ranks disagree on this collective, or on its tensor's shape or type")
        results = []
        for (rank, index), offer in offers.items():
            offer.core.launch.races.check()
            if core.computes:
                received = receive([offers[member, index].part for member in members], members.index(rank))
                written = zip(offer.part.writes, received, strict=True)
                results += [(dst, values.copy()) for dst, values in written if values is not None]
        for dst, values in results:
            dst.put(values if values.dtype == dst.kind.numpy else dst.kind.narrow(values))

    offer = _Offer(op, core, part, _issue(core, op, Unit.NONE, part))
    key, who = core.nth("collective", members), (launch.rank.index, core.index)
    running = 1 if launch.rank.stands_for_all else len(members)
    offers = launch.rank.turns.meet(key, who, running * launch.lnc, offer, exchange)
    instruction = _issue(core, op, Unit.COLLECTIVE, part, name, cost)
    return instruction.depends_on(*(other.arrival for other in offers.values()))


def _issue(
    core: Core, op: str, unit: Unit, part: Part, name: str | None = None, cost: Exchange | None = None
) -> Instruction:
    # Regions for HBM, not tensors: the collective is no access of one core that could race with the other's.
    def operand(end: NkiTensor) -> object:
        return end if end.storage.on_chip else end.region()

    writes = [operand(end) for end in part.writes]
    for end in part.writes:
        if not end.storage.on_chip:
            end.storage.bytes.written = True
            writes.append(core.barrier)
    return core.issue(op, unit, 0, writes, [operand(end) for end in part.reads], name, cost)
