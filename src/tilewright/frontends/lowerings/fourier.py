"""Fourier transforms as products with their basis, which matrix engines do faster than an FFT's steps.

A signal is [..., length, parts]: one part if it is real, and a real and an imaginary one if not.
"""

import numpy as np

from tilewright.counting import ceil_div
from tilewright.frontends.budget import require_small
from tilewright.ir import Array, Builder, Node
from tilewright.ir.types import require


def dft(b: Builder, x: Node, length: int, *, inverse: bool, onesided: bool) -> Node:
    """The signal is cut or padded to `length`. A one-sided inverse makes half a spectrum a real signal."""
    count = min(x.shape[-2], length // 2 + 1 if inverse and onesided else length)
    basis = _basis(count, x.shape[-1], length, inverse=inverse, onesided=onesided)
    rows = b.reshape(b.slice_axis(x, -2, 0, count), [*x.shape[:-2], -1])
    product = b.matmul(rows, b.constant(basis.reshape(rows.shape[-1], -1), x.dtype))
    return b.reshape(product, [*x.shape[:-2], *basis.shape[2:]])


def stft(b: Builder, x: Node, window: Node, hop: int, *, onesided: bool) -> Node:
    """[B, length, parts] to [B, frames, bins, 2].

    It is a convolution whose channels are the samples of one hop, so that no frame is ever copied out.
    """
    (batch, length, parts), (size,) = x.shape, window.shape
    require(hop >= 1 and size <= length, f"frames of {size}, {hop} apart, do not fit {length} samples")
    basis = b.constant(_basis(size, parts, size, inverse=False, onesided=onesided), x.dtype)
    frames, taps = (length - size) // hop + 1, ceil_div(size, hop)
    weights = _with_length(b, b.mul(basis, b.reshape(window, [-1, 1, 1, 1])), 0, taps * hop)
    hops = b.reshape(_with_length(b, x, 1, (frames - 1 + taps) * hop), [batch, -1, hop * parts])
    return b.reshape(b.conv(hops, b.reshape(weights, [taps, hop * parts, -1])), [batch, frames, -1, 2])


def _with_length(b: Builder, x: Node, axis: int, length: int) -> Node:
    pads = [(0, max(length - size, 0) * (other == axis)) for other, size in enumerate(x.shape)]
    return b.pad(b.slice_axis(x, axis, 0, length), pads)


def _basis(count: int, parts: int, length: int, *, inverse: bool, onesided: bool) -> Array:
    """[count, parts, results, parts of a result]."""
    require(length >= 1 and parts in (1, 2), "a signal needs a length, and one or two parts")
    results = length // 2 + 1 if onesided and not inverse else length
    require_small(count * parts * results * 2)
    steps = np.outer(np.arange(count), np.arange(results)) % length
    waves = np.exp((2j if inverse else -2j) * np.pi / length * steps)[:, None] * np.array([[1], [1j]])[:parts]
    # Rounding takes away what is left of the zeros, such as the sine of pi.
    basis = np.stack([waves.real, waves.imag], -1).round(14) / (length if inverse else 1)
    if inverse and onesided:
        # Each bin stands for its mirror image too, unless it is its own.
        basis = basis[..., :1] * np.where(2 * np.arange(count) % length, 2, 1).reshape(-1, 1, 1, 1)
    return np.asarray(basis)
