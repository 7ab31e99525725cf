"""Brings the ops of decoding to the forms that their kernels take. These never appear in a stored graph."""

from dataclasses import dataclass

import numpy as np

from tilewright.ir import Array, DType, Node, Op, TensorType, ops
from tilewright.ir.ops import Fn
from tilewright.passes.rewrite import Rewriter, rule
from tilewright.targets.neuron.geometry import BANK, PARTITIONS

_LEAST_BLOCK_TILES = 4
"""With 128 features, a DMA then moves at least 1 KB for each partition."""
_MOST_BLOCK_TILES = 16
_BLOCKS = 4
"""Each block costs two DMAs, and on average half of one is read in vain."""


@dataclass(frozen=True)
class BlockedAttention(Op):
    """`CachedAttention`, with the cache in blocks of 128 x `tiles` places.

    For the lengths it takes a mask [B, H, G, blocks, 128, tiles], and `skips` [B, 1, 1, blocks], which is 0
    for a block that holds anything and otherwise an offset that is out of range.
    """

    scale: float
    tiles: int

    def infer(self, *operands: TensorType) -> TensorType:
        return TensorType(operands[0].shape, DType.F32)

    def evaluate(self, node: Node, *operands: Array) -> Array:
        raise AssertionError("the cache is never a constant")


@dataclass(frozen=True)
class RoutedMatMul(Op):
    """`ExpertMatMul` as a batch: (x [T, C or 1, 1, K], weights [E, K, N], experts [T, C, 1, 1])."""

    def infer(self, *operands: TensorType) -> TensorType:
        _, weights, experts = operands
        return TensorType((*experts.shape[:-1], weights.shape[-1]), DType.F32)

    def evaluate(self, node: Node, *operands: Array) -> Array:
        x, weights, experts = operands
        return np.asarray(x @ weights[experts[..., 0, 0]])


@rule(ops.CachedAttention)
def attend_in_blocks(b: Rewriter, node: Node, op: ops.CachedAttention) -> Node:
    q, k, v, keys, values, lengths, *bias = node.inputs
    (batch, _, group, depth), places = q.shape, keys.shape[-1]
    fits = max(group, depth) <= PARTITIONS and keys.dtype in (DType.BF16, DType.F16, DType.F32)
    if places % PARTITIONS or not fits or keys.is_constant:
        return op.expand(b, *node.inputs)
    tiles = _block_tiles(places // PARTITIONS, group)
    mask = op.mask(b, keys, lengths, *bias)
    mask = b.reshape(mask, (*mask.shape[:3], -1, PARTITIONS, tiles))
    starts = b.constant(np.arange(0, places, PARTITIONS * tiles), DType.F32)
    is_empty = b.map(Fn.LESS_EQUAL, b.reshape(b.cast(lengths, DType.F32), (batch, 1, 1, 1)), starts)
    beyond = keys.type.size // min(depth, places)
    skips = b.cast(b.mul(b.cast(is_empty, DType.F32), beyond), DType.I32)
    narrow = (b.cast(x, keys.dtype) for x in (q, k, v))
    return b.cast(b.apply(BlockedAttention(op.scale, tiles), *narrow, keys, values, mask, skips), node.dtype)


def _block_tiles(tiles: int, group: int) -> int:
    most = min(max(tiles // _BLOCKS, _LEAST_BLOCK_TILES), _MOST_BLOCK_TILES, BANK // group)
    return max(count for count in range(1, most + 1) if tiles % count == 0)


@rule(ops.ExpertMatMul)
def route_rows(b: Rewriter, node: Node, op: ops.ExpertMatMul) -> Node:
    x, weights, experts = node.inputs
    experts, count = b.reshape(b.cast(experts, DType.F32), (*experts.shape, 1, 1)), weights.shape[0]
    experts = b.add(experts, b.mul(b.cast(b.map(Fn.LESS, experts, 0), DType.F32), count))
    product = b.apply(RoutedMatMul(), b.unsqueeze(x, [2]), weights, b.cast(experts, DType.I32))
    return b.reshape(product, node.shape)


RULES = (attend_in_blocks, route_rows)
