"""The ops of a language model that decodes with a cache."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tilewright.errors import Refusal
from tilewright.ir.graph import Node, Op
from tilewright.ir.ops.composite import Composite, require_floats, softmax
from tilewright.ir.ops.elementwise import Fn
from tilewright.ir.ops.index import in_range
from tilewright.ir.ops.reduce import broadcasts_to
from tilewright.ir.types import Array, DType, TensorType, require

if TYPE_CHECKING:
    from tilewright.ir.builder import Builder

MASKED = -1e30
"""Added to a score, it leaves no weight; and several of them still add up to a finite number."""


@dataclass(frozen=True)
class UpdateSlice(Op):
    """(x, update, starts): x with `update` written along `axis`. Each index of axis 0 has its own start."""

    axis: int

    def infer(self, *operands: TensorType) -> TensorType:
        x, update, starts = operands
        require(0 < self.axis < x.rank == update.rank, f"{update} cannot be written along axis {self.axis}")
        pairs = enumerate(zip(update.shape, x.shape, strict=True))
        fits = all(part <= whole if axis == self.axis else part == whole for axis, (part, whole) in pairs)
        require(fits and update.dtype is x.dtype, f"{update} is no part of {x}")
        require(starts.dtype.is_integer and starts.shape == x.shape[:1], "each row needs one integer start")
        return x

    def evaluate(self, node: Node, *operands: Array) -> Array:
        x, update, starts = operands
        result, size = x.copy(), update.shape[self.axis]
        last = x.shape[self.axis] - size
        for row, start in enumerate(starts.tolist()):
            if not 0 <= start <= last:
                raise Refusal(f"start {start} is outside 0..{last}", "Check the input data.", node.layer)
            np.moveaxis(result[row], self.axis - 1, 0)[start : start + size] = np.moveaxis(
                update[row], self.axis - 1, 0
            )
        return result


@dataclass(frozen=True)
class CachedAttention(Composite):
    """One token attends to itself, and to the first `lengths` [B] places of a cache.

    The operands are q [B, H, G, D], the token's k and v [B, H, 1, D], the cached keys [B, H, D, S] and values
    [B, H, S, D], the lengths, and an optional bias for the cached scores [B, H, G, S].
    The G queries of a group share a head.
    """

    scale: float

    def infer(self, *operands: TensorType) -> TensorType:
        q, k, v, keys, values, lengths, *bias = operands
        require_floats((q, k, v, keys, values, *bias))
        require(q.rank == keys.rank == 4, "the queries and the cache need four axes")
        (batch, heads, group, depth), places = q.shape, keys.shape[-1]
        shapes = [(1, depth), (1, depth), (depth, places), (places, depth)]
        fits = [x.shape for x in (k, v, keys, values)] == [(batch, heads, *shape) for shape in shapes]
        require(fits and keys.dtype is values.dtype, f"query {q}, key {k} and cache {keys} do not fit")
        require(lengths.dtype.is_integer and lengths.shape == (batch,), "each row needs one integer length")
        require(
            all(broadcasts_to(x.shape, (batch, heads, group, places)) for x in bias), "the bias does not fit"
        )
        return q

    def evaluate(self, node: Node, *operands: Array) -> Array:
        q, k, v, keys, values, lengths, *bias = operands
        is_filled = np.arange(keys.shape[-1]) < lengths.reshape(-1, 1, 1, 1)
        cached = np.where(is_filled, q @ keys * self.scale + sum(bias), -np.inf)
        weights = softmax(np.concatenate([cached, q @ k.swapaxes(-1, -2) * self.scale], -1), -1)
        return np.asarray(weights[..., :-1] @ values + weights[..., -1:] * v)

    def expand(self, b: "Builder", *operands: Node) -> Node:
        q, k, v, keys, values, lengths, *bias = operands
        every_key = b.concat([b.swap_axes(keys, -1, -2), b.cast(k, keys.dtype)], -2)
        every_value = b.concat([values, b.cast(v, keys.dtype)], -2)
        mask = b.pad(self.mask(b, keys, lengths, *bias), [(0, 0)] * 3 + [(0, 1)])
        return b.cast(b.attention(b.cast(q, keys.dtype), every_key, every_value, self.scale, mask), q.dtype)

    def mask(self, b: "Builder", keys: Node, lengths: Node, *bias: Node) -> Node:
        """All that is added to the cached scores."""
        places = b.constant(np.arange(keys.shape[-1]), DType.F32)
        is_empty = b.map(Fn.LESS_EQUAL, b.reshape(b.cast(lengths, DType.F32), (-1, 1, 1, 1)), places)
        mask = b.mul(b.cast(is_empty, DType.F32), MASKED)
        return b.add(mask, b.cast(bias[0], DType.F32)) if bias else mask

    def operations(self, node: Node) -> int:
        return 4 * node.type.size * (node.inputs[3].shape[-1] + 1)


@dataclass(frozen=True)
class ExpertMatMul(Op):
    """(x [T, C or 1, K], weights [E, K, N], experts [T, C]): each row times its expert, in FP32."""

    def infer(self, *operands: TensorType) -> TensorType:
        x, weights, experts = operands
        require((x.rank, weights.rank, experts.rank) == (3, 3, 2), "the operands have the wrong ranks")
        fits = broadcasts_to(x.shape[:2], experts.shape) and x.shape[-1] == weights.shape[1]
        require(
            fits and experts.dtype.is_integer, f"rows {x}, weights {weights} and experts {experts} do not fit"
        )
        return TensorType((*experts.shape, weights.shape[-1]), DType.F32)

    def evaluate(self, node: Node, *operands: Array) -> Array:
        x, weights, experts = operands
        rows = np.broadcast_to(x, (*experts.shape, x.shape[-1])).reshape(-1, x.shape[-1])
        chosen = in_range(experts, len(weights), node).reshape(-1)
        return np.stack([row @ weights[n] for row, n in zip(rows, chosen, strict=True)]).reshape(node.shape)

    def operations(self, node: Node) -> int:
        return 2 * math.prod(node.shape) * node.inputs[0].shape[-1]
