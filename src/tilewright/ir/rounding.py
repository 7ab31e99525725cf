"""The rounding and overflow modes, for real numbers and for exact integer shifts."""

import numpy as np

from tilewright.ir.types import Array, Overflow, Rounding


def round_real(values: Array, mode: Rounding) -> Array:
    """Whole numbers, still in the float type of `values`."""
    if mode is Rounding.HALF_EVEN:
        return np.asarray(np.rint(values))
    # The fraction of a magnitude is exact, whereas x - floor(x) rounds for tiny negative x.
    magnitude = np.abs(values)
    whole = np.floor(magnitude)
    with np.errstate(invalid="ignore"):  # An infinity has no fraction, and stays as it is.
        grows = _grows(mode, values < 0, magnitude - whole, 0.5, whole % 2 == 1)
    return np.asarray(np.copysign(whole + grows, values))


def round_shift(values: Array, shift: int, mode: Rounding) -> Array:
    """int64 `values` divided by 2**shift and rounded, exactly. A negative shift multiplies."""
    if shift <= 0:
        return np.asarray(values << -shift)
    if mode is Rounding.HALF_EVEN:
        floor = values >> shift
        return np.asarray(floor + (values - (floor << shift) + (floor & 1) > 1 << (shift - 1)))
    magnitude = np.abs(values)
    whole = magnitude >> shift
    whole = whole + _grows(mode, values < 0, magnitude - (whole << shift), 1 << (shift - 1), whole & 1 == 1)
    return np.asarray(np.where(values < 0, -whole, whole))


def confine(codes: Array, low: int, high: int, mode: Overflow) -> Array:
    if mode is Overflow.WRAP:
        return np.asarray((codes - low) % (high - low + 1) + low)
    return np.asarray(np.clip(codes, low, high))


def _grows(mode: Rounding, negative: Array, fraction: Array, half: float, odd: Array) -> Array:
    """Whether a magnitude with this fraction rounds away from zero."""
    away_by_mode: dict[Rounding, Array | np.bool_] = {
        Rounding.HALF_EVEN: odd,
        Rounding.HALF_UP: ~negative,
        Rounding.HALF_DOWN: negative,
        Rounding.HALF_AWAY: np.True_,
        Rounding.HALF_TO_ZERO: np.False_,
        Rounding.CEIL: ~negative,
        Rounding.FLOOR: negative,
        Rounding.AWAY: np.True_,
        Rounding.TO_ZERO: np.False_,
    }
    away = away_by_mode[mode]
    if mode.is_to_nearest:
        return np.asarray((fraction > half) | ((fraction == half) & away))
    return np.asarray((fraction > 0) & away)
