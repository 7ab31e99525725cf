"""Rounds an affine sum to codes: chooses the multipliers, the offset and the one shift that they share."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from tilewright.errors import Refusal
from tilewright.ir import Array, Builder, DType, Node, Overflow, Quantization, Rounding, Shape, ops
from tilewright.ir.rounding import round_real
from tilewright.precision.affine import Affine, Term, compact, is_whole

MOST_SHIFT = 59
"""The longest shift of an AI Engine's accumulator."""

# An error of e steps changes about e of the codes. These bound it at the far end of the output's range,
# so the codes that really occur stay well inside the 1 % that the contract allows.
_MEAN_ERROR = 1 / 128
_PEAK_ERROR = 1 / 32
_NEGLIGIBLE_OFFSET = 1 / 512

# Where one wrong code weighs much, or the cheaper multiplier saves next to nothing, use all 31 bits.
_FEW_LEVELS = 32
_FEW_ELEMENTS = 512
_RAREST_TIE = 100
_RAREST_TIE_OF_PRODUCTS = 512
"""A product of two codes is a multiple of a given number several times as often as a sum is."""

_INEXACT_BITS = {DType.I16: 15, DType.I32: 28}
_CODE_TYPES = (DType.I8, DType.U8, DType.I16, DType.U16, DType.I32)


@dataclass(frozen=True)
class _Fit:
    """Whole numbers, held as float64, that stand for a sum times 2**shift."""

    multipliers: tuple[Array, ...]
    offset: Array
    shift: int
    error: Array
    """In steps of the result."""


def requantize(b: Builder, value: Affine, shape: Shape, dtype: DType, quant: Quantization) -> Node:
    """The codes of `value` under `quant`, rounded once."""
    if quant.overflow is Overflow.WRAP:
        return _wrapped(b, value, shape, dtype, quant)
    scales, zero_points = map(compact, quant.arrays(len(shape)))
    floor, ceiling = (
        compact(round_real(np.clip(end / scales, -(2.0**40), 2.0**40), quant.rounding) + zero_points)
        for end in (value.floor, value.ceiling)
    )
    low, high = (compact(np.clip(end, quant.low, quant.high)) for end in (floor, ceiling))
    if low.ndim or high.ndim:
        return requantize(b, Affine.of(settle(b, value, shape, DType.I32)), shape, dtype, quant)

    zero_point = 0 if zero_points.ndim else int(zero_points)
    terms = tuple(replace(term, weight=compact(term.weight / scales)) for term in value.terms)
    steps = Affine(terms, compact(value.offset / scales + (zero_points - zero_point)))
    op = ops.integer.Requantize(dtype, quant, 0, int(low), int(high), zero_point)
    steps = _without_dead_channels(steps).clamped(op.low - zero_point - 1, op.high - zero_point + 1)
    if _changes_nothing(steps, shape, op):
        return steps.terms[0].integers
    if quant.axis is None and dtype.itemsize < 4 and (guard := _guard_bits(steps, quant.rounding)):
        fine = Quantization(
            (quant.scale / 2**guard,), (0,), int(steps.floor) << guard, int(steps.ceiling) << guard
        )
        holder = DType.I16 if max(-fine.low, fine.high) < 2**15 else DType.I32
        return requantize(b, Affine.of(requantize(b, value, shape, holder, fine)), shape, dtype, quant)
    return _build(b, steps, shape, op)


def settle(b: Builder, value: Affine, shape: Shape, widest: DType) -> Node:
    """`value` as codes of our own choosing: exact if that fits in `widest`, or else as fine as fits."""
    if codes := settle_exactly(b, value, shape, widest):
        return codes
    low, high = value.extremes()
    peak = max(-float(low.min()), float(high.max()), 2.0**-96)
    scale = 2.0 ** (math.frexp(peak)[1] - _INEXACT_BITS[widest])
    return requantize(b, value, shape, widest, Quantization.of(widest, scale))


def settle_exactly(b: Builder, value: Affine, shape: Shape, widest: DType) -> Node | None:
    """`value` as codes with no rounding at all, if some grid within `widest` holds it."""
    codes = value.plain_codes
    if codes and codes.shape == shape and codes.dtype.itemsize <= widest.itemsize:
        return codes
    weights = np.abs(np.concatenate([term.weight.ravel() for term in value.terms]))
    ends = [end for end in (value.floor, value.ceiling) if math.isfinite(end)]
    parts = np.concatenate([weights, value.offset.ravel(), ends])
    lows, highs = value.extremes()
    scale = float(weights[weights > 0].min()) if weights.any() else 1.0
    while np.isfinite(parts).all():
        low, high = np.rint(lows.min() / scale), np.rint(highs.max() / scale)
        types = [t for t in _CODE_TYPES if t.itemsize <= widest.itemsize]
        dtype = next((t for t in types if t.bounds[0] <= low and high <= t.bounds[1]), None)
        if dtype is None:
            break
        if is_whole(parts / scale):
            quant = Quantization((scale,), (0,), min(int(low), 0), max(int(high), 0))
            return requantize(b, value, shape, dtype, quant)
        scale /= 2
    return None


