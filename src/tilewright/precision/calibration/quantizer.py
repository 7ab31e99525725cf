"""Quantizes a float model: puts quantizers between its layers, and rounds its weights per channel."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from tilewright.ir import Array, Builder, DType, Graph, Node, Op, Quantization, ops
from tilewright.ir.ops import Fn
from tilewright.ir.ops.recurrent import Recurrent
from tilewright.passes.rewrite import Rewriter, expand, rebuild, rewrite, rule, with_operands
from tilewright.precision.analysis import masks, weights
from tilewright.precision.analysis.scores import Scores
from tilewright.precision.calibration import cells, rounding
from tilewright.precision.calibration.features import Features
from tilewright.precision.calibration.grids import Grids, Scheme
from tilewright.precision.calibration.ranges import Observed
from tilewright.precision.rewrites import prepare, scans

_LINEAR = (Fn.ADD, Fn.SUB, Fn.MUL, Fn.DIV, Fn.NEG)
_CLAMPS = (Fn.MAX, Fn.MIN)
_PLAIN_BIAS = 100
"""A larger bias is no score of an ordinary size, so nothing beside it is taken for a mask."""
_LEAST_FILL = 1e3
"""Minus this sinks any score that a softmax meets in practice."""


@dataclass(frozen=True)
class Calibrated:
    """An `opened` graph, and what calibration found in it."""

    graph: Graph
    seen: Mapping[Node, Observed]
    features: Mapping[Node, Features]
    """By the tensor that a first layer reads."""
    scores: Scores
    floats: frozenset[Node] = frozenset()
    """Steps that stay in FP32 whatever their layer's scheme."""

    def with_outliers(self) -> "Calibrated":
        seen = {node: replace(item, keeps_outliers=True) for node, item in self.seen.items()}
        features = {node: replace(item, keeps_outliers=True) for node, item in self.features.items()}
        return replace(self, seen=seen, features=features)

    @property
    def clips_outliers(self) -> bool:
        in_features = any(item.has_outliers for item in self.features.values())
        return in_features or any(item.has_outliers for item in self.seen.values())


@dataclass(frozen=True)
class Quantized:
    graph: Graph
    """In the source form: float ops between Quantize and Dequantize."""
    floats: frozenset[Node]
    """Its nodes that are meant to run in a narrow float type."""


def opened(graph: Graph) -> Graph:
    """The graph to calibrate: attention in its parts, each of which needs a range."""
    graph = rewrite(graph, [expand(ops.Attention), _mask_out_of_the_bias])
    scores = masks.masked_scores(graph)

    def translate(b: Builder, node: Node, operands: tuple[Node, ...]) -> Node:
        if node in scores and _subtracts_a_mask(node):
            return b.add(operands[0], b.map(Fn.NEG, operands[1])).named(node.name)
        added = _with_the_mask_added(b, node, operands) if node in scores else None
        return added or with_operands(b, node, operands)

    return prepare.along_last_axis(rebuild(graph, translate))


def quantize(model: Calibrated, schemes: Mapping[str, Scheme], *, in_floats: bool) -> Quantized:
    """`schemes` has an entry for each layer. `in_floats` says that the target carries codes in floats."""
    return _Quantizer(model, schemes, in_floats).run()


@rule(ops.MatMul, ops.Conv)
def _mask_out_of_the_bias(b: Rewriter, node: Node, op: Op) -> Node | None:
    """A constant mask over channels was folded into the bias, where it would set the layer's whole range."""
    bias = node.inputs[2].constant if len(node.inputs) > 2 and node.dtype.is_float else None
    if bias is None or not np.isfinite(bias).all():
        return None
    rest = masks.unmasked(bias)
    masked = rest != bias
    if (
        masked.all()
        or not masked.any()
        or bias[masked].max() > _PLAIN_BIAS - masks.MASKED
        or abs(rest).max() > _PLAIN_BIAS
    ):
        return None
    mask = np.where(masked, np.minimum(bias, -masks.MASKED), 0)
    layer = b.apply(op, *node.inputs[:2], b.constant(bias - mask, node.dtype))
    return b.add(layer, b.constant(mask, node.dtype))


