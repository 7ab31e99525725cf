"""Instructions that choose between values, or move them by index."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.hardware.neuron import Capability, costs
from tilewright.hardware.neuron.timing.trace import Instruction, Unit
from tilewright.sim.nki import layout, operands
from tilewright.sim.nki.api.isa.constants import reduce_cmd as Command
from tilewright.sim.nki.api.isa.elementwise import Scalar, put_bits
from tilewright.sim.nki.api.isa.engines import GPSIMD_GROUP, Reduction, group_lists
from tilewright.sim.nki.core import current
from tilewright.sim.nki.dtypes import Array
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.memory import POISON, QUADRANT
from tilewright.sim.nki.operators import COMPARISONS, OPERATORS, Operator, operator
from tilewright.sim.nki.tensor import NkiTensor

Pattern = Sequence[Sequence[int]]

_LOWEST = np.finfo(np.float32).min
_KEEP = 255
_MAX_LOCAL_INDICES = 4096


def iota(
    dst: NkiTensor, pattern: Pattern, offset: int = 0, channel_multiplier: int = 0, name: str | None = None
) -> Instruction:
    """Fill a tile with `offset + partition * channel_multiplier` plus the steps of `pattern`."""
    core = current()
    n = operands.tiles(dst=dst)
    operands.for_gpsimd(dst=dst)
    _check_pattern(pattern, n)
    instruction = core.issue("iota", Unit.GPSIMD, costs.gpsimd_cycles(n), (dst,), (), name)
    if core.computes:
        values = _affine(pattern, offset, channel_multiplier, dst.shape[0])
        if dst.kind.is_float:
            dst.put_floats(values.astype(np.float32))
        else:
            put_bits(dst, values)
    return instruction


def affine_select(
    dst: NkiTensor,
    pattern: Pattern,
    channel_multiplier: int,
    on_true_tile: NkiTensor,
    on_false_value: float,
    cmp_op: Any = None,
    offset: int = 0,
    name: str | None = None,
) -> Instruction:
    """Keep the elements where `iota`'s value compares true with 0 (equal, by default), and fill the rest."""
    core = current()
    n = operands.tiles(dst=dst, on_true_tile=on_true_tile)
    operands.for_gpsimd(dst=dst, on_true_tile=on_true_tile)
    _check_pattern(pattern, n)
    test = OPERATORS["equal"] if cmp_op is None else operator(cmp_op, COMPARISONS)
    fill = np.array([operands.number(on_false_value, "on_false_value")], np.float32)
    instruction = core.issue(
        "affine_select", Unit.GPSIMD, costs.gpsimd_cycles(n), (dst,), (on_true_tile,), name
    )
    if core.computes:
        chosen = test.apply(_affine(pattern, offset, channel_multiplier, dst.shape[0]), 0) != 0
        if dst.kind is on_true_tile.kind:
            dst.put(np.where(chosen, on_true_tile.rows(), dst.kind.narrow(fill).astype(dst.kind.numpy)))
        else:
            dst.put_floats(np.where(chosen, on_true_tile.floats(), fill))
    return instruction


def tensor_copy_predicated(
    dst: NkiTensor, src: Scalar, predicate: NkiTensor, reverse_pred: bool = False, name: str | None = None
) -> Instruction:
    """Copy where the predicate is not zero, and leave the rest of dst as it is."""
    core = current()
    n = operands.tiles(dst=dst, predicate=predicate)
    operands.typed(predicate, "predicate", ("uint8", "uint16", "uint32", "bool"))
    cycles = n
    if isinstance(src, NkiTensor):
        operands.tiles(dst=dst, src=src)
        operands.same_type(dst, src)
        operands.two_inputs(src, predicate)
        cycles = _two_input_cycles(n, src, predicate)
    else:
        operands.number(src, "src")
    instruction = core.issue("tensor_copy_predicated", Unit.VECTOR, cycles, (dst,), (src, predicate), name)
    if core.computes:
        values = src.rows() if isinstance(src, NkiTensor) else dst.kind.narrow(np.array([src], np.float32))
        chosen = (predicate.rows() != 0) != bool(reverse_pred)
        dst.put(np.where(chosen, values.astype(dst.kind.numpy, copy=False), dst.rows()))
    return instruction


