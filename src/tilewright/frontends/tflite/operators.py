"""What each TFLite operator computes, on real values."""

import functools
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from tilewright import limits
from tilewright.frontends.damage import unsupported
from tilewright.frontends.lowerings import activations, norms, resize, spatial
from tilewright.frontends.lowerings.axes import running_total, split, split_evenly, tile, unstack
from tilewright.frontends.tflite import loops
from tilewright.frontends.tflite.operation import SAME, Converter, Operation
from tilewright.ir import Builder, DType, Node, Rounding
from tilewright.ir.ops import Fn, Reduction
from tilewright.ir.types import require


def _conv(order: Sequence[int]) -> Converter:
    def convert(b: Builder, op: Operation) -> Node:
        x, weights = op[0], b.transpose(op[1], order)
        groups = x.shape[-1] // weights.shape[2]
        return b.conv(x, weights, op.optional(2), groups=groups, **op.window(x, weights.shape[:2]))

    return convert


def _transpose_conv(b: Builder, op: Operation) -> Node:
    x, weights, wanted = op[2], b.transpose(op[1], [1, 2, 3, 0]), op.integers(0)[1:3]
    size, strides = weights.shape[:2], [op.options["StrideH"], op.options["StrideW"]]
    margins = spatial.same_pads(wanted, size, strides) if op.options["Padding"] == SAME else [(0, 0)] * 2
    pads = [
        (before, (extent - 1) * stride + taps - before - goal)
        for (before, _), extent, stride, taps, goal in zip(
            margins, x.shape[1:3], strides, size, wanted, strict=True
        )
    ]
    return spatial.conv_transpose(b, x, weights, op.optional(3), strides=strides, pads=pads)


def _pool(kind: Reduction) -> Converter:
    def convert(b: Builder, op: Operation) -> Node:
        x, size = op[0], [op.options["FilterHeight"], op.options["FilterWidth"]]
        return b.pool(kind, x, size, **op.window(x, size))

    return convert


def _fully_connected(b: Builder, op: Operation) -> Node:
    if op.options.get("WeightsFormat"):
        raise unsupported("the shuffled weight format")
    weights = b.transpose(op[1], [1, 0])
    x = op[0] if op.options.get("KeepNumDims") else b.reshape(op[0], [-1, weights.shape[0]])
    return b.matmul(x, weights, op.optional(2))


def _batch_matmul(b: Builder, op: Operation) -> Node:
    x, y = (
        b.swap_axes(op[i], -1, -2) if op.options.get(flag) else op[i]
        for i, flag in enumerate(["AdjX", "AdjY"])
    )
    return b.matmul(x, y)


def _reduce(kind: Reduction) -> Converter:
    def convert(b: Builder, op: Operation) -> Node:
        x = op[0]
        axes = {axis + x.rank if axis < 0 else axis for axis in op.integers(1)}
        return b.reduce(kind, x, axes, keep=bool(op.options.get("KeepDims")))

    return convert


def _best(largest: bool) -> Converter:
    return lambda b, op: b.squeeze(b.top_k(op[0], 1, op.integer(1), largest=largest), [op.integer(1)])


def _top_k(b: Builder, op: Operation) -> Sequence[Node]:
    places = b.top_k(op[0], op.integer(1))
    return b.gather_elements(op[0], places, -1), places


def _cumsum(b: Builder, op: Operation) -> Node:
    exclusive, reverse = (bool(op.options.get(name)) for name in ("Exclusive", "Reverse"))
    return running_total(b, op[0], op.integer(1), exclusive=exclusive, reverse=reverse)


def _l2_normalization(b: Builder, op: Operation) -> Node:
    x = op[0]
    return norms.unit_length(b, x, [-1], lambda x, power: b.div(x, b.clip(b.map(Fn.SQRT, power), 1e-6)))


def _reshape(b: Builder, op: Operation) -> Node:
    from_operand = op.optional(1) is not None and op.raw(1).rank == 1
    return b.reshape(op[0], op.integers(1) if from_operand else op.options["NewShape"])


def _squeeze(b: Builder, op: Operation) -> Node:
    x = op[0]
    return b.squeeze(x, op.options.get("SqueezeDims") or [a for a, size in enumerate(x.shape) if size == 1])


def _slice(b: Builder, op: Operation) -> Node:
    pairs = zip(op.integers(1), op.integers(2), strict=True)
    return b.slice(op[0], [slice(start, None if size == -1 else start + size) for start, size in pairs])


