"""Scales and rounds the weights of a dense layer or a convolution: [*window, inputs of a group, outputs]."""

from dataclasses import replace

import numpy as np

from tilewright.ir import Array, Builder, DType, Node, Quantization, ops
from tilewright.precision.affine import compact


def has_weights(node: Node) -> bool:
    """Whether it is a convolution or a dense layer, with one constant set of weights and a constant bias."""
    if not isinstance(node.op, ops.MatMul | ops.Conv) or any(not x.is_constant for x in node.inputs[1:]):
        return False
    return isinstance(node.op, ops.Conv) or node.inputs[1].rank == 2


def mixes_all_channels(node: Node) -> bool:
    """Whether it has weights, and no groups."""
    return has_weights(node) and node.inputs[1].shape[-2] == node.inputs[0].shape[-1]


def by_input(weights: Array, values: Array) -> Array:
    """A value for each input channel, laid out to broadcast against the weights, whatever their groups."""
    groups = values.reshape(-1, weights.shape[-2])
    return np.repeat(groups, weights.shape[-1] // len(groups), 0).T if len(groups) > 1 else groups.T


def response(weights: Array, values: Array) -> Array:
    """What the layer makes of an input that holds these values in its channels everywhere."""
    return np.asarray((weights.reshape(-1, *weights.shape[-2:]).sum(0) * by_input(weights, values)).sum(0))


def top(bits: int) -> int:
    return (1 << (bits - 1)) - 1


def scales(weights: Array, bits: int) -> Array:
    """A scale for each output channel. With few bits, clipping the largest weights lessens the error."""
    columns = weights.reshape(-1, weights.shape[-1])
    peaks = np.abs(columns).max(0)
    full = np.where(peaks > 0, peaks, peaks.max() or 1.0) / top(bits)
    if bits >= 8:
        return np.asarray(full)
    trials = np.linspace(0.5, 1, 11)[:, None] * full
    errors = [((rounded(columns / trial, bits) * trial - columns) ** 2).sum(0) for trial in trials]
    return np.asarray(np.take_along_axis(trials, np.argmin(errors, 0)[None], 0)[0])


def rounded(steps: Array, bits: int) -> Array:
    return np.asarray(np.clip(np.rint(steps), -top(bits), top(bits)))


def stored(b: Builder, whole: Array, scales: Array, bits: int) -> Node:
    dtype = DType.I16 if bits > 8 else DType.I8
    quant = Quantization.of(dtype, compact(scales), axis=whole.ndim - 1)
    return b.dequantize(b.constant(whole, dtype, replace(quant, low=-top(bits), high=top(bits))))
