"""Counts the values that a layer clips, because its codes or its narrow floats cannot hold them."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from tilewright.artifact.bundle import Artifact
from tilewright.ir import Array, DType, Graph, Node, Overflow, interpreter, ops

CALIBRATE_WIDER = "Calibrate on data that includes such samples, or compile without --calibrate."
CAST_WIDER = "Compile with --auto-cast-type bf16, which has the range of FP32, or with --auto-cast none."
THE_MODELS_OWN = "The source model clips these too: train it with a wider range if that is not meant."

_NO_CLAMP = 1 << 62


@dataclass(frozen=True)
class Saturation:
    layer: str
    fraction: float
    """Of the layer's values, those that were clipped."""
    limit: float | None
    """Where the worst of them stopped."""
    reach: float | None
    """What that one would have been."""
    remedy: str

    @property
    def outcome(self) -> str:
        return f"stops at {self.limit:.4g} where it should reach {self.reach:.4g}" if self.fraction else ""

    @property
    def share(self) -> str:
        return f"{100 * self.fraction:.3g}%"


@dataclass
class _Count:
    elements: int = 0
    clipped: int = 0
    excess: float = 0.0
    """How far the worst value lay outside its range, in widths of that range."""
    limit: float | None = None
    reach: float | None = None


class SaturationTally:
    """A value counts if it lies at an end of its range, and would have lain more than a step beyond.

    The tensor of the same name in `source` says where it would have lain, which tells clipping from a ReLU6
    or a sigmoid that has the same limit. Where there is none, the value before the program's own clamp does.
    """

    def __init__(self, artifact: Artifact, source: Graph | None) -> None:
        from tilewright.precision.analysis import masks  # Loading an artifact must not pay for the compiler.

        self._artifact, self._source = artifact, source
        program = artifact.program.graph
        self._counts = {node: _Count() for node in program.nodes if _narrows(node)}
        named = {node.name: node for node in source.nodes if node.name} if source and self._counts else {}
        twins = {node: named.get(node.name) for node in self._counts if node.quant}
        self._twins = {node: _unquantized(x) for node, x in twins.items() if x and x.shape == node.shape}
        # A mask is meant to sink to the lowest code.
        masked = masks.masked_scores(source or program) if self._counts else ()
        self._masked_layers = {node.layer for node in masked if node.inputs}

    def add(self, known: Mapping[Node, Array]) -> None:
        """One call. What `known`, which has at least the program's inputs, lacks is computed from it."""
        operands = [x for node in self._counts for x in _before_clamp(node)]
        values = interpreter.compute([*self._counts, *operands], known)
        at_ends = {node: self._at_ends(node, values) for node in self._counts}
        suspects = [node for node in self._counts if at_ends[node].any()]
        in_source = self._in_source([self._twins[node] for node in suspects if node in self._twins], known)
        for node, count in self._counts.items():
            count.elements += node.type.size
        for node in suspects:
            twin = self._twins.get(node)
            wanted = twin.type.real_values(in_source[twin]) if twin else _unclamped(node, values)
            if wanted is not None:
                self._count(node, at_ends[node], wanted)

    def layers(self) -> tuple[Saturation, ...]:
        """In the order of the graph. A layer that narrows several tensors is shown by its worst."""
        by_layer = defaultdict(list)
        for node, count in self._counts.items():
            fraction = count.clipped / max(count.elements, 1)
            found = Saturation(_label(node), fraction, count.limit, count.reach, self._remedy(node))
            by_layer[found.layer].append(found)
        return tuple(max(found, key=lambda item: item.fraction) for found in by_layer.values())

    def beyond(self, margin: float) -> list[Saturation]:
        """The layers at which a value lay more than `margin` of the range's width outside it."""
        labels = {_label(node) for node, count in self._counts.items() if count.excess > margin}
        return [layer for layer in self.layers() if layer.layer in labels]

    def _at_ends(self, node: Node, stored: Mapping[Node, Array]) -> Array:
        low, high = code_range(node)
        values = stored[node].astype(np.float64)
        at_low = values <= low
        if total := _rectified_sum(self._artifact.program.graph, node):
            # A lower value would leave that sum at zero too.
            at_low &= stored[total] > code_range(total)[0]
        if node.layer in self._masked_layers:
            at_low = np.zeros_like(at_low)
        # Where the lowest code stands for zero, it is the floor of a ReLU.
        return np.asarray((values >= high) | (at_low & (node.type.real_values(np.asarray(low)) != 0)))

    def _in_source(self, twins: list[Node], known: Mapping[Node, Array]) -> dict[Node, Array]:
        if not twins or not self._source:
            return {}
        inputs = {name: known[node] for name, node in self._artifact.program.graph.inputs.items()}
        return interpreter.compute(twins, interpreter.bind(self._source, inputs))

    def _count(self, node: Node, at_ends: Array, wanted: Array) -> None:
        codes = code_range(node)
        low, high = (np.broadcast_to(node.type.real_values(np.asarray(end)), node.shape) for end in codes)
        low, high, wanted = low[at_ends], high[at_ends], wanted[at_ends]
        limits = np.clip(wanted, low, high)
        with np.errstate(invalid="ignore"):
            excess = np.where(np.abs(wanted) < _NO_CLAMP, np.abs(wanted - limits) / (high - low), 0)
        clipped = excess > 1 / (codes[1] - codes[0])
        count, worst = self._counts[node], excess.argmax()
        count.clipped += int(clipped.sum())
        if clipped.any() and excess[worst] > count.excess:
            count.excess, count.limit, count.reach = (float(x[worst]) for x in (excess, limits, wanted))

    def _remedy(self, node: Node) -> str:
        if not node.quant and node.dtype is DType.F16 and self._artifact.options.auto_cast_type == "fp16":
            return CAST_WIDER
        return CALIBRATE_WIDER if self._artifact.source.input_ranges else THE_MODELS_OWN


