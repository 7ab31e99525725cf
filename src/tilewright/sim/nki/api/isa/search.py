"""Instructions that look for values."""

import numpy as np

from tilewright.counting import ceil_div
from tilewright.hardware.neuron import Capability, costs
from tilewright.hardware.neuron.timing.trace import Instruction, Unit
from tilewright.sim.nki import operands
from tilewright.sim.nki.api.isa.elementwise import put_bits
from tilewright.sim.nki.api.isa.engines import GPSIMD_GROUP, group_lists
from tilewright.sim.nki.core import current
from tilewright.sim.nki.dtypes import Array
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.memory import POISON
from tilewright.sim.nki.tensor import NkiTensor

_MAX_SEARCHED = 16_384
_MAX_SORTED = 8192
_INDEX_TYPES = ("uint16", "uint32")


def max8(dst: NkiTensor, src: NkiTensor, name: str | None = None) -> Instruction:
    """The 8 largest values of each partition, largest first."""
    core = current()
    n = _searched(src, "src")
    operands.sized(dst, "dst", src.shape[0], 8)
    instruction = core.issue("max8", Unit.VECTOR, n, (dst,), (src,), name)
    if core.computes:
        dst.put_floats(np.sort(np.partition(src.floats(), n - 8, axis=1)[:, -8:], axis=1)[:, ::-1])
    return instruction


def nc_find_index8(dst: NkiTensor, data: NkiTensor, vals: NkiTensor, name: str | None = None) -> Instruction:
    """Where each of 8 values first occurs; equal values take successive places, and a miss gives all ones."""
    core = current()
    n = _searched(data, "data")
    operands.sized(vals, "vals", data.shape[0], 8)
    operands.typed(operands.sized(dst, "dst", data.shape[0], 8), "dst", _INDEX_TYPES)
    instruction = core.issue("nc_find_index8", Unit.VECTOR, n, (dst,), (data, vals), name)
    if core.computes:
        put_bits(dst, _matches(data.floats(), vals.floats(), range(8))[0])
    return instruction


def nc_match_replace8(
    dst: NkiTensor,
    data: NkiTensor,
    vals: NkiTensor,
    imm: float,
    dst_idx: NkiTensor | None = None,
    name: str | None = None,
) -> Instruction:
    """Replace the first occurrence of each of 8 values; of equal values, the last takes the first place."""
    core = current()
    n = _searched(data, "data")
    operands.tiles(dst=dst, data=data)
    operands.sized(vals, "vals", data.shape[0], 8)
    if dst_idx is not None:
        operands.typed(operands.sized(dst_idx, "dst_idx", data.shape[0], 8), "dst_idx", _INDEX_TYPES)
    fill = np.float32(operands.number(imm, "imm"))
    cycles = n
    instruction = core.issue("nc_match_replace8", Unit.VECTOR, cycles, (dst, dst_idx), (data, vals), name)
    if core.computes:
        places, taken = _matches(data.floats(), vals.floats(), range(7, -1, -1))
        dst.put_floats(np.where(taken, fill, data.floats()))
        if dst_idx is not None:
            put_bits(dst_idx, places)
    return instruction


def nonzero_with_count(
    dst: NkiTensor, src: NkiTensor, index_offset: int = 0, padding_val: int = -1, name: str | None = None
) -> Instruction:
    """In every 16th partition: the positions of the non-zero elements, then padding, then their count."""
    core = current()
    operands.needs(core, Capability.NONZERO, "this instruction")
    n = operands.tiles(src=src)
    operands.typed(operands.sized(dst, "dst", src.shape[0], n + 1), "dst", ["int32"])
    operands.typed(src, "src", ("float32", "int32"))
    operands.for_gpsimd(dst=dst, src=src)
    cycles = costs.gpsimd_cycles(n * costs.GATHER_CYCLES)
    instruction = core.issue("nonzero_with_count", Unit.GPSIMD, cycles, (dst,), (src,), name)
    if core.computes:
        result = dst.rows().copy()
        for row, values in zip(result[::GPSIMD_GROUP], src.rows()[::GPSIMD_GROUP], strict=True):
            positions = np.flatnonzero(values)
            row[:] = padding_val
            row[: len(positions)], row[-1] = positions + index_offset, len(positions)
        dst.put(result)
    return instruction


