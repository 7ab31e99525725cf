"""Spectra of sound and other signals."""

import numpy as np

from tilewright.frontends.budget import require_small
from tilewright.frontends.lowerings import fourier
from tilewright.frontends.onnx.call import Call, Operators, Result
from tilewright.frontends.onnx.tensors import element_type
from tilewright.ir import Array, Builder, DType, Node
from tilewright.ir.types import require

operator = Operators()

_COSINE_TERMS: dict[str, tuple[float, ...]] = {
    "HannWindow": (0.5, -0.5),
    "HammingWindow": (25 / 46, -21 / 46),
    "BlackmanWindow": (0.42, -0.5, 0.08),
}


@operator("DFT")
def dft(b: Builder, c: Call) -> Result:
    axis = c.integer("axis", 1) if c.opset < 20 else int(c.number(2, "axis", -2))
    inverse, onesided, x = c.flag("inverse"), c.flag("onesided"), b.move_axis(c.x, axis, -2)
    require(axis % x.rank != x.rank - 1, "the last axis holds the real and imaginary parts")
    length = int(c.number(1, "length", 2 * (x.shape[-2] - 1) if inverse and onesided else x.shape[-2]))
    return b.move_axis(fourier.dft(b, x, length, inverse=inverse, onesided=onesided), -2, axis)


@operator("STFT")
def stft(b: Builder, c: Call) -> Result:
    # PyTorch's exporters leave out the last axis of a real signal.
    x, window = b.unsqueeze(c.x, [2]) if c.x.rank == 2 else c.x, c.optional(2)
    size = int(c.number(3, "frame length", window.shape[0] if window else x.shape[1]))
    window = window or b.broadcast(b.constant(1, x.dtype), [size])
    require(window.shape == (size,), f"its window does not have the length of a frame, {size}")
    return fourier.stft(b, x, window, int(c.number(1, "frame step")), onesided=c.flag("onesided", True))


@operator(*_COSINE_TERMS)
def cosine_window(b: Builder, c: Call) -> Result:
    size = int(c.number(0, "size"))
    require_small(size)
    angles = 2 * np.pi * np.arange(size) / (size if c.flag("periodic", True) else size - 1)
    shares = _COSINE_TERMS[c.name]
    if c.name == "HammingWindow" and c.opset >= 29:
        shares = c.real("alpha", 0.54), -c.real("beta", 0.46)
    terms = [share * np.cos(order * angles) for order, share in enumerate(shares)]
    return _table(b, c, np.sum(terms, 0))


@operator("MelWeightMatrix")
def mel_filters(b: Builder, c: Call) -> Result:
    """Triangles whose corners are evenly spaced in mels, and then moved down to whole bins."""
    bands, length, rate, low, high = (c.number(place, "settings") for place in range(5))
    require_small(bands * length)
    hertz = np.geomspace(700 + low, 700 + high, bands + 2, endpoint=False) - 700
    corners, bins = (length + 1) * hertz // rate, np.arange(length // 2 + 1)[:, None]
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    slopes = np.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    return _table(b, c, np.where(bins == peak, 1, np.nan_to_num(slopes).clip(0)))


def _table(b: Builder, c: Call, values: Array) -> Node:
    wanted = c.integer("output_datatype", 0)
    return b.constant(values, element_type(wanted) if wanted else DType.F32)
