"""Instructions of the Tensor engine."""

from collections.abc import Sequence

import numpy as np

from tilewright.hardware.neuron import Capability, costs
from tilewright.hardware.neuron.timing.trace import Instruction, Unit
from tilewright.sim.nki import operands
from tilewright.sim.nki.api.isa.constants import engine as Engine
from tilewright.sim.nki.api.isa.constants import matmul_perf_mode
from tilewright.sim.nki.api.isa.engines import unit_for
from tilewright.sim.nki.core import Core, current
from tilewright.sim.nki.dtypes import Array, round_to_tf32
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.psum import Content, content_of
from tilewright.sim.nki.tensor import NkiTensor

_VECTOR_TRANSPOSE_SIZE = 32


def nc_matmul(
    dst: NkiTensor,
    stationary: NkiTensor,
    moving: NkiTensor,
    is_stationary_onezero: bool = False,
    is_moving_onezero: bool = False,
    is_transpose: bool = False,
    accumulate: bool | None = None,
    tile_position: Sequence[int] = (),
    tile_size: Sequence[int] = (),
    perf_mode: matmul_perf_mode | str = matmul_perf_mode.none,
    name: str | None = None,
) -> Instruction:
    """Write or add `stationary.T @ moving` to PSUM; the partition axis is the one contracted."""
    core = current()
    check_memories(dst, stationary=stationary, moving=moving)
    if isinstance(perf_mode, str):
        perf_mode = matmul_perf_mode.__members__.get(perf_mode, perf_mode)
    depth = (
        1 if perf_mode is matmul_perf_mode.none else _check_double_row(core, perf_mode, stationary, moving)
    )
    k, m, n = stationary.shape[0], stationary.free_size // depth, moving.free_size // depth
    check_sizes(core, dst, k, m, n, moving)
    share = check_tiling(core, tile_position, tile_size, k, m, depth) if tile_position or tile_size else 1.0
    exact = is_transpose and core.device.has(Capability.EXACT_TRANSPOSE)
    if exact:
        if depth > 1:
            raise KernelError("double_row does not work in transpose mode")
        operands.same_type(dst, stationary)
    else:
        _check_types(dst, stationary, moving, is_transpose)
    adds = False if exact else where_it_adds(core, dst, accumulate)
    onezero = is_stationary_onezero or is_moving_onezero or exact
    cycles = costs.matmul_cycles(m, n, stationary.dtype, onezero=onezero) * share
    if is_transpose:
        core.trace.transpose_flops += 2 * k * m * n
    else:
        core.trace.matmul_flops += 2 * k * depth * m * n
    reads = (stationary, moving) if adds is False else (stationary, moving, dst)
    instruction = core.issue("nc_matmul", Unit.TENSOR, cycles, (dst,), reads, name, content=Content.MATMUL)
    if not core.computes:
        return instruction
    for claimed, operand in ((is_stationary_onezero, stationary), (is_moving_onezero, moving)):
        if claimed and operand.kind.name == "float32" and not np.isin(operand.floats(), (0, 1)).all():
            raise KernelError("an operand marked onezero holds other values than 0 and 1", "Remove the mark.")
    if exact:
        # The moving operand only steers: each of its columns picks one row of the stationary one.
        dst.put(stationary.rows()[(moving.floats() != 0).argmax(axis=0)].T)
        return instruction
    product = _inputs(stationary).reshape(k * depth, m).T @ _inputs(moving).reshape(k * depth, n)
    put_product(dst, product, adds)
    return instruction


def put_product(dst: NkiTensor, product: Array, adds: bool | Array) -> None:
    if adds is False:
        dst.put_floats(product)
    else:
        held, product = dst.array(), product.reshape(dst.shape)
        held[...] = np.add(product, dst.kind.widen(held), out=product, where=adds)


