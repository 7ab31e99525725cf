"""Any function of one tensor of codes, as a table: exact for few codes, in straight pieces for many."""

from dataclasses import dataclass

import numpy as np

from tilewright.ir import Array, Builder, DType, Node, Overflow, Quantization, interpreter, ops
from tilewright.precision.affine import Affine, code_range
from tilewright.precision.codes.fixed_point import requantize

_PIECES = (64, 128, 256, 512, 1024)
_FRACTION_BITS = 13
"""Leaves room in 32 bits for a piece that starts well outside the 16-bit range."""
_MOST_EXACT_CODES = 2**14
"""Fixed-point types this narrow are chosen bit by bit, for firmware that must equal the model."""


@dataclass(frozen=True)
class Curve:
    """The real value for each integer that the type of `codes` can hold, least first."""

    codes: Node
    values: Array

    @staticmethod
    def of(value: Affine) -> "Curve | None":
        term = value.sole_term
        if term is None or term.integers.dtype.itemsize > 2:
            return None
        low, high = term.integers.dtype.bounds
        # Codes that cannot occur repeat the nearest that can, so that they raise no false alarm.
        codes = np.clip(np.arange(low, high + 1), *code_range(term.integers))
        return Curve(term.integers, np.clip(codes * term.weight + value.offset, value.floor, value.ceiling))


def tabulate(b: Builder, curve: Curve, dtype: DType, quant: Quantization) -> Node | None:
    """The curve's codes under `quant`, or None if no table comes within one step of them."""
    if quant.axis is not None or dtype.itemsize > 2:
        return None
    exact = b.quantize(b.constant(curve.values), dtype, quant).constant
    assert exact is not None
    if curve.codes.dtype.itemsize == 1:
        return b.apply(ops.integer.Lookup(dtype, quant), curve.codes, b.constant(exact))
    low, high = code_range(curve.codes)
    is_fixed_point = quant.is_power_of_two and bool(curve.codes.quant and curve.codes.quant.is_power_of_two)
    if is_fixed_point and high - low < _MOST_EXACT_CODES:
        return _piece_per_code(b, curve.codes, exact, dtype, quant)
    if quant.overflow is Overflow.WRAP:
        return None

    steps = np.nan_to_num(curve.values / quant.scale + quant.zero_point, nan=quant.zero_point)
    every_code = np.arange(2**16) + curve.codes.dtype.bounds[0]
    op = ops.integer.Interpolate(dtype, quant, _FRACTION_BITS)
    probe = b.input("codes", every_code.shape, curve.codes.dtype)
    for pieces in _PIECES:
        starts, slopes = (b.constant(part, DType.I32) for part in _lines(steps, pieces, quant))
        trial = b.apply(op, probe, starts, slopes)
        found = interpreter.compute([trial], {probe: every_code})[trial]
        if np.abs(found.astype(np.int64) - exact).max() <= 1:
            return b.apply(op, curve.codes, starts, slopes)
    return None


def _piece_per_code(b: Builder, codes: Node, exact: Array, dtype: DType, quant: Quantization) -> Node | None:
    """Spreads the codes over 16 bits, so that each has a level piece of its own, if there are enough."""
    low, high = code_range(codes)
    pieces = next((count for count in _PIECES if high - low < count), None)
    if pieces is None:
        return None
    width = 2**16 // pieces
    spread = Affine.single(codes, width, DType.I16.bounds[0] - low * width, low, high)
    places = requantize(b, spread, codes.shape, DType.I16, Quantization.of(DType.I16, 1))
    levels = exact.take(np.arange(pieces) + low - codes.dtype.bounds[0], mode="clip").astype(np.int32)
    starts, slopes = (b.constant(part, DType.I32) for part in (levels << _FRACTION_BITS, np.zeros(pieces)))
    return b.apply(ops.integer.Interpolate(dtype, quant, _FRACTION_BITS), places, starts, slopes)


def _lines(steps: Array, pieces: int, quant: Quantization) -> tuple[Array, Array]:
    """For each piece, the line that best follows the part of it that does not saturate."""
    rows = np.clip(steps, quant.low - 1, quant.high + 1).reshape(pieces, -1)
    distance = np.arange(rows.shape[1])
    counted = (rows > quant.low - 1) & (rows < quant.high + 1)
    counted |= counted.sum(1, keepdims=True) < 2
    centered = distance - np.average(np.broadcast_to(distance, rows.shape), 1, counted, keepdims=True)
    slopes = (counted * centered * rows).sum(1) / (counted * centered**2).sum(1)
    rest = rows - slopes[:, None] * distance
    starts = (rest.max(1, where=counted, initial=-np.inf) + rest.min(1, where=counted, initial=np.inf)) / 2
    start_codes, slope_codes = (
        np.clip(np.rint(part * 2**_FRACTION_BITS), *DType.I32.bounds) for part in (starts, slopes)
    )
    return start_codes, slope_codes
