"""A Keras model as its configuration and its weights, which each kind of source arranges differently."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from tilewright.errors import Refusal
from tilewright.frontends.keras.hdf5 import Group
from tilewright.ir import Array

# The attributes under which layers keep others, in the order of `get_weights`.
_PARTS = (
    "cell", "layer", "forward_layer", "backward_layer", "query_dense", "key_dense", "value_dense",
    "output_dense", "batchnorm",
)  # fmt: skip


class Weights(Protocol):
    def arrays(self) -> Sequence[Array]:
        """A layer's weights, as `get_weights` gives them."""

    def variables(self) -> Sequence[Array]:
        """The layer's own, without those of the layers that it holds, and the trainable ones first."""

    def part(self, key: str | int) -> "Weights":
        """What a layer holds as this attribute, or a list of layers at this place."""

    def of_layer(self, name: str, kind: str, earlier: int) -> "Weights":
        """A model's layer of this name, which comes after `earlier` others of its class."""


@dataclass(frozen=True)
class Saved:
    name: str
    config: Any
    weights: Weights
    version: str
    backend: str = ""
    sigmoid: str = "hard"
    """The kind inside QKeras's quantizers, which no file records."""

    def is_before(self, *release: int) -> bool:
        return tuple(map(int, re.findall(r"\d{1,4}", self.version))) < release


@dataclass(frozen=True)
class Numbered:
    """Keras 3's layout: a group for each layer, named after its class, with its variables by number."""

    group: Group

    def arrays(self) -> Sequence[Array]:
        if not self.group.groups:
            return []
        return [*self.variables(), *(array for name in _PARTS for array in self.part(name).arrays())]

    def variables(self) -> Sequence[Array]:
        own = self.group.at(["vars"]).datasets
        return [own[str(place)].array() for place in range(len(own))]

    def part(self, key: str | int) -> Weights:
        groups = self.group.groups
        if isinstance(key, int):
            return Numbered(groups[sorted(groups, key=lambda name: (len(name), name))[key]])
        return Numbered(groups.get(key) or self.group.at([f"_{key}"]))

    def of_layer(self, name: str, kind: str, earlier: int) -> Weights:
        words = re.sub(r"([a-z])([A-Z])", r"\1_\2", re.sub(r"(.)([A-Z][a-z]+)", r"\1_\2", kind)).lower()
        layers = self.group.groups.get("layers") or self.group.at(["_layer_checkpoint_dependencies"])
        return Numbered(layers.at([f"{words}_{earlier}" if earlier else words]))


@dataclass(frozen=True)
class Named:
    """The older layout: a group for each of the outermost layers, which lists its weights by their paths."""

    group: Group
    paths: Sequence[str] | None = None

    def arrays(self) -> Sequence[Array]:
        places = [path.split("/") for path in self.paths or ()]
        return [self.group.at(folders).datasets[name].array() for *folders, name in places]

    def variables(self) -> Sequence[Array]:
        raise _mixed_up()

    def part(self, key: str | int) -> Weights:
        raise _mixed_up()

    def of_layer(self, name: str, kind: str, earlier: int) -> Weights:
        if self.paths is not None:
            return Named(self.group, [path for path in self.paths if f"/{name}/" in f"/{path}"])
        group = self.group.at(name.split("/"))
        return Named(group, group.texts.get("weight_names", []))


@dataclass(frozen=True)
class Live:
    layer: Any

    def arrays(self) -> Sequence[Array]:
        return [np.asarray(variable.numpy()) for variable in self.layer.weights] if self.layer else []

    def variables(self) -> Sequence[Array]:
        own = self.layer._trainable_variables + self.layer._non_trainable_variables if self.layer else []
        return [np.asarray(variable.numpy()) for variable in own]

    def part(self, key: str | int) -> Weights:
        if isinstance(key, int):
            return Live(self.layer[key])
        return Live(getattr(self.layer, f"_{key}", None) or getattr(self.layer, key, None))

    def of_layer(self, name: str, kind: str, earlier: int) -> Weights:
        return Live(next((layer for layer in self.layer.layers if layer.name == name), None))


def _mixed_up() -> Refusal:
    what = "keeps its bit widths in layers within it, which an .h5 file of the older kind does not tell apart"
    return Refusal(what, "Load the model, and save it with model.save('model.keras').")
