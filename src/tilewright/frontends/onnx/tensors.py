"""ONNX's element types and stored tensors, external data included."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tilewright import files, limits
from tilewright.counting import ceil_div
from tilewright.errors import Refusal
from tilewright.ir import (
    Array,
    Builder,
    DType,
    InvalidNode,
    Node,
    Parameter,
    Quantization,
    TensorType,
    weight_file,
)
from tilewright.ir.types import require
from tilewright.ir.weight_file import WeightFile

_TYPES: dict[int, DType] = {
    TensorProto.BOOL: DType.BOOL,
    TensorProto.INT8: DType.I8,
    TensorProto.UINT8: DType.U8,
    TensorProto.INT16: DType.I16,
    TensorProto.UINT16: DType.U16,
    TensorProto.INT32: DType.I32,
    TensorProto.UINT32: DType.U32,
    TensorProto.INT64: DType.I64,
    TensorProto.FLOAT8E4M3FN: DType.F8E4M3FN,
    TensorProto.FLOAT8E5M2: DType.F8E5M2,
    TensorProto.BFLOAT16: DType.BF16,
    TensorProto.FLOAT16: DType.F16,
    TensorProto.FLOAT: DType.F32,
    TensorProto.DOUBLE: DType.F64,
}
# The IR keeps these in a byte, labelled with their range.
_NARROW_TYPES: dict[int, tuple[DType, int, int]] = {
    TensorProto.INT4: (DType.I8, -8, 7),
    TensorProto.UINT4: (DType.U8, 0, 15),
    TensorProto.INT2: (DType.I8, -2, 1),
    TensorProto.UINT2: (DType.U8, 0, 3),
}


def text(value: str | bytes) -> str:
    """Protobuf hands over a string that is not UTF-8 as bytes."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


def element_type(code: int) -> DType:
    if code not in _TYPES:
        name = TensorProto.DataType.Name(code).lower() if code in TensorProto.DataType.values() else code
        raise InvalidNode(f"elements of type {name} are not supported")
    return _TYPES[code]


def type_code(dtype: DType) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype.numpy)


def code_type(code: int) -> tuple[DType, int, int]:
    """The type that holds codes of this ONNX type, and their range."""
    return _NARROW_TYPES.get(code) or (element_type(code), *element_type(code).bounds)


def are_too_large_to_hold(tensors: Iterable[TensorProto]) -> bool:
    external = (tensor for tensor in tensors if tensor.data_location == TensorProto.EXTERNAL)
    return (
        sum(_stored_bytes(tensor) for tensor in external if _is_plain(tensor)) > weight_file.MOST_BYTES_HELD
    )


def constant(b: Builder, tensor: TensorProto, folder: Path | None, *, on_demand: bool = False) -> Node:
    name = text(tensor.name)
    dtype, low, high = code_type(tensor.data_type)
    require(min(tensor.dims, default=0) >= 0, f"the tensor {name!r} has a negative size")
    limits.require_within(math.prod(max(size, 1) for size in tensor.dims), limits.TENSOR_ELEMENTS, "weights")
    try:
        if on_demand and _is_parameter(tensor):
            file, offset = _external_place(tensor, folder)
            kind = TensorType(tuple(tensor.dims), dtype)
            return b.apply(Parameter(name, kind, partial(file.read, offset, dtype.numpy, kind.shape)))
        data = _values(tensor, folder)
    except (ValueError, TypeError) as error:
        raise Refusal(
            f"the data of the tensor {name!r} is damaged", "Copy or export the model again."
        ) from error
    if dtype.is_float and np.isnan(data).any() and (data.size > 1 or name.endswith(("weight", "bias"))):
        raise Refusal(f"has NaN among its weights ({name!r})", "Check the training run.")
    label = replace(Quantization.of(dtype, 1), low=low, high=high) if (low, high) != dtype.bounds else None
    return b.constant(data, dtype, label)


def _is_plain(tensor: TensorProto) -> bool:
    return tensor.data_type in _TYPES


def _is_parameter(tensor: TensorProto) -> bool:
    is_external = tensor.data_location == TensorProto.EXTERNAL
    return is_external and _is_plain(tensor) and _stored_bytes(tensor) >= weight_file.LEAST_PARAMETER_BYTES


def _stored_bytes(tensor: TensorProto) -> int:
    dtype, low, high = code_type(tensor.data_type)
    bits = 8 * dtype.itemsize if _is_plain(tensor) else (high - low).bit_length()
    return ceil_div(math.prod(tensor.dims) * bits, 8)


def _values(tensor: TensorProto, folder: Path | None) -> Array:
    if tensor.data_location == TensorProto.EXTERNAL:
        file, offset = _external_place(tensor, folder)
        content = file.read(offset, np.dtype(np.uint8), (_stored_bytes(tensor),))
        tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=content.tobytes())
    return numpy_helper.to_array(tensor)


def _external_place(tensor: TensorProto, folder: Path | None) -> tuple[WeightFile, int]:
    length = _stored_bytes(tensor)
    entries = {text(entry.key): text(entry.value) for entry in tensor.external_data}
    location = entries.get("location", "")
    if folder is None:
        raise Refusal(f"its weights are in the file {location!r}", "Pass the model's path, or load its data.")
    offset = int(entries.get("offset") or 0)
    fix = "Keep the data file beside the model, as it was exported."
    try:
        path = files.inside(folder, location)
        if not path.is_file():
            raise Refusal(f"the external data file {location!r} is missing", fix)
        if int(entries.get("length") or length) != length or not 0 <= offset <= path.stat().st_size - length:
            raise Refusal(f"the external data file {location!r} is truncated or is another model's", fix)
        return WeightFile(path), offset
    except OSError as error:
        raise Refusal(f"the external data file {location!r} cannot be read: {error.strerror}", fix) from error
