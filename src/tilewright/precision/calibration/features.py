"""Raw features in integers: each gets a scale and an offset of its own as the port is quantized.

A scaler before the first layer joins that conversion, and the layer's weights and bias make up the rest. So
it does not matter whether the model standardizes in steps of its own, in those weights, or not at all.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tilewright.ir import Array, Builder, DType, Graph, Node, Quantization, in_order, interpreter, ops
from tilewright.ir.ops import Fn
from tilewright.passes.match import fn_of
from tilewright.precision.affine import compact
from tilewright.precision.analysis import preprocessing, weights
from tilewright.precision.calibration import noise
from tilewright.precision.calibration.ranges import FEWEST_ROWS, Calls, outlier_fence
from tilewright.precision.codes.sums import is_padded

_MOVES = (ops.Reshape, ops.Transpose, ops.Slice)
_TAIL_QUANTILE, _TAIL_SHARE = 0.9, 0.5
"""A range grows by this share of its distance from that quantile: 0.7 deviations of a normal feature."""
_FINEST_STEP = 2.0**-23
"""Of a feature's magnitude. FP32 resolves no more, and zero points then stay whole numbers in FP32."""


@dataclass(frozen=True)
class Features:
    """The operand of one or more first layers. It equals `raw * factor + shift`, channel by channel."""

    raw: Node
    factor: Array
    shift: Array
    lows: Array
    """The operand's least values, as [samples, channels]."""
    highs: Array
    layers: tuple[Node, ...]
    keeps_outliers: bool = False

    @cached_property
    def steps(self) -> frozenset[Node]:
        """The arithmetic that makes `raw`, which has to be in floats."""
        return frozenset(filter(preprocessing.computes, in_order([self.raw])))

    @property
    def has_outliers(self) -> bool:
        return not self._typical.all()

    def codes(self, bits: int, spare_range: float) -> tuple[Node, Array, Array]:
        """A dequantized tensor with one scale, and the gain and offset that make it the operand."""
        centre, width = self._ranges
        dtype = DType.I16 if bits > 8 else DType.I8
        middle = (centre - self.shift) / self.factor
        step = spare_range * width / np.abs(self.factor) / (2 * dtype.bounds[1])
        scales = np.maximum(step, np.abs(middle) * _FINEST_STEP).astype(np.float32).astype(np.float64)
        zero_points = np.rint(-middle / scales)
        b = Builder(self.layers[0].layer)
        codes = b.quantize(self.raw, dtype, Quantization.of(dtype, scales, zero_points, self.raw.rank - 1))
        gain = scales * self.factor
        return (
            b.dequantize(b.cast(codes, dtype, Quantization.of(dtype, 1))),
            gain,
            self.shift - zero_points * gain,
        )

    def beats_one_scale(self) -> bool:
        low, high = self._bounds
        shared = np.full_like(low, max(high.max(), 0) - min(low.min(), 0) or 1)
        before, after = (
            sum(x.predict(width, 8) for x in self._noises) for width in (shared, self._ranges[1])
        )
        return before > noise.WORTH_A_CHANGE * after

    @cached_property
    def _typical(self) -> Array:
        """Whether each sample's feature is no outlier."""
        middle = np.median(self.lows + self.highs, 0) / 2
        distances = np.maximum(self.highs - middle, middle - self.lows)
        fences = [np.inf if self.keeps_outliers else outlier_fence(column) for column in distances.T]
        return np.asarray(distances <= fences)

    @cached_property
    def _bounds(self) -> tuple[Array, Array]:
        ends = []
        for values in (-self.lows, self.highs):
            kept = np.where(self._typical, values, np.median(values, 0))
            ends.append(kept.max(0) + _TAIL_SHARE * (kept.max(0) - np.quantile(kept, _TAIL_QUANTILE, 0)))
        if len(self.lows) * self.raw.type.size // self.raw.shape[0] < FEWEST_ROWS * self.raw.shape[-1]:
            ends = [np.full_like(end, end.max()) for end in ends]
        return -ends[0], ends[1]

    @cached_property
    def _noises(self) -> list[noise.LayerNoise]:
        width = self._bounds[1] - self._bounds[0]
        # A normal feature's range spans about six deviations.
        return [noise.LayerNoise(layer, width, (width / 6) ** 2) for layer in self.layers]

    @cached_property
    def _ranges(self) -> tuple[Array, Array]:
        """Each feature's centre and width. Padding holds the code 0, so that has to stand for zero."""
        low, high = self._bounds
        if any(is_padded(layer.op) for layer in self.layers):
            low, high = -np.maximum(-low, high), np.maximum(-low, high)
        width = noise.with_slack(high - low, np.sum([x.influence for x in self._noises], 0))
        usable = np.isfinite(width) & (width > 0)
        return (low + high) / 2, np.where(usable, width, (high - low).max() or 1)


def find(graph: Graph, calls: Calls) -> dict[Node, Features]:
    """The operands of first layers that follow a scaler, or that one scale would serve badly."""
    found = {}
    early = preprocessing.before_any_layer(graph)
    for x in graph.nodes:
        layers = tuple(filter(_takes_features, graph.users[x]))
        if x not in early or x.is_constant or not layers or not x.type.size:
            continue
        lows, highs = [], []
        for call in calls:
            values = interpreter.compute([x], interpreter.bind(graph, call))[x]
            samples = values.reshape(len(values), -1, x.shape[-1]).astype(np.float64)
            lows.append(samples.min(1))
            highs.append(samples.max(1))
        features = Features(*_before_the_scaler(x), np.concatenate(lows), np.concatenate(highs), layers)
        is_finite = np.isfinite(features.lows).all() and np.isfinite(features.highs).all()
        if is_finite and (features.raw is not x or features.beats_one_scale()):
            found[x] = features
    return found


def _takes_features(node: Node) -> bool:
    return weights.has_weights(node) and not (isinstance(node.op, ops.Conv) and node.op.input_dilations)


def _before_the_scaler(x: Node) -> tuple[Node, Array, Array]:
    """What `x` would be without its last scalings and shifts, and the factor and shift that they come to."""
    factor, shift = np.ones(x.shape[-1]), np.zeros(x.shape[-1])
    raw, views = x, list[Node]()

    def viewed(value: Node) -> Node:
        for view in reversed(views):
            value = Builder(view.layer).apply(view.op, value)
        return value

    while isinstance(x.op, _MOVES) or (preprocessing.is_scaling(x) and x.inputs[0].shape == x.shape):
        if isinstance(x.op, _MOVES):
            views.append(x)
        else:
            amount = compact(np.asarray(viewed(Builder().broadcast(x.inputs[1], x.shape)).constant))
            if amount.ndim > 1 or not np.isfinite(amount).all() or not (fn_of(x) is Fn.ADD or amount.all()):
                break
            if fn_of(x) is Fn.ADD:
                shift = shift + factor * amount
            else:
                factor = factor * amount if fn_of(x) is Fn.MUL else factor / amount
            raw = viewed(x.inputs[0])
        x = x.inputs[0]
    return raw, factor, shift
