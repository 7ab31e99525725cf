"""A loop whose body is in the graph once.

The body is no graph of its own: it is whatever depends on the loop's arguments or on its varying constants,
up to the `Repeat` that closes it. So every pass sees a body in its context, and what does not change from one
iteration to the next lies outside of the loop by construction. Loops do not nest.
"""

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from tilewright.ir.graph import Loop, Node, Op
from tilewright.ir.types import Array, DType, TensorType, require


class Flow(Enum):
    """How a value enters or leaves a loop."""

    CARRIED = "carried"
    """Each iteration hands it to the next."""
    SLICED = "sliced"
    """Outside of the loop, axis 0 counts the iterations."""
    LISTED = "listed"
    """Outside of the loop, each iteration has a tensor of its own."""


class Slot(NamedTuple):
    flow: Flow
    number: int


@dataclass(frozen=True)
class TupleType(TensorType):
    """Only `Result` reads one. To all else it looks like a single boolean."""

    parts: tuple[tuple[Slot, TensorType], ...] = ()

    def __str__(self) -> str:
        return f"({', '.join(str(part) for _, part in self.parts)})"


@dataclass(frozen=True)
class LoopOp(Op):
    loop: Loop

    folds = False

    def evaluate(self, node: Node, *operands: Array) -> Array:
        raise AssertionError("the interpreter runs a loop as a whole")


@dataclass(frozen=True)
class Argument(LoopOp):
    """What an iteration is given: (first value), (sequence), or (one value for each iteration)."""

    slot: Slot

    def infer(self, *operands: TensorType) -> TensorType:
        first, flow = operands[0], self.slot.flow
        count = self.loop.count if flow is Flow.LISTED else 1
        require(operands == (first,) * count, "the iterations of a loop are given values of different types")
        if flow is not Flow.SLICED:
            return first
        require(first.shape[:1] == (self.loop.count,), f"{first} does not have {self.loop.count} steps")
        return first.with_shape(first.shape[1:])

    def varies_with(self) -> Loop:
        return self.loop


@dataclass(frozen=True)
class Repeat(LoopOp):
    """(the carried arguments, then a value of the body for each slot). The carried slots come first."""

    slots: tuple[Slot, ...]

    closes_loop = True

    def infer(self, *operands: TensorType) -> TensorType:
        carried = len(operands) - len(self.slots)
        flows = [slot.flow is Flow.CARRIED for slot in self.slots]
        require(flows == [place < carried for place in range(len(flows))], "the carried slots do not fit")
        require(operands[:carried] == operands[carried : 2 * carried], "a loop changes a value's type")
        parts = (
            (slot, x.with_shape((self.loop.count, *x.shape)) if slot.flow is Flow.SLICED else x)
            for slot, x in zip(self.slots, operands[carried:], strict=True)
        )
        return TupleType((), DType.BOOL, parts=tuple(parts))


@dataclass(frozen=True)
class Result(LoopOp):
    """(a Repeat): a carried slot's last value, a sliced one's sequence, or a listed one's at `iteration`."""

    slot: Slot
    iteration: int = 0

    def infer(self, *operands: TensorType) -> TensorType:
        (repeat,) = operands
        assert isinstance(repeat, TupleType)
        return dict(repeat.parts)[self.slot]


def yielded(repeat: Node) -> dict[Slot, Node]:
    """The value that the body gives each slot."""
    assert isinstance(repeat.op, Repeat)
    return dict(zip(repeat.op.slots, repeat.inputs[-len(repeat.op.slots) :], strict=True))


def back_edges(repeat: Node) -> dict[Node, Node]:
    """Each carried argument, and its next value."""
    assert isinstance(repeat.op, Repeat)
    carried = len(repeat.inputs) - len(repeat.op.slots)
    return dict(zip(repeat.inputs[:carried], repeat.inputs[carried:], strict=False))
