"""Chooses the codes for each tensor of a calibrated model: their width, their range and their zero point."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial

import numpy as np

from tilewright.ir import Array, DType, Graph, Node, Quantization, ops
from tilewright.ir.ops import Fn
from tilewright.ir.ops.elementwise import apply_function
from tilewright.precision.analysis import masks, scores, weights
from tilewright.precision.calibration import residuals
from tilewright.precision.calibration.ranges import FEWEST_ROWS, Observed
from tilewright.precision.codes.integers import NEGLIGIBLE_SCORE
from tilewright.precision.codes.sums import is_padded
from tilewright.precision.rewrites import prepare

SPARE_RANGE = 2.0
"""Sixteen bits can spare one for values larger than any that calibration saw."""
_OUTLIER_RANGE = 32.0
"""And five for outliers that it did see, which leaves the other values three more than int8 has."""
_SPARE_PROBABILITY = 1.25
"""Eight bits spare a third of one for a probability larger than any seen."""

_WIDEST_SCORES = 64
"""Over a wider range, as under a mask of -100, an 8-bit step would change a probability by over a quarter."""

_FEW_OUTPUTS = 64
"""Outputs this narrow get 16 bits, which costs next to nothing and keeps classes from tying."""
_SMALL_SHARE = 1 / 16
"""So do outputs this much smaller than the inputs, such as an image's class scores."""
_FEWEST_STEPS = {8: 2, 16: 32}
"""If a channel of an output deviates by fewer steps (17 and 41 dB), the output keeps its 32-bit sums."""
_SUM_CODES = 2**30
_ORDINARY_REACH = 11
"""In pixels, as in AlexNet. A larger window may be cut into parts, with a Pad before them."""


class Scheme(Enum):
    """A layer's arithmetic."""

    INT8X4 = "int8x4"
    INT8 = "int8"
    INT16X8 = "int16x8"
    INT16 = "int16"
    BF16 = "bf16"
    FP32 = "fp32"

    @property
    def activation_bits(self) -> int:
        return 8 if self in (Scheme.INT8X4, Scheme.INT8) else 16

    @property
    def weight_bits(self) -> int:
        return {Scheme.INT8X4: 4, Scheme.INT16: 16}.get(self, 8)


@dataclass(frozen=True)
class Grid:
    dtype: DType
    quant: Quantization


