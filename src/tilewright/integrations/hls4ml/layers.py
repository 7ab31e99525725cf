"""hls4ml's layers, with the roundings and the tables of its C++ templates.

A converter gives the layer's value before it is assigned to the result type.
"""

import logging
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from tilewright.errors import Refusal
from tilewright.frontends.damage import unsupported
from tilewright.frontends.lowerings.einsum import einsum
from tilewright.frontends.lowerings.quantizers import ROUNDINGS, Grids, bipolar, on_grids
from tilewright.integrations.hls4ml.fixed import (
    Fixed,
    Grid,
    Unrounded,
    assigned,
    constant,
    is_bipolar,
    weight_values,
)
from tilewright.ir import Array, Builder, DType, Node, Overflow, Rounding
from tilewright.ir.ops import Fn, Reduction

_log = logging.getLogger(__name__)

Converter: TypeAlias = Callable[..., Fixed]
"""(builder, hls4ml's layer, its inputs...)"""

WITHOUT_HLS4ML = "Pass the model itself to tilewright.compile, which does not need hls4ml."

_WIDEST_OPERAND = 1 << 16
_TABLES = {"sigmoid": (Fn.SIGMOID, 8, 0), "tanh": (Fn.TANH, 4, -1)}


def _grid(layer: Any, name: str) -> Grid:
    return Grid.of(layer.get_attr(name).precision)


def _weights(b: Builder, layer: Any, name: str) -> Array:
    return weight_values(b, layer.get_weights(name))


def _differs(b: Builder, layer: Any, why: str, fix: str) -> None:
    if not isinstance(b, Unrounded):
        _log.warning("%s: %s, so results may differ from hls4ml's C simulation. %s", layer.name, why, fix)


def _sum(b: Builder, x: Fixed, y: Fixed, sign: int = 1) -> Fixed:
    low, high = sorted((sign * y.low, sign * y.high))
    node = b.add(x.node, y.node) if sign > 0 else b.sub(x.node, y.node)
    return Fixed(node, min(x.step, y.step), x.low + low, x.high + high)


def _product(b: Builder, x: Fixed, y: Fixed) -> Fixed:
    corners = [p * q for p in (x.low, x.high) for q in (y.low, y.high)]
    return Fixed(b.mul(x.node, y.node), x.step * y.step, min(corners), max(corners))


def _clipped(b: Builder, x: Fixed, low: float | None, high: float | None = None) -> Fixed:
    least, most = np.clip([x.low, x.high], low, high)
    return Fixed(b.clip(x.node, low, high), min(x.step, 1), least, most)


def _accumulated(b: Builder, layer: Any, total: Fixed, term_step: float) -> Fixed:
    """The hardware adds exactly, whereas hls4ml assigns each term and each partial sum to `accum_t`."""
    grid = _grid(layer, "accum_t")
    is_lossy = grid.step > term_step or (grid.overflow is Overflow.SATURATE and not total.fits(grid))
    # For HGQ2, hls4ml has proved from each element's own type that the accumulator is exact.
    if is_lossy and not layer.get_attr("bit_exact_transformed"):
        why = f"the accumulator {layer.get_attr('accum_t').precision} rounds or clips each term, unlike ours"
        _differs(b, layer, why, "Set its precision to 'auto', as granularity='name' does.")
    return total.stored(b, grid)


def _linear(
    b: Builder, layer: Any, x: Fixed, matrix: Array, apply: Callable[[Node, Node, Node], Node]
) -> Fixed:
    """`matrix` has the output channels last."""
    weights = constant(b, matrix)
    offsets = _weights(b, layer, "bias").ravel()
    if is_bipolar(layer.get_weights("bias").type.precision):
        offsets = (offsets + 1) / 2
    bias = constant(b, assigned(b, offsets, layer.get_attr("accum_t").precision))
    if max((value.high - value.low) / value.step for value in (x, weights)) >= _WIDEST_OPERAND:
        _differs(
            b, layer, "an operand has over 16 bits", "Narrow the precision of its input and its weights."
        )
    ends = np.stack([matrix * min(x.low, 0), matrix * max(x.high, 0)]).reshape(2, -1, matrix.shape[-1])
    low, high = ends.min(0).sum(0).min() + bias.low, ends.max(0).sum(0).max() + bias.high
    node = apply(x.coded(b), weights.coded(b), bias.coded(b))
    return _accumulated(
        b, layer, Fixed(node, min(x.step * weights.step, bias.step), low, high), x.step * weights.step
    )


def _dense(b: Builder, layer: Any, x: Fixed) -> Fixed:
    return _linear(b, layer, x, _weights(b, layer, "weight").reshape(-1, layer.get_attr("n_out")), b.matmul)


