"""Branches, loops that can be unrolled, and the sequences that they pass around."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from onnx import AttributeProto

from tilewright import limits
from tilewright.errors import Refusal
from tilewright.frontends.lowerings.axes import split, unstack
from tilewright.frontends.lowerings.recurrent import MOST_STEPS
from tilewright.frontends.onnx.call import Call, Operators, Result, Value, known
from tilewright.frontends.ports import how_to_fix
from tilewright.ir import Builder, DType, Node
from tilewright.ir.ops import Fn
from tilewright.ir.types import require

operator = Operators()


@operator("If")
def branch(b: Builder, c: Call) -> Result:
    """If the data decides, both branches are computed, and one's results are selected."""

    def run(taken: object) -> list[Value]:
        body = c.attribute("then_branch" if taken else "else_branch", AttributeProto.GRAPH)
        return c.context.run_body(body, [], b.layer)

    if known(c.x) is not None:
        return [*run(c.number(0, "condition"))]
    try:
        pairs = list(zip(run(True), run(False), strict=True))
    except Refusal as refusal:
        advice = f"The input data chooses this branch. {how_to_fix(c.x)}"
        raise Refusal(replace(item, fix=f"{item.fix} {advice}") for item in refusal.problems) from refusal
    condition = b.reshape(c.x, [])
    return [_selected(b, condition, *pair) if c.needs(place) else None for place, pair in enumerate(pairs)]


def _selected(b: Builder, condition: Node, first: Value, second: Value) -> Node:
    if not (isinstance(first, Node) and isinstance(second, Node) and first.shape == second.shape):
        what = "If takes its condition from the input data, and its branches do not give tensors of one shape"
        raise Refusal(what, how_to_fix(condition))
    return b.map(Fn.WHERE, condition, first, second)


@operator("Loop")
def loop(b: Builder, c: Call) -> Result:
    body = c.attribute("body", AttributeProto.GRAPH)
    trips = int(c.number(0, "trip count")) if c.optional(0) else None
    going = c.number(1, "condition", True)
    carried = [value for value in c.values[2:] if value is not None]
    count, steps = len(carried), []
    for trip in itertools.count() if trips is None else range(trips):
        if not going:
            break
        limits.require_within(trip + 1, MOST_STEPS, "iterations or more")
        condition, *results = c.context.run_body(
            body, [b.constant(trip), b.constant(True), *carried], b.layer
        )
        carried, emitted = results[:count], results[count:]
        steps.append(emitted)
        if c.optional(1):
            if not isinstance(condition, Node) or condition.constant is None:
                fix = how_to_fix(condition) if isinstance(condition, Node) else "Fix its trip count."
                raise Refusal("Loop ends on a condition that depends on the input data", fix)
            going = condition.constant.item()
    return [*carried, *(_stack(b, column, 0) for column in zip(*steps, strict=True))]


@operator("Scan")
def scan(b: Builder, c: Call) -> Result:
    if c.opset < 9:
        raise c.unsupported("the batch axis of opset 8", "Export at opset 9 or later.")
    body, scanned = c.attribute("body", AttributeProto.GRAPH), c.integer("num_scan_inputs")
    count = len(c.values) - scanned
    require(scanned > 0 and count >= 0, "num_scan_inputs does not fit its inputs")
    carried: list[Value] = [*c.inputs[:count]]
    sequences = zip(c.inputs[count:], *_axes_and_directions(c, "input", scanned), strict=True)
    steps = []
    for elements in zip(*(_unstack(b, x, axis)[::step] for x, axis, step in sequences), strict=True):
        results = c.context.run_body(body, [*carried, *elements], b.layer)
        carried = results[:count]
        steps.append(results[count:])
    columns = list(zip(*steps, strict=True))
    outputs = zip(columns, *_axes_and_directions(c, "output", len(columns)), strict=True)
    return [*carried, *(_stack(b, column[::step], axis) for column, axis, step in outputs)]


@operator("SequenceEmpty", "SequenceConstruct")
def sequence(b: Builder, c: Call) -> Result:
    return tuple(c.inputs)


@operator("SequenceLength")
def sequence_length(b: Builder, c: Call) -> Result:
    return b.constant(len(c.sequence(0)), DType.I64)


@operator("SequenceAt")
def sequence_at(b: Builder, c: Call) -> Result:
    return c.sequence(0)[int(c.number(1, "position"))]


@operator("SequenceInsert")
def sequence_insert(b: Builder, c: Call) -> Result:
    items = c.sequence(0)
    place = int(c.number(2, "position", len(items)))
    return (*items[:place], c.input(1), *items[place:])


@operator("SplitToSequence")
def split_to_sequence(b: Builder, c: Call) -> Result:
    axis = c.integer("axis", 0)
    total, sizes = c.x.shape[axis], c.integers(1, "split")
    if sizes is None and not c.flag("keepdims", True):
        return tuple(_unstack(b, c.x, axis))
    if sizes is None or not c.input(1).rank:
        each = sizes[0] if sizes else 1
        limits.require_within(total // each, MOST_STEPS, "parts")
        sizes = [min(each, total - start) for start in range(0, total, each)]
    return tuple(split(b, c.x, axis, sizes))


@operator("ConcatFromSequence")
def concat_from_sequence(b: Builder, c: Call) -> Result:
    items, axis = c.sequence(0), c.integer("axis")
    return _stack(b, items, axis) if c.flag("new_axis") else b.concat(items, axis)


def _stack(b: Builder, values: Sequence[Value], axis: int) -> Node:
    tensors = [b.unsqueeze(value, [axis]) for value in values if isinstance(value, Node)]
    require(len(tensors) == len(values), "sequences cannot be stacked")
    return b.concat(tensors, axis)


def _unstack(b: Builder, x: Node, axis: int) -> list[Node]:
    limits.require_within(x.shape[axis], MOST_STEPS, "iterations")
    return unstack(b, x, axis)


def _axes_and_directions(c: Call, side: str, count: int) -> tuple[list[int], list[int]]:
    backwards = c.ints(f"scan_{side}_directions", [0] * count)
    return c.ints(f"scan_{side}_axes", [0] * count), [-1 if flag else 1 for flag in backwards]
