"""NKI's element types, and the conversions to and from the FP32 in which the engines compute."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

from tilewright.errors import suggest
from tilewright.sim.nki.errors import KernelError

Array = npt.NDArray[Any]

PACKED_TYPES = {"float8_e4m3fn_x4": np.uint32, "float8_e5m2_x4": np.uint32, "float4_e2m1fn_x4": np.uint16}
"""Four floats in one word, the first in its lowest bits."""
MX_TYPES = frozenset(("float8_e8m0fnu", *PACKED_TYPES))


@dataclass(frozen=True, slots=True, eq=False)
class ElementType:
    name: str
    numpy: np.dtype[Any]
    size: int
    is_float: bool
    is_half: bool
    """A 16-bit float, for which the Vector engine has faster modes."""
    bits: np.dtype[Any]
    """The unsigned type of the same size."""

    def widen(self, stored: Array) -> Array:
        """The values as FP32; the result may share memory with `stored`."""
        if self.size == 4 and self.is_float:
            return stored
        if self.is_float and self.name != "bfloat16":
            # A table is several times faster than NumPy's and ml_dtypes' own casts.
            return _all_values(self).take(stored.view(self.bits))
        self._check_unpacked()
        return stored.astype(np.float32)

    def narrow(self, values: Array) -> Array:
        """FP32 `values` rounded to nearest even, ready to be assigned to an array of this type.

        Floats overflow to infinity, or to NaN if they have none; integers saturate, and NaN becomes 0.
        """
        if not self.is_float:
            self._check_unpacked()
            limits = np.iinfo(self.numpy)
            whole = np.rint(values, dtype=np.float64 if self.size == 4 else np.float32)
            whole[np.isnan(whole)] = 0
            return np.clip(whole, limits.min, limits.max).astype(self.numpy)
        if self.size == 1:
            return _narrow_to_fp8(self, values)
        return round_to_tf32(values) if self.name == "tfloat32" else values

    def _check_unpacked(self) -> None:
        if self.name in PACKED_TYPES:
            raise KernelError(
                f"this instruction cannot compute with {self.name}",
                "Only nisa.quantize_mx and nisa.nc_matmul_mx can; copies must keep the type.",
            )


def _element_type(name: str, numpy: Any, is_float: bool) -> ElementType:
    dtype = np.dtype(numpy)
    size = dtype.itemsize
    return ElementType(name, dtype, size, is_float, is_float and size == 2, np.dtype(f"u{size}"))


TYPES = {
    **{
        name: _element_type(name, name, False)
        for name in ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
    },
    "bool": _element_type("bool", np.uint8, False),
    "float32": _element_type("float32", np.float32, True),
    "tfloat32": _element_type("tfloat32", np.float32, True),
    "float16": _element_type("float16", np.float16, True),
    "bfloat16": _element_type("bfloat16", ml_dtypes.bfloat16, True),
    "float8_e4m3": _element_type("float8_e4m3", ml_dtypes.float8_e4m3, True),
    "float8_e4m3fn": _element_type("float8_e4m3fn", ml_dtypes.float8_e4m3fn, True),
    "float8_e5m2": _element_type("float8_e5m2", ml_dtypes.float8_e5m2, True),
    "float8_e8m0fnu": _element_type("float8_e8m0fnu", ml_dtypes.float8_e8m0fnu, True),
    **{name: _element_type(name, word, False) for name, word in PACKED_TYPES.items()},
}


def element_type(dtype: object) -> ElementType:
    """The type that an `nl` name or a NumPy type stands for."""
    if isinstance(dtype, str):
        name = dtype
    elif isinstance(dtype, np.dtype) or (isinstance(dtype, type) and issubclass(dtype, np.generic)):
        name = np.dtype(dtype).name
    else:
        raise KernelError(f"{dtype!r} is not an element type", "Use one such as nl.float32.")
    if found := TYPES.get(name):
        return found
    raise KernelError(f"NKI has no element type {name}", suggest(name, TYPES))


def round_to_tf32(values: Array) -> Array:
    bits = values.view(np.uint32)
    rounded = (bits + (0xFFF + ((bits >> 13) & 1))) & 0xFFFFE000
    return np.where(np.isnan(values), values, rounded.view(np.float32))


@cache
def _all_values(kind: ElementType) -> Array:
    return np.arange(1 << 8 * kind.size).astype(kind.bits).view(kind.numpy).astype(np.float32)


@cache
def _fp8_codes(kind: ElementType) -> Array:
    upper_halves = (np.arange(1 << 16, dtype=np.uint32) << 16).view(np.float32)
    return upper_halves.astype(kind.numpy).view(np.uint8)


def _narrow_to_fp8(kind: ElementType, values: Array) -> Array:
    # The upper half of an FP32 decides the rounding, once its last bit records whether the lower half is 0.
    bits = values.view(np.uint32)
    upper = (bits | ((bits & 0xFFFF) + 0xFFFF)) >> 16
    codes: Array = _fp8_codes(kind).take(upper)
    return codes.view(kind.numpy)
