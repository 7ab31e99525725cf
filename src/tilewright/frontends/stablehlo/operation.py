"""One StableHLO operation, as its converter sees it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tilewright import limits
from tilewright.frontends.damage import unsupported
from tilewright.frontends.stablehlo.program import ELEMENT_TYPES, Instruction, Value
from tilewright.ir import Builder, DType, Node
from tilewright.ir.ops import Reduction

_KINDS = {
    "add": Reduction.SUM,
    "multiply": Reduction.PROD,
    "maximum": Reduction.MAX,
    "minimum": Reduction.MIN,
}
_BOOLEAN_KINDS = {
    "or": Reduction.MAX,
    "and": Reduction.MIN,
    "maximum": Reduction.MAX,
    "minimum": Reduction.MIN,
}


@dataclass(frozen=True)
class Operation:
    instruction: Instruction
    operands: Sequence[Node]
    region: Callable[[int, Sequence[Node]], list[Node]]
    """Runs one of its regions on these arguments."""

    def __getitem__(self, place: int) -> Node:
        return self.operands[place]

    def get(self, name: str, default: Any = None) -> Any:
        attributes = self.instruction.attributes
        return attributes[name] if default is None else attributes.get(name, default)

    @property
    def dtype(self) -> DType:
        return dtype_of(self.instruction.results[0])

    @property
    def shape(self) -> list[int]:
        return self.instruction.results[0].shape

    def integers(self, place: int) -> list[int]:
        if (data := self[place].constant) is None:
            raise unsupported("a shape or an amount that depends on the data")
        limits.require_within(data.size, limits.TENSOR_RANK, "sizes in one list")
        return [int(value) for value in data.ravel()]

    def reduction(self) -> Reduction:
        """How its region combines two elements."""
        block = self.instruction.regions[0]
        kinds = _BOOLEAN_KINDS if self.dtype is DType.BOOL else _KINDS
        if len(block.instructions) == 1 and (step := block.instructions[0]).kind in kinds:
            takes_both = sorted(step.operands) == [argument.number for argument in block.arguments]
            if takes_both and block.returned == [step.results[0].number]:
                return kinds[step.kind]
        raise unsupported("a way of combining other than a sum, a product or an extreme")


Converter: TypeAlias = Callable[[Builder, Operation], Node | Sequence[Node]]


def dtype_of(value: Value) -> DType:
    if value.element not in ELEMENT_TYPES:
        raise unsupported(f"the type {value.element}")
    return ELEMENT_TYPES[value.element]
