"""What each MXNet operator computes at inference. Images are channels first."""

import functools
import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tilewright.frontends.damage import unsupported
from tilewright.frontends.lowerings import activations, norms, resize, spatial
from tilewright.frontends.lowerings.axes import repeat, split_evenly
from tilewright.ir import Builder, DType, Node
from tilewright.ir.ops import Fn, Reduction
from tilewright.ir.types import require

_WORDS = {"True": "true", "False": "false", "None": "null", "inf": "Infinity", "(": "[", ")": "]"}


def parse_setting(text: str) -> Any:
    """Settings are as Python prints them, such as "(3L, 3L)" or "True". Anything else is a word."""
    plain = re.sub(r"True|False|None|inf|[()]", lambda word: _WORDS[word[0]], text)
    plain = re.sub(r"(?<=\d)L|,\s*(?=\])", "", plain)
    try:
        return json.loads(plain)
    except ValueError:
        return float(text) if re.fullmatch(r"[-+]?(\d+\.|\.\d+)", text) else text


@dataclass(frozen=True)
class Operation:
    operands: Sequence[Node]
    settings: Mapping[str, str]

    def __getitem__(self, place: int) -> Node:
        return self.operands[place]

    def get(self, name: str, default: Any = None) -> Any:
        value = parse_setting(self.settings.get(name, "None"))
        return default if value is None else value

    def flag(self, name: str, default: bool = False) -> bool:
        value = self.get(name, default)
        require(value in (True, False), f"{name} is neither true nor false")
        return bool(value)

    def integers(self, name: str, default: Sequence[int] = ()) -> list[int]:
        value = self.get(name, [])
        return [int(item) for item in (value if isinstance(value, list) else [value])] or list(default)

    def choose(self, name: str, default: str, choices: Sequence[str]) -> str:
        if (value := self.get(name, default)) not in choices:
            raise unsupported(f"{name}={value!r}")
        return str(value)

    def bias(self, none_by_default: bool = False) -> Node | None:
        return None if self.flag("no_bias", none_by_default) else self[2]

    def image(self, b: Builder) -> Node:
        """The first operand, channels last."""
        self.choose("layout", "NCHW", ("NCW", "NCHW", "NCDHW"))
        return b.move_axis(self[0], 1, -1)

    def window(self, rank: int) -> tuple[list[int], list[int], list[int]]:
        """Strides, padding on either side, and dilations."""
        ones = [1] * rank
        return self.integers("stride", ones), self.integers("pad", [0] * rank), self.integers("dilate", ones)


Converter: TypeAlias = Callable[[Builder, Operation], Node | Sequence[Node]]


def _along(b: Builder, values: Node, x: Node, axis: int = 1) -> Node:
    return b.cast(b.reshape(values, [-1, *[1] * (x.rank - 1 - axis % x.rank)]), x.dtype)


def _flatten(b: Builder, x: Node) -> Node:
    return b.reshape(x, [x.shape[0], -1])


def _convolution(b: Builder, op: Operation) -> Node:
    rank = op[1].rank - 2
    strides, pads, dilations = op.window(rank)
    weights = b.transpose(op[1], [*range(2, rank + 2), 1, 0])
    window: dict[str, Any] = {
        "strides": strides,
        "pads": zip(pads, pads, strict=True),
        "dilations": dilations,
    }
    return b.move_axis(
        b.conv(op.image(b), weights, op.bias(), groups=op.get("num_group", 1), **window), -1, 1
    )


def _deconvolution(b: Builder, op: Operation) -> Node:
    if any(op.integers("target_shape")):
        raise unsupported("target_shape")
    rank = op[1].rank - 2
    strides, margins, dilations = op.window(rank)
    pads = [(pad, pad - extra) for pad, extra in zip(margins, op.integers("adj", [0] * rank), strict=True)]
    weights, bias = b.transpose(op[1], [*range(2, rank + 2), 0, 1]), op.bias(none_by_default=True)
    result = spatial.conv_transpose(
        b,
        op.image(b),
        weights,
        bias,
        strides=strides,
        pads=pads,
        dilations=dilations,
        groups=op.get("num_group", 1),
    )
    return b.move_axis(result, -1, 1)


