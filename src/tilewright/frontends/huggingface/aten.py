"""The ATen operators from which the others are composed. Tensors arrive as nodes, and floats become FP32."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

import torch

from tilewright.ir import Builder, DType, Node
from tilewright.ir.builder import Operand
from tilewright.ir.ops import Fn, Reduction
from tilewright.ir.types import require

OPERATORS: dict[str, Callable[..., Any]] = {}


def _operator(*names: str) -> Callable[[Callable[..., Any]], None]:
    return lambda function: OPERATORS.update(dict.fromkeys(names, function))


def wide(b: Builder, x: Node) -> Node:
    return b.cast(x, DType.F32)


def _common(b: Builder, *operands: Operand) -> list[Node]:
    kinds = [x.dtype if isinstance(x, Node) else DType.of(type(x)) for x in operands]
    is_float, is_integer = any(t.is_float for t in kinds), any(t.is_integer for t in kinds)
    dtype = DType.F32 if is_float else DType.I32 if is_integer else DType.BOOL
    return [b.cast(x, dtype) if isinstance(x, Node) else b.constant(x, dtype) for x in operands]


def _of_floats(fn: Fn, b: Builder, x: Node) -> Node:
    return b.map(fn, wide(b, x))


def _of_alike(fn: Fn, b: Builder, *operands: Operand) -> Node:
    return b.map(fn, *_common(b, *operands))


def _sum(fn: Fn, b: Builder, x: Node, y: Operand, alpha: float = 1) -> Node:
    return _of_alike(fn, b, x, y if alpha == 1 else _of_alike(Fn.MUL, b, y, alpha))


for _name in ("exp", "log", "sqrt", "rsqrt", "sin", "cos", "tanh", "sigmoid", "silu", "erf", "reciprocal"):
    OPERATORS[_name] = partial(_of_floats, Fn[_name.upper()])
for _name, _fn in {
    "mul": Fn.MUL, "neg": Fn.NEG, "abs": Fn.ABS, "maximum": Fn.MAX, "minimum": Fn.MIN, "eq": Fn.EQUAL,
    "lt": Fn.LESS, "le": Fn.LESS_EQUAL,
}.items():  # fmt: skip
    OPERATORS[_name] = partial(_of_alike, _fn)

OPERATORS |= {
    "add": partial(_sum, Fn.ADD),
    "sub": partial(_sum, Fn.SUB),
    "gt": lambda b, x, y: _of_alike(Fn.LESS, b, y, x),
    "ge": lambda b, x, y: _of_alike(Fn.LESS_EQUAL, b, y, x),
    "pow": lambda b, x, y: b.map(Fn.POW, *_common(b, x, y, 0.0)[:2]),
    "where": lambda b, condition, x, y: b.map(Fn.WHERE, condition, *_common(b, x, y)),
    "relu": lambda b, x: b.relu(wide(b, x)),
    "clamp": lambda b, x, low=None, high=None: b.clip(_common(b, x)[0], low, high),
    "gelu": lambda b, x, approximate="none": _of_floats(
        Fn.GELU if approximate == "none" else Fn.GELU_TANH, b, x
    ),
    "_softmax": lambda b, x, axis, _: b.softmax(wide(b, x), axis),
    "transpose": Builder.swap_axes,
    "permute": Builder.transpose,
    "t": lambda b, x: b.swap_axes(x, 0, -1),
    "unsqueeze": lambda b, x, axis: b.unsqueeze(x, [axis]),
    "slice": lambda b, x, axis=0, start=None, stop=None, step=1: b.slice_axis(x, axis, start, stop, step),
    "select": lambda b, x, axis, index: b.squeeze(b.slice_axis(x, axis, index, index + 1 or None), [axis]),
    "stack": lambda b, parts, axis=0: _concat(b, [b.unsqueeze(x, [axis]) for x in parts], axis),
    "embedding": lambda b, table, indices, *_: wide(b, b.gather(table, indices)),
    "addmm": lambda b, bias, x, weights: b.matmul(wide(b, x), wide(b, weights), wide(b, bias)),
}
OPERATORS |= dict.fromkeys(("view", "_unsafe_view", "reshape"), Builder.reshape)
OPERATORS |= dict.fromkeys(("alias", "detach", "clone", "contiguous"), lambda b, x, **_: x)
OPERATORS |= dict.fromkeys(("mm", "bmm", "matmul"), lambda b, x, y: b.matmul(wide(b, x), wide(b, y)))


@_operator("div")
def _divide(b: Builder, x: Operand, y: Operand, rounding_mode: str | None = None) -> Node:
    require(rounding_mode is None, "a division that rounds is not supported")
    return b.div(*_common(b, x, y, 0.0)[:2])


@_operator("_to_copy")
def _convert(b: Builder, x: Node, dtype: Any = None, **_: object) -> Node:
    if dtype is None or (dtype.is_floating_point and x.dtype.is_float):
        return x
    return b.cast(
        x, DType.F32 if dtype.is_floating_point else DType.BOOL if dtype is torch.bool else DType.I32
    )


@_operator("expand")
def _expand(b: Builder, x: Node, sizes: Sequence[int], **_: object) -> Node:
    own = (1,) * (len(sizes) - x.rank) + x.shape
    return b.broadcast(x, [old if size == -1 else size for size, old in zip(sizes, own, strict=True)])


@_operator("squeeze")
def _squeeze(b: Builder, x: Node, axes: int | Sequence[int] | None = None) -> Node:
    listed = range(x.rank) if axes is None else [axes] if isinstance(axes, int) else axes
    return b.squeeze(x, [axis for axis in listed if x.shape[axis] == 1])


def _concat(b: Builder, parts: Sequence[Node], axis: int = 0) -> Node:
    return b.concat(parts if len({x.dtype for x in parts}) == 1 else _common(b, *parts), axis)


OPERATORS["cat"] = _concat


@_operator("split", "split_with_sizes")
def _split(b: Builder, x: Node, sizes: int | Sequence[int], axis: int = 0) -> list[Node]:
    ends = range(0, x.shape[axis] + sizes, sizes) if isinstance(sizes, int) else [0, *accumulate(sizes)]
    return [b.slice_axis(x, axis, start, stop) for start, stop in pairwise(ends)]


@_operator("index")
def _index(b: Builder, x: Node, indices: Sequence[Node | None]) -> Node:
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    require(len(given) == 1 and given[0][1].dtype.is_integer, "only one axis can be indexed, by integers")
    return b.gather(x, given[0][1], given[0][0])


def _reduce(
    kind: Reduction, b: Builder, x: Node, axes: Sequence[int] | None = None, keep: bool = False, **_: object
) -> Node:
    return b.reduce(kind, _common(b, x, 0)[0], axes or range(x.rank), keep=keep)


OPERATORS |= {
    name: partial(_reduce, Reduction[name.removeprefix("a").upper()]) for name in ("sum", "mean", "amax")
}


@_operator("topk")
def _top_k(
    b: Builder, x: Node, count: int, axis: int = -1, largest: bool = True, *_: object
) -> tuple[Node, Node]:
    places = b.top_k(x, count, axis, largest=largest)
    return b.gather_elements(x, places, axis), places


@_operator("linear")
def _linear(b: Builder, x: Node, weights: Node, bias: Node | None = None) -> Node:
    return b.matmul(wide(b, x), wide(b, b.swap_axes(weights, 0, 1)), bias and wide(b, bias))


@_operator("layer_norm")
def _layer_norm(
    b: Builder, x: Node, shape: Sequence[int], gain: Node | None = None, bias: Node | None = None,
    epsilon: float = 1e-5, *_: object,
) -> Node:  # fmt: skip
    affine = (wide(b, gain) if gain else 1, wide(b, bias) if bias else 0)
    return b.normalize(wide(b, x), range(-len(shape), 0), epsilon, *affine)


@_operator("convolution")
def _convolve(
    b: Builder, x: Node, weights: Node, bias: Node | None, strides: Sequence[int], pads: Sequence[int],
    dilations: Sequence[int], transposed: bool, _: object, groups: int,
) -> Node:  # fmt: skip
    require(not transposed, "a transposed convolution is not supported")
    filters = b.transpose(weights, [*range(2, x.rank), 1, 0])
    result = b.conv(
        wide(b, b.move_axis(x, 1, -1)), wide(b, filters), bias and wide(b, bias), strides=strides,
        pads=[(pad, pad) for pad in pads], dilations=dilations, groups=groups,
    )  # fmt: skip
    return b.move_axis(result, -1, 1)