def code_range(node: Node) -> tuple[int, int]:
    return (node.quant.low, node.quant.high) if node.quant else node.dtype.bounds


def has_short_range(node: Node) -> bool:
    """Codes, FP16 and FP8."""
    return bool(node.quant) or (node.dtype.is_float and node.dtype.bounds[1] <= DType.F16.bounds[1])


def _narrows(node: Node) -> bool:
    """Whether it fits values into a short range that they did not have before."""
    if not has_short_range(node) or not node.inputs or not node.type.size:
        return False
    if node.quant and (node.quant.overflow is Overflow.WRAP or node.quant.low == node.quant.high):
        return False
    if isinstance(node.op, ops.Cast):
        (x,) = node.inputs
        return x.dtype.is_float and not has_short_range(x) and (bool(node.quant) or not _are_codes(x))
    if node.quant:
        return isinstance(node.op, ops.Quantize | ops.integer.CodeOp)
    return ops.does_arithmetic(node.op)


def _rectified_sum(program: Graph, branch: Node) -> Node | None:
    """The residual sum with a ReLU that alone reads these codes, if there is one."""
    total = program.sole_user(branch)
    if not (total and isinstance(total.op, ops.integer.Requantize) and total.shape == branch.shape):
        return None
    adds = len(total.inputs) > 3 and all(x.extremes[0] > 0 for x in total.inputs[2::2])
    return total if adds and total.op.zero_point == code_range(total)[0] and _narrows(total) else None


def _are_codes(node: Node) -> bool:
    return isinstance(node.op, ops.Cast) and node.inputs[0].quant is not None


def _before_clamp(node: Node) -> tuple[Node, ...]:
    """Where codes travel in floats, a minimum and a maximum ahead of the cast confine them."""
    if not (isinstance(node.op, ops.Cast) and node.quant):
        return node.inputs
    (x,) = node.inputs
    for fn, end in ((ops.Fn.MIN, node.quant.high), (ops.Fn.MAX, node.quant.low)):
        if x.op == ops.Elementwise(fn) and x.inputs[1].scalar == end:
            x = x.inputs[0]
    return (x,)


def _unclamped(node: Node, values: Mapping[Node, Array]) -> Array | None:
    """What the node would stand for if it had no limits. A table does not tell."""
    operands = [values[x] for x in _before_clamp(node)]
    match node.op:
        case ops.Quantize():
            return operands[0].astype(np.float64)
        case ops.Cast():
            return node.type.real_values(operands[0])
        case ops.integer.Requantize():
            unlimited = replace(node.op, low=-_NO_CLAMP, high=_NO_CLAMP)
            return node.type.real_values(unlimited.evaluate(node, *(x.astype(np.int64) for x in operands)))
    return None if node.quant else interpreter.evaluate(node, operands, exact=True)


def _unquantized(twin: Node) -> Node:
    """In a model with quantizers of its own, what goes into one."""
    codes = twin.inputs[0] if isinstance(twin.op, ops.Dequantize) else twin
    return codes.inputs[0] if isinstance(codes.op, ops.Quantize) else twin


def _label(node: Node) -> str:
    """A layer's result is often rounded after its activation, so the layer that multiplies is named too."""
    start = node
    while start.inputs and not start.op.operations(start) and (start is node or not start.quant):
        variables = [x for x in start.inputs if x.constant is None]
        if len(variables) != 1:
            break
        start = variables[0]
    if isinstance(start.op, ops.Input) and node.layer == start.layer:
        return f"input {start.op.port!r}"
    names = [start.layer] * bool(start.op.operations(start)) + [node.layer or node.name]
    return " + ".join(dict.fromkeys(names))