def _fully_connected(b: Builder, op: Operation) -> Node:
    x = _flatten(b, op[0]) if op.flag("flatten", True) else op[0]
    return b.matmul(x, b.transpose(op[1], [1, 0]), op.bias())


def _pooling(b: Builder, op: Operation) -> Node:
    kinds = {"max": Reduction.MAX, "avg": Reduction.MEAN, "sum": Reduction.SUM}
    kind, x = kinds[op.choose("pool_type", "max", list(kinds))], op.image(b)
    if op.flag("global_pool"):
        return b.move_axis(b.reduce(kind, x, range(1, x.rank - 1)), -1, 1)
    size = op.integers("kernel")
    strides, margins, _ = op.window(len(size))
    rounds_up = op.choose("pooling_convention", "valid", ("valid", "full")) == "full"
    if kind is Reduction.MEAN and op.flag("count_include_pad", True):
        x, margins = b.pad(x, [(pad, pad) for pad in (0, *margins, 0)]), [0] * len(size)
    pads = [
        (pad, pad + rounds_up * (-(extent + 2 * pad - taps) % stride))
        for extent, taps, stride, pad in zip(x.shape[1:-1], size, strides, margins, strict=True)
    ]
    require(all(max(pair) < taps for pair, taps in zip(pads, size, strict=True)), "a window has only padding")
    return b.move_axis(b.pool(kind, x, size, strides=strides, pads=pads), -1, 1)


