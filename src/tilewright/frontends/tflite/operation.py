"""One TFLite operator, as its converter sees it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tilewright import limits
from tilewright.errors import Refusal
from tilewright.frontends.damage import unsupported
from tilewright.frontends.lowerings import spatial
from tilewright.frontends.ports import how_to_fix
from tilewright.frontends.tflite.schema import LONGEST_LIST
from tilewright.ir import Array, Builder, InvalidNode, Node, TensorType
from tilewright.ir.ops import Fn

SAME = 0
_TANH = 4
_CLIPS: Mapping[int, tuple[int | None, int | None]] = {0: (None, None), 1: (0, None), 2: (-1, 1), 3: (0, 6)}


@dataclass(frozen=True)
class Operation:
    """Indexing gives an operand's real value."""

    b: Builder
    stored: Sequence[Node | None]
    options: Mapping[str, Any]
    results: Sequence[TensorType]
    call: Callable[[int, Sequence[Node]], list[Node]]
    """Inlines the subgraph of this number."""

    def __getitem__(self, place: int) -> Node:
        operand = self.raw(place)
        return self.b.dequantize(operand) if operand.quant else operand

    def raw(self, place: int) -> Node:
        if (operand := self.stored[place]) is None:
            raise InvalidNode(f"operand {place} is missing")
        return operand

    def optional(self, place: int) -> Node | None:
        return self[place] if place < len(self.stored) and self.stored[place] else None

    def every(self) -> list[Node]:
        return [self[place] for place in range(len(self.stored))]

    def every_raw(self) -> list[Node]:
        return [self.raw(place) for place in range(len(self.stored))]

    def array(self, place: int) -> Array:
        if (data := self.raw(place).constant) is None:
            raise Refusal("a shape, axis or amount depends on the input data", how_to_fix(self.raw(place)))
        return data

    def integers(self, place: int) -> list[int]:
        limits.require_within(self.array(place).size, LONGEST_LIST, "sizes in one list")
        return [int(value) for value in self.array(place).ravel()]

    def integer(self, place: int) -> int:
        (only,) = self.integers(place)
        return only

    def pairs(self, place: int) -> list[tuple[int, int]]:
        amounts = self.integers(place)
        return list(zip(amounts[::2], amounts[1::2], strict=True))

    def activated(self, x: Node) -> Node:
        code = self.options.get("FusedActivationFunction", 0)
        if code == _TANH:
            return self.b.map(Fn.TANH, x)
        if code not in _CLIPS:
            raise unsupported(f"the fused activation number {code}")
        return self.b.clip(x, *_CLIPS[code])

    def window(self, x: Node, size: Sequence[int]) -> dict[str, Any]:
        strides = [self.options["StrideH"], self.options["StrideW"]]
        dilations = [self.options.get("DilationHFactor", 1), self.options.get("DilationWFactor", 1)]
        same = self.options["Padding"] == SAME
        pads = spatial.same_pads(x.shape[1:-1], size, strides, dilations) if same else ()
        return {"strides": strides, "dilations": dilations, "pads": pads}


Converter: TypeAlias = Callable[[Builder, Operation], Node | Sequence[Node]]
