"""Keeps the weights of products narrow in memory, while the activations and the arithmetic stay in floats."""

import math

import numpy as np

from tilewright.ir import Builder, DType, Graph, Node, ops
from tilewright.ir.ops import Fn, Reduction
from tilewright.options import WeightType
from tilewright.passes.rewrite import rebuild, with_operands

_LEAST_ELEMENTS = 1 << 12
_LEAST_COLUMNS = 16
"""A narrower product is a router or a head of few classes: it takes no room, and its errors tip choices."""
_BLOCK = 128
"""As in GPTQ and AWQ."""
_CODES = {"int8": (DType.I8, 127), "fp8": (DType.F8E4M3, 240), "int4": (DType.I8, 7)}
_LEAST_ARRIVING_BYTES = 1 << 16
"""Fewer arrive in one short transfer whatever their type."""


def quantized(graph: Graph, kind: WeightType) -> Graph:
    """Rounds to the nearest code, with a scale for each output channel, or in int4 for each block of it."""

    def translate(b: Builder, node: Node, operands: tuple[Node, ...]) -> Node:
        weights = operands[1] if isinstance(node.op, ops.MatMul | ops.ExpertMatMul) else None
        if not weights or not _is_worth_narrowing(weights):
            return with_operands(b, node, operands)
        own, values = Builder(weights.layer), Builder(weights.layer).cast(weights, DType.F32)
        if kind == "int4" and weights.shape[-1] % 2 == 0 and weights.rank == 2:
            return b.apply(node.op, operands[0], _in_blocks(own, values, weights.dtype), *operands[2:]).named(
                node.name
            )
        codes, scales = _rounded(own, values, *_CODES["int8" if kind == "int4" else kind])
        return _scaled_product(b, node, operands, codes, scales)

    return rebuild(graph, translate)


def as_they_arrive(graph: Graph) -> Graph:
    """For a model whose weights alone are quantized, with one scale or one for each output channel."""

    def translate(b: Builder, node: Node, operands: tuple[Node, ...]) -> Node:
        is_product = isinstance(node.op, ops.MatMul) and isinstance(operands[1].op, ops.Dequantize)
        if is_product and (found := _own_codes(b, operands[1].inputs[0])):
            return _scaled_product(b, node, operands, *found)
        return with_operands(b, node, operands)

    return rebuild(graph, translate)


def _is_worth_narrowing(weights: Node) -> bool:
    is_large = weights.type.size >= _LEAST_ELEMENTS and weights.shape[-1] >= _LEAST_COLUMNS
    return weights.is_constant and weights.dtype.is_float and not weights.quant and is_large


def _rounded(b: Builder, values: Node, dtype: DType, top: int) -> tuple[Node, Node]:
    peaks = b.reduce(Reduction.MAX, b.map(Fn.ABS, values), [-2])
    scales = b.map(Fn.MAX, b.div(peaks, top), float(np.finfo(np.float32).tiny))
    steps = b.clip(b.div(values, scales), -top, top)
    return b.cast(b.map(Fn.ROUND, steps) if dtype.is_integer else steps, dtype), scales


def _in_blocks(b: Builder, values: Node, dtype: DType) -> Node:
    depth, width = values.shape
    codes, scales = _rounded(b, b.reshape(values, (-1, math.gcd(depth, _BLOCK), width)), *_CODES["int4"])
    even, odd = (b.slice_axis(b.reshape(codes, values.shape), -1, start, None, 2) for start in (0, 1))
    packed = b.add(b.mul(even, ops.Unpack.RADIX), odd)
    return b.apply(ops.Unpack(dtype), packed, b.cast(b.reshape(scales, (-1, width)), DType.BF16))


def _own_codes(b: Builder, stored: Node) -> tuple[Node, Node] | None:
    quant = stored.quant
    if not (stored.is_constant and quant and stored.rank == 2 and quant.axis in (None, 1)):
        return None
    if stored.dtype.itemsize > 1 or stored.type.nbytes < _LEAST_ARRIVING_BYTES:
        return None
    scales, zeros = quant.arrays(2)
    if stored.dtype is DType.F8E4M3FN:
        # Its numbers reach 448, and Neuron's FP8 only 240.
        return b.cast(b.mul(b.cast(stored, DType.F32), 0.5), DType.F8E4M3), b.constant(2 * scales, DType.F32)
    steps = b.sub(b.cast(stored, DType.I16), b.constant(zeros, DType.I16)) if np.any(zeros) else stored
    if steps is not stored and not -128 <= min(steps.extremes) <= max(steps.extremes) <= 127:
        return None
    return b.cast(steps, stored.dtype if steps is stored else DType.I8), b.constant(scales, DType.F32)


def _scaled_product(b: Builder, node: Node, operands: tuple[Node, ...], codes: Node, scales: Node) -> Node:
    x, weights, *rest = operands
    widened = b.apply(ops.Widen(weights.dtype), codes)
    if isinstance(node.op, ops.ExpertMatMul):
        chosen = b.gather(b.squeeze(scales, [1]), rest[0])
        return b.mul(b.apply(node.op, x, widened, *rest), chosen).named(node.name)
    product = b.mul(b.apply(node.op, x, widened), b.cast(scales, node.dtype))
    return (b.add(product, rest[0]) if rest else product).named(node.name)
