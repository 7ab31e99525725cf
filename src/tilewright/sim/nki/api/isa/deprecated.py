"""What NKI 0.8 deprecates in `nki.isa`: registers, and the older forms of what is now in `nki.lnc`."""

from collections.abc import Sequence
from typing import Any

from tilewright.hardware.neuron import costs
from tilewright.hardware.neuron.timing.trace import Instruction, Unit
from tilewright.sim.nki import layout, operands
from tilewright.sim.nki.api.isa import cores as lnc
from tilewright.sim.nki.api.isa.constants import dma_engine as DmaEngine
from tilewright.sim.nki.api.isa.constants import engine as Engine
from tilewright.sim.nki.core import Core, current
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.registers import Register, VirtualRegister
from tilewright.sim.nki.tensor import NkiTensor

_SCALARS = "Use nisa.scalar_load, nisa.scalar_store and arithmetic on the NkiScalar."


def register_alloc(x: int | None = None) -> VirtualRegister:
    _deprecated("register_alloc", _SCALARS)
    return VirtualRegister(None if x is None else layout.whole_number(x, "a register's value"))


def register_move(dst: VirtualRegister, src: int | VirtualRegister) -> Instruction:
    core = _deprecated("register_move", _SCALARS)
    _writable(dst).value = src.value if isinstance(src, Register) else layout.whole_number(src, "src")
    return core.issue("register_move", Unit.SYNC, costs.MIN_CYCLES, (dst,), (src,))


def register_load(dst: VirtualRegister, src: NkiTensor) -> Instruction:
    core = _deprecated("register_load", _SCALARS)
    _check_word(src, "src")
    instruction = core.issue(
        "register_load", Unit.SYNC, costs.DYNAMIC_OFFSET_CYCLES, (_writable(dst),), (src,)
    )
    dst.value = int(src.array().item()) if core.knows(src) else None
    return instruction


def register_store(dst: NkiTensor, src: Register) -> Instruction:
    core = _deprecated("register_store", _SCALARS)
    _check_word(dst, "dst")
    if not isinstance(src, Register):
        raise KernelError(f"src is {src!r}", "Give a register from nisa.register_alloc.")
    instruction = core.issue("register_store", Unit.SYNC, costs.DYNAMIC_OFFSET_CYCLES, (dst,), (src,))
    if core.computes:
        dst.put(src.as_array().astype(dst.kind.numpy))
    return instruction


def core_barrier(
    data: NkiTensor, cores: Sequence[int], engine: Engine = Engine.gpsimd, name: str | None = None
) -> Instruction:
    _deprecated("core_barrier", "Use nki.lnc.core_barrier.")
    return lnc.core_barrier(data, cores, engine, name)


def sendrecv(
    src: NkiTensor,
    dst: NkiTensor,
    send_to_rank: int,
    recv_from_rank: int,
    pipe_id: int,
    dma_engine: DmaEngine = DmaEngine.dma,
    name: str | None = None,
) -> Instruction:
    """Exchanges pair up in the order of the program, whatever `pipe_id` says."""
    _deprecated("sendrecv", "Use nki.lnc.sendrecv, which takes no pipe_id.")
    return lnc.sendrecv(src, dst, send_to_rank, recv_from_rank, dma_engine, name)


def sendrecv_compute(
    src: NkiTensor,
    dst: NkiTensor,
    send_to_rank: int,
    recv_from_rank: int,
    reduce_op: Any,
    name: str | None = None,
) -> Instruction:
    _deprecated("sendrecv_compute", "Use nki.lnc.sendrecv_compute.")
    return lnc.sendrecv_compute(src, dst, send_to_rank, recv_from_rank, reduce_op, name)


def _deprecated(name: str, fix: str) -> Core:
    core = current()
    core.deprecate("0.8", f"nisa.{name}", fix)
    return core


def _writable(register: Any) -> VirtualRegister:
    if not isinstance(register, VirtualRegister):
        raise KernelError(f"dst is {register!r}", "Give a register from nisa.register_alloc.")
    if register.read_only:
        raise KernelError("the index of a device loop cannot be written", "Move it to a register of its own.")
    return register


def _check_word(operand: NkiTensor, role: str) -> None:
    if operands.tensor(operand, role).size != 1 or operand.kind.is_float or operand.storage.memory == "psum":
        raise KernelError(f"{role} is {operand!r}", "A register pairs with one integer in SBUF or HBM.")
