"""TFLite's branches and loops, which are written out, and its fused recurrent operators."""

import itertools
import logging

from tilewright import limits
from tilewright.errors import Refusal
from tilewright.frontends.damage import unsupported
from tilewright.frontends.lowerings.axes import split_evenly
from tilewright.frontends.lowerings.recurrent import MOST_STEPS, Cell, State, recur, simple_cell
from tilewright.frontends.ports import how_to_fix
from tilewright.frontends.tflite.operation import Operation
from tilewright.ir import Builder, Node
from tilewright.ir.ops import Fn

_log = logging.getLogger(__name__)

# Where an LSTM's operands are. Those of a gate are in the order of _GATES, from the first place on.
_GATES = "ifco"
_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES, _GAINS = 1, 5, 12, 20
_PEEPHOLES = {"i": 9, "f": 10, "o": 11}
_PROJECTION, _PROJECTION_BIAS, _HIDDEN, _MEMORY = 16, 17, 18, 19
_NORM_EPSILON = 1e-8
"""LiteRT's, in `MeanStddevNormalization`."""


def branch(b: Builder, op: Operation) -> list[Node]:
    """If the data decides, both branches are computed, and one's results are selected."""
    condition, *operands = op.every_raw()
    bodies = op.options["ThenSubgraphIndex"], op.options["ElseSubgraphIndex"]
    if condition.constant is not None:
        return op.call(bodies[not condition.constant.item()], operands)
    pairs = list(zip(*(op.call(body, operands) for body in bodies), strict=True))
    if any(first.shape != second.shape for first, second in pairs):
        what = "IF takes its condition from the input data, and its branches do not give tensors of one shape"
        raise Refusal(what, how_to_fix(condition))
    real = [[b.dequantize(x) if x.quant else x for x in pair] for pair in pairs]
    return [b.map(Fn.WHERE, b.reshape(condition, []), *pair) for pair in real]


def while_loop(b: Builder, op: Operation) -> list[Node]:
    carried = op.every_raw()
    for step in itertools.count():
        (going,) = op.call(op.options["CondSubgraphIndex"], carried)
        if going.constant is None:
            raise Refusal("WHILE ends on a condition that depends on the input data", how_to_fix(going))
        if not going.constant.item():
            break
        limits.require_within(step + 1, MOST_STEPS, "iterations or more")
        carried = op.call(op.options["BodySubgraphIndex"], carried)
    return carried


def rnn(b: Builder, op: Operation) -> list[Node]:
    cell = simple_cell(b, b.transpose(op[2], [1, 0]), op.activated)
    return _over_time(b, op, cell, b.matmul(op[0], b.transpose(op[1], [1, 0]), op[3]), [4])


def lstm(b: Builder, op: Operation) -> list[Node]:
    """With no weights of its own, the input gate is the complement of the forget gate."""
    if op.options.get("DiagonalRecurrentTensors"):
        raise unsupported("an LSTM with diagonal recurrent weights")
    gates = _GATES if op.optional(_INPUT_WEIGHTS) else _GATES[1:]

    def joined(first: int) -> Node:
        return b.concat([op[first + _GATES.index(gate)] for gate in gates], 0)

    def clipped(x: Node, option: str) -> Node:
        return b.clip(x, -reach, reach) if (reach := op.options.get(option, 0)) > 0 else x

    def summed(gate: str, x: Node, memory: Node) -> Node:
        if gate in _PEEPHOLES and (peephole := op.optional(_PEEPHOLES[gate])):
            x = b.add(x, b.mul(memory, peephole))
        place = _GATES.index(gate)
        if is_normalized:
            return b.normalize(x, [-1], _NORM_EPSILON, op[_GAINS + place], op[_BIASES + place])
        return x

    def cell(drive: Node, state: State) -> State:
        hidden, memory = state
        total = b.add(drive, b.matmul(hidden, recurrent))
        parts = dict(zip(gates, split_evenly(b, total, -1, len(gates)), strict=True))
        forget = b.map(Fn.SIGMOID, summed("f", parts["f"], memory))
        admit = b.map(Fn.SIGMOID, summed("i", parts["i"], memory)) if "i" in parts else b.sub(1, forget)
        news = op.activated(summed("c", parts["c"], memory))
        memory = clipped(b.add(b.mul(forget, memory), b.mul(admit, news)), "CellClip")
        hidden = b.mul(b.map(Fn.SIGMOID, summed("o", parts["o"], memory)), op.activated(memory))
        if projection := op.optional(_PROJECTION):
            hidden = b.matmul(hidden, b.transpose(projection, [1, 0]), op.optional(_PROJECTION_BIAS))
            hidden = clipped(hidden, "ProjClip")
        return hidden, memory

    is_normalized = op.optional(_GAINS + _GATES.index("f")) is not None
    weights, recurrent = (b.transpose(joined(at), [1, 0]) for at in (_INPUT_WEIGHTS, _RECURRENT_WEIGHTS))
    drive = b.matmul(op[0], weights, None if is_normalized else joined(_BIASES))
    return _over_time(b, op, cell, drive, [_HIDDEN, _MEMORY])


def _over_time(b: Builder, op: Operation, cell: Cell, drive: Node, states: list[int]) -> list[Node]:
    """`states` are the operands that LiteRT updates. Quantized ones are rounded at each step."""

    def rounded(x: Node, place: int) -> Node:
        stored = op.raw(place)
        return b.dequantize(b.quantize(x, stored.dtype, stored.quant)) if stored.quant else x

    def step(drive: Node, state: State) -> State:
        return tuple(map(rounded, cell(drive, state), states))

    _log.warning(
        "%s: the state starts from zero at every call, as it does in LiteRT after reset_all_variables().",
        b.layer,
    )
    order = [0, 1, 2] if op.options.get("TimeMajor") else [1, 0, 2]
    drive = b.transpose(drive, order)
    zero = b.constant(0, drive.dtype)
    start = tuple(b.broadcast(zero, [drive.shape[1], op.raw(place).shape[-1]]) for place in states)
    return [b.transpose(recur(b, step, drive, start)[0], order)]
