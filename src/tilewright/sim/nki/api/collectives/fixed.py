"""Collectives whose lengths are known at compile time."""

import os
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from tilewright.hardware.neuron.timing.trace import Exchange, Instruction
from tilewright.sim.nki.api.collectives.groups import ReplicaGroup, members_of
from tilewright.sim.nki.api.collectives.meeting import Part, Tensors, meet, pairs
from tilewright.sim.nki.core import current
from tilewright.sim.nki.dtypes import Array
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.memory import MemoryRegion
from tilewright.sim.nki.operators import operator
from tilewright.sim.nki.registers import VirtualRegister
from tilewright.sim.nki.tensor import NkiTensor

Combine = Callable[[list[Array], int], Array | None]
"""From every member's source and one member's position in the group, what that member receives."""


def all_reduce(
    srcs: Tensors,
    dsts: Tensors,
    replica_group: ReplicaGroup,
    op: Any,
    priority: Any = None,
    name: str | None = None,
) -> Instruction:
    members, total = members_of(replica_group), _reducer(op)
    for src, dst in (ends := pairs(srcs, dsts, priority)):
        _check_shape(dst, src.shape)
    _check_sharing(srcs, dsts)
    return _run("all_reduce", members, ends, lambda parts, _: total(parts), name, passes=2)


def all_gather(
    srcs: Tensors,
    dsts: Tensors,
    replica_group: ReplicaGroup,
    collective_dim: int,
    priority: Any = None,
    name: str | None = None,
) -> Instruction:
    members = members_of(replica_group)
    for src, dst in (ends := pairs(srcs, dsts, priority)):
        _check_dim(collective_dim, (0, 1) if src.storage.on_chip else (0,))
        _check_shape(dst, _scaled(src.shape, collective_dim, len(members)))
    _check_sharing(srcs, dsts)
    return _run("all_gather", members, ends, lambda parts, _: np.concatenate(parts, collective_dim), name)


def reduce_scatter(
    srcs: Tensors,
    dsts: Tensors,
    replica_group: ReplicaGroup,
    collective_dim: int,
    op: Any,
    priority: Any = None,
    name: str | None = None,
) -> Instruction:
    members, total = members_of(replica_group), _reducer(op)
    _check_dim(collective_dim, (0,))
    for src, dst in (ends := pairs(srcs, dsts, priority)):
        _check_shape(src, _scaled(dst.shape, 0, len(members)))
    return _run("reduce_scatter", members, ends, lambda parts, at: total(_shares(parts, at)), name)


def all_to_all(
    srcs: Tensors,
    dsts: Tensors,
    replica_group: ReplicaGroup,
    collective_dim: int,
    priority: Any = None,
    name: str | None = None,
) -> Instruction:
    members = members_of(replica_group)
    _check_dim(collective_dim, (0,))
    for src, dst in (ends := pairs(srcs, dsts, priority, hbm_only=True)):
        _check_shape(dst, src.shape)
        if src.shape[0] % len(members):
            raise KernelError(f"{src.shape[0]} rows cannot be shared equally among {len(members)} ranks")
    return _run("all_to_all", members, ends, lambda parts, at: np.concatenate(_shares(parts, at)), name)


def collective_permute(
    srcs: Tensors,
    dsts: Tensors,
    source_target_pairs: Sequence[Sequence[int]],
    priority: Any = None,
    name: str | None = None,
) -> Instruction | None:
    """Each target gets its source's tensor. A rank that is no target keeps what it has."""
    sources = {target: source for source, target in source_target_pairs}
    if len(sources) != len(source_target_pairs):
        raise KernelError("two sources have the same target")
    involved = sorted({*sources, *sources.values()})
    if current().launch.rank.index not in involved:
        return None
    members = members_of(ReplicaGroup([involved]))

    def pick(parts: list[Array], at: int) -> Array | None:
        return parts[members.index(sources[members[at]])] if members[at] in sources else None

    for src, dst in (ends := pairs(srcs, dsts, priority, hbm_only=True)):
        _check_shape(dst, src.shape)
    return _run("collective_permute", members, ends, pick, name)


def collective_permute_implicit(
    srcs_by_channel: Sequence[Tensors],
    dsts_by_channel: Sequence[Tensors],
    replica_group: ReplicaGroup,
    channel_ids: Sequence[int] = (0,),
    priority: Any = None,
    name: str | None = None,
) -> None:
    """Pass tensors one step around a ring, which here follows the order of the group."""
    members = members_of(replica_group)
    channels = _channels(channel_ids, srcs_by_channel, dsts_by_channel)
    ends = [pair for srcs, dsts in channels for pair in pairs(srcs, dsts, priority)]
    for src, dst in ends:
        _check_shape(dst, src.shape)
    _run("collective_permute", members, ends, lambda parts, at: parts[at - 1], name)