def _subtracts_a_mask(node: Node) -> bool:
    """As in x - (1 - keep) * 1e9. Everything else here expects a mask to be negative."""
    if node.op != ops.Elementwise(Fn.SUB):
        return False
    return any((x.scalar or 0) >= masks.MASKED for x in masks.feeding(node.inputs[1:]))


def _with_the_mask_added(b: Builder, node: Node, operands: tuple[Node, ...]) -> Node | None:
    """To a softmax, choosing a huge negative number in place of a score is the same as adding it."""
    if node.op != ops.Elementwise(Fn.WHERE) or not node.dtype.is_float:
        return None
    condition, *choices = operands
    filled = [(choice.scalar or 0) <= -_LEAST_FILL for choice in choices]
    scores = choices[filled[0]]
    if sum(filled) != 1 or scores.is_constant or scores.shape != node.shape:
        return None
    zero = b.constant(0, node.dtype)
    mask = b.map(Fn.WHERE, condition, *(zero if x is scores else x for x in choices))
    return b.add(scores, mask).named(node.name)


class _Quantizer:
    """A tensor is rounded only when a reader needs codes, so that bias, scaling and ReLU round once."""

    def __init__(self, model: Calibrated, schemes: Mapping[str, Scheme], in_floats: bool) -> None:
        self._in_floats = in_floats
        self._graph = graph = model.graph
        self._seen = model.seen
        self._features = model.features
        self._schemes = schemes
        computed = [node for node in graph.nodes if node.inputs]
        wide = {node for node in computed if schemes[node.layer] is Scheme.FP32}
        narrow = {node for node in computed if schemes[node.layer] is Scheme.BF16}
        self._narrow = (scans.float_regions(graph) | narrow) - wide - model.floats
        around_masks = masks.steps_around(graph, masks.masked_elsewhere(graph))
        self._floats = self._narrow | wide | around_masks | model.floats | model.scores.tails
        self._grids = Grids(
            graph, model.seen, schemes, self._floats, model.scores.feeding, in_floats=in_floats
        )
        self._standardized: dict[tuple[Node, int], tuple[Node, Array, Array]] = {}
        self._new: dict[Node, Node] = {}
        self._rounded: dict[Node, Node] = {}
        self._sums: set[Node] = set()
        """Integer results that have yet to be rounded."""
        self._origins: dict[Node, Node] = {}
        """For a function of one tensor of codes, that tensor."""

    def run(self) -> Quantized:
        for node in self._graph.nodes:
            self._new[node] = self._translate(Builder(node.layer), node) if node.inputs else node
            if node in self._sums and (self._graph.sole_user(node) is None or isinstance(node.op, ops.View)):
                self._codes(node)
        outputs = {name: self._real(node) for name, node in self._graph.outputs.items()}
        floats = frozenset(self._new[node] for node in self._narrow)
        return Quantized(Graph(self._graph.name, self._graph.inputs, outputs), floats)

    def _translate(self, b: Builder, node: Node) -> Node:
        computes = node in self._seen and node not in self._floats and node not in self._grids.masks
        integer = self._in_integers(b, node) if computes else None
        return integer or with_operands(b, node, tuple(map(self._real, node.inputs)))

    def _in_integers(self, b: Builder, node: Node) -> Node | None:
        op, (first, *others) = node.op, node.inputs
        if isinstance(op, ops.Elementwise):
            return self._elementwise(b, node, op.fn)
        if isinstance(op, Recurrent):
            return self._recurrent(b, node)
        if isinstance(op, ops.Concat):
            operands = [self._unrounded(x) for x in node.inputs]
        elif prepare.selects(node):
            return self._selection(b, node)
        elif isinstance(op, ops.MatMul | ops.Conv) and all(x.is_constant for x in others):
            operands = self._weighted(b, node)
        elif isinstance(op, ops.MatMul) and all(x.is_constant for x in others[1:]):
            operands = [self._operand(b, node, 0), self._operand(b, node, 1), *others[1:]]
        elif _is_integer_reduction(node):
            operands = [self._codes(first), *others]
        else:
            return None
        self._sums.add(node)
        return b.apply(op, *operands)

    def _recurrent(self, b: Builder, node: Node) -> Node | None:
        """In a wider scheme than int8, it stays in floats."""
        is_narrow = (
            self._schemes[node.layer] is Scheme.INT8 and self._grids[node.inputs[0]].dtype.itemsize == 1
        )
        if not (
            codes := cells.in_codes(b, node, self._codes(node.inputs[0]).inputs[0]) if is_narrow else None
        ):
            return None
        self._origins[node] = node
        self._rounded[node] = b.dequantize(codes.named(node.name), node.dtype)
        return self._rounded[node]

    def _selection(self, b: Builder, node: Node) -> Node:
        op = node.op
        source, *indices = map(self._real, node.inputs)
        if node.inputs[0] not in self._sums and node.inputs[0] not in self._origins:
            # A float is quantized when a reader needs it, and that quantizer later moves ahead of this view.
            return b.apply(op, source, *indices)
        if _grid_of(source).axis is not None:
            return b.apply(op, source)
        if isinstance(op, ops.Pad) and op.fill:
            self._sums.add(node)
            return b.apply(op, source)
        if isinstance(op, ops.Pad):
            op = replace(op, fill=_grid_of(source).zero_point)
        self._origins[node] = node
        self._rounded[node] = b.dequantize(
            b.apply(op, source.inputs[0], *indices).named(node.name), node.dtype
        )
        return self._rounded[node]

    def _elementwise(self, b: Builder, node: Node, fn: Fn) -> Node | None:
        variables = list(dict.fromkeys(x for x in node.inputs if not x.is_constant))
        uniform = all(x.scalar is not None for x in node.inputs if x.is_constant)
        if fn is Fn.WHERE or any(x not in self._seen for x in variables):
            return None
        x = variables[0]
        alone = sum(not operand.is_constant for operand in node.inputs) == 1
        linear = alone and fn in _LINEAR and not (fn is Fn.DIV and x is node.inputs[1])
        if (linear or (alone and fn in _CLAMPS and uniform)) and x in self._sums and x not in self._rounded:
            fuses = uniform or not (_is_clamp(x) or any(map(masks.is_masking_constant, node.inputs)))
            operands = {x: self._unrounded(x) if fuses else self._codes(x)}
            self._sums.add(node)
        elif uniform and len({self._origins.get(x, x) for x in variables}) == 1:
            operands = {
                x: self._new[x] if self._origins.get(x, x) is not x else self._codes(x) for x in variables
            }
            self._origins[node] = self._origins.get(x, x)
        elif linear or fn in (Fn.ADD, Fn.SUB, Fn.MUL) or (fn is Fn.PRELU and alone and x is node.inputs[0]):
            operands = {
                x: self._unrounded(x) if self._joins_unrounded(x, fn) else self._codes(x) for x in variables
            }
            self._sums.add(node)
        else:
            return None
        return b.apply(node.op, *(operands.get(x, x) for x in node.inputs))

    def _joins_unrounded(self, x: Node, fn: Fn) -> bool:
        """A residual branch. Where sums are floats anyway, rounding it before it is added only costs time."""
        return self._in_floats and fn in (Fn.ADD, Fn.SUB) and x in self._sums and weights.has_weights(x)

    def _operand(self, b: Builder, node: Node, place: int) -> Node:
        operand = node.inputs[place]
        if operand.constant is None:
            return self._codes(operand)
        bits = self._schemes[node.layer].weight_bits
        scale = np.asarray(np.abs(operand.constant).max() / weights.top(bits) or 1.0, np.float64)
        return weights.stored(b, weights.rounded(operand.constant / scale, bits), scale, bits)

    def _weighted(self, b: Builder, node: Node) -> list[Node]:
        """The operands of a dense or convolution layer. The bias makes up for the weights' mean error."""
        x, matrix, *extra = node.inputs
        if not weights.has_weights(node):
            return [self._codes(x), self._operand(b, node, 1), *extra]
        exact = np.asarray(matrix.constant, np.float64)
        bias = np.zeros(matrix.shape[-1]) + np.asarray(extra[0].constant if extra else 0)
        channels = self._seen[x].channels
        means, gain = channels.mean if channels else None, None
        if standardized := self._standardized_features(node):
            codes, gain, offset = standardized
            bias += weights.response(exact, offset)
            exact = exact * weights.by_input(exact, gain)
            means = None if means is None else (means - offset) / gain
        else:
            codes = self._codes(x)

        bits, input_scale = self._schemes[node.layer].weight_bits, _grid_of(codes).scale
        scales = self._snapped(node, weights.scales(exact, bits), input_scale)
        whole = self._whole(node, exact / scales, bits, gain)
        if means is not None and not _is_transposed(node):
            bias += weights.response(exact - whole * scales, means)
        stored, unit = weights.stored(b, whole, scales, bits), input_scale * scales
        if np.abs(bias / unit).max() >= 2**30:
            return [codes, stored, b.constant(bias, DType.F32)]
        start = b.constant(np.rint(bias / unit), DType.I32, Quantization.of(DType.I32, unit, axis=0))
        return [codes, stored, b.dequantize(start)]

    def _whole(self, layer: Node, steps: Array, bits: int, gain: Array | None) -> Array:
        seen = self._seen[layer.inputs[0]]
        if not seen.channels or _is_transposed(layer):
            return weights.rounded(steps, bits)
        gains = bits <= 8 and weights.mixes_all_channels(layer)
        feedback = seen.covariance.feedback(gain) if seen.covariance and gains else []
        if not isinstance(layer.op, ops.Conv):
            return rounding.across_channels(steps, bits, feedback)
        dilations = layer.op.window.dilations
        return rounding.across_taps(steps, bits, feedback, seen.channels.correlation, dilations)

    def _standardized_features(self, layer: Node) -> tuple[Node, Array, Array] | None:
        """For a first layer, codes with a scale for each feature: its operand is codes * gain + offset."""
        x, bits = layer.inputs[0], self._schemes[layer.layer].activation_bits
        features = self._features.get(x)
        if features is None or not features.steps <= self._floats or x in self._grids.masks:
            return None
        if (x, bits) not in self._standardized:
            self._standardized[x, bits] = features.codes(bits, self._grids.spare_range(x) if bits > 8 else 1)
        return self._standardized[x, bits]

    def _snapped(self, node: Node, scales: Array, input_scale: float) -> Array:
        """Weight scales, rounded up so that the layer's multipliers are exact in 15 bits, the cheap kind."""
        while (user := self._graph.sole_user(node)) and _is_clamp(user):
            node = user
        if self._grids[node].dtype is DType.I32:
            # Its channels differ too much for 15 bits.
            return scales
        ratio = input_scale / self._grids[node].quant.scale
        step = 2.0 ** (math.frexp(scales.max() * ratio * 1.001)[1] - 15) / ratio
        return np.asarray(np.ceil(scales / step) * step)

    def _codes(self, node: Node) -> Node:
        """The tensor behind a quantizer."""
        if node not in self._rounded:
            b, value = Builder(node.layer), self._new[node]
            grid = self._grids[node]
            codes = b.quantize(value, grid.dtype, grid.quant)
            self._rounded[node] = b.dequantize(codes if value.name else codes.named(node.name), node.dtype)
        return self._rounded[node]

    def _unrounded(self, node: Node) -> Node:
        return self._rounded.get(node) or self._new[node]

    def _real(self, node: Node) -> Node:
        """The tensor for a float op or an output: an integer result is rounded, and a float stays as is."""
        return self._codes(node) if node in self._sums or node in self._origins else self._new[node]


def _is_transposed(layer: Node) -> bool:
    return isinstance(layer.op, ops.Conv) and bool(layer.op.input_dilations)


def _is_clamp(node: Node) -> bool:
    return (
        isinstance(node.op, ops.Elementwise) and node.op.fn in _CLAMPS and node.inputs[1].scalar is not None
    )


def _is_integer_reduction(node: Node) -> bool:
    if isinstance(node.op, ops.Pool | ops.Reduce):
        return node.op.kind is not ops.Reduction.PROD
    constant = all(x.is_constant for x in node.inputs[1:])
    return isinstance(node.op, ops.Softmax | ops.Normalize) and constant


def _grid_of(dequantized: Node) -> Quantization:
    quant = dequantized.inputs[0].quant
    assert quant
    return quant
