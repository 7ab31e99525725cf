"""One use of an operator, as the function that translates it sees it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any, Protocol, TypeAlias, TypeVar

from onnx import AttributeProto, GraphProto, TensorProto, helper

from tilewright.errors import Refusal
from tilewright.frontends.onnx.tensors import text
from tilewright.frontends.ports import how_to_fix
from tilewright.ir import Array, Builder, DType, InvalidNode, Node, in_order, interpreter, ops
from tilewright.ir.types import require

T = TypeVar("T")
Value: TypeAlias = Node | tuple[Node, ...]
"""A tensor, or a sequence of them."""
Result: TypeAlias = Value | list[Value | None]
"""The one output, or a list of them."""
Translator: TypeAlias = Callable[[Builder, "Call"], Result]


class Family(Enum):
    STANDARD = "ONNX"
    QONNX = "QONNX"
    CHANNELS_LAST = "QONNX, channels last"
    RUNTIME = "ONNX Runtime"
    QUARK = "AMD Quark"
    PYTORCH = "PyTorch"
    """Ours, and in no user's file."""


class Operators(dict[str, Translator]):
    """One module's operators, by name."""

    def __call__(self, *names: str, attributes: str | None = None) -> Callable[[Translator], Translator]:
        """An operator with no schema to check it against lists the `attributes` that it understands."""

        def register(translator: Translator) -> Translator:
            def checked(b: Builder, c: Call) -> Result:
                c.allow_only(*(attributes or "").split())
                return translator(b, c)

            self.update(dict.fromkeys(names, translator if attributes is None else checked))
            return translator

        return register


def in_float32(translator: Callable[[Builder, "Call"], Node]) -> Translator:
    """For a formula whose steps would overflow a 16-bit float, although its result does not."""

    def widened(b: Builder, c: Call) -> Node:
        if not c.x.dtype.is_float or c.x.dtype.itemsize >= 4:
            return translator(b, c)
        return b.cast(translator(b, replace(c, values=[b.cast(c.x, DType.F32), *c.values[1:]])), c.x.dtype)

    return widened


def known(value: Node) -> Array | None:
    """The elements of a constant. The builder leaves quantized ones as codes, so those are worked out."""
    if not value.is_constant and not any(isinstance(node.op, ops.Input) for node in in_order([value])):
        return interpreter.compute([value], {})[value]
    return value.constant


class Context(Protocol):
    def tensor(self, b: Builder, tensor: TensorProto) -> Node: ...
    def run_body(self, body: GraphProto, arguments: Sequence[Value], layer: str) -> list[Value]: ...
    def run_definition(self, call: "Call", layer: str) -> list[Value | None]: ...


@dataclass(frozen=True)
class Call:
    name: str
    opset: int
    values: Sequence[Value | None]
    attributes: Mapping[str, AttributeProto]
    needed: Sequence[bool]
    """Which of the outputs anything uses."""
    context: Context

    @property
    def x(self) -> Node:
        return self.input(0)

    @property
    def inputs(self) -> list[Node]:
        return [self.input(place) for place in range(len(self.values))]

    def input(self, place: int) -> Node:
        found = self.optional(place)
        if found is None:
            raise InvalidNode(f"input {place} is missing")
        return found

    def optional(self, place: int) -> Node | None:
        value = self.values[place] if place < len(self.values) else None
        if isinstance(value, tuple):
            raise InvalidNode(f"input {place} is a sequence, not a tensor")
        return value

    def sequence(self, place: int) -> tuple[Node, ...]:
        value = self.values[place]
        if not isinstance(value, tuple):
            raise InvalidNode(f"input {place} is not a sequence")
        return value

    def constant(self, place: int, what: str) -> Array:
        value = self.input(place)
        data = known(value)
        if data is None:
            raise Refusal(
                f"{self.name} takes its {what} from the input data, and it must be known when compiling",
                how_to_fix(value),
            )
        return data

    def number(self, place: int, what: str, default: Any = None) -> Any:
        """A constant input of one element."""
        if default is not None and not self.optional(place):
            return default
        data = self.constant(place, what)
        require(data.size == 1, f"its {what} must be one number")
        return data.item()

    def integers(self, place: int, name: str) -> list[int] | None:
        """A list that is an input in newer opsets, and an attribute in older ones."""
        if not self.optional(place):
            return self.ints(name) if name in self.attributes else None
        data = self.constant(place, name)
        require(data.dtype.kind in "iu" or not data.size, f"its {name} must be integers")
        return [int(value) for value in data.flat]

    def needs(self, output: int) -> bool:
        return output < len(self.needed) and self.needed[output]

    def integer(self, name: str, default: int | None = None) -> int:
        return int(self.attribute(name, AttributeProto.INT, default))

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.integer(name, default))

    def real(self, name: str, default: float | None = None) -> float:
        return float(self.attribute(name, AttributeProto.FLOAT, default))

    def ints(self, name: str, default: Sequence[int] = ()) -> list[int]:
        return list(self.attribute(name, AttributeProto.INTS, default))

    def reals(self, name: str) -> list[float]:
        return list(self.attribute(name, AttributeProto.FLOATS, ()))

    def string(self, name: str, default: str | None = None) -> str:
        return text(self.attribute(name, AttributeProto.STRING, default))

    def choice(self, name: str, default: str, choices: Mapping[str, T]) -> T:
        chosen = self.string(name, default)
        if chosen not in choices:
            raise self.unsupported(f"{name} {chosen!r}")
        return choices[chosen]

    def attribute(self, name: str, kind: int, default: object = None) -> Any:
        found = self.attributes.get(name)
        if found is None:
            require(default is not None, f"the attribute {name!r} is missing")
            return default
        require(found.type == kind, f"the attribute {name!r} has the wrong type")
        return helper.get_attribute_value(found)

    def allow_only(self, *names: str) -> None:
        """Refuse every other attribute, for one that is ignored could change the result."""
        for name in self.attributes:
            if name not in names:
                raise self.unsupported(f"the attribute {name!r}")

    def unsupported(self, feature: str, fix: str = "Export the layer without it.") -> Refusal:
        return Refusal(f"{self.name} with {feature} is not supported", fix)