def nc_transpose(
    dst: NkiTensor, data: NkiTensor, engine: Engine = Engine.unknown, name: str | None = None
) -> Instruction:
    """Exchange the partition axis with the free axes, taken as one."""
    core = current()
    partitions, n = operands.tile(data, "data").shape[0], data.free_size
    operands.tile(dst, "dst")
    into_psum = dst.storage.memory == "psum" and data.storage.memory == "sbuf"
    unit = unit_for(engine, *((Unit.TENSOR, Unit.VECTOR) if into_psum else (Unit.VECTOR, Unit.TENSOR)))
    limit = core.device.max_stationary if unit is Unit.TENSOR else _VECTOR_TRANSPOSE_SIZE
    if max(partitions, n) > limit:
        raise KernelError(
            f"the {unit.name.title()} engine transposes at most {limit} x {limit}, and data is "
            f"{partitions} x {n}",
            "Tiles of up to 128 x 128 go from SBUF to a dst in PSUM, on the Tensor engine.",
        )
    operands.sized(dst, "dst", n, partitions)
    by_matmul = unit is Unit.TENSOR and not core.device.has(Capability.EXACT_TRANSPOSE)
    if not (by_matmul and dst.dtype == "float32"):
        operands.same_type(dst, data)
    cycles = n
    if unit is Unit.TENSOR:
        check_memories(dst, data=data)
        cycles = costs.transpose_cycles(core.device, partitions, n, data.dtype)
        core.trace.transpose_flops += 2 * partitions * partitions * n
    content = Content.MATMUL if unit is Unit.TENSOR else Content.OTHER
    instruction = core.issue("nc_transpose", unit, cycles, (dst,), (data,), name, content=content)
    if core.computes and by_matmul:
        # A real product with the identity, so that one infinity or NaN spoils its whole row, as on the chip.
        dst.put_floats(data.floats().T @ np.eye(partitions, dtype=np.float32))
    elif core.computes:
        dst.put(data.rows().T)
    return instruction


def _inputs(operand: NkiTensor) -> Array:
    return round_to_tf32(operand.floats()) if operand.kind.name == "tfloat32" else operand.floats()


def check_memories(dst: NkiTensor, **inputs: NkiTensor) -> None:
    for role, operand in inputs.items():
        if operands.tile(operand, role).storage.memory != "sbuf":
            operands.in_sbuf("the Tensor engine reads only SBUF", **inputs)
        if operand.kind.name == "float8_e4m3fn":
            fix = "Use float8_e4m3 (largest value 240) or float8_e5m2."
            operands.needs(current(), Capability.OCP_FP8, "float8_e4m3fn on the Tensor engine", fix)
    if operands.tile(dst, "dst").storage.memory != "psum":
        raise KernelError(
            "dst is in SBUF, but the Tensor engine writes only PSUM", "Allocate it with buffer=nl.psum."
        )


def _check_double_row(core: Core, perf_mode: object, stationary: NkiTensor, moving: NkiTensor) -> int:
    operands.member(perf_mode, matmul_perf_mode, "perf_mode")
    operands.needs(
        core, Capability.DOUBLE_ROW, "double_row", "Leave perf_mode out: FP8 is no faster on this core."
    )
    for role, operand in (("stationary", stationary), ("moving", moving)):
        operands.typed(
            operand, f"in double_row mode, {role}", ("float8_e4m3", "float8_e5m2", "float8_e4m3fn")
        )
        if operand.ndim < 3 or operand.shape[1] != 2:
            raise KernelError(f"{role} has the shape {operand.shape}", "double_row needs [partitions, 2, n].")
    return 2


def check_sizes(core: Core, dst: NkiTensor, k: int, m: int, n: int, moving: NkiTensor) -> None:
    device = core.device
    if moving.shape[0] != k:
        raise KernelError(
            f"stationary has {k} partitions and moving {moving.shape[0]}",
            "Both must have the contracted axis as their partition axis.",
        )
    wide = device.has(Capability.WIDE_MATMUL)
    longest = device.psum_banks * device.psum_bank_bytes // dst.kind.size if wide else device.max_moving
    if m > device.max_stationary or n > longest:
        raise KernelError(
            f"the free sizes are {m} (stationary) and {n} (moving), and the limits {device.max_stationary} "
            f"and {longest}",
            "Loop over smaller tiles.",
        )
    if dst.shape[0] != m or dst.free_size != n:
        raise KernelError(f"dst has the shape {dst.shape}", f"This product is {m} partitions of {n}.")
    if wide:
        return
    low, high = dst.region().box[2:4]
    if dst.indirection is None and low // device.psum_bank_bytes != (high - 1) // device.psum_bank_bytes:
        raise KernelError(
            f"dst spans bytes {low} to {high} of its partitions, but a matmul writes within one PSUM bank",
            f"Keep each dst between multiples of {device.psum_bank_bytes} bytes.",
        )


