"""Finds the converter for an entry of a model's configuration, and does what all layers have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilewright.errors import Refusal
from tilewright.frontends.damage import unsupported
from tilewright.frontends.examples import leaves
from tilewright.frontends.keras import masks
from tilewright.frontends.keras.attention import ATTENTION_LAYERS
from tilewright.frontends.keras.core import CORE_LAYERS
from tilewright.frontends.keras.hgq.layers import HGQ_LAYERS
from tilewright.frontends.keras.images import IMAGE_LAYERS
from tilewright.frontends.keras.layer import Converter, Layer
from tilewright.frontends.keras.operations import OPERATIONS
from tilewright.frontends.keras.qkeras.layers import QKERAS_LAYERS
from tilewright.frontends.keras.saved import Weights
from tilewright.frontends.keras.sequences import SEQUENCE_LAYERS
from tilewright.ir import Array, Builder, DType, Node

_ON_INTEGERS = ("Concatenate", "Embedding", "Flatten", "Identity", "Permute", "Reshape")
_NAMED_OPERANDS = ("initial_state", "key", "query", "value")
_MASKS = ("attention_mask", "key_mask", "mask", "query_mask", "value_mask")
_TRACE_IT = "Load the model in Python and pass it to tilewright.compile, which traces such layers."


@dataclass(frozen=True)
class Kind:
    """A class of layer, or an operation."""

    name: str
    library: str
    converter: Converter

    @staticmethod
    def of(entry: Any) -> "Kind":
        # The older files name a registered class "package>Class", and others not at all.
        package, _, name = entry["class_name"].rpartition(">")
        module = entry.get("module") or package or "keras"
        library = module.partition(".")[0].removeprefix("tf_")
        if name in ("TFOpLambda", "SlicingOpLambda"):
            name, library = entry["config"]["function"], "operations"
        elif library == "keras":
            library = "operations" if is_operation(entry) else "qkeras" if name in QKERAS_LAYERS else library
        if name not in LAYERS.get(library, ()):
            raise Refusal(f"{name} is not among the layers that are read from a configuration", _TRACE_IT)
        return Kind(name, library, LAYERS[library][name])

    def weights(self, stored: Weights) -> Sequence[Array]:
        """HGQ2's layers look for those of their quantizers and other parts by name."""
        return stored.variables() if self.library == "hgq" else stored.arrays()

    def convert(self, b: Builder, layer: Layer) -> tuple[Sequence[Node], Sequence[Node | None]]:
        """The results and their masks. A narrow float layer works in float32, and its result is rounded."""
        if layer.kwargs.get("training"):
            raise unsupported("a layer that is called with training=True")
        if self.library == "operations":
            results = _listed(self.converter(b, layer))
            return results, [None] * len(results)
        dtype = _computed_in(layer.config)
        layer = self._widened(b, layer, DType.F64 if dtype is DType.F64 else DType.F32)
        results = _listed(self.converter(b, layer))
        if layer.weights:
            fix = "Use the weights saved with these layers."
            raise Refusal("has more weights than its settings call for", fix)
        rounded = [b.cast(x, dtype) if dtype.is_float and x.dtype.is_float else x for x in results]
        return rounded, masks.after(b, self.name, layer, results)

    def _widened(self, b: Builder, layer: Layer, dtype: DType) -> Layer:
        def widened(value: Any) -> Any:
            if isinstance(value, list):
                return [widened(item) for item in value]
            changes = isinstance(value, Node) and (value.dtype.is_float or self.name not in _ON_INTEGERS)
            return b.cast(value, dtype) if changes else value

        most = 3 if self.name.endswith("MultiHeadAttention") else 1
        others = [value for key, value in layer.kwargs.items() if key not in (*_NAMED_OPERANDS, *_MASKS)]
        if len(layer.args) > most or any(isinstance(value, Node) for _, value in leaves(others)):
            raise unsupported("a layer that is called with further arguments")
        return replace(
            layer,
            args=widened(list(layer.args)),
            kwargs={key: value if key in _MASKS else widened(value) for key, value in layer.kwargs.items()},
            weights=widened(layer.weights),
            is_qkeras=self.library == "qkeras",
        )


def is_operation(entry: Any) -> bool:
    """Keras 3 lists operations among the layers, and some share a layer's class name.

    Its .h5 files name no modules, but there only a layer says whether it is trainable.
    """
    if entry.get("module"):
        return ".ops." in entry["module"]
    is_keras_3 = any(isinstance(node, dict) and "args" in node for node in entry.get("inbound_nodes", ()))
    return is_keras_3 and entry["class_name"] in OPERATIONS and "trainable" not in entry["config"]


def _listed(found: Node | Sequence[Node]) -> Sequence[Node]:
    return [found] if isinstance(found, Node) else found


def _computed_in(config: Any) -> DType:
    policy = config.get("dtype") or "float32"
    name = policy if isinstance(policy, str) else policy["config"].get("name", "quantized")
    if name.removeprefix("mixed_") not in {dtype.value for dtype in DType}:
        raise unsupported(f"the type policy {name!r}")
    return DType(name.removeprefix("mixed_"))


def _time_distributed(b: Builder, layer: Layer) -> Node:
    x, inner, stored = layer.x, layer.get("layer"), layer.stored
    kind, weights = Kind.of(inner), [*layer.weights]
    layer.weights.clear()
    if kind.library == "hgq":
        stored = stored.part("layer")
        weights = [b.constant(values) for values in kind.weights(stored)]

    def steps(y: Node) -> Node:
        return b.reshape(y, [-1, *y.shape[2:]])

    mask: dict[int | str, Node] = {0: steps(layer.mask)} if layer.mask and layer.mask.rank > 2 else {}
    (result,), _ = kind.convert(b, Layer(inner["config"], [steps(x)], {}, weights, layer.model, stored, mask))
    return b.reshape(result, [*x.shape[:2], *result.shape[1:]])


LAYERS: Mapping[str, Mapping[str, Converter]] = {
    "keras": {
        **CORE_LAYERS,
        **IMAGE_LAYERS,
        **SEQUENCE_LAYERS,
        **ATTENTION_LAYERS,
        "TimeDistributed": _time_distributed,
    },
    "qkeras": QKERAS_LAYERS,
    "hgq": HGQ_LAYERS,
    "operations": OPERATIONS,
}
