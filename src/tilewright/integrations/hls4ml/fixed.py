"""The arithmetic of ap_fixed, on values whose step and range are known."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tilewright.errors import Refusal
from tilewright.frontends.damage import unsupported
from tilewright.frontends.lowerings.quantizers import ROUNDINGS, on_grid
from tilewright.ir import Array, Builder, DType, Node, Overflow, Rounding, ops
from tilewright.ir.rounding import round_real


class Unrounded(Builder):
    """Builds what the layers would compute if their types had no limits of range or precision."""


@dataclass(frozen=True)
class Grid:
    """A fixed-point type: codes from `low` to `high`, `step` apart."""

    step: float
    low: int
    high: int
    rounding: Rounding = Rounding.FLOOR
    overflow: Overflow = Overflow.WRAP

    @staticmethod
    def of(precision: Any) -> "Grid":
        if is_bipolar(precision):
            return Grid(1, -1, 1)
        if type(precision).__name__ not in ("FixedPrecisionType", "IntegerPrecisionType"):
            raise unsupported(f"the type {precision}")
        saturation, high = precision.saturation_mode.name, 2 ** (precision.width - precision.signed) - 1
        if saturation == "SAT_ZERO" or precision.saturation_bits:
            raise unsupported(f"the overflow mode of {precision}")
        low = -high - (saturation != "SAT_SYM") if precision.signed else 0
        overflow = Overflow.WRAP if saturation == "WRAP" else Overflow.SATURATE
        return Grid(2.0**-precision.fractional, low, high, ROUNDINGS[precision.rounding_mode.name], overflow)

    def values(self, real: Array) -> Array:
        codes = round_real(np.asarray(real, np.float64) / self.step, self.rounding)
        if self.overflow is Overflow.WRAP:
            span = float(self.high - self.low + 1)
            codes = codes - span * np.floor((codes - self.low) / span)
        return np.asarray(np.clip(codes, self.low, self.high) * self.step)


@dataclass(frozen=True)
class Fixed:
    """Real values from `low` to `high`. They are multiples of `step`, unless that is 0."""

    node: Node
    step: float
    low: float
    high: float

    def fits(self, grid: Grid) -> bool:
        low, high = self._codes(grid)
        return bool(grid.low <= low and high <= grid.high)

    def stored(self, b: Builder, grid: Grid) -> "Fixed":
        """As assigned to a variable of this type, with no more steps than can change a value."""
        if isinstance(b, Unrounded):
            return self
        low, high = self._codes(grid)
        if self.fits(grid) and self.step >= grid.step:
            return self
        if self.fits(grid) or grid.overflow is Overflow.SATURATE:
            low, high = int(max(min(low, 0), grid.low)), int(min(max(high, 0), grid.high))
            grid = replace(grid, low=low, high=high, overflow=Overflow.SATURATE)
        node = on_grid(
            b, self.node, grid.step, grid.low, grid.high, rounding=grid.rounding, overflow=grid.overflow
        )
        return Fixed(node, grid.step, grid.low * grid.step, grid.high * grid.step)

    def coded(self, b: Builder) -> Node:
        """The same values, marked as the codes that they are."""
        if isinstance(b, Unrounded) or isinstance(self.node.op, ops.Dequantize):
            return self.node
        return on_grid(
            b, self.node, self.step, min(int(self.low / self.step), 0), max(int(self.high / self.step), 0)
        )

    def on(self, node: Node) -> "Fixed":
        """Another node with values of the same kind."""
        return replace(self, node=node)

    def _codes(self, grid: Grid) -> Array:
        return round_real(np.array([self.low, self.high]) / grid.step, grid.rounding)


def is_bipolar(precision: Any) -> bool:
    """One bit that stands for -1 or 1."""
    return type(precision).__name__ == "XnorPrecisionType"


def rounded(values: Array, precision: Any) -> Array:
    return Grid.of(precision).values(values)


def weight_values(b: Builder, weight: Any) -> Array:
    """As the C simulation has them: hls4ml prints a weight in decimal, and the simulation rounds that."""
    precision, data = weight.type.precision, np.asarray(weight.data, np.float64)
    if type(precision).__name__ == "ExponentPrecisionType":
        return np.asarray(np.where(data < 0, -1, 1) * 2.0 ** np.trunc(np.log2(np.abs(data))))
    if isinstance(b, Unrounded) and not is_bipolar(precision):
        return data
    printed = np.reshape([float(weight.precision_fmt.format(value)) for value in data.flat], data.shape)
    return (
        np.asarray(np.where(printed % 2, 1.0, -1.0)) if is_bipolar(precision) else rounded(printed, precision)
    )


def assigned(b: Builder, values: Array, precision: Any) -> Array:
    return np.asarray(values) if isinstance(b, Unrounded) else rounded(values, precision)


def constant(b: Builder, numbers: ArrayLike) -> Fixed:
    """Dyadic numbers, on the coarsest grid that holds them."""
    values, step = np.asarray(numbers, np.float64), 1.0
    if not np.isfinite(values).all():
        raise Refusal("has weights that are not finite", "Check the training run.")
    while np.any(values % step) and not isinstance(b, Unrounded):
        step /= 2
    return Fixed(b.constant(values, DType.F32), step, float(values.min()), float(values.max()))