class Grids:
    def __init__(
        self,
        graph: Graph,
        seen: Mapping[Node, Observed],
        schemes: Mapping[str, Scheme],
        floats: set[Node],
        unclipped: set[Node],
        *,
        in_floats: bool,
    ) -> None:
        self._in_floats = in_floats
        self._graph = graph
        self._seen = seen
        self._schemes = schemes
        self._floats = floats
        self._unclipped = unclipped
        self._masked = masks.masked_scores(graph)
        self.masks = masks.run_time_masks(graph, self._masked)
        self._gains = masks.least_gains(graph, self._masked)
        self._chosen: dict[Node, Grid] = {}
        if not in_floats:
            for stream in residuals.streams(graph, floats):
                self._make_exact(stream)

    def __getitem__(self, node: Node) -> Grid:
        if node not in self._chosen:
            self._chosen[node] = self._choose(node)
        return self._chosen[node]

    def holds_mask(self, node: Node) -> bool:
        """Whether a mask has been added to these scores."""
        if node not in self._masked or node in self.masks or isinstance(node.op, ops.Softmax):
            return False
        return any(x in self.masks or masks.is_masking_constant(x) for x in masks.feeding([node]))

    def spare_range(self, node: Node) -> float:
        """How many times the calibrated range 16-bit codes hold."""
        return scores.HEADROOM if node in self._unclipped else SPARE_RANGE

    def _make_exact(self, stream: residuals.Stream) -> None:
        members = (*stream.entries, *stream.totals)
        if all(x in self._seen and self[x].dtype.itemsize == 1 for x in members):
            for node, step in residuals.exact_steps(stream, lambda x: self[x].quant.scale).items():
                own = self[node]
                self._chosen[node] = Grid(own.dtype, Quantization.of(own.dtype, step, own.quant.zero_point))

    def _choose(self, node: Node) -> Grid:
        seen = self._seen[node]
        if isinstance(node.op, ops.Gather) and (table := node.inputs[0].constant) is not None:
            # Calibration meets only a few of an embedding's rows.
            seen = Observed()
            seen.add(np.ascontiguousarray(table, np.float32).reshape(1, 1, -1))
        readers, is_output = self._readers(node)
        if node in self.masks:
            # Whatever calibration saw, the lowest code must be able to sink any score.
            ranges = [self._score_range(reader) for reader in readers if reader in self._seen]
            return _symmetric(DType.I16, 2 * max(ranges, default=0) + seen.peak)
        if self.holds_mask(node):
            return _symmetric(DType.I16, self._score_range(node))
        into_softmax = any(isinstance(reader.op, ops.Softmax) for reader in readers)
        too_coarse = into_softmax and seen.extent[1] - seen.extent[0] > _WIDEST_SCORES
        bits = 16 if too_coarse else self._bits(node, readers, is_output)
        reach = max(
            self.spare_range(node) * seen.peak, min(max(-seen.low, seen.high), _OUTLIER_RANGE * seen.peak)
        )
        step = reach / 2**15 if bits == 16 else (seen.extent[1] - seen.extent[0]) / 255
        is_last = all(isinstance(user.op, ops.View) for user in self._graph.users[node]) and not readers
        if is_last and _drowns_a_channel(node, seen, step * _FEWEST_STEPS[bits]):
            return _of_sums(node, seen)
        if bits == 16:
            return _symmetric(DType.I16, 1.0 if isinstance(node.op, ops.Softmax) else reach)
        if isinstance(node.op, ops.Softmax):
            # Clipping a probability would lose just the element that matters most.
            return Grid(DType.U8, Quantization.of(DType.U8, min(_SPARE_PROBABILITY * seen.high, 1) / 255))

        signed = seen.extent[0] < 0
        symmetric = signed and any(_wants_no_zero_point(x, self._in_floats) for x in readers)
        low, high = seen.best_range(255, symmetric, partial(_through, readers))
        if is_output or into_softmax or node in self._unclipped:
            least, greatest = (-seen.peak, seen.peak) if symmetric else seen.extent
            low, high = min(low, least), max(high, greatest)
        if symmetric:
            return _symmetric(DType.I8, high)
        scale = _usable((high - low) / 255)
        if not signed:
            return Grid(DType.U8, Quantization.of(DType.U8, scale))
        return Grid(DType.I8, Quantization.of(DType.I8, scale, min(round(-low / scale), 255) - 128))

    def _score_range(self, node: Node) -> float:
        return SPARE_RANGE * self._seen[node].peak + NEGLIGIBLE_SCORE / self._gains[node]

    def _readers(self, node: Node) -> tuple[list[Node], bool]:
        """The nodes that compute on this tensor's codes, and whether they are an output or choose a class."""
        readers, waiting, is_output = [], [node], False
        for value in waiting:
            is_output |= value in self._graph.outputs.values()
            for user in self._graph.users[value]:
                if isinstance(user.op, ops.TopK):
                    is_output = True
                    continue
                passes = prepare.selects(user) and not isinstance(user.op, ops.Concat)
                waiting += [user] if passes else []
                readers += [] if passes and not isinstance(user.op, ops.Pad) else [user]
        return readers, is_output

    def _bits(self, node: Node, readers: list[Node], is_output: bool) -> int:
        given = sum(port.type.size for port in self._graph.inputs.values())
        is_small = node.shape[-1:] <= (_FEW_OUTPUTS,) or node.type.size <= _SMALL_SHARE * given
        if all(reader in self._floats for reader in readers) and (readers or is_small):
            return 16
        layers = [item.layer for item in (*readers, *[node] * is_output) if item not in self._floats]
        return max((self._schemes[layer].activation_bits for layer in layers), default=16)


def _of_sums(node: Node, seen: Observed) -> Grid:
    """Thirty-two bits, with a scale for each channel."""
    assert seen.channels
    scales = [_usable(_OUTLIER_RANGE * (peak or seen.peak) / _SUM_CODES) for peak in seen.channels.peak]
    quant = Quantization.of(DType.I32, scales, axis=node.rank - 1)
    return Grid(DType.I32, replace(quant, low=-_SUM_CODES, high=_SUM_CODES))


def _drowns_a_channel(node: Node, seen: Observed, least_deviation: float) -> bool:
    """As when a model's last layer puts its results back into units of very different size or offset."""
    if not weights.has_weights(node) or seen.rows < FEWEST_ROWS or not seen.channels:
        return False
    deviations = np.sqrt(seen.channels.variance)
    return bool(((deviations > 0) & (deviations < least_deviation)).any())


def _wants_no_zero_point(reader: Node, in_floats: bool) -> bool:
    """DMA pads only with zeros, and a product of two activations has no bias to hold a zero point.

    An integer kernel writes the border of an ordinary window itself, with any code.
    """
    op = reader.op
    if isinstance(op, ops.Conv) and is_padded(op):
        is_ordinary = len(op.window.size) <= 2 and max(op.window.reach) <= _ORDINARY_REACH
        return in_floats or bool(op.input_dilations) or not is_ordinary
    return isinstance(op, ops.Pad) or (isinstance(op, ops.MatMul) and not reader.inputs[1].is_constant)


def _through(readers: list[Node], values: Array) -> Array:
    """What a sole reader that is a bounded or gently growing function makes of the values."""
    gentle = (Fn.SIGMOID, Fn.TANH, Fn.ERF, Fn.GELU, Fn.GELU_TANH, Fn.SILU)
    op = readers[0].op if len(readers) == 1 else None
    return apply_function(op.fn, values) if isinstance(op, ops.Elementwise) and op.fn in gentle else values


def _symmetric(dtype: DType, peak: float) -> Grid:
    return Grid(dtype, Quantization.of(dtype, _usable(peak / dtype.bounds[1])))


def _usable(scale: float) -> float:
    """A float32 number, as ports are quantized in float32. A tensor that was all zero gets a unit range."""
    return float(np.float32(scale)) if scale > 1e-30 else 2.0**-7
