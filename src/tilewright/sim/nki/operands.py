"""The rules that the operands of many instructions share."""

from collections.abc import Collection
from enum import Enum
from typing import Any, TypeVar

import numpy as np

from tilewright.hardware.neuron import Capability
from tilewright.sim.nki import layout
from tilewright.sim.nki.core import Core
from tilewright.sim.nki.dtypes import Array
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.grid import NkiGrid
from tilewright.sim.nki.tensor import NkiTensor

E = TypeVar("E", bound=Enum)

_NUMBERS = (float, int, np.number)
_PRIORITIES = 4
_MAX_FREE_AXES = 4
_MAX_FREE_ELEMENTS = 1 << 16


def tensor(value: object, role: str) -> NkiTensor:
    if type(value) is not NkiTensor:
        if isinstance(value, NkiGrid):
            raise KernelError(f"{role} must be a tensor, not a grid", "Pass its `.data`.")
        shown = repr(value) if isinstance(value, int | float | None) else f"a {type(value).__name__}"
        raise KernelError(
            f"{role} must be a tensor, not {shown}",
            "Allocate it with nl.ndarray; instructions write to `dst` and return no tile.",
        )
    return value


def start_multiple(partitions: int) -> int:
    """An operand of this many partitions must start at a multiple of the result."""
    return 32 if partitions <= 32 else 64 if partitions <= 64 else 128


def tile(value: object, role: str) -> NkiTensor:
    """An operand of a compute engine."""
    found = value if type(value) is NkiTensor else tensor(value, role)
    storage, shape = found.storage, found.shape
    if not storage.on_chip:
        raise KernelError(
            f"{role} is in HBM, which compute engines cannot reach",
            "Move it through SBUF with nisa.dma_copy.",
        )
    size, count = found.kind.size, shape[0]
    if size == 8:
        raise KernelError(
            f"{role} is {found.dtype}, which only DMAs and scalars can hold", "Use 32-bit integers."
        )
    start = storage.first_partition + found.offset * size // storage.row_bytes
    if start and start % start_multiple(count):
        starts = "0, 32, 64 or 96" if count <= 32 else "0 or 64" if count <= 64 else "0"
        raise KernelError(
            f"{role} starts at partition {start}, but an operand of {count} partitions must start at "
            f"{starts}",
            "Only a DMA can start at any partition: move the rows with one.",
        )
    if count > 1 and found.strides[0] * size != storage.row_bytes:
        raise KernelError(
            f"{role} skips partitions, which a compute engine cannot", "Gather them with a DMA."
        )
    if len(shape) > _MAX_FREE_AXES + 1 and len(layout.merged(shape[1:], found.strides[1:])) > _MAX_FREE_AXES:
        raise KernelError(f"{role} has more than {_MAX_FREE_AXES} free axes", "Loop over the outermost.")
    if found.free_size > _MAX_FREE_ELEMENTS:
        raise KernelError(f"{role} has more than {_MAX_FREE_ELEMENTS:,} elements in a partition", "Split it.")
    return found


def tiles(**operands: object) -> int:
    """Check operands that correspond element for element, and return how many each partition has."""
    first_role, partitions, n = "", 0, 0
    for role, value in operands.items():
        found = tile(value, role)
        if not first_role:
            first_role, partitions, n = role, found.shape[0], found.free_size
        elif found.shape[0] != partitions or found.free_size != n:
            raise KernelError(
                f"{first_role} is {partitions} partitions of {n} elements, but {role} is {found.shape[0]} of "
                f"{found.free_size}",
                "Nothing is broadcast: make both counts equal.",
            )
    return n


def sized(value: object, role: str, partitions: int, n: int) -> NkiTensor:
    found = tile(value, role)
    if found.shape[0] != partitions or found.free_size != n:
        raise KernelError(
            f"{role} has the shape {found.shape}", f"It must be {partitions} partitions of {n}."
        )
    return found


def in_sbuf(why: str, **operands: object) -> None:
    for role, value in operands.items():
        if isinstance(value, NkiTensor) and value.storage.memory != "sbuf":
            mover = "nisa.tensor_copy" if value.storage.on_chip else "nisa.dma_copy"
            raise KernelError(
                f"{role} is in {value.storage.memory.upper()}, but {why}", f"Use an SBUF tile, and {mover}."
            )


def for_gpsimd(**operands: object) -> None:
    in_sbuf("the GpSimd engine reaches only SBUF", **operands)


def two_inputs(first: NkiTensor, second: NkiTensor) -> None:
    """Check tiles that one instruction reads side by side."""
    if first.storage.memory != second.storage.memory:
        return
    if first.storage.memory == "psum":
        raise KernelError("both inputs are in PSUM", "Copy one of them to SBUF first.")
    if first.start_partition != second.start_partition:
        raise KernelError(
            f"both inputs are in SBUF, but start at partitions {first.start_partition} and "
            f"{second.start_partition}",
            "Copy one of them to the other's partitions first.",
        )


def typed(found: NkiTensor, role: str, allowed: Collection[str]) -> None:
    if found.kind.name not in allowed:
        raise KernelError(f"{role} is {found.dtype}", f"It must be {' or '.join(allowed)}.")


def same_type(dst: NkiTensor, source: NkiTensor) -> None:
    if dst.kind is not source.kind:
        raise KernelError(
            f"dst is {dst.dtype} and the source {source.dtype}, but this instruction converts nothing",
            "Give dst the same type, and convert with nisa.tensor_copy.",
        )


def number(value: object, role: str) -> float:
    if not isinstance(value, _NUMBERS):
        raise KernelError(f"{role} must be a number known at compile time, not {value!r}")
    return float(value)


def per_partition(value: object, role: str, partitions: int, fp32: bool = True) -> None:
    """Check an operand that is a number, or a tile with one number in each partition."""
    if type(value) is not NkiTensor:
        number(value, role)
        return
    sized(value, role, partitions, 1)
    if fp32 and value.kind.name != "float32":
        raise KernelError(
            f"{role} is a {value.dtype} tile, and must be float32", "Convert it with nisa.tensor_copy."
        )


def scalar_values(value: Any) -> Array | np.float32:
    return value.floats() if type(value) is NkiTensor else np.float32(value)


def member(value: object, kind: type[E], role: str) -> E:
    if type(value) is not kind:
        raise KernelError(f"{role} is {value!r}", f"Pass a member of nisa.{kind.__name__}.")
    return value


def needs(core: Core, capability: Capability, what: str, fix: str = "") -> None:
    if not core.device.has(capability):
        device, first = core.device, capability.generation
        raise KernelError(
            f"{what} needs NeuronCore-v{first}, and {device.name} has v{device.generation}",
            fix or f"Target trn{first - 1}.",
        )


def priority(core: Core, value: object) -> None:
    """Check a transfer's priority. The timing model serves all alike."""
    if value is not None:
        needs(core, Capability.DMA_PRIORITY, "a priority", "Leave `priority` out.")
        if value not in range(_PRIORITIES):
            raise KernelError(f"the priority is {value!r}", f"Give one from 0 to {_PRIORITIES - 1}.")
