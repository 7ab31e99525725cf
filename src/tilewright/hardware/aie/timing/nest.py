"""A firing as a tree of loops."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from tilewright.hardware.aie.timing.trace import Instruction

Body = list["Instruction | Loop"]


@dataclass(eq=False)
class Loop:
    """One run of a loop."""

    site: int
    copies: int
    """Of its body, as a directive asks for."""
    least_passes: int
    flags: int
    fold_limit: float
    """The most cycles that a pass may take by itself, if the loop is to be pipelined."""
    is_counted: bool = True
    passes: list[Body] = field(default_factory=list)
    height: int = 1
    """1 if it holds no loop."""


def inside(bodies: list[Body]) -> Iterator[Instruction]:
    for body in bodies:
        for each in body:
            if isinstance(each, Loop):
                yield from inside(each.passes)
            else:
                yield each