def _wrapped(b: Builder, value: Affine, shape: Shape, dtype: DType, quant: Quantization) -> Node:
    scales, zero_points = quant.arrays(len(shape))
    lows, highs = (round_real(ends / scales, quant.rounding) + zero_points for ends in value.extremes())
    saturating = replace(quant, overflow=Overflow.SATURATE)
    if quant.low <= lows.min() and highs.max() <= quant.high:
        return b.cast(requantize(b, value, shape, dtype, saturating), dtype, quant)
    low, high = DType.I32.bounds
    if lows.min() < low or highs.max() > high:
        what = "the sum can exceed 32 bits on its output's grid before it wraps around"
        raise Refusal(what, "Make the output saturate, or give it fewer fraction bits.", b.layer)
    whole = requantize(b, value, shape, DType.I32, replace(saturating, low=low, high=high))
    return b.apply(ops.integer.Wrap(dtype, quant), whole)


def _without_dead_channels(steps: Affine) -> Affine:
    """A dead channel's scale means nothing, and must not set the shift for the others."""
    terms, offset = [], steps.offset
    for term in steps.terms:
        dead = np.where(term.low == term.high, term.weight, 0) if term.weight.ndim else np.zeros(())
        terms.append(replace(term, weight=compact(term.weight - dead)))
        offset = offset + dead * term.low
    return Affine(tuple(terms), compact(offset))


def _guard_bits(steps: Affine, rounding: Rounding) -> int:
    """Fraction bits to round to first, where no multiplier is exact and yet many results are ties.

    A mean of six is one. The first rounding puts each tie back exactly, for the second to break.
    """
    period = _tie_period(steps, rounding, 2.0**-46)
    return period.bit_length() if period & (period - 1) and is_whole(steps.offset * period) else 0


def _tie_period(steps: Affine, rounding: Rounding, tolerance: float) -> int:
    """The weights' common denominator, if it is small and makes ties common, or else 0."""
    weights = np.unique(np.abs(np.concatenate([term.weight.ravel() for term in steps.terms])))
    of_products = any(isinstance(term.integers.op, ops.integer.Product) for term in steps.terms)
    period = 1
    for weight in weights.tolist():
        near = Fraction(weight).limit_denominator(_RAREST_TIE_OF_PRODUCTS if of_products else _RAREST_TIE)
        period = math.lcm(period, near.denominator)
        if abs(near - weight) > tolerance * weight or period > _RAREST_TIE**2:
            return 0
    return 0 if period % 2 and rounding.is_to_nearest else period


def _changes_nothing(steps: Affine, shape: Shape, op: ops.integer.Requantize) -> bool:
    term = steps.sole_term
    if term is None or (term.integers.shape, term.integers.dtype) != (shape, op.dtype):
        return False
    unmoved = term.weight == 1 and abs(steps.offset + op.zero_point) < 1e-9
    inside = op.low <= term.low.min() and term.high.max() <= op.high
    return bool(unmoved and inside and term.integers.quant == op.quant)


def _build(b: Builder, steps: Affine, shape: Shape, op: ops.integer.Requantize) -> Node:
    """`steps` is in steps of the result, and its clamp marks where the result has saturated."""
    lows, highs = zip(*(term.extremes() for term in steps.terms), strict=True)
    # Beyond these an offset saturates whatever the terms hold; a mask's is infinite.
    offset = np.clip(steps.offset, np.floor(steps.floor - sum(highs)), np.ceil(steps.ceiling - sum(lows)))
    steps = replace(steps, offset=compact(offset))

    fit = _exact_fit(steps)
    is_shift = fit and not fit.offset.any() and [m.tolist() for m in fit.multipliers] == [1]
    pre_shift = 0
    if steps.is_wide and not is_shift:
        steps, pre_shift = _narrowed(steps)
        fit = _exact_fit(steps)
    if fit is None:
        nearest = op.quant.rounding.is_to_nearest
        thrifty = nearest and op.high - op.low >= _FEW_LEVELS and math.prod(shape) > _FEW_ELEMENTS
        # A mere change of scale gives a wrong code every time that its input recurs, and they come in chains.
        thrifty = thrifty and [term.integers.dtype.itemsize for term in steps.terms] != [1]
        # Next to a simple fraction, the multiplier's last bits decide which way many near ties go.
        thrifty = thrifty and not _tie_period(steps, op.quant.rounding, 2.0**-14)
        fit = _nearest_fit(steps, 15, thrifty)
        is_close = fit.error.mean() <= _MEAN_ERROR and fit.error.max() <= _PEAK_ERROR
        if not (thrifty and is_close) or _makes_false_ties(fit):
            fit = _nearest_fit(steps, 31, thrifty)
        if fit.error.max() > 0.5 and op.dtype.itemsize < 4:
            what = "its scales differ too much for 32-bit multipliers to keep the result within one step"
            raise Refusal(what, "Quantize the layer again with a coarser output scale.", b.layer)

    offset_shift = _excess_bits(fit.offset, 31)
    offset = np.clip(np.rint(fit.offset / 2.0**offset_shift), *DType.I32.bounds)
    operands = [b.constant(compact(offset), DType.I32)]
    narrow = not any(_excess_bits(multiplier, 15) for multiplier in fit.multipliers)
    for term, multiplier in zip(steps.terms, fit.multipliers, strict=True):
        operands += [term.integers, b.constant(compact(multiplier), DType.I16 if narrow else DType.I32)]
    if np.broadcast_shapes(*(term.shape for term in operands[1::2])) != shape:
        operands[1] = b.broadcast(operands[1], shape)
    return b.apply(replace(op, shift=fit.shift, offset_shift=offset_shift, pre_shift=pre_shift), *operands)


