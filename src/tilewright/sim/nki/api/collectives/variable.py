"""Collectives whose lengths are read at run time, from a tensor of metadata with a column for each member.

Its rows are the counts to send, where they start, the counts received and, optionally, where those go.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tilewright.hardware.neuron import costs
from tilewright.hardware.neuron.timing.trace import Exchange, Instruction, Unit
from tilewright.sim.nki import operands
from tilewright.sim.nki.api.collectives.groups import ReplicaGroup, members_of
from tilewright.sim.nki.api.collectives.meeting import Part, Tensors, meet, pairs
from tilewright.sim.nki.core import current
from tilewright.sim.nki.dtypes import Array
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.tensor import NkiTensor

_SEND_COUNTS, _SEND_STARTS, _RECEIVED_COUNTS, _RECEIVED_STARTS = range(4)


def _forms(op: str) -> tuple[Callable[..., Instruction], ...]:
    """The collective as one call, and as its two steps."""

    def prepare(
        srcs: Tensors,
        dsts: Tensors,
        replica_group: ReplicaGroup,
        metadata_tensor: NkiTensor,
        recv_counts_known: bool = False,
        has_rdispls: bool = False,
        priority: Any = None,
        name: str | None = None,
    ) -> Instruction:
        core, members = current(), members_of(replica_group)
        (src, dst), *more = pairs(srcs, dsts, priority, hbm_only=True)
        if more:
            raise KernelError("this collective takes one source and one destination")
        if has_rdispls and op == "all_gather_v":
            raise KernelError(
                "has_rdispls is not supported", "Each rank's part goes to an equal share of dst."
            )
        _check_metadata(metadata_tensor, 3 + has_rdispls, len(members))
        if core.prepared is not None:
            raise KernelError("another collective is prepared and not yet triggered", "Trigger it first.")
        metadata = metadata_tensor.array().reshape(-1, len(members)).copy() if core.computes else None
        part = Part([src], [dst, *[metadata_tensor] * (not recv_counts_known)], metadata)
        # The time is that of the longest exchange that the tensors allow.
        cost = Exchange(max(src.size, dst.size) * dst.kind.size, len(members), 1)
        step = core.issue(
            f"{op}_prepare", Unit.SYNC, costs.DYNAMIC_OFFSET_CYCLES, (), [metadata_tensor], name
        )
        receive = partial(_receive, gathers=op == "all_gather_v", placed=has_rdispls)
        core.prepared = step, partial(meet, op, members, part, receive, cost)
        return step

    def trigger(prepare_instr: Instruction, name: str | None = None) -> Instruction:
        core = current()
        if core.prepared is None or core.prepared[0] is not prepare_instr or op not in prepare_instr.op:
            raise KernelError("this is not the collective that is prepared", f"Pass what {op}_prepare gave.")
        finish, core.prepared = core.prepared[1], None
        return finish(name).depends_on(prepare_instr)

    def whole(*args: Any, name: str | None = None, **kwargs: Any) -> Instruction:
        return trigger(prepare(*args, **kwargs), name)

    for function, suffix in ((whole, ""), (prepare, "_prepare"), (trigger, "_trigger")):
        function.__code__ = function.__code__.replace(co_name=op + suffix)
        function.__name__ = function.__qualname__ = op + suffix
    return whole, prepare, trigger


all_gather_v, all_gather_v_prepare, all_gather_v_trigger = _forms("all_gather_v")
all_to_all_v, all_to_all_v_prepare, all_to_all_v_trigger = _forms("all_to_all_v")


def _check_metadata(metadata: NkiTensor, rows: int, members: int) -> None:
    operands.typed(operands.tensor(metadata, "metadata_tensor"), "metadata_tensor", ["uint32"])
    first = (1,) if metadata.storage.memory == "sbuf" else ()
    shapes = [(*first, count, members) for count in range(rows, _RECEIVED_STARTS + 2)]
    if metadata.shape not in shapes or metadata.storage.memory == "psum" or not metadata.is_contiguous():
        raise KernelError(
            f"metadata_tensor is {metadata!r}", f"It must be contiguous, and of the shape {shapes[0]}."
        )


def _receive(parts: list[Part], at: int, gathers: bool, placed: bool) -> list[Array | None]:
    tables: list[Any] = [part.metadata for part in parts]
    dst, *metadata = parts[at].writes
    result, own = dst.array().flatten(), tables[at].copy()
    share = result.size // len(parts)
    for sender, (part, table) in enumerate(zip(parts, tables, strict=True)):
        count, start = map(int, table[[_SEND_COUNTS, _SEND_STARTS], 0 if gathers else at])
        place = int(own[_RECEIVED_STARTS, sender]) if placed else sender * share
        room = result.size - place if placed else share
        if count and (start + count > part.reads[0].size or count > room):
            raise KernelError(
                f"member {sender} sends member {at} {count} elements from {start} on, but its source has "
                f"{part.reads[0].size}, and the destination has room for {room}",
                "Correct the metadata.",
            )
        result[place : place + count] = np.ravel(part.reads[0].array())[start : start + count]
        own[_RECEIVED_COUNTS, sender] = count
    return [result, *[own] * len(metadata)]
