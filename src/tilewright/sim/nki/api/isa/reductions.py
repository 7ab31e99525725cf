"""Instructions that reduce or scan."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.hardware.neuron import costs
from tilewright.hardware.neuron.timing.trace import Instruction, Unit
from tilewright.sim.nki import layout, operands
from tilewright.sim.nki.api.isa.constants import reduce_cmd as Command
from tilewright.sim.nki.api.isa.elementwise import Scalar, apply_scalar, bits_of, put_bits
from tilewright.sim.nki.api.isa.engines import Reduction
from tilewright.sim.nki.core import current
from tilewright.sim.nki.dtypes import Array
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.operators import OPERATORS, arithmetic, name_of, operator
from tilewright.sim.nki.tensor import NkiTensor

BN_STATS_MAX = 512

_REDUCING = [name for name, alu in OPERATORS.items() if alu.identity is not None]


def first_reduced_axis(data: NkiTensor, axis: int | Sequence[int]) -> int:
    given = axis if isinstance(axis, tuple | list) else [axis]
    axes = sorted(a + data.ndim if a < 0 else a for a in (layout.whole_number(a, "an axis") for a in given))
    if not axes or axes[0] < 1 or axes != list(range(axes[0], data.ndim)):
        raise KernelError(
            f"axis={axis} is not the last free axes of a tile of shape {data.shape}",
            "Permute the axes to reduce to the end. Across partitions, multiply by ones or transpose.",
        )
    return axes[0]


def tensor_reduce(
    dst: NkiTensor,
    op: Any,
    data: NkiTensor,
    axis: int | Sequence[int],
    negate: bool = False,
    keepdims: bool = False,
    name: str | None = None,
) -> Instruction:
    """Reduce the last free axes on the Vector engine."""
    core = current()
    n, partitions = operands.tiles(data=data), data.shape[0]
    alu = operator(op, _REDUCING)
    kept = math.prod(data.shape[1 : first_reduced_axis(data, axis)])
    operands.sized(dst, "dst", partitions, kept)
    if alu.bitwise and (negate or dst.kind.is_float or data.kind.is_float):
        raise KernelError("a bitwise reduction takes integers, and cannot negate")
    paired = dst.dtype == data.dtype == "bfloat16" and alu.name in ("add", "maximum")
    cycles = n / 2 if paired else n
    instruction = core.issue("tensor_reduce", Unit.VECTOR, cycles, (dst,), (data,), name)
    if core.computes and alu.bitwise:
        put_bits(dst, alu.reduce(bits_of(data).reshape(partitions, kept, -1)))
    elif core.computes:
        result = alu.reduce(data.floats().reshape(partitions, kept, -1))
        dst.put_floats(-result if negate else result)
    return instruction


def tensor_partition_reduce(dst: NkiTensor, op: Any, data: NkiTensor, name: str | None = None) -> Instruction:
    """Reduce across partitions on GpSimd."""
    core = current()
    n, partitions = operands.tiles(data=data), data.shape[0]
    operands.sized(dst, "dst", 1, n)
    operands.for_gpsimd(dst=dst, data=data)
    average = name_of(op) == "average"
    allowed = ("add", "maximum", "bitwise_or", "bitwise_and", "bitwise_xor")
    alu = OPERATORS["add"] if average else operator(op, allowed)
    cycles = costs.gpsimd_cycles(n * partitions / costs.GPSIMD_PROCESSORS)
    instruction = core.issue("tensor_partition_reduce", Unit.GPSIMD, cycles, (dst,), (data,), name)
    if core.computes and alu.bitwise:
        put_bits(dst, alu.reduce(bits_of(data).T))
    elif core.computes:
        dst.put_floats(alu.reduce(data.floats().T) / (partitions if average else 1))
    return instruction


def tensor_scalar_reduce(
    dst: NkiTensor,
    data: NkiTensor,
    op0: Any,
    operand0: Scalar | None,
    reduce_op: Any,
    reduce_res: NkiTensor | None = None,
    reverse0: bool = False,
    reduce_cmd: Command = Command.reset_reduce,
    reduce_init: Scalar | None = None,
    reduce_res_negate: bool = False,
    name: str | None = None,
) -> Instruction:
    """`data op0 operand0`, and the reduction of the results in each partition."""
    core = current()
    n, partitions = operands.tiles(dst=dst, data=data), data.shape[0]
    alu, reducer = arithmetic(op0), operator(reduce_op, ("add", "multiply", "maximum", "minimum"))
    if not (alu.unary and operand0 is None):
        operands.per_partition(operand0, "operand0", partitions)
    if reduce_res_negate:
        core.needs_release("0.7", "reduce_res_negate")
    if reduce_init is not None:
        operands.per_partition(reduce_init, "reduce_init", partitions)
    reduction = Reduction(core, Unit.VECTOR, partitions, reduce_cmd, reducer, reduce_res)
    cycles = n + costs.MIN_CYCLES
    writes, reads = (dst, *reduction.writes), (data, operand0, reduce_init)
    instruction = core.issue("tensor_scalar_reduce", Unit.VECTOR, cycles, writes, reads, name)
    if core.computes:
        values = apply_scalar(alu, data.floats(), operand0, reverse0)
        reduction.add(values, reduce_init, reduce_res_negate)
        dst.put_floats(values)
    return instruction


def tensor_scalar_cumulative(
    dst: NkiTensor,
    src: NkiTensor,
    op0: Any,
    op1: Any,
    imm0: Scalar,
    imm1: Scalar | None = None,
    reduce_cmd: Command = Command.reset_reduce,
    name: str | None = None,
) -> Instruction:
    """The running `op1` of `src op0 imm0` along each partition."""
    core = current()
    n, partitions = operands.tiles(dst=dst, src=src), src.shape[0]
    if any(end.dtype in ("int32", "uint32") for end in (dst, src)):
        raise KernelError("this instruction takes no 32-bit integers", "Use float32.")
    alu, running = arithmetic(op0), operator(op1, ("add", "subtract", "multiply", "maximum", "minimum"))
    operands.per_partition(imm0, "imm0", partitions)
    if imm1 is not None:
        operands.per_partition(imm1, "imm1", partitions)
    reduction = Reduction(core, Unit.VECTOR, partitions, reduce_cmd, running, None)
    cycles, writes = n, (dst, *reduction.writes)
    instruction = core.issue("tensor_scalar_cumulative", Unit.VECTOR, cycles, writes, (src, imm0, imm1), name)
    if core.computes:
        lanes = reduction.start(imm1)
        columns = apply_scalar(alu, src.floats(), imm0, False).T.copy()
        state = lanes[:, 0]
        for column in columns:
            state = column[...] = running.apply(column, state)
        lanes[:, 0] = state
        dst.put_floats(columns.T)
    return instruction


def tensor_tensor_scan(
    dst: NkiTensor,
    data0: NkiTensor,
    data1: NkiTensor,
    initial: Scalar,
    op0: Any,
    op1: Any,
    reverse0: bool = False,
    reverse1: bool = False,
    name: str | None = None,
) -> Instruction:
    """Along each partition, `state = (data0 op0 state) op1 data1`, from `initial`."""
    core = current()
    n, partitions = operands.tiles(dst=dst, data0=data0, data1=data1), dst.shape[0]
    operands.two_inputs(data0, data1)
    operands.per_partition(initial, "initial", partitions, fp32=False)
    first, second = arithmetic(op0).apply, arithmetic(op1).apply
    cycles = 2 * n
    instruction = core.issue("tensor_tensor_scan", Unit.VECTOR, cycles, (dst,), (data0, data1, initial), name)
    if core.computes:
        state: Array = np.broadcast_to(operands.scalar_values(initial), (partitions, 1))[:, 0]
        columns = data1.floats().T.copy()
        for a, b in zip(data0.floats().T.copy(), columns, strict=True):
            state = first(state, a) if reverse0 else first(a, state)
            state = b[...] = second(b, state) if reverse1 else second(state, b)
        dst.put_floats(columns.T)
    return instruction


def bn_stats(dst: NkiTensor, data: NkiTensor, name: str | None = None) -> Instruction:
    """Count, mean and sum of squared deviations of each partition's even elements, then of its odd ones."""
    core = current()
    n = operands.tiles(data=data)
    operands.sized(dst, "dst", data.shape[0], 6)
    if n > BN_STATS_MAX:
        raise KernelError(
            f"data has {n} elements in a partition, and the limit is {BN_STATS_MAX}",
            "Take it in parts, and join them with nisa.bn_aggr.",
        )
    instruction = core.issue("bn_stats", Unit.VECTOR, n, (dst,), (data,), name)
    if core.computes:
        values = data.floats()
        result = np.zeros((data.shape[0], 2, 3), np.float32)
        for parity in range(min(2, n)):
            half = values[:, parity::2]
            mean = half.mean(axis=1)
            result[:, parity, 0], result[:, parity, 1] = half.shape[1], mean
            result[:, parity, 2] = np.square(half - mean[:, None]).sum(axis=1)
        dst.put_floats(result)
    return instruction


def bn_aggr(dst: NkiTensor, data: NkiTensor, name: str | None = None) -> Instruction:
    """Join the results of `bn_stats` into each partition's mean and variance."""
    core = current()
    n = operands.tiles(data=data)
    operands.sized(dst, "dst", data.shape[0], 2)
    if n % 3:
        raise KernelError(f"data has {n} elements in a partition", "Give whole results of nisa.bn_stats.")
    instruction = core.issue("bn_aggr", Unit.VECTOR, 13 * n / 3, (dst,), (data,), name)
    if core.computes:
        counts, means, deviations = data.floats().reshape(data.shape[0], -1, 3).transpose(2, 0, 1)
        total = counts.sum(axis=1)
        mean = (counts * means).sum(axis=1) / total
        variance = (deviations + counts * np.square(means - mean[:, None])).sum(axis=1) / total
        dst.put_floats(np.stack([mean, variance], axis=1))
    return instruction
