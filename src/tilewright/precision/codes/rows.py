"""Softmax and normalization of rows of codes: sizes each step so that the result is within one step."""

import math

import numpy as np

from tilewright.ir import Array, Builder, DType, Node, Quantization, ops
from tilewright.ir.ops.integer import NORMAL_BITS, ByteNormalize, IntegerSoftmax, Ladder, Moments, Standardize
from tilewright.precision.affine import compact
from tilewright.precision.codes.fixed_point import MOST_SHIFT
from tilewright.precision.codes.sums import Codes

LONGEST_NORMALIZED_ROW = 2**13

_ERROR_BUDGET = 0.95
"""In steps, before the last rounding. Below 1, the rounded result is within a step of the exact one's."""

# The relative error that Newton's method leaves, by its number of iterations.
_RECIPROCAL_ERROR = {2: 1.3e-5, 3: 1e-8}
_TABLE_ROOT_ERROR = 3e-4
"""Relative: the straight pieces' sag, and three roundings to 15 bits."""


def softmax(b: Builder, x: Codes, dtype: DType, quant: Quantization) -> Node | None:
    """Softmax along the last axis, or None if the row is too long or the result's scale too fine."""
    count, size = x.node.shape[-1], x.node.dtype.itemsize
    steps = min(quant.high - quant.zero_point + 1, 1 / quant.scale)
    for table_type, iterations in ((DType.I16, 2), (DType.I32, 2), (DType.I32, 3)):
        bits = IntegerSoftmax.table_bits(table_type)
        one = 2**bits - 1
        ladder = Ladder((count * one).bit_length() - NORMAL_BITS, bits - 1 - NORMAL_BITS)
        rungs = ladder.highest - ladder.lowest
        fraction, exponent = math.frexp(1 / quant.scale)
        multiplier = round(fraction * 2 ** (NORMAL_BITS - rungs))
        shift = 59 + ladder.lowest - exponent

        entry_error = (size - 0.5) / one
        relative = count * entry_error + _RECIPROCAL_ERROR[iterations] + 2.0 ** (rungs + 2 - NORMAL_BITS)
        if steps * relative + entry_error / quant.scale <= _ERROR_BUDGET and 0 <= shift <= MOST_SHIFT:
            distances = np.arange(256) * np.array([[1], [256]])[:size]
            tables = b.constant(np.rint(one * np.exp(-distances * x.scale)), table_type)
            op = IntegerSoftmax(dtype, quant, ladder, iterations, multiplier, shift)
            return b.apply(op, x.node, tables)
    return None


def standardize(b: Builder, x: Codes, op: ops.Normalize) -> Node | None:
    """Rows scaled to a mean square of one, as int32 codes."""
    count, moments = x.node.shape[-1], _moments(x, op)
    if moments is None:
        return None
    whole_bits, root_bits = _whole_bits(count), 15 + moments.ladder.highest - moments.fraction_bits // 2
    deviation_shift = max(0, whole_bits + root_bits - 31)
    result_bits = 31 - whole_bits
    shift = 29 + root_bits - deviation_shift - result_bits
    reach = min(DType.I32.bounds[1], math.ceil(1.001 * math.sqrt(count) * 2**result_bits))
    quant = Quantization((2.0**-result_bits,), (0,), -reach - 1, reach)
    steps = Standardize(DType.I32, quant, moments, deviation_shift, shift)
    return b.apply(steps, x.node) if 0 <= shift <= MOST_SHIFT else None


