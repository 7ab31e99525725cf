"""Seeded input for a check that was given no data."""

import math

import numpy as np

from tilewright.artifact.bundle import Artifact
from tilewright.ir import Array, DType, Graph, Node, Shape, in_order, ops
from tilewright.precision.analysis import masks

_WANTED_SAMPLES = 64
_AFFORDABLE_OPERATIONS = 200_000_000
_AFFORDABLE_CALLS = {"aie": 64, "neuron": 8}
_SMALL_COUNTS = (1, 15)
"""Safe to divide by, and to multiply a few times."""
_COMPARISONS = [ops.Elementwise(fn) for fn in (ops.Fn.EQUAL, ops.Fn.LESS, ops.Fn.LESS_EQUAL)]


def random_data(artifact: Artifact, source: Graph) -> dict[str, Array]:
    """Whole calls, with values in the range that each input is known to take."""
    rows = artifact.source.rows_per_call
    affordable = _AFFORDABLE_OPERATIONS // max(artifact.source.operations, 1)
    wanted = math.ceil(_WANTED_SAMPLES / (rows or 1))
    calls = max(1, min(wanted, affordable, _AFFORDABLE_CALLS[artifact.options.family]))
    random = np.random.default_rng(0)
    data: dict[str, Array] = {}
    for name, node in source.inputs.items():
        shape = (calls, *node.shape)
        span = artifact.source.input_ranges.get(name) or _known_span(source, node)
        if not node.dtype.is_float:
            data[name] = _integers(source, node, span, shape, random)
        elif span:
            low, high = span
            data[name] = np.clip(random.normal((low + high) / 2, (high - low) / 6, shape), low, high)
        else:
            data[name] = random.standard_normal(shape)
    return data


def _integers(
    graph: Graph, port: Node, span: tuple[float, float] | None, shape: Shape, random: np.random.Generator
) -> Array:
    """Varied values that suit what the model does with them."""
    readers = _readers(graph, port)
    if span is None and port.dtype is not DType.BOOL and readers and all(map(_only_ranks, readers)):
        # Such values may be times or keys, which are large and close together. Nothing can overflow.
        top = min(port.dtype.bounds[1], DType.I32.bounds[1]) - _SMALL_COUNTS[1]
        bases = np.resize([top, 0], shape[0]).reshape(-1, *[1] * port.rank)
        return np.asarray(bases + random.integers(*_SMALL_COUNTS, shape, endpoint=True))
    span = span or _compared_span(readers)
    if span == (0, 1) or (span is None and _may_be_mask(graph, port)):
        length = shape[-1] if port.rank else 1
        if length == 1:
            return random.integers(0, 1, shape, endpoint=True)
        # A mask must leave something to attend to.
        return np.asarray(np.arange(length) < random.integers(1, length, (*shape[:-1], 1), endpoint=True))
    low, high = np.clip(span or _SMALL_COUNTS, *port.dtype.bounds)
    return random.integers(int(low), int(high), shape, endpoint=True)


def _readers(graph: Graph, port: Node) -> list[Node]:
    """What computes on the port's values, behind any views."""
    views = [port]
    for node in views:
        views += [user for user in graph.users[node] if isinstance(user.op, ops.View) and user not in views]
    return [user for node in views for user in graph.users[node] if user not in views]


def _only_ranks(node: Node) -> bool:
    if isinstance(node.op, ops.Reduce | ops.Pool):
        return node.op.kind in (ops.Reduction.MAX, ops.Reduction.MIN)
    return isinstance(node.op, ops.TopK)


def _compared_span(readers: list[Node]) -> tuple[float, float] | None:
    """Values on both sides of the constants, if the port is only compared with those."""
    constants = [
        x.constant for node in readers for x in node.inputs if x.constant is not None and x.type.size
    ]
    if not constants or not all(node.op in _COMPARISONS for node in readers):
        return None
    low, high = min(float(x.min()) for x in constants), max(float(x.max()) for x in constants)
    return (0, 1) if low >= 0 and high <= 1 else (low - (low != 0), high + 1)


def _may_be_mask(graph: Graph, port: Node) -> bool:
    """Also if indices are worked out from it, as positions are from a mask: 0 and 1 are safest there."""
    if port.dtype is DType.BOOL or port in masks.masked_scores(graph):
        return True
    indices = [x.inputs[1] for x in graph.nodes if isinstance(x.op, ops.Gather | ops.GatherElements)]
    return port in in_order([*indices, *masks.masked_elsewhere(graph) & masks.from_ports_alone(graph.nodes)])


def _known_span(graph: Graph, port: Node) -> tuple[float, float] | None:
    """What the first quantizer or look-up behind an input says about its range."""
    reached = [port]
    for node in reached:
        if node.quant and node.dtype.is_integer:
            if not port.dtype.is_float:
                return node.quant.low, node.quant.high
            ends = [node.type.real_values(np.asarray(code)) for code in (node.quant.low, node.quant.high)]
            return float(ends[0].max()), float(ends[1].min())
        for user in graph.users[node]:
            if isinstance(user.op, ops.Gather | ops.GatherElements) and user.inputs[1] is node:
                return 0, user.inputs[0].shape[user.op.axis] - 1
            if isinstance(user.op, ops.View | ops.Cast | ops.Quantize) and user not in reached:
                reached.append(user)
    return port.dtype.bounds if port.dtype in (DType.I8, DType.U8) else None
