"""RNN, GRU and LSTM."""

import functools
from collections.abc import Callable
from typing import TypeAlias

from onnx import AttributeProto

from tilewright.frontends.lowerings import activations, recurrent
from tilewright.frontends.lowerings.axes import split_evenly
from tilewright.frontends.onnx.call import Call, Operators, Result, Value
from tilewright.frontends.onnx.tensors import text
from tilewright.ir import Builder, Node
from tilewright.ir.ops import Fn
from tilewright.ir.types import require

operator = Operators()

Projection: TypeAlias = Callable[[Node], Node]

_DEFAULT_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_IS_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@operator("RNN", "GRU", "LSTM")
def recurrent_layer(b: Builder, c: Call) -> Result:
    return _over_time(b, c, c.input(2).shape[-1], functools.partial(_cell_and_drive, b, c))


def lstm_with(b: Builder, c: Call, projection: Callable[[int, int], Projection]) -> Result:
    """An LSTM whose products with the weights at input 1 or 2 are `projection(that place, direction)`."""

    def cell_and_drive(x: Node, direction: int) -> tuple[recurrent.Cell, Node]:
        gate, activation, squash = _activations(b, c, direction)
        recall = projection(2, direction)

        def cell(drive: Node, state: recurrent.State) -> recurrent.State:
            enter, leave, forget, new = split_evenly(b, b.add(drive, recall(state[0])), -1, 4)
            memory = b.add(b.mul(gate(forget), state[1]), b.mul(gate(enter), activation(new)))
            return b.mul(gate(leave), squash(memory)), memory

        drive = projection(1, direction)(x)
        if c.optional(3):
            drive = b.add(drive, b.add(*split_evenly(b, part(b, c.input(3), direction), 0, 2)))
        return cell, drive

    return _over_time(b, c, c.integer("hidden_size"), cell_and_drive)


def _over_time(
    b: Builder, c: Call, width: int, cell_and_drive: Callable[[Node, int], tuple[recurrent.Cell, Node]]
) -> Result:
    c.allow_only("activations", "direction", "hidden_size", "input_forget", "layout", "linear_before_reset")
    if c.flag("input_forget") or c.optional(7):
        raise c.unsupported("coupled gates or peepholes")

    def time_first(x: Node) -> Node:
        return b.swap_axes(x, 0, 1) if c.flag("layout") else x

    x = time_first(c.x)
    if c.optional(4) and (c.constant(4, "sequence lengths") != x.shape[0]).any():
        raise c.unsupported("sequences of different lengths")
    directions = c.choice("direction", "forward", _IS_REVERSED)
    zeros = b.broadcast(b.constant(0, x.dtype), [len(directions), x.shape[1], width])
    starts = [
        time_first(c.input(p)) if c.optional(p) else zeros for p in (5, 6)[: 2 if c.name == "LSTM" else 1]
    ]
    outputs, states = [], []
    for direction, reverse in enumerate(directions):
        cell, drive = cell_and_drive(x, direction)
        start = tuple(part(b, state, direction) for state in starts)
        output, state = recurrent.recur(b, cell, drive, start, reverse=reverse)
        outputs.append(b.unsqueeze(output, [1]))
        states.append([b.unsqueeze(item, [0]) for item in state])
    joined = b.concat(outputs, 1)
    results: list[Value | None] = [b.move_axis(joined, 2, 0) if c.flag("layout") else joined]
    return results + [time_first(b.concat(parts, 0)) for parts in zip(*states, strict=True)]


def _cell_and_drive(b: Builder, c: Call, x: Node, direction: int) -> tuple[recurrent.Cell, Node]:
    weights, recall = (b.swap_axes(part(b, c.input(place), direction), 0, 1) for place in (1, 2))
    gates = recall.shape[1]
    biases = (
        part(b, c.input(3), direction) if c.optional(3) else b.broadcast(b.constant(0, x.dtype), [2 * gates])
    )
    bias, recall_bias = b.slice_axis(biases, 0, 0, gates), b.slice_axis(biases, 0, gates, None)
    functions = _activations(b, c, direction)
    if c.name == "GRU":
        after = c.flag("linear_before_reset")
        cell = recurrent.gru_cell(b, recall, recall_bias, *functions, reset_after=after)
        return cell, b.matmul(x, weights, bias)
    drive = b.matmul(x, weights, b.add(bias, recall_bias))
    if c.name == "LSTM":
        return recurrent.lstm_cell(b, recall, "iofc", *functions), drive
    return recurrent.simple_cell(b, recall, *functions), drive


def _activations(b: Builder, c: Call, direction: int) -> list[recurrent.Activation]:
    known: dict[str, recurrent.Activation] = {
        "relu": b.relu,
        "sigmoid": functools.partial(b.map, Fn.SIGMOID),
        "tanh": functools.partial(b.map, Fn.TANH),
        "softsign": functools.partial(activations.softsign, b),
    }
    defaults = _DEFAULT_ACTIVATIONS[c.name]
    listed = c.attribute("activations", AttributeProto.STRINGS, defaults * 2)
    names = [text(name).lower() for name in listed[direction * len(defaults) :][: len(defaults)]]
    require(len(names) == len(defaults), "it lists too few activations")
    if unknown := [name for name in names if name not in known]:
        raise c.unsupported(f"the activation {unknown[0]}")
    return [known[name] for name in names]


def part(b: Builder, x: Node, direction: int) -> Node:
    return b.squeeze(b.slice_axis(x, 0, direction, direction + 1), [0])