def select_reduce(
    dst: NkiTensor,
    predicate: NkiTensor,
    on_true: NkiTensor,
    on_false: Scalar,
    reduce_res: NkiTensor | None = None,
    reduce_cmd: Command = Command.idle,
    reduce_op: Any = None,
    reverse_pred: bool = False,
    name: str | None = None,
) -> Instruction:
    """Choose between a tile and a value, and optionally keep each partition's maximum."""
    core = current()
    n, partitions = operands.tiles(dst=dst, predicate=predicate, on_true=on_true), dst.shape[0]
    operands.two_inputs(on_true, predicate)
    operands.typed(predicate, "predicate", ("int8", "uint8", "int16", "uint16", "bool"))
    if on_true.dtype in ("tfloat32", "int32", "uint32"):
        raise KernelError(f"on_true cannot be {on_true.dtype}", "Use nisa.tensor_copy_predicated.")
    operands.per_partition(on_false, "on_false", partitions, fp32=False)
    reduction = Reduction(core, Unit.VECTOR, partitions, reduce_cmd, _maximum(reduce_op), reduce_res)
    cycles = _two_input_cycles(n, on_true, predicate)
    writes, reads = (dst, *reduction.writes), (predicate, on_true, on_false)
    instruction = core.issue("select_reduce", Unit.VECTOR, cycles, writes, reads, name)
    if core.computes:
        chosen = (predicate.rows() != 0) != bool(reverse_pred)
        values = np.where(chosen, on_true.floats(), operands.scalar_values(on_false))
        reduction.add(values)
        dst.put_floats(values)
    return instruction


def range_select(
    dst: NkiTensor,
    on_true_tile: NkiTensor,
    comp_op0: Any,
    comp_op1: Any,
    bound0: NkiTensor,
    bound1: NkiTensor,
    reduce_cmd: Command = Command.reset_reduce,
    reduce_res: NkiTensor | None = None,
    reduce_op: Any = None,
    range_start: int = 0,
    on_false_value: float = float(_LOWEST),
    name: str | None = None,
) -> Instruction:
    """Keep the elements whose position passes both comparisons; the others become the lowest FP32."""
    core = current()
    operands.needs(core, Capability.RANGE_SELECT, "this instruction", "Use nisa.affine_select.")
    n, partitions = operands.tiles(dst=dst, on_true_tile=on_true_tile), dst.shape[0]
    allowed = [comparison for comparison in COMPARISONS if comparison != "not_equal"]
    tests = [(operator(comp_op0, allowed), bound0), (operator(comp_op1, allowed), bound1)]
    for number, (_, bound) in enumerate(tests):
        operands.per_partition(operands.tensor(bound, f"bound{number}"), f"bound{number}", partitions)
    if not on_true_tile.kind.is_float:
        raise KernelError(f"on_true_tile is {on_true_tile.dtype}", "It must have a float type.")
    if np.float32(operands.number(on_false_value, "on_false_value")) != _LOWEST:
        raise KernelError(
            f"the fill can only be {_LOWEST}, not {on_false_value}", "Leave on_false_value out."
        )
    reduction = Reduction(core, Unit.VECTOR, partitions, reduce_cmd, _maximum(reduce_op), reduce_res)
    writes, reads = (dst, *reduction.writes), (on_true_tile, bound0, bound1)
    instruction = core.issue("range_select", Unit.VECTOR, n, writes, reads, name)
    if core.computes:
        positions = np.arange(range_start, range_start + n).astype(np.float32)
        chosen = np.logical_and(*(test.apply(positions, bound.floats()) for test, bound in tests))
        values = np.where(chosen, on_true_tile.floats(), _LOWEST)
        reduction.add(values)
        dst.put_floats(values)
    return instruction


def nc_stream_shuffle(
    dst: NkiTensor, src: NkiTensor, shuffle_mask: Sequence[int], name: str | None = None
) -> Instruction:
    """Within each 32 partitions, partition i gets the one that `shuffle_mask[i]` names; 255 keeps it."""
    core = current()
    n = operands.tiles(src=src)
    operands.sized(dst, "dst", operands.tensor(dst, "dst").shape[0], n)
    operands.same_type(dst, src)
    if len(shuffle_mask) != QUADRANT or any(not 0 <= m < QUADRANT and m != _KEEP for m in shuffle_mask):
        raise KernelError("shuffle_mask must be 32 numbers, each from 0 to 31, or 255")
    active = max(dst.shape[0], src.shape[0])
    if any(end.start_partition % operands.start_multiple(active) for end in (dst, src)):
        raise KernelError(
            f"a shuffle over {active} partitions cannot start where src or dst does", "Start both at 0."
        )
    instruction = core.issue("nc_stream_shuffle", Unit.VECTOR, n, (dst,), (src,), name)
    if core.computes:
        targets = np.arange(dst.shape[0])
        mask = np.asarray(shuffle_mask)[targets % QUADRANT]
        sources = targets // QUADRANT * QUADRANT + mask
        values = dst.rows().copy()
        # A partition that src does not have holds who knows what.
        values.view(np.uint8)[mask != _KEEP] = POISON
        present = (mask != _KEEP) & (sources < src.shape[0])
        values[present] = src.rows()[sources[present]]
        dst.put(values)
    return instruction