def sequence_bounds(dst: NkiTensor, segment_ids: NkiTensor, name: str | None = None) -> Instruction:
    """For each element, where its run of equal ids starts and ends. Id 0 is padding, and gives n and -1."""
    core = current()
    n = operands.tiles(segment_ids=segment_ids)
    operands.typed(operands.sized(segment_ids, "segment_ids", 1, n), "segment_ids", ("float32", "int32"))
    operands.typed(operands.sized(dst, "dst", 1, 2 * n), "dst", ("float32", "int32"))
    operands.for_gpsimd(dst=dst, segment_ids=segment_ids)
    cycles = costs.gpsimd_cycles(n * costs.GATHER_CYCLES)
    instruction = core.issue("sequence_bounds", Unit.GPSIMD, cycles, (dst,), (segment_ids,), name)
    if core.computes:
        ids = segment_ids.rows()[0]
        edges = np.concatenate([[0], np.flatnonzero(ids[1:] != ids[:-1]) + 1, [n]])
        starts, ends = (np.repeat(part, np.diff(edges)) for part in (edges[:-1], edges[1:]))
        dst.put_floats(np.where(ids == 0, [[n], [-1]], [starts, ends]).astype(np.float32))
    return instruction


def topk(
    val_dst: NkiTensor,
    idx_dst: NkiTensor,
    src: NkiTensor,
    n: int,
    sorted: bool = False,
    name: str | None = None,
) -> Instruction:
    """The k largest of the n values that lie down the columns of each 16 partitions, laid out likewise.

    Without `sorted` their order is unspecified; here the smallest is first, so that no test relies on it.
    """
    core = current()
    columns, partitions = operands.tiles(src=src), src.shape[0]
    k = operands.tiles(val_dst=val_dst, idx_dst=idx_dst)
    operands.sized(val_dst, "val_dst", partitions, k)
    operands.for_gpsimd(val_dst=val_dst, idx_dst=idx_dst, src=src)
    for role, operand, dtype in (
        ("src", src, "bfloat16"),
        ("val_dst", val_dst, "bfloat16"),
        ("idx_dst", idx_dst, "uint32"),
    ):
        operands.typed(operand, role, [dtype])
    if sorted:
        core.needs_release("0.7", "`sorted`")
    most = min(n, _MAX_SORTED if sorted else _MAX_SEARCHED)
    if partitions % GPSIMD_GROUP or k > most or not 8 <= n <= min(columns * GPSIMD_GROUP, (1 << 16) - 1):
        raise KernelError(
            f"cannot take the {k} largest of {n} values from a tile of shape {src.shape}",
            f"Use partitions in sixteens, an n from 8 to 65,535 that 16 of them hold, and a k up to {most}.",
        )
    instruction = core.issue("topk", Unit.GPSIMD, 4 * n + k, (val_dst, idx_dst), (src,), name)
    if core.computes:
        lists = group_lists(src.floats())[:, :n]
        order = np.argsort(-lists, axis=1, kind="stable")[:, :k][:, :: 1 if sorted else -1]
        written = ceil_div(k, GPSIMD_GROUP)
        results = ((val_dst, np.take_along_axis(group_lists(src.rows()), order, axis=1)), (idx_dst, order))
        for dst, values in results:
            padded = np.empty((len(lists), written * GPSIMD_GROUP), dst.kind.numpy)
            padded.view(np.uint8).fill(POISON)
            padded[:, :k] = values
            rows = dst.rows().copy()
            rows[:, :written] = padded.reshape(-1, written, GPSIMD_GROUP).swapaxes(1, 2).reshape(-1, written)
            dst.put(rows)
    return instruction


def _searched(data: NkiTensor, role: str) -> int:
    n = operands.tile(data, role).free_size
    if not 8 <= n <= _MAX_SEARCHED:
        raise KernelError(f"{role} has {n} elements in a partition", f"Give from 8 to {_MAX_SEARCHED:,}.")
    return n


def _matches(values: Array, wanted: Array, order: range) -> tuple[Array, Array]:
    """The place of each wanted value, or -1, and a mask of the places taken."""
    places = np.full(wanted.shape, -1, np.int64)
    taken = np.zeros(values.shape, np.bool_)
    rows = np.arange(len(values))
    for column in order:
        equal = (values == wanted[:, column, None]) & ~taken
        first = equal.argmax(axis=1)
        found = equal[rows, first]
        places[found, column] = first[found]
        taken[rows[found], first[found]] = True
    return places, taken
