"""Look-ups, and updates at given places."""

import functools
import math

import numpy as np

from tilewright.frontends.budget import require_small
from tilewright.frontends.lowerings.axes import split, unstack
from tilewright.frontends.lowerings.scatter import scatter_rows
from tilewright.frontends.onnx.call import Call, Operators, Result
from tilewright.ir import Array, Builder, DType, Node, ops
from tilewright.ir.ops import Fn, Reduction
from tilewright.ir.types import require

operator = Operators()

_REDUCTIONS = {
    "none": None,
    "add": Reduction.SUM,
    "mul": Reduction.PROD,
    "max": Reduction.MAX,
    "min": Reduction.MIN,
    "mean": Reduction.MEAN,
}


@operator("Gather")
def gather(b: Builder, c: Call) -> Result:
    return _take(b, c.x, c.input(1), c.integer("axis", 0))


@operator("GatherElements")
def gather_elements(b: Builder, c: Call) -> Result:
    indices, axis = c.input(1), c.integer("axis", 0)
    slices = [slice(size) for size in indices.shape]
    slices[axis] = slice(None)
    return b.gather_elements(b.slice(c.x, slices), indices, axis)


@operator("GatherND")
def gather_nd(b: Builder, c: Call) -> Result:
    indices, lead = b.cast(c.input(1), DType.I64), c.integer("batch_dims", 0)
    end = lead + indices.shape[-1]
    require(
        0 <= lead < end <= c.x.rank and c.x.shape[:lead] == indices.shape[:lead], "the indices do not fit"
    )
    batches = math.prod(c.x.shape[:lead])
    require_small(batches)
    places = b.constant(np.arange(batches).reshape(*c.x.shape[:lead], *[1] * (indices.rank - 1 - lead)))
    for column, size in enumerate(c.x.shape[lead:end]):
        index = b.squeeze(b.slice_axis(indices, -1, column, column + 1), [-1])
        if index.constant is None:
            index = b.map(Fn.WHERE, b.map(Fn.LESS, index, 0), b.add(index, size), index)
        else:
            index = b.constant(_from_start(index.constant, size))
        places = b.add(b.mul(places, size), index)
    return _take(b, b.reshape(c.x, [math.prod(c.x.shape[:end]), *c.x.shape[end:]]), places, 0)


@operator("ScatterND")
def scatter_nd(b: Builder, c: Call) -> Result:
    depth = c.input(1).shape[-1]
    require(0 < depth <= c.x.rank, "the indices do not fit")
    columns = unstack(b, b.reshape(c.input(1), [1, -1, depth]), 2)
    terms = [_checked(b, x, c.x.shape[a], math.prod(c.x.shape[a + 1 : depth])) for a, x in enumerate(columns)]
    places, width = functools.reduce(b.add, terms), math.prod(c.x.shape[depth:])
    old, updates = b.reshape(c.x, [1, -1, width]), b.reshape(c.input(2), [1, places.shape[1], width])
    return b.reshape(scatter_rows(b, old, places, updates, _reduction(c)), c.x.shape)


@operator("ScatterElements", "Scatter")
def scatter_elements(b: Builder, c: Call) -> Result:
    indices, updates, axis = c.input(1), c.input(2), range(c.x.rank)[c.integer("axis", 0)]
    require(indices.rank == updates.rank == c.x.rank, "the indices do not fit")
    updates = b.slice(updates, [slice(size) for size in indices.shape])
    return _scatter_along(b, c.x, indices, updates, axis, _reduction(c))


@operator("OneHot")
def one_hot(b: Builder, c: Call) -> Result:
    depth, axis, values = int(c.number(1, "depth")), c.integer("axis", -1), c.input(2)
    require_small(depth)
    index = b.unsqueeze(b.cast(c.x, DType.I64), [axis])
    index = b.map(Fn.WHERE, b.map(Fn.LESS, index, 0), b.add(index, depth), index)
    classes = b.constant(np.arange(depth).reshape(-1, *[1] * (index.rank - 1 - axis % index.rank)))
    off, on = (b.gather(values, b.constant(place)) for place in (0, 1))
    return b.map(Fn.WHERE, b.map(Fn.EQUAL, index, classes), on, off)