def _strided_slice(b: Builder, op: Operation) -> Node:
    x, entries = op[0], list(zip(op.integers(1), op.integers(2), op.integers(3), strict=True))

    def has(mask: str, place: int) -> bool:
        return bool(op.options.get(f"{mask}Mask", 0) >> place & 1)

    if any(has("Ellipsis", place) or has("NewAxis", place) for place in range(len(entries))):
        raise unsupported("a strided slice with an ellipsis or a new axis")
    slices = []
    for place, (start, stop, step) in enumerate(entries):
        stop += start if op.options.get("Offset") else 0
        if has("ShrinkAxis", place):
            start = 0 if has("Begin", place) else start
            slices.append(slice(start, start + 1 or None))
        else:
            slices.append(
                slice(None if has("Begin", place) else start, None if has("End", place) else stop, step)
            )
    return b.squeeze(b.slice(x, slices), [place for place in range(len(entries)) if has("ShrinkAxis", place)])


def _update_slice(b: Builder, op: Operation) -> Node:
    def put(old: Node, axis: int) -> Node:
        if axis == old.rank:
            return update
        start = min(max(starts[axis], 0), old.shape[axis] - update.shape[axis])
        edges = itertools.pairwise([0, start, start + update.shape[axis], None])
        before, within, after = (b.slice_axis(old, axis, *edge) for edge in edges)
        return b.concat([before, put(within, axis + 1), after], axis)

    update, starts = op[1], op.integers(2)
    fits = all(part <= whole for part, whole in zip(update.shape, op.raw(0).shape, strict=True))
    require(fits, "the update is larger than the tensor")
    return put(op[0], 0)


def _split(b: Builder, x: Node, axis: int, sizes: Sequence[int]) -> list[Node]:
    return split(b, x, axis, [x.shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes])


def _unpack(b: Builder, op: Operation) -> list[Node]:
    x, axis = op[0], op.options.get("Axis", 0)
    require(x.shape[axis] == len(op.results), f"{x.shape[axis]} parts do not make {len(op.results)} results")
    return unstack(b, x, axis)


def _pack(b: Builder, op: Operation) -> Node:
    axis = op.options.get("Axis", 0)
    return b.concat([b.unsqueeze(part, [axis]) for part in op.every()], axis)


def _pad(b: Builder, op: Operation) -> Node:
    fill = op.raw(2).type.real_values(op.array(2)).item() if op.optional(2) else 0
    return b.pad(op[0], op.pairs(1), fill)


def _reverse(b: Builder, op: Operation) -> Node:
    return functools.reduce(lambda x, axis: b.slice_axis(x, axis, None, None, -1), op.integers(1), op[0])


def _gather(b: Builder, op: Operation) -> Node:
    if op.options.get("BatchDims"):
        raise unsupported("a gather with batch axes")
    return b.gather(op[0], op.raw(1), op.options.get("Axis", 0))


def _select(b: Builder, op: Operation) -> Node:
    """The first SELECT lets a vector choose between whole rows."""
    condition, x = op[0], op[1]
    if condition.rank == 1:
        condition = b.unsqueeze(condition, range(1, x.rank))
    return b.map(Fn.WHERE, condition, x, op[2])


def _range(b: Builder, op: Operation) -> Node:
    start, stop, step = (op.array(place).item() for place in range(3))
    limits.require_within(int((stop - start) / step), spatial.LONGEST_INDEXED_AXIS, "elements in a range")
    return b.constant(np.arange(start, stop, step), op.raw(0).dtype)


def _resize_bilinear(b: Builder, op: Operation) -> Node:
    x, options = op[0], op.options
    mode = "half_pixel" if options.get("HalfPixelCenters") else "asymmetric"
    mode = "align_corners" if options.get("AlignCorners") else mode
    sizes = zip((1, 2), op.integers(1), strict=True)
    return resize.linear(b, x, {axis: resize.coordinates(mode, x.shape[axis], size) for axis, size in sizes})


def _resize_nearest(b: Builder, op: Operation) -> Node:
    x, corners, places = op[0], bool(op.options.get("AlignCorners")), {}
    for axis, size in zip((1, 2), op.integers(1), strict=True):
        shrink = int(corners and size > 1)
        steps = resize.coordinates("asymmetric", size, size) + op.options.get("HalfPixelCenters", 0) / 2
        # Which neighbour is taken hangs on this product's rounding, and LiteRT works in float32.
        places[axis] = steps.astype(np.float32) * np.float32((x.shape[axis] - shrink) / (size - shrink))
    return resize.nearest(b, x, places, Rounding.HALF_AWAY if corners else Rounding.FLOOR)


