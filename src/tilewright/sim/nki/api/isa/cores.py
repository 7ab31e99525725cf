"""The instructions by which the two cores of a logical core work together."""

from collections.abc import Sequence
from typing import Any

from tilewright.hardware.neuron import Capability, costs
from tilewright.hardware.neuron.timing.trace import Instruction, Unit
from tilewright.sim.nki import operands
from tilewright.sim.nki.api.isa.constants import dma_engine as DmaEngine
from tilewright.sim.nki.api.isa.constants import engine as Engine
from tilewright.sim.nki.api.isa.dma import transfer
from tilewright.sim.nki.core import Core, current
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.memory import MemoryRegion
from tilewright.sim.nki.operators import Operator, operator
from tilewright.sim.nki.tensor import NkiTensor

_MAX_GPSIMD_DMA_ELEMENTS = 256


def core_barrier(
    data: NkiTensor, cores: Sequence[int], engine: Engine = Engine.gpsimd, name: str | None = None
) -> Instruction:
    """Wait until the other core is here too, and both have finished with shared HBM."""
    core = current()
    _check_two_cores(core)
    operands.member(engine, Engine, "engine")
    if sorted(cores) != [0, 1]:
        raise KernelError(f"a barrier cannot join the cores {cores}", "Use (0, 1).")
    if operands.tensor(data, "data").buffer is not MemoryRegion.shared_hbm:
        raise KernelError(
            f"data is in {data.buffer}, which the cores do not share", "Allocate it in nl.shared_hbm."
        )
    launch = core.launch
    arrival = core.issue("core_barrier", Unit.NONE, 0, (core.barrier,), ())
    key = (launch.rank.index, core.nth("barrier"))
    arrivals = launch.rank.turns.meet(key, core.index, 2, arrival, lambda _: launch.races.check())
    departure = core.issue(
        "core_barrier", Unit.GPSIMD, costs.DYNAMIC_OFFSET_CYCLES, (core.barrier,), (), name
    )
    return departure.depends_on(*arrivals.values())


def sendrecv(
    src: NkiTensor,
    dst: NkiTensor,
    send_to_rank: int,
    recv_from_rank: int,
    dma_engine: DmaEngine = DmaEngine.dma,
    name: str | None = None,
    priority: int | None = None,
) -> Instruction:
    """Send an SBUF tile to a core of this logical core, and receive one."""
    operands.in_sbuf(
        "cores exchange only SBUF tiles", src=operands.tensor(src, "src"), dst=operands.tensor(dst, "dst")
    )
    by_gpsimd = operands.member(dma_engine, DmaEngine, "dma_engine") is DmaEngine.gpsimd_dma
    if by_gpsimd and src.free_size > _MAX_GPSIMD_DMA_ELEMENTS:
        raise KernelError(f"gpsimd_dma moves at most {_MAX_GPSIMD_DMA_ELEMENTS} elements of a partition")
    unit = Unit.GPSIMD if by_gpsimd else Unit.SYNC
    return _exchange(src, dst, send_to_rank, recv_from_rank, name, priority, unit)


def sendrecv_compute(
    src: NkiTensor,
    dst: NkiTensor,
    send_to_rank: int,
    recv_from_rank: int,
    reduce_op: Any,
    name: str | None = None,
    priority: int | None = None,
) -> Instruction:
    """As `sendrecv`, but dst gets `reduce_op` of src and what arrives."""
    regions = {operands.tensor(src, "src").buffer, operands.tensor(dst, "dst").buffer}
    if regions not in ({MemoryRegion.sbuf}, {MemoryRegion.private_hbm}):
        raise KernelError(
            f"src is in {src.buffer} and dst in {dst.buffer}", "Put both in SBUF, or both in private HBM."
        )
    alu = operator(reduce_op, ("add", "maximum", "minimum"))
    return _exchange(src, dst, send_to_rank, recv_from_rank, name, priority, Unit.SYNC, alu)


def _exchange(
    src: NkiTensor, dst: NkiTensor, addressee: int, source: int, name: str | None, priority: int | None,
    unit: Unit, alu: Operator | None = None,
) -> Instruction:  # fmt: skip
    """The nth exchange of one core pairs with the nth of the other."""
    core, op = current(), "sendrecv_compute" if alu else "sendrecv"
    _check_two_cores(core)
    operands.same_type(dst, src)
    operands.priority(core, priority)
    if (dst.shape[0], dst.free_size) != (src.shape[0], src.free_size):
        raise KernelError(f"src has the shape {src.shape} and dst {dst.shape}", "Make them equal.")
    if addressee not in (0, 1) or source not in (0, 1):
        raise KernelError("send_to_rank and recv_from_rank name a physical core", "Use 0 or 1.")
    arrival = core.issue(op, Unit.NONE, 0, (dst,), (src,))
    offer = (arrival, addressee, src, src.rows().copy() if core.computes else None)
    key = (core.launch.rank.index, core.nth(op))
    sender, sent_to, sent, values = core.launch.rank.turns.meet(key, core.index, 2, offer, lambda _: None)[
        source
    ]
    if sent_to != core.index or sent.size != dst.size or sent.kind is not dst.kind:
        raise KernelError(
            f"core {core.index} expects {dst!r} from core {source}, which sends {sent!r} to core {sent_to}",
            "Make the two calls mirror each other.",
        )
    instruction = core.issue(op, unit, 0, (dst,), (src,), name, transfer(dst, src)).depends_on(sender)
    if core.computes and alu:
        dst.put_floats(alu.apply(src.floats(), src.kind.widen(values)))
    elif core.computes:
        dst.put(values)
    return instruction


def _check_two_cores(core: Core) -> None:
    operands.needs(core, Capability.CORE_PAIRS, "this instruction")
    if core.launch.lnc != 2:
        raise KernelError("this instruction needs a second core", "Launch the kernel as kernel[2](...).")
