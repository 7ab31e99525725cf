"""Constants, shape arithmetic and views."""

import math

import numpy as np
from onnx import AttributeProto

from tilewright.counting import ceil_div
from tilewright.frontends.budget import require_small
from tilewright.frontends.lowerings import spatial
from tilewright.frontends.lowerings.axes import split, tile
from tilewright.frontends.onnx.call import Call, Operators, Result
from tilewright.frontends.onnx.tensors import element_type
from tilewright.ir import Builder, DType, Node
from tilewright.ir.ops import Fn
from tilewright.ir.ops.elementwise import broadcast_shapes
from tilewright.ir.types import require

operator = Operators()

_LITERALS = {
    "value_float": (AttributeProto.FLOAT, DType.F32),
    "value_floats": (AttributeProto.FLOATS, DType.F32),
    "value_int": (AttributeProto.INT, DType.I64),
    "value_ints": (AttributeProto.INTS, DType.I64),
}


@operator("Constant")
def constant(b: Builder, c: Call) -> Result:
    c.allow_only("value", *_LITERALS)
    for name, (kind, dtype) in _LITERALS.items():
        if name in c.attributes:
            return b.constant(c.attribute(name, kind), dtype)
    return c.context.tensor(b, c.attribute("value", AttributeProto.TENSOR))


@operator("ConstantOfShape")
def constant_of_shape(b: Builder, c: Call) -> Result:
    value = b.constant(0, DType.F32)
    if "value" in c.attributes:
        value = b.reshape(c.context.tensor(b, c.attribute("value", AttributeProto.TENSOR)), [])
    return b.broadcast(value, _sizes(c, 0, "shape"))


@operator("Range")
def arange(b: Builder, c: Call) -> Result:
    start, limit, step = (c.number(place, "range") for place in range(3))
    count = max(math.ceil((limit - start) / step), 0)
    require_small(count)
    return b.constant(start + step * np.arange(count), c.x.dtype)


@operator("EyeLike")
def eye(b: Builder, c: Call) -> Result:
    dtype = element_type(c.integer("dtype")) if "dtype" in c.attributes else c.x.dtype
    return b.cast(b.map(Fn.EQUAL, _diagonals(b, c.x), c.integer("k", 0)), dtype)


@operator("Trilu")
def triangle(b: Builder, c: Call) -> Result:
    diagonals, k = _diagonals(b, c.x), c.optional(1) or 0
    kept = b.map(Fn.LESS_EQUAL, *((k, diagonals) if c.flag("upper", True) else (diagonals, k)))
    return b.map(Fn.WHERE, kept, c.x, 0)


@operator("Shape")
def shape(b: Builder, c: Call) -> Result:
    return b.constant(c.x.shape[c.integer("start", 0) : c.integer("end", c.x.rank)], DType.I64)


@operator("Size")
def size(b: Builder, c: Call) -> Result:
    return b.constant(c.x.type.size, DType.I64)


@operator("Identity")
def identity(b: Builder, c: Call) -> Result:
    return [c.values[0]]


@operator("Reshape")
def reshape(b: Builder, c: Call) -> Result:
    sizes = _sizes(c, 1, "shape")
    if not c.flag("allowzero"):
        sizes = [size or c.x.shape[axis] for axis, size in enumerate(sizes)]
    return b.reshape(c.x, sizes)


@operator("Flatten")
def flatten(b: Builder, c: Call) -> Result:
    axis = c.integer("axis", 1)
    require(abs(axis) <= c.x.rank, f"axis {axis} does not exist")
    return b.reshape(c.x, [math.prod(c.x.shape[:axis]), math.prod(c.x.shape[axis:])])


@operator("Squeeze")
def squeeze(b: Builder, c: Call) -> Result:
    return b.squeeze(c.x, c.integers(1, "axes") or [axis for axis, size in enumerate(c.x.shape) if size == 1])


@operator("Unsqueeze")
def unsqueeze(b: Builder, c: Call) -> Result:
    return b.unsqueeze(c.x, _sizes(c, 1, "axes"))


@operator("Transpose")
def transpose(b: Builder, c: Call) -> Result:
    return b.transpose(c.x, c.ints("perm") or range(c.x.rank)[::-1])


@operator("Expand")
def expand(b: Builder, c: Call) -> Result:
    return b.broadcast(c.x, broadcast_shapes(c.x.shape, tuple(_sizes(c, 1, "shape"))))


@operator("Tile")
def copies(b: Builder, c: Call) -> Result:
    return tile(b, c.x, _sizes(c, 1, "repeats"))


@operator("Concat")
def concat(b: Builder, c: Call) -> Result:
    parts = c.inputs
    if len({part.quant for part in parts}) > 1:
        parts = [b.cast(part, part.dtype) for part in parts]
    return b.concat([part for part in parts if part.shape != (0,)] or parts, c.integer("axis"))


@operator("Split")
def split_(b: Builder, c: Call) -> Result:
    axis = c.integer("axis", 0)
    total, count = c.x.shape[axis], len(c.needed)
    each = ceil_div(total, count)
    sizes = c.integers(1, "split") or [*[each] * (count - 1), total - each * (count - 1)]
    return [*split(b, c.x, axis, sizes)]


@operator("Slice")
def slice_(b: Builder, c: Call) -> Result:
    starts, ends = _sizes(c, 1, "starts"), _sizes(c, 2, "ends")
    axes = c.integers(3, "axes") or range(len(starts))
    slices = [slice(None)] * c.x.rank
    for axis, start, end, step in zip(
        axes, starts, ends, c.integers(4, "steps") or [1] * len(starts), strict=True
    ):
        # Going backwards from before the first element, ONNX starts at that element; Python takes nothing.
        slices[axis] = slice(max(start, -c.x.shape[axis]), end, step)
    return b.slice(c.x, slices)


@operator("Pad")
def pad(b: Builder, c: Call) -> Result:
    flat, axes = _sizes(c, 1, "pads"), c.integers(3, "axes") or range(c.x.rank)
    require(len(flat) == 2 * len(axes), "pads needs two numbers for each axis")
    amounts = [(0, 0)] * c.x.rank
    for place, axis in enumerate(axes):
        amounts[axis] = flat[place], flat[place + len(axes)]
    match mode := c.string("mode", "constant"):
        case "constant":
            growth = [(max(before, 0), max(after, 0)) for before, after in amounts]
            return spatial.crop(
                b, b.pad(c.x, growth, c.number(2, "fill value", c.real("value", 0))), amounts
            )[0]
        case "reflect" | "edge" | "wrap":
            return spatial.pad_from_input(b, *spatial.crop(b, c.x, amounts), mode)
    raise c.unsupported(f"mode {mode!r}")


def _sizes(c: Call, place: int, name: str) -> list[int]:
    found = c.integers(place, name)
    require(found is not None, f"its {name} is missing")
    return found or []


def _diagonals(b: Builder, x: Node) -> Node:
    """Column less row, for the last two axes."""
    rows, columns = x.shape[-2:]
    require_small(max(rows, 1) * max(columns, 1))
    return b.constant(np.arange(columns) - np.arange(rows)[:, None])