def _makes_false_ties(fit: _Fit) -> bool:
    """Whether the multipliers were rounded to so few bits that round inputs, like -32768, land on ties."""
    return not any((multiplier % 256).any() for multiplier in fit.multipliers)


def _exact_fit(steps: Affine) -> _Fit | None:
    """Multipliers with no error, where the weights are powers of two or short binary fractions."""
    weights = np.unique(np.abs(np.concatenate([term.weight.ravel() for term in steps.terms])))
    powers_of_two = bool(np.isin(np.frexp(weights)[0], (0, 0.5)).all())
    most = _most_shift(steps, 31 if powers_of_two else 15)
    shift = next((shift for shift in range(most + 1) if is_whole(weights * 2.0**shift)), None)
    if shift is None:
        return None
    offset = steps.offset * 2.0**shift
    if not is_whole(offset):
        # Rounding sees only which side of each half step the sum is on. One more bit keeps that.
        shift = max(shift, 1) + 1
        if shift > _most_shift(steps, 31):
            return None
        offset = np.floor(steps.offset * 2.0 ** (shift - 1)) + np.ceil(steps.offset * 2.0 ** (shift - 1))
    multipliers = tuple(np.rint(term.weight * 2.0**shift) for term in steps.terms)
    return _Fit(multipliers, np.rint(offset), shift, np.zeros(()))


def _nearest_fit(steps: Affine, bits: int, may_drop_offset: bool) -> _Fit:
    shift = max(_most_shift(steps, bits), 0)
    limit = 2**bits - 1
    multipliers = tuple(np.clip(np.rint(term.weight * 2.0**shift), -limit, limit) for term in steps.terms)
    offset, error = steps.offset, np.zeros(())
    for term, multiplier in zip(steps.terms, multipliers, strict=True):
        # The offset takes up the multiplier's error at one input, so that it grows only from there.
        slip = term.weight - multiplier / 2.0**shift
        low, pivot, high = _relevant_inputs(steps, term)
        offset = offset + slip * pivot
        error = error + np.abs(slip) * np.maximum(high - pivot, pivot - low)
    if may_drop_offset and np.abs(offset).max() <= _NEGLIGIBLE_OFFSET:
        offset = np.zeros(())
    return _Fit(multipliers, np.rint(offset * 2.0**shift), shift, error)


def _relevant_inputs(steps: Affine, term: Term) -> tuple[Array, Array, Array]:
    """The ends of the inputs that do not saturate the result, and between them the most common one."""
    if len(steps.terms) > 1:
        quant = term.integers.quant
        return term.low, np.clip(quant.zero_points[0] if quant else 0, term.low, term.high), term.high
    weight = np.where(term.weight == 0, np.inf, term.weight)
    first, zero, last = (
        np.clip((result - steps.offset) / weight, term.low, term.high)
        for result in (steps.floor, min(max(0, steps.floor), steps.ceiling), steps.ceiling)
    )
    return np.minimum(first, last), zero, np.maximum(first, last)


def _narrowed(steps: Affine) -> tuple[Affine, int]:
    """The sum over its 64-bit term once that is shifted into 32 bits, and the shift."""
    (term,) = steps.terms
    low, _, high = _relevant_inputs(steps, term)
    shift = _excess_bits(np.maximum(-low, high), 30)
    low, high = (np.clip(ends / 2.0**shift, *DType.I32.bounds) for ends in (term.low, term.high))
    narrow = Term(term.integers, term.weight * 2.0**shift, np.floor(low), np.ceil(high))
    return replace(steps, terms=(narrow,)), shift


def _most_shift(steps: Affine, bits: int) -> int:
    """The longest shift at which the multipliers fit `bits` and no sum can wrap in 64 bits."""
    reach = np.abs(steps.offset) + sum(np.abs(t.weight) * np.maximum(-t.low, t.high) for t in steps.terms)
    heaviest = max(float(np.abs(term.weight).max()) for term in steps.terms)
    return min(MOST_SHIFT, bits - math.frexp(heaviest)[1], 62 - math.frexp(float(np.max(reach)))[1])


def _excess_bits(values: Array, bits: int) -> int:
    return max(0, math.frexp(float(np.abs(values).max()))[1] - bits)
