"""Instructions of the DMA engines."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tilewright.hardware.neuron import Capability, costs
from tilewright.hardware.neuron.timing.trace import Instruction, Transfer, Unit
from tilewright.sim.nki import layout, operands
from tilewright.sim.nki.api.isa import constants
from tilewright.sim.nki.api.isa.constants import dge_mode as Dge
from tilewright.sim.nki.api.isa.constants import engine as Engine
from tilewright.sim.nki.api.isa.constants import oob_mode as Oob
from tilewright.sim.nki.core import Core, current
from tilewright.sim.nki.dtypes import Array
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.operators import operator
from tilewright.sim.nki.tensor import NkiTensor

_End = tuple[layout.Shape, layout.Shape, int, bool, bool]
"""One end of a transfer: shape, strides, element size, whether on chip, and whether indices pick rows."""

TRANSPOSE_AXES = {2: (1, 0), 3: (2, 1, 0), 4: (3, 1, 2, 0)}
_MAX_SOURCES = 16
_MAX_DESCRIPTOR_BYTES = 1 << 16


def dma_copy(
    dst: NkiTensor,
    src: NkiTensor,
    priority: int | None = None,
    oob_mode: Oob = Oob.error,
    dge_mode: Dge = Dge.unknown,
    engine: Engine = Engine.unknown,
    name: str | None = None,
) -> Instruction:
    """Copy between HBM and SBUF, in either direction or within one. A change of type goes through FP32."""
    core = current()
    _check_ends(dst, src, priority, oob_mode)
    dge_mode = _named_mode(core, dge_mode)
    gathers = _has_rows(dst) or _has_rows(src)
    unit = _generator(core, dge_mode, engine, in_software=gathers or dst.kind is not src.kind)
    if dge_mode is Dge.unknown and (dst.indirection or src.indirection):
        # Profiles show GpSimd making the descriptors for a run-time offset, unless the kernel asks for hwdge.
        unit = Unit.GPSIMD
    if gathers and dge_mode is Dge.none:
        raise KernelError("a gather or scatter needs descriptors made at run time", "Leave dge_mode out.")
    instruction = core.issue("dma_copy", unit, 0, (dst,), (src,), name, transfer(dst, src))
    direct = dst.indirection is None and src.indirection is None
    if not core.computes:
        if direct:
            follow_integers(dst, src)
    elif direct:
        dst.put(_converted(src.array(), src, dst))
    else:
        values, valid = _fetch(src, oob_mode)
        _deliver(dst, _converted(values, src, dst), valid, oob_mode)
    return instruction


def dma_transpose(
    dst: NkiTensor,
    src: NkiTensor,
    axes: Sequence[int] | None = None,
    priority: int | None = None,
    dge_mode: Dge = Dge.unknown,
    oob_mode: Oob = Oob.error,
    name: str | None = None,
) -> Instruction:
    """Copy into SBUF with the first and last axes exchanged."""
    core = current()
    _check_ends(dst, src, priority, oob_mode, transposing=True)
    dge_mode = _named_mode(core, dge_mode)
    operands.in_sbuf("a DMA transposes only into SBUF", dst=dst)
    operands.same_type(dst, src)
    order = TRANSPOSE_AXES.get(src.ndim)
    if order is None or (axes is not None and tuple(axes) != order):
        raise KernelError(
            f"a DMA cannot transpose {src.ndim} axes as {axes}",
            "The orders are (1, 0), (2, 1, 0) and (3, 1, 2, 0).",
        )
    shape = tuple(src.shape[axis] for axis in order)
    if dst.shape != shape:
        raise KernelError(f"dst has the shape {dst.shape}", f"The transpose of {src.shape} needs {shape}.")
    if _has_rows(src):
        _check_gather_transpose(core, src)
    elif dge_mode is Dge.hwdge:
        rows = src.shape[0] * (src.shape[-2] if src.ndim > 2 else 1)
        if src.kind.size != 2 or src.shape[-1] > 128 or 16 % src.shape[0] or rows % 16:
            raise KernelError(
                f"hwdge cannot transpose {src.dtype} of shape {src.shape}",
                "It takes 2-byte elements, 16 rows and at most 128 columns; or leave dge_mode out.",
            )
    unit = _generator(core, dge_mode, Engine.unknown, in_software=_has_rows(src))
    instruction = core.issue(
        "dma_transpose", unit, 0, (dst,), (src,), name, _transposing_transfer(core, dst, src)
    )
    if core.computes:
        values, valid = _fetch(src, oob_mode)
        _deliver(dst, values.transpose(order), None if valid is None else valid.transpose(order), oob_mode)
    return instruction


def dma_compute(
    dst: NkiTensor,
    srcs: Sequence[NkiTensor],
    reduce_op: Any,
    scales: Sequence[float] | None = None,
    unique_indices: bool = True,
    oob_mode: Oob = Oob.error,
    name: str | None = None,
) -> Instruction:
    """Add tensors in FP32 while they move."""
    core = current()
    operator(reduce_op, ["add"])
    if not isinstance(srcs, list | tuple) or not 1 <= len(srcs) <= _MAX_SOURCES:
        raise KernelError(f"srcs must be a list of 1 to {_MAX_SOURCES} tensors", "Add more in several steps.")
    if scales is not None and (len(scales) != len(srcs) or any(scale != 1 for scale in scales)):
        raise KernelError("a DMA cannot scale", "Leave `scales` out, and multiply with nisa.tensor_scalar.")
    for src in srcs:
        _check_ends(dst, src, None, oob_mode)
    indirect = any(_has_rows(end) for end in (dst, *srcs))
    if indirect and (len(srcs) != 2 or not unique_indices):
        raise KernelError("with an index tile there must be two sources, and unique_indices must be true")
    parts = [transfer(dst, src) for src in srcs]
    load = costs.DmaLoad(sum(part.load.bytes for part in parts), sum(part.load.descriptors for part in parts))
    in_hbm = sum(end.size * end.kind.size for end in (dst, *srcs) if not end.storage.on_chip)
    run = min(part.hbm_run_bytes for part in parts)
    moved = Transfer(load, in_hbm, sum(part.total_bytes for part in parts), run)
    instruction = core.issue(
        "dma_compute", Unit.GPSIMD if indirect else Unit.SYNC, 0, (dst,), srcs, name, moved
    )
    if core.computes:
        total, all_valid = np.zeros(dst.shape, np.float32), np.ones(dst.shape, np.bool_)
        for src in srcs:
            values, valid = _fetch(src, oob_mode)
            total += src.kind.widen(values).reshape(dst.shape)
            all_valid &= True if valid is None else valid.reshape(dst.shape)
        if _has_rows(dst):
            indices = _row_indices(dst)
            if len(np.unique(indices[dst.in_bounds(indices)])) < dst.in_bounds(indices).sum():
                raise KernelError(
                    "the scatter's indices repeat, so some sums would be lost", "Make them unique."
                )
        _deliver(dst, dst.kind.narrow(total), None if all_valid.all() else all_valid, oob_mode)
    return instruction


def follow_integers(dst: NkiTensor, src: NkiTensor) -> None:
    """Without the arithmetic, still copy known integers that fill a whole tensor."""
    if (
        src.storage.bytes.known
        and dst.kind is src.kind
        and dst.size * dst.kind.size == dst.storage.bytes.size
    ):
        dst.put(src.array())
        dst.storage.bytes.known = True


def transfer(dst: NkiTensor, src: NkiTensor) -> Transfer:
    """How much moves, and in what pieces."""
    return _transfer_between(
        (dst.shape, dst.strides, dst.kind.size, dst.storage.on_chip, _has_rows(dst)),
        (src.shape, src.strides, src.kind.size, src.storage.on_chip, _has_rows(src)),
    )


@lru_cache(maxsize=4096)
def _transfer_between(dst: _End, src: _End) -> Transfer:
    count, size = math.prod(dst[0]), max(dst[2], src[2])
    run, partitions, in_hbm, hbm_run = _MAX_DESCRIPTOR_BYTES // size, 0, 0, math.inf
    for shape, strides, own_size, on_chip, by_rows in (src, dst):
        first = int(on_chip or by_rows)
        own_run = layout.contiguous_run(shape[first:], strides[first:])
        run = min(run, own_run)
        if on_chip:
            partitions = shape[0]
        else:
            in_hbm += count * own_size
            hbm_run = min(hbm_run, own_size * (own_run if by_rows else _dense_run(shape, strides)))
    # Within HBM the runs are dealt out to all the engines.
    partitions = partitions or min(128, count // run * costs.PARTITIONS_PER_DMA_ENGINE)
    return Transfer(costs.dma_load(count * size, partitions, run * size), in_hbm, count * size, hbm_run)


def _dense_run(shape: layout.Shape, strides: layout.Shape) -> int:
    """The elements that lie together in memory, in whatever order the axes take them."""
    run = 1
    for stride, count in sorted(zip(map(abs, strides), shape, strict=True)):
        if stride == run:
            run *= count
    return run


def _transposing_transfer(core: Core, dst: NkiTensor, src: NkiTensor) -> Transfer:
    total = dst.size * dst.kind.size
    in_hbm = 0 if src.storage.on_chip else total
    hbm_run = src.kind.size * (src.shape[-1] if _has_rows(src) else _dense_run(src.shape, src.strides))
    if not core.device.has(Capability.DMA_TRANSPOSE) or dst.kind.size == 1:
        # With no hardware for it, each element is a run of its own.
        return Transfer(costs.dma_load(total, dst.shape[0], dst.kind.size), in_hbm, total, hbm_run)
    speed = costs.HBM_TRANSPOSE_SPEED if in_hbm else costs.SBUF_TRANSPOSE_SPEED
    run = layout.contiguous_run(src.shape[1:], src.strides[1:]) * src.kind.size
    return Transfer(costs.dma_load(total / speed, dst.shape[0], run), in_hbm, total, hbm_run)


def _check_ends(
    dst: NkiTensor, src: NkiTensor, priority: object, oob_mode: object, transposing: bool = False
) -> None:
    for role, end in (("dst", dst), ("src", src)):
        if operands.tensor(end, role).storage.memory == "psum":
            raise KernelError(
                f"{role} is in PSUM, which a DMA cannot reach", "Go through SBUF with nisa.tensor_copy."
            )
        end.region()  # Checks its bounds.
        if end.indirection is not None and end.indirection.per_row:
            _check_index_tile(end, transposing, None if end is dst else dst)
        if end.strides[0] < 0 and end.shape[0] > 1 and (dst.storage.on_chip or src.storage.on_chip):
            raise KernelError(
                f"{role} steps backwards from one partition to the next, which a DMA cannot",
                "Reverse a free axis instead, or gather the rows with vector_offset.",
            )
    if dst.size != src.size:
        raise KernelError(
            f"dst has the shape {dst.shape} and src {src.shape}",
            "They must have the same number of elements.",
        )
    # A 64-bit argument whose values fit has become 32-bit, and a copy to a 64-bit tile undoes that.
    if 8 in (dst.kind.size, src.kind.size) and src.dtype not in (dst.dtype, dst.dtype.replace("64", "32")):
        raise KernelError(f"a DMA cannot convert {src.dtype} to {dst.dtype}", "Give both the same type.")
    operands.priority(current(), priority)
    operands.member(oob_mode, constants.oob_mode, "oob_mode")


def _check_index_tile(end: NkiTensor, transposing: bool, gathered: NkiTensor | None) -> None:
    """`gathered` is where the rows go, if `end` is the source."""
    assert end.indirection is not None
    index: Any = end.indirection.source
    batched = not transposing and end.shape[0] > index.shape[0]
    if index.size < end.shape[0] or (batched and (gathered is None or index.shape[0] != 128)):
        raise KernelError(
            f"an index tile of shape {index.shape} cannot select {end.shape[0]} rows",
            "Give one index in each partition. A gather may also take several columns of 128.",
        )
    if batched and gathered is not None:
        current().needs_release("0.7", "a gather by several columns of indices")
        if not (gathered.is_contiguous() and end.is_contiguous()):
            raise KernelError(
                "a gather by several columns of indices needs contiguous ends", "Take whole rows."
            )


def _check_gather_transpose(core: Core, src: NkiTensor) -> None:
    assert src.indirection is not None
    index: Any = src.indirection.source
    operands.needs(core, Capability.DMA_TRANSPOSE, "a transposing gather")
    operands.typed(index, "the index tile", ["uint32"])
    fits = src.kind.size == 2 and src.shape[-1] <= 128 and src.shape[0] % 16 == 0
    fits = fits and (src.ndim < 4 or 1 in src.shape[1:3])
    if not fits or index.shape[0] % 16 or (index.free_size > 1 and index.shape[0] != 128):
        raise KernelError(
            f"cannot gather and transpose {src.dtype} of shape {src.shape} by indices of shape {index.shape}",
            "It takes 2-byte elements, at most 128 columns, rows in multiples of 16, and indices in 128 "
            "partitions if they have several columns.",
        )


def _named_mode(core: Core, dge_mode: object) -> Dge:
    # AWS's notes withdraw integers for enumerations, yet its own library still gives this one as a number.
    if type(dge_mode) is Dge:
        return dge_mode
    if type(dge_mode) is int and 0 <= dge_mode < len(Dge):
        named = Dge(dge_mode)
        core.warn("AWS's compiler may refuse an integer as dge_mode", f"Write nisa.dge_mode.{named.name}.")
        return named
    return operands.member(dge_mode, Dge, "dge_mode")


def _generator(core: Core, dge_mode: object, engine: object, in_software: bool) -> Unit:
    """The unit that generates the descriptors."""
    if dge_mode is Dge.hwdge:
        operands.needs(core, Capability.HARDWARE_DGE, "dge_mode.hwdge", "Leave dge_mode out.")
        if in_software:
            raise KernelError("hwdge can neither convert types nor gather or scatter", "Leave dge_mode out.")
        if engine not in (Engine.unknown, Engine.sync, Engine.scalar):
            raise KernelError(f"{engine} cannot trigger hwdge", "Use engine.sync or engine.scalar.")
        return Unit.SCALAR_QUEUE if engine is Engine.scalar else Unit.SYNC
    if engine is not Engine.unknown:
        raise KernelError(
            "a DMA takes an engine only with dge_mode.hwdge", "Set that mode, or leave `engine` out."
        )
    return Unit.GPSIMD if dge_mode is Dge.swdge or (in_software and dge_mode is Dge.unknown) else Unit.SYNC


def _has_rows(end: NkiTensor) -> bool:
    return end.indirection is not None and end.indirection.per_row


def _converted(values: Array, src: NkiTensor, dst: NkiTensor) -> Array:
    if src.kind is dst.kind:
        return values
    if dst.kind.size == 8:
        return values.astype(dst.kind.numpy)
    return dst.kind.narrow(src.kind.widen(values))


def _row_indices(end: NkiTensor) -> Array:
    return end.index_values()[: end.shape[0]]


def _selected_rows(end: NkiTensor, oob_mode: Oob) -> tuple[Array, Array, Array]:
    """Every row that an index could select, the indices, and which of them are in bounds."""
    assert end.indirection is not None
    indices = _row_indices(end)
    inside = end.in_bounds(indices)
    if oob_mode is Oob.error and not inside.all():
        raise end.index_error()
    count = int(indices[inside].max(initial=-1)) + 1
    size = end.kind.size
    strides = (end.indirection.step_bytes, *(stride * size for stride in end.strides[1:]))
    start = end.offset * size if count else 0
    rows: Array = np.ndarray((count, *end.shape[1:]), end.kind.numpy, end.storage.bytes.get(), start, strides)
    return rows, indices, inside


def _fetch(src: NkiTensor, oob_mode: Oob) -> tuple[Array, Array | None]:
    """The values, and which of them to deliver if some are skipped."""
    if src.indirection is None:
        return src.array(), None
    if not src.indirection.per_row:
        if oob_mode is Oob.skip and src.resolved() is None:
            return np.zeros(src.shape, src.kind.numpy), np.zeros(src.shape, np.bool_)
        return src.array(), None
    rows, indices, inside = _selected_rows(src, oob_mode)
    if inside.all():
        return rows[indices], None
    values, valid = np.zeros(src.shape, src.kind.numpy), np.zeros(src.shape, np.bool_)
    values[inside], valid[inside] = rows[indices[inside]], True
    return values, valid


def _deliver(dst: NkiTensor, values: Array, valid: Array | None, oob_mode: Oob) -> None:
    if dst.storage.bytes.borrowed is not None:
        dst.storage.bytes.own()
    values = values.reshape(dst.shape).astype(dst.kind.numpy, copy=False)
    if _has_rows(dst):
        rows, indices, inside = _selected_rows(dst, oob_mode)
        if valid is not None:
            inside &= valid.reshape(dst.shape[0], -1).all(axis=1)
        rows[indices[inside]] = values[inside]
    elif dst.indirection is None or oob_mode is Oob.error or dst.resolved() is not None:
        np.copyto(dst.array(), values, where=True if valid is None else valid.reshape(dst.shape))