def _window(layer: Any, x: Fixed, size: str) -> tuple[list[int], list[int], list[tuple[int, int]]]:
    """Sizes, strides and padding."""
    if layer.get_attr("data_format", "channels_last") != "channels_last":
        raise unsupported("a layer that hls4ml left channels first")
    axes = [("height", "top", "bottom"), ("width", "left", "right")][4 - x.node.rank :]
    return (
        [layer.get_attr(f"{size}_{axis}") for axis, _, _ in axes],
        [layer.get_attr(f"stride_{axis}") for axis, _, _ in axes],
        [(layer.get_attr(f"pad_{first}"), layer.get_attr(f"pad_{last}")) for _, first, last in axes],
    )


def _conv(b: Builder, layer: Any, x: Fixed) -> Fixed:
    size, strides, pads = _window(layer, x, "filt")
    if any(
        layer.get_attr(name, 1) not in (1, None) for name in ("dilation", "dilation_height", "dilation_width")
    ):
        raise Refusal("hls4ml cannot run a dilated convolution", WITHOUT_HLS4ML)
    groups = x.node.shape[-1] if layer.class_name.startswith("Depthwise") else 1
    kernel = _weights(b, layer, "weight").reshape(*size, x.node.shape[-1] // groups, -1)
    return _linear(
        b, layer, x, kernel, lambda *parts: b.conv(*parts, strides=strides, pads=pads, groups=groups)
    )


def _pool(b: Builder, layer: Any, x: Fixed) -> Fixed:
    node, grid, is_max = x.coded(b), _grid(layer, "accum_t"), layer.get_attr("pool_op") == "Max"
    is_global = layer.class_name.startswith("Global")
    size, strides, pads = (list(node.shape[1:-1]), [], []) if is_global else _window(layer, x, "pool")

    def pooled(kind: Reduction) -> Node:
        return b.pool(kind, node, size, strides=strides, pads=pads)

    if is_max:
        best = x.on(pooled(Reduction.MAX))
        return best if is_bipolar(layer.get_input_variable().type.precision) else best.stored(b, grid)
    count, low, high = math.prod(size), min(x.low, 0), max(x.high, 0)
    total = Fixed(pooled(Reduction.SUM), x.step, low * count, high * count)
    if np.any(pads) and not layer.get_attr("count_pad"):
        if grid.step > x.step or not total.fits(grid):
            _differs(b, layer, "the accumulator cannot hold the sum of a window", "Widen it.")
        mean = Fixed(pooled(Reduction.MEAN), 0, low, high)
    else:
        total = _accumulated(b, layer, total, x.step)
        mean = Fixed(b.div(total.node, count), 0, total.low / count, total.high / count)
    return mean.stored(b, replace(grid, rounding=Rounding.TO_ZERO))


def _per_channel(b: Builder, layer: Any, name: str, x: Fixed) -> Fixed:
    values = _weights(b, layer, name).ravel()
    whole = values.size == math.prod(x.node.shape[1:])
    return constant(b, values.reshape(x.node.shape[1:]) if whole else values)


def _scale_and_shift(b: Builder, layer: Any, x: Fixed) -> Fixed:
    return _sum(b, _product(b, x, _per_channel(b, layer, "scale", x)), _per_channel(b, layer, "bias", x))


def _sign(b: Builder, x: Fixed, threshold: Node | float) -> Fixed:
    """1 from the threshold on, and -1 below it."""
    return Fixed(bipolar(b, b.sub(x.node, threshold)), 1, -1, 1)


def _three_levels(b: Builder, x: Fixed, low: Fixed, high: Fixed) -> Fixed:
    """-1 up to `low`, and 1 above `high`."""
    gap = min(x.step, low.step, high.step)
    signs = [_sign(b, x, b.add(level.node, gap)).node for level in (low, high)]
    return Fixed(b.mul(b.add(*signs), 0.5), 1, -1, 1)


def _thresholds(b: Builder, layer: Any, x: Fixed) -> Fixed:
    if layer.get_attr("quantize") == 2:
        return _sign(b, x, _per_channel(b, layer, "threshold", x).node)
    return _three_levels(b, x, *(_per_channel(b, layer, f"threshold_{end}", x) for end in ("lo", "hi")))


def _leaky(b: Builder, x: Fixed, slope: Fixed) -> Fixed:
    scaled = _product(b, x, slope)
    node = b.map(Fn.PRELU, x.node, slope.node)
    return Fixed(node, min(x.step, scaled.step), min(x.low, scaled.low), max(x.high, scaled.high))


def _activation(b: Builder, layer: Any, x: Fixed) -> Fixed:
    def setting(name: str, type_name: str) -> Fixed:
        return constant(b, assigned(b, layer.get_attr(name), layer.get_attr(type_name).precision))

    match name := layer.get_attr("activation").lower():
        case "linear":
            return x
        case "relu" | "relu1" | "relu6":
            return _clipped(b, x, 0, {"relu1": 1, "relu6": 6}.get(name))
        case "thresholdedrelu":
            if (theta := setting("activ_param", "param_t")).low == 0:
                return _clipped(b, x, 0)
            kept = b.map(Fn.WHERE, b.map(Fn.LESS, theta.node, x.node), x.node, 0)
            return Fixed(kept, x.step, min(x.low, 0), max(x.high, 0))
        case "leakyrelu" | "leaky_relu":
            return _leaky(b, x, setting("activ_param", "param_t"))
        case "prelu":
            return _leaky(b, x, _per_channel(b, layer, "param", x))
        case "hard_sigmoid" | "hard_tanh":
            line = _sum(b, _product(b, x, setting("slope", "slope_t")), setting("shift", "shift_t"))
            ramp = _clipped(b, line, 0, 1)
            return (
                ramp
                if name == "hard_sigmoid"
                else _sum(b, _product(b, ramp, constant(b, 2)), constant(b, -1))
            )
        case "binary_tanh":
            return _sign(b, x, 0)
        case "sigmoid" | "tanh":
            (fn, reach, least), half = _TABLES[name], int(layer.get_attr("table_size")) // 2
            entry = x.stored(b, Grid(reach / half, -half, half - 1, Rounding.TO_ZERO, Overflow.SATURATE))
            return Fixed(b.map(fn, entry.coded(b)), 0, least, 1).stored(b, _grid(layer, "table_t"))
    raise unsupported(f"the activation {name}")


def _entry(b: Builder, x: Fixed, grid: Grid, entries: int) -> Fixed:
    """A table is indexed by the top bits of a value of this type."""
    coarser = max((grid.high - grid.low + 1) // 2 ** math.ceil(math.log2(entries)), 1)
    return x.stored(b, Grid(grid.step * coarser, grid.low // coarser, grid.high // coarser))


def _softmax(b: Builder, layer: Any, x: Fixed) -> Fixed:
    kind, axis = layer.get_attr("implementation"), layer.get_attr("axis", -1)
    if kind not in ("stable", "latency") or (axis not in (-1, x.node.rank - 1)):
        raise unsupported("a softmax that is neither 'stable' nor 'latency', or not along the last axis,")
    sizes = {
        name: int(layer.get_attr(f"{name}_table_size", layer.get_attr("table_size")))
        for name in ("exp", "inv")
    }
    grid, scale = Grid.of(layer.get_input_variable().type.precision), layer.get_attr("exp_scale", 1)
    if kind == "stable":
        codes = x.coded(b)
        gaps = Fixed(b.sub(b.reduce(Reduction.MAX, codes, [-1]), codes), x.step, 0, x.high - x.low)
        grid = _grid(layer, "inp_norm_t") if layer.get_attr("inp_norm_t") else Grid(grid.step, 0, grid.high)
        x, scale = gaps.stored(b, grid), -scale
    entry = _entry(b, x, grid, sizes["exp"])
    most = math.exp(min(max(entry.low * scale, entry.high * scale), 80))
    powers = Fixed(b.map(Fn.EXP, b.mul(entry.coded(b), scale)), 0, 0, most).stored(
        b, _grid(layer, "exp_table_t")
    )
    powers, count = powers.stored(b, _grid(layer, "accum_t")), x.node.shape[-1]
    total = Fixed(
        b.reduce(Reduction.SUM, powers.node, [-1]), powers.step, powers.low * count, powers.high * count
    )
    named = "exp_table_t" if layer.get_attr("inv_inp_t").name == "model_default_t" else "inv_inp_t"
    total = _accumulated(b, layer, total, powers.step).stored(b, _grid(layer, named))
    entry = _entry(b, total, _grid(layer, named), sizes["inv"])
    inverse = Fixed(b.map(Fn.RECIPROCAL, entry.coded(b)), 0, -(entry.low < 0) / (entry.step or 1), 2.0**40)
    return _product(b, powers, inverse.stored(b, _grid(layer, "inv_table_t")))


def _merge(b: Builder, layer: Any, x: Fixed, y: Fixed) -> Fixed:
    match name := layer.get_attr("op").lower():
        case "add" | "subtract":
            return _sum(b, x, y, 1 if name == "add" else -1)
        case "multiply":
            return _product(b, x, y)
        case "average":
            return _product(b, _sum(b, x, y), constant(b, 0.5))
        case "maximum" | "minimum":
            return _either(b.map(Fn.MAX if name == "maximum" else Fn.MIN, x.node, y.node), x, y)
    raise unsupported(f"the merge {name}")


def _either(node: Node, x: Fixed, y: Fixed) -> Fixed:
    return Fixed(node, min(x.step, y.step), min(x.low, y.low), max(x.high, y.high))


def _pad(b: Builder, layer: Any, x: Fixed) -> Fixed:
    node = b.pad(x.node, [(0, 0), *_window(layer, x, "pad")[2], (0, 0)])
    return Fixed(node, x.step, min(x.low, 0), max(x.high, 0))


def _quantizer(b: Builder, layer: Any, x: Fixed) -> Fixed:
    """HGQ2 gives each element a type of its own."""
    if layer.SAT not in ("WRAP", "SAT", "SAT_SYM"):
        raise unsupported(f"the overflow mode {layer.SAT}")
    signed, width, integer = (np.asarray(part, np.float64) for part in layer.mask_kbi)
    size, kept = np.exp2(width - signed), width > 0
    low, high = kept * signed * ((layer.SAT == "SAT_SYM") - size), kept * (size - 1)
    overflow = Overflow.WRAP if layer.SAT == "WRAP" else Overflow.SATURATE
    grids = Grids(np.exp2(integer - width), low, high, ROUNDINGS[layer.RND], overflow)
    step, least, most = grids.common()
    return Fixed(on_grids(b, x.coded(b), grids), step, least * step, most * step)


def _look_up(b: Builder, layer: Any, x: Fixed) -> Fixed:
    """The input's bits are the index, so the entries of negative codes come last."""
    grid, entries = Grid.of(layer.get_input_variable().type.precision), _weights(b, layer, "table").ravel()
    table = constant(b, entries[np.arange(grid.low, grid.high + 1) % len(entries)])
    places = b.clip(b.sub(b.div(x.node, grid.step), grid.low), 0, grid.high - grid.low)
    return table.on(b.gather(table.node, b.cast(places, DType.I32)))


def _einsum(b: Builder, layer: Any, x: Fixed, y: Fixed, batch: str = "...") -> Fixed:
    """hls4ml's equation leaves the batch out. `batch` is empty if `y` is a weight."""
    first, second, result = layer.get_attr("equation").replace("->", ",").split(",")
    node = einsum(b, f"...{first},{batch}{second}->...{result}", [x.coded(b), y.coded(b)])
    reach = layer.get_attr("n_contract") * max(-x.low, x.high) * max(-y.low, y.high)
    return _accumulated(b, layer, Fixed(node, x.step * y.step, -reach, reach), x.step * y.step)


def _einsum_dense(b: Builder, layer: Any, x: Fixed) -> Fixed:
    kernel = constant(b, layer.get_attr("to_original_kernel")(_weights(b, layer, "weight")))
    bias = constant(b, _weights(b, layer, "bias").transpose(layer.get_attr("out_tpose_idxs")))
    return _sum(b, _einsum(b, layer, x, kernel, ""), bias).stored(b, _grid(layer, "accum_t"))


def _families(*names: str) -> list[str]:
    return [f"{name}{rank}D" for name in names for rank in (1, 2)]


LAYERS: Mapping[str, Converter] = {
    "Dense": _dense,
    **dict.fromkeys(_families("Conv", "PointwiseConv", "DepthwiseConv"), _conv),
    "Conv2DBatchnorm": _conv,
    **dict.fromkeys(_families("Pooling", "GlobalPooling"), _pool),
    **dict.fromkeys(_families("ZeroPadding"), _pad),
    **dict.fromkeys(("BatchNormalization", "ApplyAlpha"), _scale_and_shift),
    "BatchNormalizationQuantizedTanh": _thresholds,
    "TernaryTanh": lambda b, layer, x: _three_levels(b, x, constant(b, -0.5), constant(b, 0.5)),
    **dict.fromkeys(("Activation", "ParametrizedActivation", "HardActivation", "PReLU"), _activation),
    "FixedPointQuantizer": _quantizer,
    "UnaryLUT": _look_up,
    "Einsum": _einsum,
    "EinsumDense": _einsum_dense,
    "Softmax": _softmax,
    "Merge": _merge,
    "Concatenate": lambda b, layer, x, y: _either(b.concat([x.node, y.node], layer.get_attr("axis")), x, y),
    "Reshape": lambda b, layer, x: x,
    "Transpose": lambda b, layer, x: x.on(b.transpose(x.node, [0, *(a + 1 for a in layer.get_attr("perm"))])),
}
