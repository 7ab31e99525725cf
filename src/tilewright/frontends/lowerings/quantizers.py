"""The quantizers of quantization-aware training, which take floats and give floats on a grid."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from tilewright.ir import Array, Builder, DType, InvalidNode, Node, Overflow, Quantization, Rounding
from tilewright.ir.ops import Fn
from tilewright.ir.ops.reduce import broadcasts_to
from tilewright.ir.rounding import round_real
from tilewright.ir.types import require

ROUNDINGS = {
    "TRN": Rounding.FLOOR, "TRN_ZERO": Rounding.TO_ZERO, "RND": Rounding.HALF_UP,
    "RND_ZERO": Rounding.HALF_TO_ZERO, "RND_INF": Rounding.HALF_AWAY, "RND_MIN_INF": Rounding.HALF_DOWN,
    "RND_CONV": Rounding.HALF_EVEN,
}  # fmt: skip
"""By their names in `ap_fixed`, which hls4ml and HGQ2 use."""

_CODE_TYPES = (DType.I8, DType.U8, DType.I16, DType.U16, DType.I32, DType.U32)
FLOAT32_CODES = 1 << 24
"""Every whole number up to this is a float32."""


def on_grid(
    b: Builder,
    x: Node,
    scale: ArrayLike,
    low: int,
    high: int,
    *,
    zero_point: ArrayLike = 0,
    rounding: Rounding = Rounding.HALF_EVEN,
    overflow: Overflow = Overflow.SATURATE,
) -> Node:
    """(code - zero point) * scale, for the code of `x` in [low, high]. Both broadcast against `x`."""
    dtype = next((t for t in _CODE_TYPES if t.bounds[0] <= low and high <= t.bounds[1]), None)
    if dtype is None:
        raise InvalidNode(f"codes {low}..{high} need more than 32 bits")
    scales, zeros = np.broadcast_arrays(np.asarray(scale, np.float64), zero_point)
    require(broadcasts_to(scales.shape, x.shape), f"scales {list(scales.shape)} do not fit {list(x.shape)}")
    require(
        np.array_equal(zeros, np.rint(zeros).clip(-(2**32), 2**32)), "a zero point is not a 32-bit integer"
    )
    axes = [axis for axis in range(-scales.ndim, 0) if _varies(scales, axis) or _varies(zeros, axis)]
    if len(axes) > 1:
        step = b.constant(scales, x.dtype)
        shifted = b.add(b.div(x, step), b.constant(zeros, x.dtype))
        codes = on_grid(b, shifted, 1, low, high, rounding=rounding, overflow=overflow)
        return b.mul(b.sub(codes, b.constant(zeros, x.dtype)), step)
    line = tuple(slice(None) if axis in axes else 0 for axis in range(-scales.ndim, 0))
    quant = Quantization.of(dtype, scales[line], zeros[line], x.rank + axes[0] if axes else None)
    quant = replace(quant, low=low, high=high, rounding=rounding, overflow=overflow)
    return b.dequantize(b.quantize(x, dtype, quant), x.dtype)


def bipolar(b: Builder, x: Node, scale: ArrayLike = 1) -> Node:
    """+scale where x >= 0, and -scale elsewhere."""
    if x.constant is not None:
        signs = b.map(Fn.WHERE, b.map(Fn.LESS, x, 0), b.constant(-1, x.dtype), 1)
        return on_grid(b, b.mul(signs, b.constant(scale, x.dtype)), scale, -1, 1)
    # Two codes cannot lie either side of a whole zero point, so they are shifted by half a step.
    below = on_grid(b, x, 2 * np.asarray(scale), -1, 0, rounding=Rounding.FLOOR)
    return b.add(below, b.constant(scale, x.dtype))


@dataclass(frozen=True)
class Grids:
    """A fixed-point type for each element: codes from `low` to `high`, a power of two `step` apart.

    The arrays broadcast against the tensor. An element whose only code is 0 has been pruned.
    """

    step: Array
    low: Array
    high: Array
    rounding: Rounding
    overflow: Overflow

    @property
    def is_uniform(self) -> bool:
        return not any(np.ptp(part) for part in (self.step, self.low, self.high))

    def values(self, real: Array) -> Array:
        codes = round_real(np.asarray(real, np.float64) / self.step, self.rounding)
        if self.overflow is Overflow.WRAP:
            codes = (codes - self.low) % (self.high - self.low + 1) + self.low
        return np.asarray(np.clip(codes, self.low, self.high) * self.step)

    def common(self) -> tuple[float, int, int]:
        """The step and the range of the one grid that holds the values of all."""
        steps = np.where(self.high > self.low, self.step, np.inf)
        step = float(steps.min()) if np.isfinite(steps).any() else 1.0
        return step, int((self.low * self.step).min() / step), int((self.high * self.step).max() / step)


def on_grids(b: Builder, x: Node, grids: Grids) -> Node:
    """Each element on its own grid, and the result as codes of the common one, as a matmul takes them."""
    if x.constant is not None:
        return as_codes(b, grids.values(x.constant), x.dtype)
    step, low, high = grids.common()
    if grids.is_uniform and low < high and max(-low, high) <= FLOAT32_CODES:
        return on_grid(b, x, step, low, high, rounding=grids.rounding, overflow=grids.overflow)

    def constant(values: Array) -> Node:
        return b.constant(values if np.ptp(values) else values.flat[0], x.dtype)

    # A pruned element is multiplied by zero, and so is at home in the widest range.
    kept = grids.high > grids.low
    least, most = int(grids.low.min()), max(int(grids.high.max()), 1)
    lows, highs = np.where(kept, grids.low, least), np.where(kept, grids.high, most)
    steps = b.mul(x, constant(kept / grids.step))
    if not np.ptp(lows) and not np.ptp(highs) and max(-least, most) <= FLOAT32_CODES:
        codes = on_grid(b, steps, 1, least, most, rounding=grids.rounding, overflow=grids.overflow)
    elif grids.overflow is Overflow.WRAP:
        lows, spans = grids.low, grids.high - grids.low + 1
        codes = on_grid(b, steps, 1, *DType.I32.bounds, rounding=grids.rounding)
        turns = b.mul(b.sub(codes, constant(lows)), constant(1 / spans))
        codes = b.sub(
            codes, b.mul(on_grid(b, turns, 1, *DType.I32.bounds, rounding=Rounding.FLOOR), constant(spans))
        )
    else:
        codes = on_grid(
            b, steps, 1, *map(int, np.clip([least, most], *DType.I32.bounds)), rounding=grids.rounding
        )
        # Integer kernels clamp to one limit, so each element is moved to put its own at zero.
        for fn, ends in ((Fn.MAX, lows), (Fn.MIN, highs)):
            if np.ptp(ends):
                codes = b.add(b.map(fn, b.sub(codes, constant(ends)), 0), constant(ends))
    return marked(b, b.mul(codes, constant(np.where(kept, grids.step, step))), step, low, high)


def marked(b: Builder, x: Node, step: float, low: int, high: int) -> Node:
    """Values that lie on this grid already, as its codes if they have no more bits than a float."""
    return on_grid(b, x, step, low, max(high, 1)) if max(-low, high) <= FLOAT32_CODES else x


def as_codes(b: Builder, values: Array, dtype: DType) -> Node:
    """Constants as the narrowest codes that hold them exactly, or as floats if that takes over 16 bits.

    The scale is a power of two, for the whole tensor or else for each index of the last axis.
    """
    plain = b.constant(values, dtype)
    if not np.isfinite(values).all():
        return plain
    fractions, exponents = np.frexp(np.asarray(values, np.float64))
    digits = np.ldexp(fractions, 53).astype(np.int64)
    lowest_bits = np.where(digits, np.ldexp((digits & -digits).astype(np.float64), exponents - 53), np.inf)
    for holder in (DType.I8, DType.I16):
        for axes in (None, tuple(range(values.ndim - 1)))[: 1 + (values.ndim > 1)]:
            steps = lowest_bits.min(axes, initial=np.inf)
            steps = np.where(np.isfinite(steps), steps, 1)
            low, high = holder.bounds
            if ((low <= values / steps) & (values / steps <= high)).all() and steps.min() > 2.0**-64:
                return on_grid(b, plain, steps, low, high)
    return plain


def power_of_two_below(b: Builder, x: Node, least: ArrayLike, most: ArrayLike, stride: int = 1) -> Node:
    """The greatest 2**e that is at most x, for e from `least` to `most` and `stride` apart.

    It is found by bisection, since a logarithm and an exponential would not be exact.
    """
    rungs = int(np.max(np.subtract(most, least))) // stride
    x = b.map(Fn.MIN, x, b.constant(np.exp2(most, dtype=np.float64), x.dtype))
    power = b.constant(np.exp2(least, dtype=np.float64), x.dtype)
    while rungs > 0:
        # No leap is longer than a float32 can hold.
        leap = min((rungs + 1) // 2, 64 // stride)
        higher = b.mul(power, 2.0 ** (leap * stride))
        power = b.map(Fn.WHERE, b.map(Fn.LESS_EQUAL, higher, x), higher, power)
        rungs -= leap
    return b.broadcast(power, x.shape)


def _varies(values: Array, axis: int) -> bool:
    return bool(np.diff(values, axis=axis).any())