@operator("NonZero")
def non_zero(b: Builder, c: Call) -> Result:
    return b.constant(np.argwhere(c.constant(0, "result's size")).T, DType.I64)


@operator("Compress")
def compress(b: Builder, c: Call) -> Result:
    kept = np.flatnonzero(c.constant(1, "condition"))
    x, axis = c.x if "axis" in c.attributes else b.reshape(c.x, [-1]), c.integer("axis", 0)
    return _take(b, x, b.constant(kept), axis)


def _take(b: Builder, x: Node, indices: Node, axis: int) -> Node:
    if indices.constant is None:
        return b.gather(x, indices, axis)
    size = x.shape[axis]
    places = _from_start(indices.constant, size).ravel()
    taken = b.gather(x, indices, axis)
    # Hugging Face indexes the attention mask with every row and column, which must not look like mixing rows.
    takes_all = indices.rank and places.size == size and np.array_equal(places, np.arange(size))
    return b.reshape(x, taken.shape) if takes_all else taken


def _reduction(c: Call) -> Reduction | None:
    reduction = c.choice("reduction", "none", _REDUCTIONS)
    if reduction is Reduction.MEAN and not c.x.dtype.is_float:
        raise c.unsupported("a mean of integers", "Cast them to floats first.")
    return reduction


def _scatter_along(
    b: Builder, x: Node, indices: Node, updates: Node, axis: int, reduction: Reduction | None
) -> Node:
    for other, size in enumerate(updates.shape):
        if other != axis and size != x.shape[other]:
            reached, rest = split(b, x, other, [size, x.shape[other] - size])
            return b.concat([_scatter_along(b, reached, indices, updates, axis, reduction), rest], other)
    # Graph networks repeat one index for all of a row's features, and then whole rows can move.
    indices = _without_repeats(b, indices, axis)
    features = [other for other in range(axis + 1, x.rank) if indices.shape[other] == 1]
    groups = [other for other in range(x.rank) if other != axis and other not in features]
    if any(indices.shape[other] != 1 for other in groups):
        indices = b.broadcast(indices, [1 if a in features else n for a, n in enumerate(updates.shape)])
    order = [*groups, axis, *features]

    def as_rows(node: Node) -> Node:
        sizes = (math.prod(node.shape[other] for other in part) for part in (groups, [axis], features))
        return b.reshape(b.transpose(node, order), sizes)

    places = _checked(b, b.squeeze(as_rows(indices), [2]), x.shape[axis])
    result = scatter_rows(b, as_rows(x), places, as_rows(updates), reduction)
    return b.transpose(b.reshape(result, [x.shape[other] for other in order]), np.argsort(order).tolist())


def _without_repeats(b: Builder, x: Node, keep: int) -> Node:
    """Size 1 for the axes along which the elements are known not to change, apart from `keep`."""
    if isinstance(x.op, ops.Broadcast):
        source = b.unsqueeze(x.inputs[0], range(x.rank - x.inputs[0].rank))
        return b.broadcast(source, [x.shape[a] if a == keep else n for a, n in enumerate(source.shape)])
    for axis in range(x.rank):
        if axis != keep and x.constant is not None and not np.diff(x.constant, axis=axis).any():
            x = b.slice_axis(x, axis, 0, 1)
    return x


def _checked(b: Builder, indices: Node, size: int, stride: int = 1) -> Node:
    """Indices times a stride. A look-up counts negative ones from the end, and refuses those out of range."""
    require_small(size)
    return _take(b, b.constant(np.arange(size) * stride, DType.I32), indices, 0)


def _from_start(indices: Array, size: int) -> Array:
    inside = indices.dtype.kind in "iu" and bool(((indices >= -size) & (indices < size)).all())
    require(inside, f"an index is outside 0..{size - 1}")
    return np.where(indices < 0, indices.astype(np.int64) + size, indices)
