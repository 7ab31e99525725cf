"""StableHLO operations that move elements: broadcasts, pads, slices, gathers and scatters."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tilewright import limits
from tilewright.frontends.damage import unsupported
from tilewright.frontends.lowerings import spatial
from tilewright.frontends.lowerings.axes import unstack
from tilewright.frontends.lowerings.scatter import scatter_rows
from tilewright.frontends.stablehlo.operation import Converter, Operation
from tilewright.ir import Builder, DType, Node
from tilewright.ir.ops import Fn

_SCATTER_AS_GATHER = {
    "update_window_dims": "offset_dims",
    "inserted_window_dims": "collapsed_slice_dims",
    "input_batching_dims": "operand_batching_dims",
    "scatter_indices_batching_dims": "start_indices_batching_dims",
    "scatter_dims_to_operand_dims": "start_index_map",
}


def expanded(b: Builder, x: Node, shape: Sequence[int]) -> Node:
    """A broadcast. That of a constant takes no memory, so it is not charged as a computed one."""
    if x.constant is None or x.shape == tuple(shape):
        return b.broadcast(x, shape)
    return b.constant(np.broadcast_to(x.constant, shape), x.dtype)


def iota(b: Builder, shape: Sequence[int], axis: int, dtype: DType = DType.I32) -> Node:
    """0, 1, 2, ... along `axis`; the other axes have size 1."""
    limits.require_within(shape[axis], spatial.LONGEST_INDEXED_AXIS, "elements on a counted axis")
    return b.constant(
        np.arange(shape[axis]).reshape([-1 if a == axis else 1 for a in range(len(shape))]), dtype
    )


def padded(b: Builder, x: Node, pads: Sequence[Sequence[int]], gaps: Sequence[int], fill: float) -> Node:
    """`gaps` go between the elements, and a negative pad crops."""
    for axis, gap in enumerate(gaps):
        if gap and x.shape[axis] > 1:
            after = [(0, gap * (other == axis + 1)) for other in range(x.rank + 1)]
            spread = b.pad(b.unsqueeze(x, [axis + 1]), after, fill)
            x = b.slice_axis(b.reshape(spread, [*x.shape[:axis], -1, *x.shape[axis + 1 :]]), axis, None, -gap)
    grown = b.pad(x, [(max(before, 0), max(after, 0)) for before, after in pads], fill)
    return spatial.crop(b, grown, pads)[0]


def flipped(b: Builder, x: Node, axes: Sequence[int]) -> Node:
    return b.slice(x, [slice(None, None, -1 if axis in axes else 1) for axis in range(x.rank)])


def _pad(b: Builder, op: Operation) -> Node:
    if op[1].constant is None:
        raise unsupported("padding with a value that depends on the data")
    pads = list(zip(op.get("edge_padding_low"), op.get("edge_padding_high"), strict=True))
    return padded(b, op[0], pads, op.get("interior_padding"), float(op[1].constant))


def _broadcast_in_dim(b: Builder, op: Operation, shape: Sequence[int]) -> Node:
    axes = op.get("broadcast_dimensions")
    ordered = b.transpose(op[0], np.argsort(axes).tolist())
    return expanded(b, b.unsqueeze(ordered, [axis for axis in range(len(shape)) if axis not in axes]), shape)


def _sliced(b: Builder, x: Node, *lists: Sequence[int]) -> Node:
    return b.slice(x, [slice(*bounds) for bounds in zip(*lists, strict=True)])


def _start(b: Builder, index: Node, extent: int, size: int) -> Node:
    """XLA moves a window that would leave the tensor back inside."""
    wide = b.cast(index, DType.I64 if index.dtype in (DType.I64, DType.U32) else DType.I32)
    return b.cast(b.clip(wide, 0, extent - size), DType.I32)


def _window(b: Builder, x: Node, axis: int, start: Node, size: int) -> Node:
    if start.constant is not None:
        return b.slice_axis(x, axis, int(start.constant), int(start.constant) + size)
    return x if size == x.shape[axis] else b.gather(x, b.add(iota(b, [size], 0), start), axis)


def _dynamic_slice(b: Builder, op: Operation) -> Node:
    x = op[0]
    for axis, (index, size) in enumerate(zip(op.operands[1:], op.get("slice_sizes"), strict=True)):
        x = _window(b, x, axis, _start(b, index, x.shape[axis], size), size)
    return x


def _updated(b: Builder, x: Node, update: Node, starts: Sequence[Node]) -> Node:
    if x.shape == update.shape:
        return update
    axis = next(axis for axis in range(x.rank) if x.shape[axis] != update.shape[axis])
    size = update.shape[axis]
    start = _start(b, starts[axis], x.shape[axis], size)
    middle = _updated(b, _window(b, x, axis, start, size), update, starts)
    if start.constant is not None:
        first = int(start.constant)
        return b.concat(
            [b.slice_axis(x, axis, 0, first), middle, b.slice_axis(x, axis, first + size, None)], axis
        )
    offsets = b.sub(iota(b, x.shape, axis), start)
    inside = b.clip(offsets, 0, size - 1)
    return b.map(
        Fn.WHERE, b.map(Fn.EQUAL, offsets, inside), b.gather(middle, b.reshape(inside, [-1]), axis), x
    )


def _gathered(b: Builder, x: Node, indices: Node, numbers: Mapping[str, Any], sizes: Sequence[int]) -> Node:
    """One look-up in a table whose rows run over all the axes that the indices address."""
    vector_axis = numbers.get("index_vector_dim", 0)
    indices = (
        b.unsqueeze(indices, [-1]) if vector_axis == indices.rank else b.move_axis(indices, vector_axis, -1)
    )
    batch = indices.shape[:-1]
    starts = {
        axis: _start(
            b, b.squeeze(b.slice_axis(indices, -1, place, place + 1), [-1]), x.shape[axis], sizes[axis]
        )
        for place, axis in enumerate(numbers.get("start_index_map", []))
    }
    paired = numbers.get("operand_batching_dims", [])
    for axis, other in zip(paired, numbers.get("start_indices_batching_dims", []), strict=True):
        starts[axis] = iota(b, batch, other - (other > vector_axis))
    indexed, rest = sorted(starts), [axis for axis in range(x.rank) if axis not in starts]
    windows = [axis for axis in indexed if sizes[axis] != 1]
    shape = [*batch, *(sizes[axis] for axis in windows)]
    row = None
    for axis in indexed:
        place = b.unsqueeze(starts[axis], range(len(batch), len(shape)))
        if axis in windows:
            place = b.add(place, iota(b, shape, len(batch) + windows.index(axis)))
        row = place if row is None else b.add(b.mul(row, x.shape[axis]), place)
    table = b.transpose(
        b.slice(x, [slice(None if a in starts else sizes[a]) for a in range(x.rank)]), indexed + rest
    )
    table = b.reshape(table, [math.prod(table.shape[: len(indexed)]), *table.shape[len(indexed) :]])
    found = b.gather(table, b.broadcast(row or b.constant(0, DType.I32), shape))
    # Batch axes are labelled from -len(batch) to -1, and the others by their place in `x`.
    labels = [*range(-len(batch), 0), *windows, *rest]
    kept = iter([a for a in range(x.rank) if a not in [*numbers.get("collapsed_slice_dims", []), *paired]])
    offsets, batch_labels = numbers.get("offset_dims", []), iter(labels)
    wanted = [next(kept if axis in offsets else batch_labels) for axis in range(len(batch) + len(offsets))]
    order = [label for label in wanted if label in labels] + [
        label for label in labels if label not in wanted
    ]
    return b.reshape(
        b.transpose(found, map(labels.index, order)), [batch[a] if a < 0 else sizes[a] for a in wanted]
    )


def _scatter(b: Builder, op: Operation) -> Node:
    """Each update is a row over the axes that the indices do not address. One outside is dropped."""
    if len(op.operands) != 3:
        raise unsupported("a scatter of several tensors")
    block = op.instruction.regions[0]
    replaces = not block.instructions and block.returned == [block.arguments[1].number]
    reduction = None if replaces else op.reduction()
    x, indices, updates = op.operands
    numbers = {
        _SCATTER_AS_GATHER.get(key, key): value for key, value in op.get("scatter_dimension_numbers").items()
    }
    single = [*numbers.get("collapsed_slice_dims", []), *numbers.get("operand_batching_dims", [])]
    windows = dict(
        zip((a for a in range(x.rank) if a not in single), numbers.get("offset_dims", []), strict=True)
    )
    sizes = [updates.shape[windows[axis]] if axis in windows else 1 for axis in range(x.rank)]
    indexed = numbers.get("start_index_map", [])
    whole = [axis for axis in windows if axis not in indexed and sizes[axis] == x.shape[axis]]
    order = [*(axis for axis in range(x.rank) if axis not in whole), *whole]
    rows, row_sizes = ([1 if axis in whole else n for axis, n in enumerate(s)] for s in (x.shape, sizes))
    places = _gathered(b, b.reshape(iota(b, [math.prod(rows)], 0), rows), indices, numbers, row_sizes)
    vector_axis = numbers.get("index_vector_dim", 0)
    vectors = (
        b.unsqueeze(indices, [-1]) if vector_axis == indices.rank else b.move_axis(indices, vector_axis, -1)
    )
    for axis, start in zip(indexed, unstack(b, vectors, -1), strict=True):
        inside = b.map(Fn.EQUAL, b.cast(_start(b, start, x.shape[axis], sizes[axis]), start.dtype), start)
        places = b.map(Fn.WHERE, b.unsqueeze(inside, list(windows.values())), places, -1)
    features = [windows[axis] for axis in whole]
    by_row = b.transpose(updates, [*(a for a in range(updates.rank) if a not in features), *features])
    width = math.prod(x.shape[axis] for axis in whole)
    old, new = (b.reshape(node, [1, -1, width]) for node in (b.transpose(x, order), by_row))
    result = scatter_rows(b, old, b.reshape(places, [1, -1]), new, reduction)
    return b.transpose(b.reshape(result, [x.shape[axis] for axis in order]), np.argsort(order).tolist())


def _counting(b: Builder, op: Operation, shape: Sequence[int]) -> Node:
    return expanded(b, iota(b, shape, op.get("iota_dimension"), op.dtype), shape)


MOVEMENT: Mapping[str, Converter] = {
    "broadcast": lambda b, op: expanded(b, op[0], [*op.get("broadcast_sizes"), *op[0].shape]),
    "broadcast_in_dim": lambda b, op: _broadcast_in_dim(b, op, op.shape),
    "concatenate": lambda b, op: b.concat(op.operands, op.get("dimension")),
    "copy": lambda b, op: op[0],
    "dynamic_broadcast_in_dim": lambda b, op: _broadcast_in_dim(b, op, op.integers(1)),
    "dynamic_iota": lambda b, op: _counting(b, op, op.integers(0)),
    "dynamic_reshape": lambda b, op: b.reshape(op[0], op.integers(1)),
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": lambda b, op: _updated(b, op[0], op[1], op.operands[2:]),
    "gather": lambda b, op: _gathered(b, op[0], op[1], op.get("dimension_numbers"), op.get("slice_sizes")),
    "get_dimension_size": lambda b, op: b.constant(op[0].shape[op.get("dimension")], DType.I32),
    "iota": lambda b, op: _counting(b, op, op.shape),
    "optimization_barrier": lambda b, op: op.operands,
    "pad": _pad,
    "real_dynamic_slice": lambda b, op: _sliced(b, op[0], *map(op.integers, (1, 2, 3))),
    "reshape": lambda b, op: b.reshape(op[0], op.shape),
    "reverse": lambda b, op: flipped(b, op[0], op.get("dimensions")),
    "scatter": _scatter,
    "slice": lambda b, op: _sliced(b, op[0], *map(op.get, ("start_indices", "limit_indices", "strides"))),
    "transpose": lambda b, op: b.transpose(op[0], op.get("permutation")),
}
