"""Builds the graph of a Sequential or functional model from its configuration."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from tilewright import limits
from tilewright.errors import Refusal
from tilewright.frontends.damage import Conversion, Results, reading
from tilewright.frontends.examples import port_names
from tilewright.frontends.keras.layer import Layer
from tilewright.frontends.keras.masks import takes_masks_away
from tilewright.frontends.keras.order import running_order
from tilewright.frontends.keras.saved import Saved, Weights
from tilewright.frontends.keras.table import Kind, is_operation
from tilewright.frontends.request import Request
from tilewright.ir import Builder, DType, Graph, Node

_MODELS = ("Sequential", "Functional", "Model")


class _Tensor(NamedTuple):
    """One result of one call of a layer."""

    layer: str
    call: int
    result: int


@dataclass
class _Value:
    node: Node
    mask: Node | None = None


_Values: TypeAlias = Results[tuple[str, int], Sequence[_Value]]


@dataclass(frozen=True)
class _Call:
    entry: Any
    earlier: int
    """How many layers of its class come before it."""
    args: Sequence[Any]
    kwargs: Mapping[str, Any]


@dataclass(frozen=True)
class _Network:
    inputs: Mapping[str, Any]
    """The configuration of each input layer, by its name."""
    calls: Mapping[tuple[str, int], _Call]
    """In an order in which they can be made."""
    outputs: Mapping[str, _Tensor]


def build(saved: Saved, request: Request) -> Graph:
    with reading("a Keras model"):
        if saved.config["class_name"] not in _MODELS:
            fix = "Load it in Python, and pass it to tilewright.compile with example_inputs."
            raise Refusal(f"is a {saved.config['class_name']}, whose code is not in the file", fix)
        network = _network(saved.config)
        declared = {name: _declared_shape(config) for name, config in network.inputs.items()}
    shapes = request.shapes(declared)
    walk = _Walk(saved)
    inputs = {}
    for name, config in network.inputs.items():
        with walk.layer(name) as b:
            dtype = config.get("dtype")
            inputs[name] = b.input(name, shapes[name], DType(dtype) if isinstance(dtype, str) else DType.F32)
    values = walk.run(
        network, {name: _Value(request.value_of(x)) for name, x in inputs.items()}, saved.weights, ""
    )
    outputs = {}
    for name, tensor in network.outputs.items():
        with walk.layer(name):
            outputs[name] = _found(tensor, values).node
    return Graph(saved.name, inputs, walk.outputs(request, list(network.outputs), outputs))


class _Walk(Conversion):
    def __init__(self, saved: Saved) -> None:
        super().__init__()
        self._saved = saved
        self._calls = 0

    def run(self, network: _Network, inputs: Mapping[str, _Value], weights: Weights, scope: str) -> _Values:
        self._calls += len(network.calls) + 1
        limits.require_within(self._calls, limits.GRAPH_NODES, "calls of layers")
        values: _Values = Results({(name, 0): [value] for name, value in inputs.items()})
        for (name, number), call in network.calls.items():
            with self.layer(scope + name) as b:
                own = weights.of_layer(name, call.entry["class_name"], call.earlier)
                if call.entry["class_name"] in _MODELS:
                    values[name, number] = self._run_model(call, values, own, f"{scope}{name}/")
                else:
                    values[name, number] = self._run_layer(b, call, values, own)
        return values

    def _run_model(self, call: _Call, values: _Values, weights: Weights, scope: str) -> list[_Value]:
        inner, given = _network(call.entry), [_found(x, values) for x in _tensors(call.args[0])]
        masks = call.kwargs.get("mask")
        for place, mask in enumerate(masks if isinstance(masks, list) else [masks]):
            if isinstance(mask, _Tensor):
                given[place] = _Value(given[place].node, _found(mask, values).node)
        found = self.run(inner, dict(zip(inner.inputs, given, strict=True)), weights, scope)
        return [_found(tensor, found) for tensor in inner.outputs.values()]

    def _run_layer(self, b: Builder, call: _Call, values: _Values, stored: Weights) -> list[_Value]:
        kind, given = Kind.of(call.entry), [list(call.args), dict(call.kwargs)]
        weights = [self.stored(b.constant(array)) for array in kind.weights(stored)]
        args, kwargs = _resolved(given, lambda tensor: _found(tensor, values).node)
        holders = {key: x for key, x in [*enumerate(call.args), *call.kwargs.items()] if any(_tensors(x))}
        masks = _resolved(holders, lambda tensor: _found(tensor, values).mask)
        layer = Layer(call.entry["config"], args, kwargs, weights, self._saved, stored, masks)
        (first, *others), masks = kind.convert(b, layer)
        if takes_masks_away(kind.name, layer):
            for tensor in _tensors([*call.args, [call.kwargs.get(key) for key in ("query", "value", "key")]]):
                _found(tensor, values).mask = None
        return list(map(_Value, [first.named(b.layer), *others], masks))


def _network(entry: Any) -> _Network:
    config = entry["config"]
    layers = config if isinstance(config, list) else config["layers"]
    limits.require_within(len(layers), limits.GRAPH_NODES, "layers")
    return _sequence(entry, layers) if entry["class_name"] == "Sequential" else _functional(config)


def _numbered(layers: Sequence[Any]) -> Iterator[tuple[str, Any, int]]:
    seen: Counter[str] = Counter()
    for entry in layers:
        yield str(entry.get("name") or entry["config"]["name"]), entry, seen[entry["class_name"]]
        seen[entry["class_name"]] += not is_operation(entry)


def _sequence(model: Any, layers: Sequence[Any]) -> _Network:
    first = layers[0]["config"]
    if layers[0]["class_name"] == "InputLayer":
        port, layers = str(first["name"]), layers[1:]
    else:
        port = f"{first['name']}_input" if isinstance(first, dict) else "input"
        first = first if "batch_input_shape" in first else {"batch_shape": _built_shape(model)}
    last, calls = _Tensor(port, 0, 0), {}
    for name, entry, earlier in _numbered(layers):
        if (name, 0) in calls or name == port:
            raise ValueError(f"two layers are named {name!r}")
        calls[name, 0], last = _Call(entry, earlier, [last], {}), _Tensor(name, 0, 0)
    return _Network({port: first}, calls, {last.layer: last})


def _built_shape(model: Any) -> Any:
    config = model["config"]
    return config.get("build_input_shape") if isinstance(config, dict) else None


def _functional(config: Any) -> _Network:
    entries, calls = {}, {}
    for name, entry, earlier in _numbered(config["layers"]):
        entries[name] = entry
        for number, node in enumerate(entry["inbound_nodes"]):
            calls[name, number] = _Call(entry, earlier, *_arguments(node))
    named = _decoded(config["output_layers"])
    outputs = list(_tensors(named))
    needs = {
        key: [tensor[:2] for tensor in _tensors([call.args, call.kwargs])] for key, call in calls.items()
    }
    # The calls of a model within a model may be numbered from 1, the first being its own construction.
    used = {key for keys in needs.values() for key in keys} | {tensor[:2] for tensor in outputs}
    from_one = {
        name for name, entry in entries.items() if entry["class_name"] in _MODELS and (name, 0) not in used
    }
    keys = {(name, number + (name in from_one)): (name, number) for name, number in calls}
    order = running_order({key: needs[listed] for key, listed in keys.items()}, [x[:2] for x in outputs])
    names = list(named) if isinstance(named, dict) else [tensor.layer for tensor in outputs]
    if not outputs:
        raise ValueError("it has no output")
    return _Network(
        {
            tensor.layer: entries[tensor.layer]["config"]
            for tensor in _tensors(_decoded(config["input_layers"]))
        },
        {key: calls[keys[key]] for key in order if key in keys},
        dict(zip(port_names([(name,) for name in names]), outputs, strict=True)),
    )


def _arguments(node: Any) -> tuple[Sequence[Any], Mapping[str, Any]]:
    if isinstance(node, dict) and "args" in node:
        return _decoded(node["args"]), _decoded(node.get("kwargs", {}))
    # Keras 2 lists the tensors of the first argument, and repeats the other arguments with each.
    listed = [node] if isinstance(node, list) and _is_reference(node) else node
    references = list(listed.values()) if isinstance(listed, dict) else listed
    tensors = [item[2] if item[0] == "_CONSTANT_VALUE" else _decoded(item) for item in references]
    kwargs = references[0][3] if len(references[0]) > 3 else {}
    return [tensors[0] if len(tensors) == 1 else tensors], _decoded(dict(kwargs))


def _is_reference(value: list[Any]) -> bool:
    return len(value) in (3, 4) and isinstance(value[0], str) and type(value[1]) is int


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        if _is_reference(value):
            return _Tensor(value[0], value[1], int(value[2]))
        return [_decoded(item) for item in value]
    if not isinstance(value, dict):
        return value
    match value.get("class_name"):
        case "__keras_tensor__":
            return _decoded(value["config"]["keras_history"])
        case "__tuple__":
            return _decoded(value["items"] if "items" in value else value["config"]["value"])
        case "__numpy__" | "__tensor__":
            return value["config"]["value"]
        case "__slice__":
            return slice(*(value["config"][end] for end in ("start", "stop", "step")))
        case "__ellipsis__":
            return ...
    return {key: _decoded(item) for key, item in value.items()}


def _tensors(value: Any) -> Iterator[_Tensor]:
    if isinstance(value, _Tensor):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)


def _found(tensor: _Tensor, values: _Values) -> _Value:
    return values[tensor.layer, tensor.call][tensor.result]


def _resolved(value: Any, find: Callable[[_Tensor], Node | None]) -> Any:
    if isinstance(value, _Tensor):
        return find(value)
    if isinstance(value, dict):
        return {key: _resolved(item, find) for key, item in value.items()}
    return [_resolved(item, find) for item in value] if isinstance(value, list) else value


def _declared_shape(config: Any) -> list[int | None] | None:
    shape = _decoded(config.get("batch_shape") or config.get("batch_input_shape"))
    return None if shape is None else [None if size is None else int(size) for size in shape]
