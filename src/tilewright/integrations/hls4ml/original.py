"""Holds hls4ml's layers against the model that the user gave it, since its converters drop some settings."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.errors import Problems, Refusal
from tilewright.frontends import read_model
from tilewright.integrations.hls4ml.fixed import rounded
from tilewright.integrations.hls4ml.layers import WITHOUT_HLS4ML
from tilewright.integrations.hls4ml.reader import read, read_unrounded
from tilewright.ir import Array, Graph, Node, interpreter, ops

_log = logging.getLogger(__name__)

_PROBES = 8
_PROBE_SPREADS = (0.5, 4)
"""From inside the range of a narrow type to past the knee of a ReLU6 or a hard sigmoid."""
_FLOAT_ERROR = 1e-3
"""Ten times the contract's bound for FP32. Without rounding, the two sides compute the same function."""
_QUANTIZED_ERROR = 0.1
"""hls4ml's types may round where the model's quantizers do not, which costs a few steps."""


def read_if_faithful(model: Any, batch: int) -> Graph:
    """The graph of an hls4ml model. Refuses it if it differs from the original by more than rounding."""
    try:
        original = _original(model.config.config)
    except Refusal as refusal:
        graph = read(model, batch)
        _log.warning("hls4ml's layers could not be compared with the original model: %s", refusal)
        return graph
    _refuse_dropped_windows(original)
    graph = read(model, batch)
    is_quantized = any(isinstance(node.op, ops.Dequantize) for node in original.nodes)
    with np.errstate(all="ignore"):
        layer = _first_difference(model, graph, original, is_quantized)
    if layer and is_quantized:
        fix = "Make the configuration with granularity='name', so that the types follow the quantizers."
        _log.warning("%s: hls4ml's layers differ from the original model from here on. %s", layer, fix)
    elif layer:
        what = "hls4ml's layer does not compute what the original model does, even without rounding"
        raise Refusal(what, f"{WITHOUT_HLS4ML} If the model has changed since, convert it again.", layer)
    return graph


def _original(config: Mapping[str, Any]) -> Graph:
    keys = ("KerasModel", "PytorchModel", "OnnxModel", "KerasJson", "KerasH5")
    source = next((config[key] for key in keys if config.get(key) is not None), None)
    if source is None:
        raise Refusal("hls4ml no longer holds it", "Convert it again to have it compared.")
    if not (shapes := config.get("InputShape")):
        return read_model(source, batch=1)
    shapes = [shapes] if isinstance(shapes, tuple) else shapes
    examples = tuple(np.zeros([1, *filter(None, shape)], np.float32) for shape in shapes)
    return read_model(source, example_inputs=examples)


def _refuse_dropped_windows(original: Graph) -> None:
    problems = Problems()
    for node in original.nodes:
        if isinstance(node.op, ops.Conv | ops.Pool) and max(node.op.window.dilations) > 1:
            problems.add("is dilated, and hls4ml would run it undilated", WITHOUT_HLS4ML, node.layer)
    problems.refuse_if_any()


def _first_difference(model: Any, fixed: Graph, original: Graph, is_quantized: bool) -> str | None:
    """If an output differs, the first layer whose result is nowhere in the original."""
    probes, limit = _probes(model), _QUANTIZED_ERROR if is_quantized else _FLOAT_ERROR
    if model.config.config["HLSConfig"]["Model"].get("ChannelsLastConversion") == "internal":
        theirs = _values(original, [np.moveaxis(x, -1, 1) for x in probes])
    else:
        theirs = _values(original, probes)
    # hls4ml can be told to skip a final softmax.
    ends = [*original.outputs.values()]
    ends += [node.inputs[0] for node in ends if isinstance(node.op, ops.Softmax)]
    unrounded = read_unrounded(model)
    for graph in (fixed, unrounded) if is_quantized else (unrounded,):
        ours = {node: x[:, :1] for node, x in _values(graph, probes).items() if node.rank}
        if all(
            _is_among(ours[graph.outputs[name]], [theirs[end] for end in ends], limit)
            for name in model.outputs
        ):
            return None
    strangers = (
        n for n, node in unrounded.outputs.items() if not _is_among(ours[node], theirs.values(), limit)
    )
    return str(next(strangers, model.outputs[0]))


def _probes(model: Any) -> list[Array]:
    random = np.random.default_rng(0)
    spreads = np.geomspace(*_PROBE_SPREADS, _PROBES)
    return [
        rounded(np.stack([random.normal(0, spread, port.shape) for spread in spreads]), port.type.precision)
        for port in model.get_input_variables()
    ]


def _values(graph: Graph, probes: Sequence[Array]) -> dict[Node, Array]:
    """The real value of every computed node, with a row for each probe."""
    nodes, found = [node for node in graph.nodes if not node.is_constant], []
    for row in zip(*probes, strict=True):
        given = {
            name: np.resize(x, port.shape) for (name, port), x in zip(graph.inputs.items(), row, strict=True)
        }
        found.append(interpreter.compute(nodes, interpreter.bind(graph, given), exact=True))
    return {node: np.stack([node.type.real_values(call[node]) for call in found]) for node in nodes}


def _is_among(value: Array, others: Iterable[Array], limit: float) -> bool:
    """hls4ml may have moved the channels last."""
    return any(
        np.linalg.norm(value.ravel() - form.ravel()) <= limit * np.linalg.norm(form)
        for other in others
        if other.size == value.size
        for form in (other, np.moveaxis(other, min(2, other.ndim - 1), -1))
    )
