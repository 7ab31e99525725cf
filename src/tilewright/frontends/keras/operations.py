"""What `x + 1`, `x[:, :4]` and the like leave among the layers, as Keras 3 and then Keras 2 name them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.frontends.damage import unsupported
from tilewright.frontends.keras.layer import Converter, Layer
from tilewright.frontends.keras.masks import any_along
from tilewright.frontends.lowerings.axes import split, split_evenly, unstack
from tilewright.ir import Builder, DType, Node
from tilewright.ir.ops import Fn, Reduction

_ABOUT_THE_LAYER = ("name", "trainable", "function")


def _called(function: Callable[..., Node | Sequence[Node]], *parameters: str) -> Converter:
    """`parameters` are those after the first, each with its names in Keras and TensorFlow, as "x2 y"."""

    def convert(b: Builder, layer: Layer) -> Node | Sequence[Node]:
        given = {key: layer.get(key) for key in layer.config if key != "dtype" or "dtype" in parameters}
        given = {
            key: value for key, value in {**given, **layer.kwargs}.items() if key not in _ABOUT_THE_LAYER
        }
        values = list(layer.args) or [given.pop(next(key for key in ("x", "x1", "xs") if key in given))]
        for names in parameters[len(values) - 1 :]:
            found = [given.pop(name) for name in names.split() if name in given]
            values.append(found[0] if found else None)
        if unknown := [key for key, value in given.items() if value is not None and value is not False]:
            raise unsupported(f"this operation with {unknown[0]}={given[unknown[0]]!r}")
        return function(b, *values)

    return convert


def _alike(b: Builder, operands: Sequence[Any]) -> list[Node]:
    """Tensors and numbers in one type: that of a float tensor if there is one."""
    dtypes = [x.dtype for x in operands if isinstance(x, Node)]
    dtype = next((dtype for dtype in dtypes if dtype.is_float), dtypes[0])
    if not dtype.is_float and any(
        np.asarray(x).dtype.kind == "f" for x in operands if not isinstance(x, Node)
    ):
        dtype = DType.F32
    return [b.cast(x, dtype) if isinstance(x, Node) else b.constant(x, dtype) for x in operands]


def _arithmetic(fn: Fn) -> Converter:
    def compute(b: Builder, *operands: Any) -> Node:
        alike = _alike(b, operands)
        if not alike[0].dtype.is_float:
            raise unsupported("arithmetic on integers between layers")
        return b.map(fn, *alike)

    return _called(compute, "x2 y")


def _comparison(fn: Fn, *, negated: bool = False, swapped: bool = False) -> Converter:
    def compare(b: Builder, *operands: Any) -> Node:
        truths = b.map(fn, *_alike(b, operands)[:: -1 if swapped else 1])
        return b.map(Fn.NOT, truths) if negated else truths

    return _called(compare, "x2 y")


def _logical(fn: Fn) -> Converter:
    return _called(lambda b, *given: b.map(fn, *(b.cast(x, DType.BOOL) for x in _alike(b, given))), "x2 y")


def _function(fn: Fn) -> Converter:
    return _called(lambda b, x: b.map(fn, x))


def _axes(axis: Any, default: Sequence[int]) -> Sequence[int]:
    return default if axis is None else [int(one) for one in np.ravel(axis)]


def _reduction(kind: Reduction) -> Converter:
    def reduce(b: Builder, x: Node, axis: Any, keep: Any) -> Node:
        return b.reduce(kind, x, _axes(axis, range(x.rank)), keep=bool(keep))

    return _called(reduce, "axis", "keepdims")


def _any(b: Builder, x: Node, axis: Any, keep: Any) -> Node:
    axes = _axes(axis, range(x.rank))
    return b.squeeze(any_along(b, b.cast(x, DType.BOOL), axes), () if keep else axes)


def _all(b: Builder, x: Node, axis: Any, keep: Any) -> Node:
    return b.map(Fn.NOT, _any(b, b.map(Fn.NOT, b.cast(x, DType.BOOL)), axis, keep))


def _index(b: Builder, x: Node, key: Any) -> Node:
    items = [
        slice(item["start"], item["stop"], item["step"]) if isinstance(item, dict) else item
        for item in (key if isinstance(key, list) else [key])
    ]
    if ... in items:
        at, used = items.index(...), sum(item is not None for item in items) - 1
        items = [*items[:at], *[slice(None)] * (x.rank - used), *items[at + 1 :]]
    ends = [end for item in items for end in ((item.start, item.stop) if isinstance(item, slice) else [item])]
    if not all(end is None or isinstance(end, int) for end in ends):
        raise unsupported("indexing by anything but numbers and slices")
    x = b.unsqueeze(x, [axis for axis, item in enumerate(items) if item is None])
    slices = [
        slice(item, item + 1 or None) if isinstance(item, int) else item or slice(None) for item in items
    ]
    return b.squeeze(b.slice(x, slices), [axis for axis, item in enumerate(items) if isinstance(item, int)])


def _split_at(b: Builder, x: Node, where: Any, axis: int | None) -> Sequence[Node]:
    if isinstance(where, int):
        return split_evenly(b, x, axis or 0, where)
    return [
        b.slice_axis(x, axis or 0, start, stop)
        for start, stop in zip([0, *where], [*where, None], strict=True)
    ]


def _split_into(b: Builder, x: Node, sizes: Any, axis: int | None) -> Sequence[Node]:
    if isinstance(sizes, int):
        return split_evenly(b, x, axis or 0, sizes)
    rest = x.shape[axis or 0] - sum(sizes) - 1
    return split(b, x, axis or 0, [rest if size == -1 else size for size in sizes])


def _listed(parts: Any) -> list[Node]:
    return parts if isinstance(parts, list) else [parts]


def _stack(b: Builder, parts: Any, axis: int | None) -> Node:
    return b.concat([b.unsqueeze(x, [axis or 0]) for x in _listed(parts)], axis or 0)


def _squeeze(b: Builder, x: Node, axis: Any) -> Node:
    return b.squeeze(x, _axes(axis, [place for place, size in enumerate(x.shape) if size == 1]))


def _broadcast(b: Builder, x: Node, shape: Sequence[int | None]) -> Node:
    own = b.unsqueeze(x, range(len(shape) - x.rank))
    return b.broadcast(own, [size or mine for size, mine in zip(shape, own.shape, strict=True)])


def _cast(b: Builder, x: Node, dtype: Any) -> Node:
    return b.cast(x, DType(dtype)) if isinstance(dtype, str) else x


def _filled(value: int) -> Converter:
    return _called(
        lambda b, x, dtype: b.broadcast(b.constant(value, _cast(b, x, dtype).dtype), x.shape), "dtype"
    )


def _where(b: Builder, condition: Node, *choices: Any) -> Node:
    anchor = [] if any(isinstance(x, Node) for x in choices) else [b.constant(0, DType.F32)]
    return b.map(Fn.WHERE, b.cast(condition, DType.BOOL), *_alike(b, [*choices, *anchor])[:2])


_NAMED: Mapping[str, Converter] = {
    "Add __operators__.add math.add": _arithmetic(Fn.ADD),
    "Subtract math.subtract": _arithmetic(Fn.SUB),
    "Multiply math.multiply": _arithmetic(Fn.MUL),
    "TrueDivide Divide math.truediv math.divide": _arithmetic(Fn.DIV),
    "Power math.pow": _arithmetic(Fn.POW),
    "Maximum math.maximum": _arithmetic(Fn.MAX),
    "Minimum math.minimum": _arithmetic(Fn.MIN),
    "Equal math.equal": _comparison(Fn.EQUAL),
    "NotEqual math.not_equal": _comparison(Fn.EQUAL, negated=True),
    "Less math.less": _comparison(Fn.LESS),
    "LessEqual math.less_equal": _comparison(Fn.LESS_EQUAL),
    "Greater math.greater": _comparison(Fn.LESS, swapped=True),
    "GreaterEqual math.greater_equal": _comparison(Fn.LESS_EQUAL, swapped=True),
    "LogicalAnd math.logical_and": _logical(Fn.AND),
    "LogicalOr math.logical_or": _logical(Fn.OR),
    "LogicalNot math.logical_not": _called(lambda b, x: b.map(Fn.NOT, b.cast(x, DType.BOOL))),
    "Negative math.negative": _function(Fn.NEG),
    "Abs Absolute math.abs": _function(Fn.ABS),
    "Exp math.exp": _function(Fn.EXP),
    "Log math.log": _function(Fn.LOG),
    "Sqrt math.sqrt": _function(Fn.SQRT),
    "Tanh math.tanh": _function(Fn.TANH),
    "Sigmoid math.sigmoid": _function(Fn.SIGMOID),
    "Square math.square": _called(lambda b, x: b.mul(x, x)),
    "Relu nn.relu": _called(Builder.relu),
    "Softmax nn.softmax": _called(lambda b, x, axis: b.softmax(x, -1 if axis is None else axis), "axis"),
    "Clip clip_by_value": _called(Builder.clip, "x_min clip_value_min", "x_max clip_value_max"),
    "Where where": _called(_where, "x1 x", "x2 y"),
    "Mean math.reduce_mean": _reduction(Reduction.MEAN),
    "Sum math.reduce_sum": _reduction(Reduction.SUM),
    "Max math.reduce_max": _reduction(Reduction.MAX),
    "Min math.reduce_min": _reduction(Reduction.MIN),
    "Any math.reduce_any": _called(_any, "axis", "keepdims"),
    "All math.reduce_all": _called(_all, "axis", "keepdims"),
    "Matmul linalg.matmul": _called(lambda b, *operands: b.matmul(*_alike(b, operands)), "x2 b"),
    "GetItem __operators__.getitem": _called(_index, "key slice_spec"),
    "Reshape reshape": _called(Builder.reshape, "newshape shape"),
    "Transpose compat.v1.transpose transpose": _called(
        lambda b, x, order: b.transpose(x, order or range(x.rank)[::-1]), "axes perm"
    ),
    "ExpandDims expand_dims": _called(lambda b, x, axis: b.unsqueeze(x, _axes(axis, ())), "axis"),
    "Squeeze compat.v1.squeeze squeeze": _called(_squeeze, "axis"),
    "Concatenate concat": _called(lambda b, parts, axis: b.concat(_listed(parts), axis or 0), "axis"),
    "Stack stack": _called(_stack, "axis"),
    "Unstack unstack": _called(lambda b, x, _, axis: unstack(b, x, axis or 0), "num", "axis"),
    "Split": _called(_split_at, "indices_or_sections", "axis"),
    "split": _called(_split_into, "num_or_size_splits", "axis"),
    "BroadcastTo": _called(_broadcast, "shape"),
    "Cast ConvertToTensor cast": _called(_cast, "dtype"),
    "ZerosLike zeros_like": _filled(0),
    "OnesLike ones_like": _filled(1),
}
OPERATIONS = {name: convert for names, convert in _NAMED.items() for name in names.split()}