def check_tiling(
    core: Core, position: Sequence[int], size: Sequence[int], k: int, m: int, depth: int
) -> float:
    """Return the share of its time to charge: matmuls in different parts of the array run side by side."""
    sides = (32, 64, 128)
    if len(position) != 2 or len(size) != 2 or size[0] not in sides or size[1] not in sides:
        raise KernelError(
            "tile_position and tile_size go together", f"Give both as pairs, with sizes from {sides}."
        )
    if any(start % side or not 0 <= start < 128 for start, side in zip(position, size, strict=True)):
        raise KernelError(f"tile_position {tuple(position)} is not a place for a tile of size {tuple(size)}")
    if k > size[0] or m > size[1]:
        raise KernelError(f"a stationary operand of {k} x {m} exceeds the tile_size {tuple(size)}")
    if depth > 1 and size[1] < 128:
        raise KernelError(
            "double_row and MX do not work with column tiling", "Use a tile_size with 128 columns."
        )
    parts = core.device.partitions * core.device.max_stationary // (size[0] * size[1])
    core.tile_positions.append(tuple(position))
    return 1 / len(set(list(core.tile_positions)[-parts:]))


def _check_types(dst: NkiTensor, stationary: NkiTensor, moving: NkiTensor, is_transpose: bool) -> None:
    if not (stationary.kind.is_float and moving.kind.is_float):
        raise KernelError(
            f"the Tensor engine cannot multiply {stationary.dtype} by {moving.dtype}",
            "Convert integers to a float type that holds them.",
        )
    if (stationary.kind.size == 4) != (moving.kind.size == 4):
        raise KernelError(
            f"{stationary.dtype} cannot be paired with {moving.dtype}",
            "If one input is float32 or tfloat32, the other must be too.",
        )
    if {stationary.dtype, moving.dtype} == {"float8_e4m3", "float8_e4m3fn"}:
        raise KernelError("float8_e4m3 cannot be paired with float8_e4m3fn", "Give both the same type.")
    narrow = dst.kind.name == "bfloat16" and current().device.has(Capability.WIDE_MATMUL)
    if dst.kind.name != "float32" and not narrow and not (is_transpose and dst.kind is stationary.kind):
        raise KernelError(
            f"dst is {dst.dtype}, and must be float32", "Convert it when you copy it out of PSUM."
        )


def where_it_adds(core: Core, dst: NkiTensor, accumulate: object) -> bool | Array:
    """Where the product is added to dst rather than replacing it."""
    if accumulate is not None and not accumulate:
        return False
    content = content_of(dst)
    if content is Content.MATMUL or (accumulate and content is Content.FRESH and dst.storage.buffer.placed):
        return True
    if accumulate is None and content is Content.FRESH:
        return False
    if np.any(content == Content.OTHER) or (accumulate and np.any(content == Content.FRESH)):
        source = "nothing has written" if np.any(content == Content.FRESH) else "no matmul wrote"
        raise KernelError(
            f"this adds to PSUM that {source}, which gives undefined results",
            "Begin each sum with accumulate=False, and add other values with nisa.tensor_tensor.",
        )
    if accumulate and np.any(content == Content.ZEROS):
        core.warn(
            "this adds to PSUM that a memset cleared; that has run on hardware, but AWS calls it undefined",
            "Begin each sum with accumulate=False, or leave `accumulate` out.",
        )
    return content == Content.MATMUL
