"""Keras layers over time steps: recurrences and embeddings."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tilewright.errors import Refusal
from tilewright.frontends.damage import unsupported
from tilewright.frontends.keras.layer import Converter, Layer
from tilewright.frontends.lowerings import recurrent
from tilewright.ir import Builder, DType, Node
from tilewright.ir.ops import Fn

_STATES = {"SimpleRNN": 1, "GRU": 1, "LSTM": 2}


def _operands(layer: Layer) -> tuple[Node, list[Node]]:
    """The sequence and the initial state, which Keras 2 lists behind it."""
    x, *start = layer.args[0] if isinstance(layer.args[0], list) else [layer.x]
    given = layer.kwargs.get("initial_state") or start
    return x, given if isinstance(given, list) else [given]


def recur(
    b: Builder,
    layer: Layer,
    cell: recurrent.Cell,
    drive: Node,
    states: int,
    masked_cell: recurrent.MaskedCell | None = None,
) -> list[Node]:
    """A recurrent layer's results. `drive` is [B, T, features], as `recurrent.recur` explains."""
    if layer.get("stateful") or layer.get("time_major"):
        raise unsupported("a recurrent layer that is stateful or time-major")

    def in_turn(x: Node) -> Node:
        return b.slice_axis(b.swap_axes(x, 0, 1), 0, None, None, -1 if layer.get("go_backwards") else 1)

    given = _operands(layer)[1]
    zeros = b.broadcast(b.constant(0, drive.dtype), [drive.shape[0], layer.get("units")])
    mask = layer.mask and in_turn(b.reshape(b.cast(layer.mask, DType.BOOL), [*drive.shape[:2], 1]))
    outputs, state = recurrent.recur(
        b, cell, in_turn(drive), tuple(given) or (zeros,) * states, mask=mask, masked_cell=masked_cell
    )
    last = state[0]
    if mask and (given or layer.get("zero_output_for_mask")):
        # Otherwise a masked step repeats the output before it, and before the first there is none.
        if not layer.get("zero_output_for_mask"):
            mask = b.map(Fn.LESS, 0, b.scan(1, b.cast(mask, drive.dtype), 0))
        outputs = b.map(Fn.WHERE, mask, outputs, 0)
        last = b.map(Fn.WHERE, b.squeeze(b.slice_axis(mask, 0, -1, None), [0]), last, 0)
    output = b.swap_axes(outputs, 0, 1) if layer.get("return_sequences") else last
    return [output, *(state if layer.get("return_state") else ())]


def _recurrent(b: Builder, layer: Layer, kind: str) -> list[Node]:
    if kind not in _STATES:
        raise unsupported(f"the recurrent layer {kind}")
    if (
        kind == "GRU"
        and layer.is_qkeras
        and layer.model.is_before(3)
        and not layer.get("recurrent_quantizer")
    ):
        what = "has no recurrent_quantizer, and QKeras then uses the kernel in place of the recurrent kernel"
        raise Refusal(what, "Give it a recurrent_quantizer, and train it again.")
    x = _operands(layer)[0]
    kernel, recall, bias = layer.kernel(b), layer.kernel(b, "recurrent"), layer.bias(b)

    def gate(y: Node) -> Node:
        return layer.activate(b, y, "recurrent_activation")

    def activation(y: Node) -> Node:
        return layer.activate(b, y)

    if kind == "GRU":
        recall_bias = b.constant(np.zeros(recall.shape[1]), x.dtype)
        if bias and bias.rank == 2:
            bias, recall_bias = (b.reshape(b.slice_axis(bias, 0, row, row + 1), [-1]) for row in (0, 1))
        cell = recurrent.gru_cell(
            b, recall, recall_bias, gate, activation, reset_after=layer.get("reset_after", False)
        )
    elif kind == "LSTM":
        cell = recurrent.lstm_cell(b, recall, "ifco", gate, activation, activation)
    else:
        cell = recurrent.simple_cell(b, recall, activation)

    def step(drive: Node, state: recurrent.State) -> recurrent.State:
        return cell(drive, tuple(layer.quantized(b, "state", part) for part in state))

    is_plain_lstm = kind == "LSTM" and not layer.is_qkeras and layer.get("recurrent_activation") == "sigmoid"
    masked_cell = recurrent.masked_lstm_cell(b, recall, gate, activation) if is_plain_lstm else None
    return recur(b, layer, step, b.matmul(x, kernel, bias), _STATES[kind], masked_cell)


def _bidirectional(b: Builder, layer: Layer) -> Sequence[Node]:
    first, (x, given) = layer.get("layer"), _operands(layer)
    mirrored = {
        **first,
        "config": {**first["config"], "go_backwards": not first["config"].get("go_backwards")},
    }
    halves = given[: len(given) // 2], given[len(given) // 2 :]
    results = []
    for entry, state in zip((first, layer.get("backward_layer", mirrored)), halves, strict=True):
        kind = entry["class_name"].removeprefix("qkeras>")
        if (entry.get("module") or "").startswith("hgq"):
            raise unsupported("a bidirectional layer of HGQ2's")
        config = {**entry["config"], "zero_output_for_mask": entry["config"].get("return_sequences")}
        kwargs = {"initial_state": state, "mask": layer.mask}
        one = replace(layer, config=config, args=[x], kwargs=kwargs, masks={}, is_qkeras=kind[0] == "Q")
        results.append(_recurrent(b, one, kind.removeprefix("Q")))
    (ahead, *ahead_state), (back, *back_state) = results
    back = b.slice_axis(back, 1, None, None, -1) if back.rank == 3 else back
    match layer.get("merge_mode"):
        case None:
            merged = [ahead, back]
        case "concat":
            merged = [b.concat([ahead, back], -1)]
        case "ave":
            merged = [b.mul(b.add(ahead, back), 0.5)]
        case mode:
            merged = [b.map({"sum": Fn.ADD, "mul": Fn.MUL}[mode], ahead, back)]
    return [*merged, *ahead_state, *back_state]


def _embedding(b: Builder, layer: Layer) -> Node:
    return b.gather(layer.take(), layer.x if layer.x.dtype.is_integer else b.cast(layer.x, DType.I32))


SEQUENCE_LAYERS: Mapping[str, Converter] = {
    "SimpleRNN": lambda b, layer: _recurrent(b, layer, "SimpleRNN"),
    "GRU": lambda b, layer: _recurrent(b, layer, "GRU"),
    "LSTM": lambda b, layer: _recurrent(b, layer, "LSTM"),
    "Bidirectional": _bidirectional,
    "Embedding": _embedding,
}