def _space_to_batch(b: Builder, op: Operation) -> Node:
    rows, columns = op.integers(1)
    x = b.pad(op[0], [(0, 0), *op.pairs(2), (0, 0)])
    batch, height, width, channels = x.shape
    cells = b.reshape(x, [batch, height // rows, rows, width // columns, columns, channels])
    return b.reshape(b.transpose(cells, [2, 4, 0, 1, 3, 5]), [-1, height // rows, width // columns, channels])


def _batch_to_space(b: Builder, op: Operation) -> Node:
    (rows, columns), (_, height, width, channels) = op.integers(1), op.raw(0).shape
    cells = b.transpose(b.reshape(op[0], [rows, columns, -1, height, width, channels]), [2, 3, 0, 4, 1, 5])
    whole = b.reshape(cells, [-1, height * rows, width * columns, channels])
    return b.slice(whole, [slice(None), *(slice(before, -after or None) for before, after in op.pairs(2))])


def _mapped(fn: Fn) -> Converter:
    return lambda b, op: b.map(fn, *op.every())


def _floor_divide(b: Builder, x: Node, y: Node) -> Node:
    if x.dtype.is_float:
        return b.map(Fn.FLOOR, b.div(x, y))
    opposed = b.map(Fn.LESS, b.mul(b.map(Fn.REM, x, y), b.map(Fn.SIGN, y)), 0)
    return b.sub(b.div(x, y), b.cast(opposed, x.dtype))


def _square(b: Builder, x: Node) -> Node:
    return b.mul(x, x)


_FUNCTIONS = {
    "ABS": Fn.ABS, "ADD": Fn.ADD, "CEIL": Fn.CEIL, "COS": Fn.COS, "DIV": Fn.DIV, "EQUAL": Fn.EQUAL,
    "EXP": Fn.EXP, "FLOOR": Fn.FLOOR, "LESS": Fn.LESS, "LESS_EQUAL": Fn.LESS_EQUAL, "LOG": Fn.LOG,
    "LOGICAL_AND": Fn.AND, "LOGICAL_NOT": Fn.NOT, "LOGICAL_OR": Fn.OR, "LOGISTIC": Fn.SIGMOID,
    "MAXIMUM": Fn.MAX, "MINIMUM": Fn.MIN, "MUL": Fn.MUL, "NEG": Fn.NEG, "POW": Fn.POW, "PRELU": Fn.PRELU,
    "ROUND": Fn.ROUND, "RSQRT": Fn.RSQRT, "SELECT_V2": Fn.WHERE, "SIGN": Fn.SIGN, "SIN": Fn.SIN,
    "SQRT": Fn.SQRT, "SUB": Fn.SUB, "TANH": Fn.TANH,
}  # fmt: skip

OPERATORS: Mapping[str, Converter] = {
    **{name: _mapped(fn) for name, fn in _FUNCTIONS.items()},
    "ADD_N": lambda b, op: functools.reduce(b.add, op.every()),
    "ARG_MAX": _best(largest=True),
    "ARG_MIN": _best(largest=False),
    "AVERAGE_POOL_2D": _pool(Reduction.MEAN),
    "BATCH_MATMUL": _batch_matmul,
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "BROADCAST_TO": lambda b, op: b.broadcast(op[0], op.integers(1)),
    "CAST": lambda b, op: op.raw(0),
    "CONCATENATION": lambda b, op: b.concat(op.every(), op.options.get("Axis", 0)),
    "CONV_2D": _conv([1, 2, 3, 0]),
    "CUMSUM": _cumsum,
    "DENSIFY": lambda b, op: op.raw(0),
    "DEPTH_TO_SPACE": lambda b, op: spatial.depth_to_space(b, op[0], op.options["BlockSize"]),
    "DEPTHWISE_CONV_2D": _conv([1, 2, 0, 3]),
    "DEQUANTIZE": lambda b, op: op[0],
    "DYNAMIC_UPDATE_SLICE": _update_slice,
    "ELU": lambda b, op: activations.elu(b, op[0]),
    "EMBEDDING_LOOKUP": lambda b, op: b.gather(op[1], op.raw(0)),
    "EXPAND_DIMS": lambda b, op: b.unsqueeze(op[0], op.integers(1)),
    "FILL": lambda b, op: b.broadcast(op[1], op.integers(0)),
    "FLOOR_DIV": lambda b, op: _floor_divide(b, op[0], op[1]),
    "FLOOR_MOD": lambda b, op: b.sub(op[0], b.mul(_floor_divide(b, op[0], op[1]), op[1])),
    "FULLY_CONNECTED": _fully_connected,
    "GATHER": _gather,
    "GELU": lambda b, op: b.map(Fn.GELU_TANH if op.options.get("Approximate") else Fn.GELU, op[0]),
    "GREATER": lambda b, op: b.map(Fn.LESS, op[1], op[0]),
    "GREATER_EQUAL": lambda b, op: b.map(Fn.LESS_EQUAL, op[1], op[0]),
    "HARD_SWISH": lambda b, op: activations.hard_swish(b, op[0]),
    "IF": loops.branch,
    "L2_NORMALIZATION": _l2_normalization,
    "LEAKY_RELU": lambda b, op: b.map(Fn.PRELU, op[0], op.options["Alpha"]),
    "LOG_SOFTMAX": lambda b, op: activations.log_softmax(b, op[0]),
    "MAX_POOL_2D": _pool(Reduction.MAX),
    "MEAN": _reduce(Reduction.MEAN),
    "MIRROR_PAD": lambda b, op: spatial.pad_from_input(
        b, op[0], op.pairs(1), "symmetric" if op.options.get("Mode") else "reflect"
    ),
    "NOT_EQUAL": lambda b, op: b.map(Fn.NOT, b.map(Fn.EQUAL, op[0], op[1])),
    "PACK": _pack,
    "PAD": _pad,
    "PADV2": _pad,
    "QUANTIZE": lambda b, op: op[0],
    "RANGE": _range,
    "RANK": lambda b, op: b.constant(op.raw(0).rank, DType.I32),
    "REDUCE_ALL": _reduce(Reduction.MIN),
    "REDUCE_ANY": _reduce(Reduction.MAX),
    "REDUCE_MAX": _reduce(Reduction.MAX),
    "REDUCE_MIN": _reduce(Reduction.MIN),
    "REDUCE_PROD": _reduce(Reduction.PROD),
    "RELU": lambda b, op: b.relu(op[0]),
    "RELU6": lambda b, op: b.clip(op[0], 0, 6),
    "RELU_0_TO_1": lambda b, op: b.clip(op[0], 0, 1),
    "RELU_N1_TO_1": lambda b, op: b.clip(op[0], -1, 1),
    "RESHAPE": _reshape,
    "RESIZE_BILINEAR": _resize_bilinear,
    "RESIZE_NEAREST_NEIGHBOR": _resize_nearest,
    "REVERSE_V2": _reverse,
    "SELECT": _select,
    "SHAPE": lambda b, op: b.constant(op.raw(0).shape, DType.I64),
    "SLICE": _slice,
    "SOFTMAX": lambda b, op: b.softmax(
        op[0] if op.options["Beta"] == 1 else b.mul(op[0], op.options["Beta"])
    ),
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "SPACE_TO_DEPTH": lambda b, op: spatial.space_to_depth(b, op[0], op.options["BlockSize"]),
    "SPLIT": lambda b, op: split_evenly(b, op[1], op.integer(0), len(op.results)),
    "SPLIT_V": lambda b, op: _split(b, op[0], op.integer(2), op.integers(1)),
    "SQUARE": lambda b, op: _square(b, op[0]),
    "SQUARED_DIFFERENCE": lambda b, op: _square(b, b.sub(op[0], op[1])),
    "SQUEEZE": _squeeze,
    "STRIDED_SLICE": _strided_slice,
    "SUM": _reduce(Reduction.SUM),
    "TILE": lambda b, op: tile(b, op[0], op.integers(1)),
    "TOPK_V2": _top_k,
    "TRANSPOSE": lambda b, op: b.transpose(op[0], op.integers(1)),
    "TRANSPOSE_CONV": _transpose_conv,
    "UNIDIRECTIONAL_SEQUENCE_LSTM": loops.lstm,
    "UNIDIRECTIONAL_SEQUENCE_RNN": loops.rnn,
    "UNPACK": _unpack,
    "WHILE": loops.while_loop,
    "ZEROS_LIKE": lambda b, op: b.broadcast(b.constant(0, op[0].dtype), op[0].shape),
}
