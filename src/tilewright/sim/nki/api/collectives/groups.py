"""Which ranks take part in a collective."""

import operator
from collections.abc import Sequence
from enum import Enum

from tilewright.sim.nki import layout
from tilewright.sim.nki.core import current
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.objects import NKIObject
from tilewright.sim.nki.registers import VirtualRegister


class rg_partition_op(Enum):
    div = "div"
    mod = "mod"
    bitwise_and = "and"


_LIST_OF_RANK = {
    rg_partition_op.div: operator.floordiv,
    rg_partition_op.mod: operator.mod,
    rg_partition_op.bitwise_and: operator.and_,
}


class ReplicaGroup(NKIObject):
    """Lists of ranks; a collective works within each list."""

    def __init__(self, value: Sequence[Sequence[int]]) -> None:
        if not all(isinstance(ranks, list | tuple) for ranks in value):
            raise KernelError(f"{value!r} is not a list of lists of ranks", "Write it as [[0, 1], [2, 3]].")
        self.value = tuple(tuple(ranks) for ranks in value)
        everyone = [rank for ranks in self.value for rank in ranks]
        if len(set(everyone)) != len(everyone):
            raise KernelError(f"a rank appears twice in the replica group {value}")

    @staticmethod
    def from_partition_op(world_size: int, op: rg_partition_op, operand: int) -> "ReplicaGroup":
        """One list for the ranks that share each value of `op(rank, operand)`."""
        if op not in _LIST_OF_RANK:
            raise KernelError(f"op is {op!r}", "Pass a member of nki.collectives.rg_partition_op.")
        least = int(op is not rg_partition_op.bitwise_and)
        if layout.whole_number(operand, "operand") < least:
            raise KernelError(f"ranks cannot be split by {op.name} {operand}", f"Give at least {least}.")
        lists: dict[int, list[int]] = {}
        for rank in range(world_size):
            lists.setdefault(_LIST_OF_RANK[op](rank, operand), []).append(rank)
        return ReplicaGroup(list(lists.values()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ReplicaGroup) and self.value == other.value

    def __hash__(self) -> int:
        return hash(self.value)

    def __repr__(self) -> str:
        return f"ReplicaGroup({[list(ranks) for ranks in self.value]})"


def rank_id(name: str | None = None) -> VirtualRegister:
    """This rank's number, in a register: all ranks run the same compiled kernel."""
    return VirtualRegister(current().launch.rank.index)


def members_of(group: object) -> tuple[int, ...]:
    """The list that holds the running rank."""
    if not isinstance(group, ReplicaGroup):
        raise KernelError(f"replica_group is {group!r}", "Wrap the lists of ranks in ReplicaGroup.")
    rank = current().launch.rank
    members = next((ranks for ranks in group.value if rank.index in ranks), None)
    if members is None:
        raise KernelError(f"rank {rank.index} is not in the replica group {group.value}")
    if not all(0 <= member < rank.count for member in members):
        raise KernelError(
            f"the replica group {members} names ranks that are not among the {rank.count} running",
            "Start them all, with nki.multi_rank_execute or Simulator.call_ranks.",
        )
    return members
