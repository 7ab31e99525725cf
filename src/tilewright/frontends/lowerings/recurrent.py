"""Recurrent layers, as loops over time.

A sequence is [T, B, features] and a state is [B, H]. The caller projects the input for all steps at once,
and passes that as `drive` [T, B, gates * H], with the input bias added.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from tilewright import limits
from tilewright.frontends.lowerings.axes import split_evenly
from tilewright.ir import Builder, Loop, Node
from tilewright.ir.loops import LoopBuilder
from tilewright.ir.ops import Fn
from tilewright.ir.types import require

MOST_STEPS = 10_000

Activation: TypeAlias = Callable[[Node], Node]
State: TypeAlias = tuple[Node, ...]
Cell: TypeAlias = Callable[[Node, State], State]
"""(one step's drive, the state) -> the next state, whose first part is the output."""


MaskedCell: TypeAlias = Callable[[Node, State, Node], State]
"""The same, with one step of the mask, which the cell itself applies."""


def recur(
    b: Builder,
    cell: Cell,
    drive: Node,
    state: State,
    *,
    reverse: bool = False,
    mask: Node | None = None,
    masked_cell: MaskedCell | None = None,
) -> tuple[Node, State]:
    """The output of every step, in the order of the input, and the last state.

    Where the `mask` [T, B, 1] is false, a step leaves the state as it was.
    """
    require(drive.rank == 3, f"a sequence needs three axes, not {list(drive.shape)}")
    limits.require_within(drive.shape[0], MOST_STEPS, "steps")
    require(drive.shape[0] > 0, "a sequence needs at least one step")
    loop = LoopBuilder(b, Loop(drive.shape[0], reverse))
    before = tuple(loop.carried(b.broadcast(x, (drive.shape[1], x.shape[-1]))) for x in state)
    if mask and masked_cell:
        after = masked_cell(loop.sliced(drive), before, loop.sliced(mask))
    elif mask:
        counts, new = loop.sliced(mask), cell(loop.sliced(drive), before)
        after = tuple(b.map(Fn.WHERE, counts, *pair) for pair in zip(new, before, strict=True))
    else:
        after = cell(loop.sliced(drive), before)
    last, (outputs,), _ = loop.close(after, sliced=after[:1])
    return outputs, tuple(last)


def simple_cell(b: Builder, weights: Node, activation: Activation) -> Cell:
    """`weights` is [H, H]."""
    return lambda drive, state: (activation(b.add(drive, b.matmul(state[0], weights))),)


def gru_cell(
    b: Builder, weights: Node, bias: Node, gate: Activation, activation: Activation, *, reset_after: bool
) -> Cell:
    """`weights` [H, 3H] and their `bias` are in the order update, reset, candidate."""
    *gate_weights, new_weights = split_evenly(b, weights, -1, 3)
    *gate_bias, new_bias = split_evenly(b, bias, -1, 3)
    gating = b.concat(gate_weights, -1), b.concat(gate_bias, -1)

    def cell(drive: Node, state: State) -> State:
        (hidden,) = state
        width = hidden.shape[-1]
        gates = gate(b.add(b.slice_axis(drive, -1, 0, 2 * width), b.matmul(hidden, *gating)))
        update, reset = split_evenly(b, gates, -1, 2)
        if reset_after:
            recalled = b.mul(reset, b.matmul(hidden, new_weights, new_bias))
        else:
            recalled = b.matmul(b.mul(reset, hidden), new_weights, new_bias)
        candidate = activation(b.add(b.slice_axis(drive, -1, 2 * width, None), recalled))
        return (b.add(b.mul(b.sub(1, update), candidate), b.mul(update, hidden)),)

    return cell


def lstm_cell(
    b: Builder, weights: Node, order: str, gate: Activation, activation: Activation, squash: Activation
) -> Cell:
    """`weights` is [H, 4H], in an `order` such as "ifco". The state is (hidden, memory)."""

    def cell(drive: Node, state: State) -> State:
        hidden, memory = state
        gates = b.add(drive, b.matmul(hidden, weights))
        parts = dict(zip(order, split_evenly(b, gates, -1, 4), strict=True))
        memory = b.add(b.mul(gate(parts["f"]), memory), b.mul(gate(parts["i"]), activation(parts["c"])))
        return b.mul(gate(parts["o"]), squash(memory)), memory

    return cell


def masked_lstm_cell(b: Builder, weights: Node, gate: Activation, activation: Activation) -> MaskedCell:
    """`weights` is in the order "ifco". A masked step sets the gates so that they keep the state.

    That reads the mask once. Selecting each state reads it four times, which the AI Engines cannot route.
    """

    def each_gate(*values: int) -> Node:
        return b.constant(np.repeat(values, weights.shape[0]), weights.dtype)

    def cell(drive: Node, state: State, counts: Node) -> State:
        hidden, memory = state
        sums = b.add(drive, b.matmul(hidden, weights))
        # The candidate's place among the gates is free, so it says how much of the old output stays.
        gates = b.map(Fn.WHERE, counts, b.mul(gate(sums), each_gate(1, 1, 0, 1)), each_gate(0, 1, 1, 0))
        admit, keep, stay, show = split_evenly(b, gates, -1, 4)
        memory = b.add(b.mul(keep, memory), b.mul(admit, activation(split_evenly(b, sums, -1, 4)[2])))
        return b.add(b.mul(show, activation(memory)), b.mul(stay, hidden)), memory

    return cell