def _adaptive_average(b: Builder, op: Operation) -> Node:
    x, wanted = op.image(b), (op.integers("output_size", [1]) * 2)[:2]
    if any(extent % count for extent, count in zip(x.shape[1:3], wanted, strict=True)):
        raise unsupported("an output size that does not divide the input")
    size = [extent // count for extent, count in zip(x.shape[1:3], wanted, strict=True)]
    return b.move_axis(b.pool(Reduction.MEAN, x, size, strides=size), -1, 1)


def _batch_norm(b: Builder, op: Operation) -> Node:
    gain, bias, mean, variance = (_along(b, values, op[0], op.get("axis", 1)) for values in op.operands[1:])
    fixed = op.flag("fix_gamma", True)
    return norms.batch_norm(b, op[0], mean, variance, op.get("eps", 1e-3), 1 if fixed else gain, bias)


def _layer_norm(b: Builder, op: Operation) -> Node:
    x, axis = op[0], op.get("axis", -1)
    return b.normalize(x, [axis], op.get("eps", 1e-5), _along(b, op[1], x, axis), _along(b, op[2], x, axis))


def _instance_norm(b: Builder, op: Operation) -> Node:
    x = op[0]
    return b.normalize(x, range(2, x.rank), op.get("eps", 1e-3), _along(b, op[1], x), _along(b, op[2], x))


def _l2_normalization(b: Builder, op: Operation) -> Node:
    x = op[0]
    axes = {"instance": range(1, x.rank), "channel": range(1, 2), "spatial": range(2, x.rank)}
    along, epsilon = axes[op.choose("mode", "instance", list(axes))], op.get("eps", 1e-10)
    return norms.unit_length(b, x, along, lambda x, power: b.mul(x, b.map(Fn.RSQRT, b.add(power, epsilon))))


def _local_response(b: Builder, op: Operation) -> Node:
    size, alpha, beta = int(op.get("nsize")), op.get("alpha", 1e-4), op.get("beta", 0.75)
    require(size % 2 == 1, "nsize must be odd")
    return norms.local_response(b, op[0], size, alpha, beta, op.get("knorm", 2))


def _activation(b: Builder, op: Operation) -> Node | Sequence[Node]:
    kind = op.choose("act_type", "", ("relu", "sigmoid", "tanh", "softrelu", "softsign", "mish"))
    if kind == "mish":
        return activations.mish(b, op[0])
    return b.map(Fn.SOFTPLUS, op[0]) if kind == "softrelu" else OPERATORS[kind](b, op)


def _leaky_relu(b: Builder, op: Operation) -> Node:
    x, slope = op[0], op.get("slope", 0.25)
    match op.choose("act_type", "leaky", ("leaky", "prelu", "rrelu", "elu", "selu", "gelu")):
        case "prelu":
            slope = _along(b, op[1], x) if op[1].rank == 1 else op[1]
        case "rrelu":
            slope = (op.get("lower_bound", 0.125) + op.get("upper_bound", 0.334)) / 2
        case "elu":
            return activations.elu(b, x, slope)
        case "selu":
            return activations.selu(b, x)
        case "gelu":
            return b.map(Fn.GELU, x)
    return b.map(Fn.PRELU, x, slope)


def _softmax(function: Callable[[Builder, Node, int], Node]) -> Converter:
    def convert(b: Builder, op: Operation) -> Node:
        if len(op.operands) > 1:
            raise unsupported("a softmax with lengths")
        temperature = op.get("temperature", 1)
        return function(b, op[0] if temperature == 1 else b.div(op[0], temperature), op.get("axis", -1))

    return convert


def _softmax_output(b: Builder, op: Operation) -> Node:
    x = op[0]
    if op.flag("multi_output") or op.get("mode") == "channel":
        return b.softmax(x, 1)
    return b.softmax(x) if op.flag("preserve_shape") else b.reshape(b.softmax(_flatten(b, x)), x.shape)


def _reshape(b: Builder, op: Operation) -> Node:
    """0 keeps a size, -1 infers it, -2 keeps the rest, -3 joins two, and -4 splits one into the next two."""
    if not op.integers("shape"):
        raise unsupported("a reshape by target_shape")
    step = -1 if op.flag("reverse") else 1
    old, codes, sizes = iter(op[0].shape[::step]), iter(op.integers("shape")[::step]), []
    for code in codes:
        if code == -2:
            sizes += list(old)
        elif code == -3:
            sizes.append(next(old) * next(old))
        elif code == -4:
            whole, parts = next(old), [next(codes), next(codes)]
            sizes += [whole // -math.prod(parts) if part == -1 else part for part in parts]
        else:
            kept = next(old, -2)
            sizes.append(code or kept)
    return b.reshape(op[0], sizes[::step])


def _split(b: Builder, op: Operation) -> list[Node]:
    axis = op.get("axis", 1)
    parts = split_evenly(b, op[0], axis, int(op.get("num_outputs")))
    return [b.squeeze(part, [axis]) for part in parts] if op.flag("squeeze_axis") else parts


def _slice(b: Builder, op: Operation) -> Node:
    starts, stops = op.get("begin"), op.get("end")
    steps = op.get("step") or [None] * len(starts)
    return b.slice(op[0], [slice(*bounds) for bounds in zip(starts, stops, steps, strict=True)])


def _slice_like(b: Builder, op: Operation) -> Node:
    axes = op.integers("axes", range(op[0].rank))
    return functools.reduce(lambda x, axis: b.slice_axis(x, axis, 0, op[1].shape[axis]), axes, op[0])


def _crop(b: Builder, op: Operation) -> Node:
    x, size = op[0], op[1].shape[2:] if len(op.operands) > 1 else op.integers("h_w")
    starts = op.integers("offset", [0, 0])
    if op.flag("center_crop"):
        starts = [(extent - kept) // 2 for extent, kept in zip(x.shape[2:], size, strict=True)]
    slices = [slice(start, start + kept) for start, kept in zip(starts, size, strict=True)]
    return b.slice(x, [slice(None), slice(None), *slices])


def _pad(b: Builder, op: Operation) -> Node:
    widths = op.integers("pad_width")
    pads = list(zip(widths[::2], widths[1::2], strict=True))
    mode = op.choose("mode", "", ("constant", "edge", "reflect"))
    if mode == "constant":
        return b.pad(op[0], pads, op.get("constant_value", 0))
    return spatial.pad_from_input(b, op[0], pads, "edge" if mode == "edge" else "reflect")


def _upsampling(b: Builder, op: Operation) -> Node:
    op.choose("sample_type", "", ("nearest",))
    if len(op.operands) > 1:
        raise unsupported("upsampling of several inputs")
    return repeat(b, op[0], dict.fromkeys((2, 3), int(op.get("scale"))))


def _bilinear_resize(b: Builder, op: Operation) -> Node:
    op.choose("mode", "size", ("size",))
    mode, places = "align_corners" if op.flag("align_corners", True) else "half_pixel", {}
    for axis, name in ((2, "height"), (3, "width")):
        old, scale = op[0].shape[axis], op.get(f"scale_{name}")
        places[axis] = resize.coordinates(mode, old, int(old * scale if scale else op.get(name, 1)))
    return resize.linear(b, op[0], places)


def _reduce(kind: Reduction) -> Converter:
    def convert(b: Builder, op: Operation) -> Node:
        x = op[0]
        listed = {axis + x.rank if axis < 0 else axis for axis in op.integers("axis")}
        axes = set(range(x.rank)) - listed if op.flag("exclude") or not listed else listed
        total = b.reduce(kind, x, axes, keep=op.flag("keepdims"))
        return total if total.rank else b.reshape(total, [1])

    return convert


def _dot(rank: int) -> Converter:
    def convert(b: Builder, op: Operation) -> Node:
        if op[0].rank != rank or op[1].rank != rank:
            raise unsupported(f"a product of operands that do not have {rank} axes")
        pairs = zip(op.operands, ("transpose_a", "transpose_b"), strict=True)
        return b.matmul(*(b.swap_axes(x, -1, -2) if op.flag(flag) else x for x, flag in pairs))

    return convert


def _embedding(b: Builder, op: Operation) -> Node:
    return b.gather(op[1], b.clip(b.cast(op[0], DType.I32), 0, op[1].shape[0] - 1))


def _dropout(b: Builder, op: Operation) -> Node:
    op.choose("mode", "training", ("training",))
    return op[0]


def _mapped(fn: Fn) -> Converter:
    return lambda b, op: b.map(fn, *op.operands)


def _with_scalar(fn: Fn, step: int = 1) -> Converter:
    return lambda b, op: b.map(fn, *[op[0], b.constant(float(op.get("scalar")), op[0].dtype)][::step])


LOSSES: Mapping[str, Converter] = {
    "SoftmaxOutput": _softmax_output,
    "Softmax": _softmax_output,
    "LinearRegressionOutput": lambda b, op: op[0],
    "MAERegressionOutput": lambda b, op: op[0],
    "LogisticRegressionOutput": _mapped(Fn.SIGMOID),
}

# Operators have gone by several names, which share a line.
_BY_NAMES: Mapping[str, Converter] = {
    **{
        fn.value: _mapped(fn)
        for fn in (Fn.ABS, Fn.CEIL, Fn.COS, Fn.ERF, Fn.EXP, Fn.FLOOR, Fn.LOG, Fn.RECIPROCAL)
    },
    **{fn.value: _mapped(fn) for fn in (Fn.RSQRT, Fn.SIGMOID, Fn.SIGN, Fn.SIN, Fn.SQRT, Fn.TANH)},
    "negative": _mapped(Fn.NEG),
    "elemwise_add broadcast_add broadcast_plus _plus _Plus _add": _mapped(Fn.ADD),
    "elemwise_sub broadcast_sub broadcast_minus _minus _Minus _sub": _mapped(Fn.SUB),
    "elemwise_mul broadcast_mul _mul _Mul": _mapped(Fn.MUL),
    "elemwise_div broadcast_div _div _Div": _mapped(Fn.DIV),
    "broadcast_maximum _maximum _Maximum": _mapped(Fn.MAX),
    "broadcast_minimum _minimum _Minimum": _mapped(Fn.MIN),
    "broadcast_power _power _Power": _mapped(Fn.POW),
    "_plus_scalar _PlusScalar": _with_scalar(Fn.ADD),
    "_minus_scalar _MinusScalar": _with_scalar(Fn.SUB),
    "_rminus_scalar _RMinusScalar": _with_scalar(Fn.SUB, -1),
    "_mul_scalar _MulScalar": _with_scalar(Fn.MUL),
    "_div_scalar _DivScalar": _with_scalar(Fn.DIV),
    "_rdiv_scalar _RDivScalar": _with_scalar(Fn.DIV, -1),
    "_power_scalar _PowerScalar": _with_scalar(Fn.POW),
    "_maximum_scalar _MaximumScalar": _with_scalar(Fn.MAX),
    "_minimum_scalar _MinimumScalar": _with_scalar(Fn.MIN),
    "add_n ElementWiseSum": lambda b, op: functools.reduce(b.add, op.operands),
    "relu": lambda b, op: b.relu(op[0]),
    "square": lambda b, op: b.mul(op[0], op[0]),
    "softsign": lambda b, op: activations.softsign(b, op[0]),
    "hard_sigmoid": lambda b, op: activations.hard_sigmoid(
        b, op[0], op.get("alpha", 0.2), op.get("beta", 0.5)
    ),
    "clip": lambda b, op: b.clip(op[0], float(op.get("a_min")), float(op.get("a_max"))),
    "Cast cast amp_cast": lambda b, op: b.cast(op[0], DType(op.get("dtype"))),
    "identity _copy BlockGrad stop_gradient MakeLoss make_loss": lambda b, op: op[0],
    "Dropout": _dropout,
    "Activation": _activation,
    "LeakyReLU": _leaky_relu,
    "softmax": _softmax(Builder.softmax),
    "log_softmax": _softmax(activations.log_softmax),
    "SoftmaxActivation": _softmax_output,
    "Convolution Convolution_v1": _convolution,
    "Deconvolution": _deconvolution,
    "FullyConnected": _fully_connected,
    "dot": _dot(2),
    "batch_dot": _dot(3),
    "Embedding": _embedding,
    "Pooling Pooling_v1": _pooling,
    "_contrib_AdaptiveAvgPooling2D": _adaptive_average,
    "BatchNorm BatchNorm_v1 CuDNNBatchNorm _contrib_SyncBatchNorm": _batch_norm,
    "LayerNorm": _layer_norm,
    "InstanceNorm": _instance_norm,
    "L2Normalization": _l2_normalization,
    "LRN": _local_response,
    "sum sum_axis": _reduce(Reduction.SUM),
    "mean": _reduce(Reduction.MEAN),
    "max max_axis": _reduce(Reduction.MAX),
    "min min_axis": _reduce(Reduction.MIN),
    "Flatten flatten": lambda b, op: _flatten(b, op[0]),
    "Reshape reshape": _reshape,
    "transpose": lambda b, op: b.transpose(op[0], op.integers("axes", range(op[0].rank)[::-1])),
    "SwapAxis swapaxes": lambda b, op: b.swap_axes(op[0], op.get("dim1", 0), op.get("dim2", 0)),
    "expand_dims": lambda b, op: b.unsqueeze(op[0], op.integers("axis")),
    "squeeze": lambda b, op: b.squeeze(
        op[0], op.integers("axis", [a for a, n in enumerate(op[0].shape) if n == 1])
    ),
    "Concat concat": lambda b, op: b.concat(op.operands, op.get("dim", 1)),
    "SliceChannel split": _split,
    "slice": _slice,
    "slice_axis": lambda b, op: b.slice_axis(op[0], op.get("axis"), op.get("begin"), op.get("end")),
    "slice_like": _slice_like,
    "Crop": _crop,
    "Pad pad": _pad,
    "UpSampling": _upsampling,
    "_contrib_BilinearResize2D": _bilinear_resize,
    **LOSSES,
}
OPERATORS: Mapping[str, Converter] = {
    name: item for names, item in _BY_NAMES.items() for name in names.split()
}