def collective_permute_implicit_reduce(
    srcs0_by_channel: Sequence[Tensors],
    srcs1_by_channel: Sequence[Tensors],
    dsts_by_channel: Sequence[Tensors],
    replica_group: ReplicaGroup,
    op: Any,
    channel_ids: Sequence[int] = (0,),
    priority: Any = None,
    name: str | None = None,
) -> None:
    """Combine two tensors, and pass the result one step around the ring."""
    members, total = members_of(replica_group), _reducer(op)
    ends = []
    for srcs, others, dsts in _channels(channel_ids, srcs0_by_channel, srcs1_by_channel, dsts_by_channel):
        for (src, dst), (other, _) in zip(
            pairs(srcs, dsts, priority), pairs(others, dsts, None), strict=True
        ):
            _check_shape(dst, src.shape)
            _check_shape(other, src.shape)
            ends.append((src, other, dst))
    _run("collective_permute", members, ends, lambda parts, at: total(list(parts[at - 1])), name)


def collective_permute_implicit_current_processing_rank_id(
    iteration_id: int, replica_group: ReplicaGroup, channel_id: int = 0, name: str | None = None
) -> VirtualRegister:
    """The rank whose data this one holds after `iteration_id` steps of the ring."""
    members = members_of(replica_group)
    return VirtualRegister(
        members[(members.index(current().launch.rank.index) - iteration_id) % len(members)]
    )


def _run(
    op: str,
    members: tuple[int, ...],
    ends: Sequence[Tensors],
    combine: Combine,
    name: str | None,
    passes: int = 1,
) -> Instruction:
    """One exchange for each of `ends`, which is one or two sources and then their destination."""

    def receive(parts: list[Part], at: int) -> list[Array | None]:
        sources = [[src.array() for src in part.reads] for part in parts]
        return [combine([np.stack(own) if len(own) > 1 else own[0] for own in sources], at)]

    for number, (*srcs, dst) in enumerate(ends, 1):
        size = max(srcs[0].size, dst.size) * dst.kind.size
        # One hop of a ring costs what a pair of ranks pays to share twice as much.
        cost = (
            Exchange(2 * size, 2, 1) if op == "collective_permute" else Exchange(size, len(members), passes)
        )
        last = meet(op, members, Part(srcs, [dst]), receive, cost, name if number == len(ends) else None)
    return last


def _check_sharing(srcs: Tensors, dsts: Tensors) -> None:
    """The rules of all_reduce and all_gather for the two kinds of HBM."""
    core, shared = current(), MemoryRegion.shared_hbm
    if core.launch.release < "0.7":
        return
    if any(len({end.buffer for end in ends}) > 1 for ends in (srcs, dsts)):
        core.outdated("one list holds both private and shared HBM", "Keep each list to one kind.")
    sharing = os.environ.get("NKI_LNC1_SHARED_HBM")
    if core.launch.lnc > 1 or sharing == "0":  # With 0, NKI makes a single core's temporaries private.
        return
    fix = "Allocate it in nl.private_hbm."
    if srcs[0].buffer is shared:
        core.outdated("at LNC 1 a source cannot be in shared HBM", fix)
    for dst in dsts:
        if dst.buffer is shared and sharing != "1":
            what = "at LNC 1 a collective's destination can be in shared HBM only with NKI_LNC1_SHARED_HBM=1"
            core.launch.ports.require_output(core, dst, what, fix)


def _reducer(op: Any) -> Callable[[list[Array]], Array]:
    alu = operator(op, ("add", "minimum", "maximum"))

    def total(parts: list[Array]) -> Array:
        exact = np.issubdtype(parts[0].dtype, np.integer)
        return reduce(alu.apply, parts if exact else [part.astype(np.float32) for part in parts])

    return total


def _channels(ids: Sequence[int], *lists: Sequence[Tensors]) -> list[tuple[Tensors, ...]]:
    if list(ids) != list(range(len(ids))) or any(len(tensors) != len(ids) for tensors in lists):
        raise KernelError("channel_ids must count from 0, with one list of tensors for each channel")
    return list(zip(*lists, strict=True))


def _shares(parts: list[Array], position: int) -> list[Array]:
    return [np.split(part, len(parts))[position] for part in parts]


def _scaled(shape: tuple[int, ...], axis: int, factor: int) -> tuple[int, ...]:
    return (*shape[:axis], shape[axis] * factor, *shape[axis + 1 :])


def _check_shape(found: NkiTensor, shape: tuple[int, ...]) -> None:
    if found.size != np.prod(shape) or (found.storage.on_chip and found.shape[0] != shape[0]):
        raise KernelError(f"a tensor has the shape {found.shape}", f"This collective needs {shape}.")


def _check_dim(dim: int, allowed: tuple[int, ...]) -> None:
    if dim not in allowed:
        raise KernelError(f"collective_dim cannot be {dim} here", f"Use {' or '.join(map(str, allowed))}.")
