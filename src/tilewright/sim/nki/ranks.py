"""One kernel on several ranks, with the arguments in either of the forms that AWS takes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.objects import NKIObject


class Call(NamedTuple):
    args: Sequence[Any]
    kwargs: Mapping[str, Any]


class MultiRankExecutionError(KernelError):
    """`rank_failures` has the error of each rank that failed. The simulator stops at the first."""

    def __init__(self, rank_failures: Mapping[int, Exception]) -> None:
        super().__init__(
            replace(problem, what=f"on rank {rank}, {problem.what}")
            for rank, error in rank_failures.items()
            for problem in (error if isinstance(error, KernelError) else KernelError(str(error))).problems
        )
        self.rank_failures = dict(rank_failures)


def calls_from_pairs(world_size: int, per_rank_inputs: Any) -> list[Call]:
    """From an (args, kwargs) pair for each rank, in a sequence or keyed by rank."""
    if type(world_size) is not int or world_size < 1:
        raise KernelError(f"world_size is {world_size!r}", "Give the number of ranks.")
    pairs = per_rank_inputs if isinstance(per_rank_inputs, Mapping) else dict(enumerate(per_rank_inputs))
    if set(pairs) != set(range(world_size)):
        raise KernelError(
            f"per_rank_inputs is for the ranks {list(pairs)}",
            f"Give one entry for each rank from 0 to {world_size - 1}.",
        )
    for rank, pair in pairs.items():
        if not isinstance(pair, tuple | list) or [type(part) for part in pair] != [tuple, dict]:
            raise KernelError(
                f"the inputs of rank {rank} are not a pair of a tuple and a dictionary",
                "Write them as ((x, y), {}).",
            )
    return [Call(*pairs[rank]) for rank in range(world_size)]


def calls_from_lists(args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Call] | None:
    """From a call whose tensor arguments are lists of one array a rank; None if it has no such list."""
    values = [*args, *kwargs.values()]
    counts = {len(value) for value in values if _is_one_a_rank(value)}
    if not counts:
        return None
    if len(counts) > 1 or any(isinstance(value, np.ndarray) for value in values):
        raise KernelError(
            "the tensor arguments are not all lists of the same length",
            "To run several ranks, give each tensor as a list with one array for each rank. To pass several "
            "tensors to one rank, use a tuple.",
        )

    def share(value: Any, rank: int) -> Any:
        return value[rank] if _is_one_a_rank(value) else value

    return [
        Call([share(value, rank) for value in args], {name: share(v, rank) for name, v in kwargs.items()})
        for rank in range(counts.pop())
    ]


def check_alike(arguments: Sequence[Mapping[str, Any]]) -> None:
    """Every rank runs the same compiled kernel, so only the contents of its tensors may differ."""
    first, *others = ({name: _static_part(v) for name, v in given.items()} for given in arguments)
    for rank, other in enumerate(others, 1):
        for name in {*first, *other}:
            if name not in first or name not in other or first[name] != other[name]:
                raise KernelError(
                    f"the argument {name} differs between rank 0 and rank {rank}",
                    "Give every rank tensors of the same shapes and types, and equal values otherwise; a "
                    "kernel learns its rank from nki.collectives.rank_id().",
                )


def _is_one_a_rank(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, np.ndarray) for item in value)


def _static_part(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype
    if isinstance(value, tuple | list):
        return [_static_part(item) for item in value]
    if isinstance(value, dict):
        return {key: _static_part(item) for key, item in value.items()}
    return (type(value), _static_part(vars(value))) if isinstance(value, NKIObject) else value