def normalize_bytes(
    b: Builder, x: Codes, op: ops.Normalize, affine: tuple[Array, Array], dtype: DType, quant: Quantization
) -> Node | None:
    """The fast form, for a gain and a bias by channel. None where it would not be within one step."""
    count, moments = x.node.shape[-1], _moments(x, op)
    gain, bias = compact(affine[0] / quant.scale), compact(affine[1] / quant.scale + quant.zero_point)
    in_bytes = x.node.dtype.itemsize == dtype.itemsize == 1 and (quant.low, quant.high) == dtype.bounds
    if moments is None or not in_bytes or max(gain.ndim, bias.ndim) > 1:
        return None
    ladder, unit_bits = moments.ladder, 15 - _whole_bits(count)
    stretch_bits = 29 + ladder.highest - count.bit_length() - moments.fraction_bits // 2
    mean_shift = max(0, ladder.highest - ladder.lowest - 8)
    heaviest, farthest = float(np.abs(gain).max()), float(np.abs(bias).max())
    bias_bits = 15 - math.frexp(1.001 * farthest + 1)[1]
    # Half of the 32-bit accumulator for the product, and half for the bias.
    shift = min(unit_bits + 15 - math.frexp(1.001 * heaviest + 1e-3)[1], bias_bits + 15)

    unit_error = 2.0 ** (-unit_bits - 1) + 2.0 ** (mean_shift - stretch_bits)
    error = (
        (255 + farthest) * _TABLE_ROOT_ERROR
        + heaviest * unit_error
        + 2.0 ** (-bias_bits - 1)
        + 2.0 ** (14 - shift)
    )
    if error > _ERROR_BUDGET or mean_shift > 8 or stretch_bits < unit_bits or not 0 <= bias_bits <= shift:
        return None
    tables = (
        _root_pieces(count),
        np.broadcast_to(gain * 2.0 ** (shift - unit_bits), count),
        np.broadcast_to(bias * 2.0**bias_bits, count),
    )
    steps = ByteNormalize(
        dtype, quant, moments, mean_shift, stretch_bits - unit_bits, shift - bias_bits, shift
    )
    return b.apply(steps, x.node, *(b.constant(np.rint(table), DType.I16) for table in tables))


def _moments(x: Codes, op: ops.Normalize) -> Moments | None:
    count = x.node.shape[-1]
    count_bits, code_bits = count.bit_length(), 8 * x.node.dtype.itemsize
    # Each factor of the variance must fit 32 bits, the sum of squares in two parts if need be.
    split = max(0, 2 * code_bits + count_bits - 31)
    room = min(
        12, 31 - count_bits - split, 2 * (30 - code_bits - count_bits), 62 - 2 * (code_bits + count_bits)
    )
    fraction_bits = max(room, 0) // 2 * 2
    epsilon = _with_30_bits(op.epsilon * (count / float(x.scale)) ** 2 * 2**fraction_bits)
    deviation = (x.high - x.low) / 2 if op.centered else max(map(abs, x.centered))
    greatest = (math.ceil(count * deviation) ** 2 << fraction_bits) + epsilon
    if not 1 < count <= LONGEST_NORMALIZED_ROW or greatest >= 2**60 or epsilon < 0:
        return None
    least = ((count - 1) << fraction_bits) + epsilon
    # A variance that only reaches a rung's upper end needs no rung above it.
    highest, lowest = ((v.bit_length() - NORMAL_BITS + 1) // 2 for v in (max(greatest - 1, least), least))
    return Moments(None if op.centered else x.zero, fraction_bits, epsilon, Ladder(highest, lowest))


def _root_pieces(count: int) -> Array:
    """The slope and the start of 128 pieces of c / sqrt(w), where c brings the row's length in as well."""
    edges = np.maximum(np.arange(129), 32) / 128
    heights = np.minimum(2.0 ** (14 - count.bit_length()) * count / np.sqrt(edges), 2**15 - 1)
    return np.stack([np.diff(heights), heights[:-1]], axis=1)


def _whole_bits(count: int) -> int:
    """No standardized value exceeds the root of the row's length."""
    return (count.bit_length() + 1) // 2


def _with_30_bits(value: float) -> int:
    dropped = max(0, math.frexp(value)[1] - 30)
    return round(value / 2.0**dropped) << dropped
