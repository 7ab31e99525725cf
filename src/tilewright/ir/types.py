"""Tensor types: a shape, an element type and, for codes, what they stand for."""

import math
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]


class InvalidNode(ValueError):
    """Operands or attributes that an op does not accept. A front end reports it as a refusal."""


def require(condition: bool, message: str) -> None:
    if not condition:
        raise InvalidNode(message)


class DType(Enum):
    BOOL = "bool"
    I8 = "int8"
    U8 = "uint8"
    I16 = "int16"
    U16 = "uint16"
    I32 = "int32"
    U32 = "uint32"
    I64 = "int64"
    F8E4M3 = "float8_e4m3"
    """Neuron's FP8: it has infinities and tops out at 240."""
    F8E4M3FN = "float8_e4m3fn"
    """The OCP format: it has no infinity and tops out at 448."""
    F8E5M2 = "float8_e5m2"
    BF16 = "bfloat16"
    F16 = "float16"
    TF32 = "tfloat32"
    """Ten mantissa bits, stored as float32."""
    F32 = "float32"
    F64 = "float64"

    @staticmethod
    def of(dtype: DTypeLike) -> "DType":
        name = np.dtype(dtype).name
        require(name in {member.value for member in DType}, f"elements of type {name} are not supported")
        return DType(name)

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        return np.dtype(np.float32 if self is DType.TF32 else getattr(ml_dtypes, self.value, self.value))

    @cached_property
    def is_float(self) -> bool:
        return "float" in self.value

    @cached_property
    def is_integer(self) -> bool:
        return "int" in self.value

    @cached_property
    def itemsize(self) -> int:
        return self.numpy.itemsize

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """The least and greatest finite values, which are whole numbers for every type."""
        if self is DType.BOOL:
            return 0, 1
        if self is DType.TF32:
            return -(2**128 - 2**117), 2**128 - 2**117
        if self.is_float:
            greatest = int(float(ml_dtypes.finfo(self.numpy).max))
            return -greatest, greatest
        return int(np.iinfo(self.numpy).min), int(np.iinfo(self.numpy).max)

    def store(self, values: ArrayLike) -> Array:
        """Values as this type holds them: floats round to nearest even, integers wrap."""
        with np.errstate(all="ignore"):
            stored: Array = np.asarray(values).astype(self.numpy, copy=False)
            if self is DType.TF32:
                bits = stored.view(np.uint32)
                rounded = np.asarray((bits + np.uint32(0xFFF) + ((bits >> 13) & 1)) & np.uint32(0xFFFFE000))
                return np.where(np.isnan(stored), stored, rounded.view(np.float32))
        return stored


class Rounding(Enum):
    HALF_EVEN = "half_even"
    HALF_UP = "half_up"
    HALF_DOWN = "half_down"
    HALF_AWAY = "half_away"
    HALF_TO_ZERO = "half_to_zero"
    FLOOR = "floor"
    CEIL = "ceil"
    AWAY = "away"
    TO_ZERO = "to_zero"

    @property
    def is_to_nearest(self) -> bool:
        return self.value.startswith("half")


class Overflow(Enum):
    SATURATE = "saturate"
    WRAP = "wrap"


@dataclass(frozen=True)
class Quantization:
    """A code in [low, high] stands for (code - zero point) * scale.

    There is one scale and one zero point, or one of each per index of `axis`. Narrow widths are a code range
    in a wider element type: 4-bit weights are int8 with low -8 and high 7.
    """

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    low: int
    high: int
    axis: int | None = None
    rounding: Rounding = Rounding.HALF_EVEN
    overflow: Overflow = Overflow.SATURATE

    def __post_init__(self) -> None:
        require(len(self.scales) == len(self.zero_points), "scales and zero points differ in number")
        require(self.axis is not None or len(self.scales) == 1, "several scales need an axis")
        require(all(0 < scale < math.inf for scale in self.scales), "a scale is not positive and finite")
        require(self.low <= self.high, f"the code range {self.low}..{self.high} is empty")

    @staticmethod
    def of(
        dtype: DType, scale: ArrayLike, zero_point: ArrayLike = 0, axis: int | None = None
    ) -> "Quantization":
        """Codes over the whole range of `dtype`. The axis is dropped if all its indices agree."""
        scales, zeros = np.ravel(scale).astype(np.float64), np.ravel(zero_point).astype(np.int64)
        require(min(scales.size, zeros.size) > 0, "there is no scale or no zero point")
        require(1 in (scales.size, zeros.size) or scales.size == zeros.size, "scales and zero points differ")
        scales, zeros = np.broadcast_arrays(scales, zeros)
        if (scales == scales[0]).all() and (zeros == zeros[0]).all():
            scales, zeros, axis = scales[:1], zeros[:1], None
        return Quantization(tuple(scales.tolist()), tuple(zeros.tolist()), *dtype.bounds, axis)

    @property
    def scale(self) -> float:
        (only,) = self.scales
        return only

    @property
    def zero_point(self) -> int:
        (only,) = self.zero_points
        return only

    @property
    def is_power_of_two(self) -> bool:
        return all(math.frexp(scale)[0] == 0.5 for scale in self.scales)

    def arrays(self, rank: int) -> tuple[Array, Array]:
        """Scales (float64) and zero points (int64), shaped to broadcast against a tensor of `rank`."""
        shape = [-1 if axis == self.axis else 1 for axis in range(rank)]
        return np.reshape(self.scales, shape), np.reshape(np.array(self.zero_points, np.int64), shape)

    def __str__(self) -> str:
        grid = f"{self.scale:.6g}, {self.zero_point}" if self.axis is None else f"axis {self.axis}"
        modes = [m.value for m in (self.rounding, self.overflow) if m.value not in ("half_even", "saturate")]
        return "<" + ", ".join([grid, f"{self.low}..{self.high}", *modes]) + ">"


@dataclass(frozen=True)
class TensorType:
    shape: Shape
    dtype: DType
    quant: Quantization | None = None

    def __post_init__(self) -> None:
        for size in self.shape:
            if type(size) is not int or size < 0:
                raise InvalidNode(f"{self.shape} is not a shape")
        if quant := self.quant:
            low, high = self.dtype.bounds
            require(low <= quant.low and quant.high <= high, f"codes {quant} do not fit {self.dtype.value}")
            if quant.axis is not None:
                fits = 0 <= quant.axis < self.rank and self.shape[quant.axis] == len(quant.scales)
                require(fits, f"{len(quant.scales)} scales do not fit axis {quant.axis} of {self.shape}")

    @property
    def rank(self) -> int:
        return len(self.shape)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def with_shape(self, shape: Shape) -> "TensorType":
        """The type of a rearrangement or a selection of these elements."""
        require(not self.quant or self.quant.axis is None, "per-axis codes can only be transposed")
        return TensorType(shape, self.dtype, self.quant)

    def real_values(self, stored: Array) -> Array:
        """What the stored elements stand for, as float64. `stored` may have extra leading axes."""
        values: Array = stored.astype(np.float64)
        if self.quant:
            scales, zero_points = self.quant.arrays(self.rank)
            values = np.asarray((values - zero_points) * scales)
        return values

    def __str__(self) -> str:
        return f"{self.dtype.value}[{','.join(map(str, self.shape))}]{self.quant or ''}"
