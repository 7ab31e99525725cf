"""Products in the OCP Microscaling (MX) formats, where 32 narrow floats share a power of two.

The contracted axis is cut into pieces of 512, each seen as 4 rows of 128. Eight neighbouring columns of a
piece are one group, which is how NeuronCore-v4 finds them in 8 partitions.
"""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from tilewright.counting import ceil_div
from tilewright.ir.graph import Node, Op
from tilewright.ir.ops.linear import MatMul
from tilewright.ir.types import Array, DType, TensorType, require

MX_DEPTH = 512
_SCALE_BIAS = 127
PACK = 4
"""Elements in a word."""
SCALE_ROWS = 4
"""Of each quadrant of a tile, for one piece."""
SCALE_SLOTS = 4
"""A piece's scales may start at one of four rows, so that four pieces share a tile."""
_ROWS = MX_DEPTH // PACK
_QUADRANTS = 4
_PIECE = (PACK, _QUADRANTS * SCALE_ROWS, 8)
_ELEMENTS = {8: ml_dtypes.float8_e4m3fn, 4: ml_dtypes.float4_e2m1fn}
_ACTIVATION_EXPONENT = 7
"""Of a group's largest activation once it is scaled: NeuronCore-v4 keeps it one below E4M3's largest."""


@dataclass(frozen=True)
class MxMatMul(MatMul):
    """`MatMul` of activations rounded to MXFP8 by a matrix of weights rounded to MXFP8 or MXFP4."""

    weight_bits: int

    def infer(self, *operands: TensorType) -> TensorType:
        require(self.weight_bits in _ELEMENTS, f"MX has no elements of {self.weight_bits} bits")
        require(operands[1].rank == 2, "the weights of an MX product must be a matrix")
        return super().infer(*operands)

    def evaluate(self, node: Node, *operands: Array) -> Array:
        a, b, *bias = operands
        groups = _grouped(a)
        _, exponents = np.frexp(_peaks(groups))
        rows = _values(*_encoded(groups, exponents - 1 - _ACTIVATION_EXPONENT, 8), a)
        return super().evaluate(node, rows, _values(*_encoded_weights(b, self.weight_bits), b.T).T, *bias)


@dataclass(frozen=True)
class MxWords(Op):
    """Weights [K, N] as [pieces x 128, N] words of four elements."""

    bits: int

    def infer(self, *operands: TensorType) -> TensorType:
        depth, width = operands[0].shape
        dtype = DType.U32 if self.bits == 8 else DType.U16
        return TensorType((ceil_div(depth, MX_DEPTH) * _ROWS, width), dtype)

    def evaluate(self, node: Node, *operands: Array) -> Array:
        codes = _encoded_weights(operands[0], self.bits)[0].view(np.uint8).astype(node.dtype.numpy)
        words = sum(codes[:, :, place] << self.bits * place for place in range(PACK))
        return np.asarray(words).reshape(node.shape[::-1]).T


@dataclass(frozen=True)
class MxScales(Op):
    """The scales of weights [K, N], as tiles [128, N] in which the Tensor engine finds them."""

    bits: int

    def infer(self, *operands: TensorType) -> TensorType:
        depth, width = operands[0].shape
        return TensorType((ceil_div(depth, MX_DEPTH * SCALE_SLOTS) * _ROWS, width), DType.U8)

    def evaluate(self, node: Node, *operands: Array) -> Array:
        width = node.shape[1]
        codes = _encoded_weights(operands[0], self.bits)[1].reshape(width, -1, _QUADRANTS, SCALE_ROWS)
        codes = np.pad(codes + _SCALE_BIAS, [(0, 0), (0, -codes.shape[1] % SCALE_SLOTS), (0, 0), (0, 0)])
        codes = codes.reshape(width, -1, SCALE_SLOTS, _QUADRANTS, SCALE_ROWS).transpose(1, 3, 2, 4, 0)
        tiles = np.zeros((node.shape[0] // _ROWS, _QUADRANTS, _ROWS // _QUADRANTS, width), np.uint8)
        tiles[:, :, : SCALE_SLOTS * SCALE_ROWS] = codes.reshape(len(tiles), _QUADRANTS, -1, width)
        return tiles.reshape(node.shape)


def _encoded_weights(weights: Array, bits: int) -> tuple[Array, Array]:
    """Elements [N, pieces, 4, 16, 8] and the groups' exponents, which are the least that clip nothing."""
    groups = _grouped(weights.T)
    fractions, exponents = np.frexp(_peaks(groups) / np.float32(ml_dtypes.finfo(_ELEMENTS[bits]).max))
    return _encoded(groups, exponents - (fractions == 0.5), bits)


def _grouped(x: Array) -> Array:
    padded = np.pad(x.astype(np.float32), [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % MX_DEPTH)])
    return padded.reshape(*x.shape[:-1], padded.shape[-1] // MX_DEPTH, *_PIECE)


def _peaks(groups: Array) -> Array:
    return np.asarray(np.abs(groups).max(axis=(-3, -1), keepdims=True))


def _encoded(groups: Array, exponents: Array, bits: int) -> tuple[Array, Array]:
    exponents = np.maximum(exponents, -_SCALE_BIAS)
    return np.ldexp(groups, -exponents).astype(_ELEMENTS[bits]), exponents


def _values(elements: Array, exponents: Array, like: Array) -> Array:
    values: Array = np.ldexp(elements.astype(like.dtype), exponents)
    return values.reshape(*like.shape[:-1], values.shape[-4] * MX_DEPTH)[..., : like.shape[-1]]
