"""One call of a Keras layer, as its converter sees it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from tilewright.errors import Refusal
from tilewright.frontends.damage import unsupported
from tilewright.frontends.examples import leaves
from tilewright.frontends.keras.qkeras import quantizers
from tilewright.frontends.keras.saved import Saved, Weights
from tilewright.frontends.lowerings import activations
from tilewright.ir import Builder, Node
from tilewright.ir.ops import Fn

_ACTIVATIONS: Mapping[str, Callable[[Builder, Node], Node]] = {
    "linear": lambda b, x: x,
    "relu": Builder.relu,
    "relu6": lambda b, x: b.clip(x, 0, 6),
    "leaky_relu": lambda b, x: b.map(Fn.PRELU, x, 0.2),
    "elu": activations.elu,
    "selu": activations.selu,
    "softmax": Builder.softmax,
    "log_softmax": activations.log_softmax,
    "softsign": activations.softsign,
    "mish": activations.mish,
    "hard_sigmoid": activations.hard_sigmoid,
    "hard_silu": activations.hard_swish,
    "hard_swish": activations.hard_swish,
    "hard_tanh": lambda b, x: b.clip(x, -1, 1),
}
_FUNCTIONS = {
    "exponential": Fn.EXP, "gelu": Fn.GELU, "sigmoid": Fn.SIGMOID, "silu": Fn.SILU, "softplus": Fn.SOFTPLUS,
    "swish": Fn.SILU, "tanh": Fn.TANH,
}  # fmt: skip
# QKeras fits a scale to these if their quantizer has none.
_KERNELS = ("kernel", "depthwise", "pointwise", "recurrent", "gamma", "variance", "weight")


@dataclass(frozen=True)
class Layer:
    config: Mapping[str, Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    weights: list[Node]
    """Those that the converter has not taken yet."""
    model: Saved
    stored: Weights
    masks: Mapping[int | str, Any] = field(default_factory=dict)
    """Those that travel with the arguments, by place or name. Each is nested as its argument is."""
    is_qkeras: bool = False

    @property
    def x(self) -> Node:
        first = self.args[0]
        only = first[0] if isinstance(first, list) and len(first) == 1 else first
        if not isinstance(only, Node):
            raise TypeError("it takes one tensor")
        return only

    @property
    def mask(self) -> Node | None:
        """The mask that the layer's `call` is given."""
        given = self.kwargs.get("mask")
        # Keras 3 hands a mask to `call` only if no other argument holds a tensor.
        is_alone = not any(isinstance(value, Node) for _, value in leaves(self.kwargs))
        if not given and (is_alone or self.model.is_before(3)):
            given = self.masks.get(0)
        first: Node | None = given[0] if isinstance(given, list) else given
        return first

    @property
    def channels_first(self) -> bool:
        return self.config.get("data_format") == "channels_first"

    def get(self, name: str, default: Any = None) -> Any:
        value = self.config.get(name)
        if isinstance(value, dict) and value.get("class_name") in ("__tuple__", "__numpy__", "__tensor__"):
            value = value["items"] if "items" in value else value["config"]["value"]
        return default if value is None else value

    def integers(self, name: str, count: int, default: Sequence[int] | int = 1) -> list[int]:
        value = self.get(name, default)
        return [int(item) for item in (value if isinstance(value, Sequence) else [value] * count)]

    def take(self) -> Node:
        if not self.weights:
            raise Refusal("lacks some of its weights", "Use the weights that were saved with these layers.")
        return self.weights.pop(0)

    def take_if(self, flag: str) -> Node | None:
        return self.take() if self.get(flag, True) else None

    def quantized(self, b: Builder, role: str, weights: Node) -> Node:
        """QKeras's layers name a quantizer for the kernel, the bias and so on."""
        quantizer = self.get(f"{role}_quantizer")
        if not quantizer:
            return weights
        return quantizers.quantize(
            b, weights, quantizer, is_kernel=role in _KERNELS, sigmoid=self.model.sigmoid
        )

    def kernel(self, b: Builder, role: str = "kernel") -> Node:
        return self.quantized(b, role, self.take())

    def bias(self, b: Builder) -> Node | None:
        bias = self.take_if("use_bias")
        return bias and self.quantized(b, "bias", bias)

    def activate(self, b: Builder, x: Node, setting: str = "activation") -> Node:
        name = self.get(setting, "linear")
        if isinstance(name, dict) and name.get("class_name") == "function":
            name = name["config"].removeprefix("qkeras>")
            if not self.is_qkeras or name not in quantizers.FUNCTIONS:
                raise unsupported(f"the custom activation {name!r}")
        if self.is_qkeras and isinstance(name, str) and name in quantizers.FUNCTIONS:
            return quantizers.FUNCTIONS[name](b, x)
        if name == "hard_sigmoid" and self.model.is_before(3):
            return activations.hard_sigmoid(b, x, 0.2)
        if isinstance(name, str) and name in _FUNCTIONS:
            return b.map(_FUNCTIONS[name], x)
        if isinstance(name, str) and name in _ACTIVATIONS:
            return _ACTIVATIONS[name](b, x)
        return quantizers.quantize(b, x, name, is_kernel=False, sigmoid=self.model.sigmoid)


Converter: TypeAlias = Callable[[Builder, Layer], Node | Sequence[Node]]