def nc_n_gather(dst: NkiTensor, data: NkiTensor, indices: NkiTensor, name: str | None = None) -> Instruction:
    """Within each partition, pick the elements of `data` that `indices` names."""
    core = current()
    n = operands.tiles(dst=dst, indices=indices)
    operands.sized(data, "data", dst.shape[0], operands.tiles(data=data))
    operands.for_gpsimd(dst=dst, data=data, indices=indices)
    operands.same_type(dst, data)
    operands.typed(indices, "indices", ["uint32"])
    cycles = costs.gpsimd_cycles(n * costs.GATHER_CYCLES)
    instruction = core.issue("nc_n_gather", Unit.GPSIMD, cycles, (dst,), (data, indices), name)
    if core.computes:
        dst.put(_picked(data.rows(), indices.rows()))
    return instruction


def local_gather(
    dst: NkiTensor,
    src_buffer: NkiTensor,
    index: NkiTensor,
    num_elem_per_idx: int = 1,
    num_valid_indices: int | None = None,
    name: str | None = None,
) -> Instruction:
    """Each 16 partitions share one list of indices, stored down their columns of `index`.

    An index counts elements, also where each fetches several.
    """
    core = current()
    columns, partitions = operands.tiles(index=index), index.shape[0]
    operands.sized(src_buffer, "src_buffer", partitions, operands.tiles(src_buffer=src_buffer))
    operands.typed(index, "index", ["uint16"])
    if num_valid_indices is None:
        core.deprecate("0.8", "leaving out num_valid_indices", "Pass it: without it the result is undefined.")
    count = columns * GPSIMD_GROUP if num_valid_indices is None else num_valid_indices
    if partitions % GPSIMD_GROUP or num_elem_per_idx not in (1, 2, 4, 8, 16, 32):
        raise KernelError(
            "the partitions must be a multiple of 16, and num_elem_per_idx a power of 2 up to 32"
        )
    if not 0 < count <= min(columns * GPSIMD_GROUP, _MAX_LOCAL_INDICES):
        raise KernelError(
            f"{count} indices are more than `index` holds, or than the limit of {_MAX_LOCAL_INDICES}"
        )
    operands.sized(dst, "dst", partitions, count * num_elem_per_idx)
    operands.for_gpsimd(dst=dst, src_buffer=src_buffer, index=index)
    operands.same_type(dst, src_buffer)
    cycles = costs.gpsimd_cycles(count * max(costs.GATHER_CYCLES, num_elem_per_idx))
    instruction = core.issue("local_gather", Unit.GPSIMD, cycles, (dst,), (src_buffer, index), name)
    if core.computes:
        lists = group_lists(index.rows())
        starts = np.repeat(lists[:, :count], GPSIMD_GROUP, axis=0).astype(np.int64)
        positions = starts[:, :, None] + np.arange(num_elem_per_idx)
        dst.put(_picked(src_buffer.rows(), positions.reshape(partitions, -1)))
    return instruction


def _picked(rows: Array, positions: Array) -> Array:
    outside = positions >= rows.shape[1]
    values = np.take_along_axis(rows, np.where(outside, 0, positions), axis=1)
    if outside.any():
        current().warn(
            f"the index {positions[outside][0]} is past the {rows.shape[1]} elements of a partition, which "
            "gives an undefined value",
            "Keep every index in range.",
        )
        bits = values.view(f"u{values.itemsize}")
        bits[outside] = np.iinfo(bits.dtype).max
    return values


def _two_input_cycles(n: int, first: NkiTensor, second: NkiTensor) -> int:
    in_psum = "psum" in (first.storage.memory, second.storage.memory)
    return int(costs.tensor_tensor_cycles(current().device, n, psum=in_psum))


def _maximum(reduce_op: Any) -> Operator:
    return OPERATORS["maximum"] if reduce_op is None else operator(reduce_op, ["maximum"])


def _check_pattern(pattern: Pattern, n: int) -> None:
    counts, _ = layout.as_pattern(pattern)
    if len(counts) > 4 or math.prod(counts) != n:
        raise KernelError(
            f"the pattern {pattern} does not describe the {n} elements in a partition of dst",
            "Give up to four [step, count] pairs, for the free axes only.",
        )


def _affine(pattern: Pattern, offset: int, channel_multiplier: int, partitions: int) -> Array:
    start = layout.whole_number(offset, "offset")
    values = start + np.arange(partitions) * layout.whole_number(channel_multiplier, "channel_multiplier")
    for step, count in pattern:
        values = values[..., None] + np.arange(count) * step
    return values.reshape(partitions, -1).astype(np.int32)
