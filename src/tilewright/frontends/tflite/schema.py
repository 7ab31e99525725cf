"""The subgraphs of a TFLite flatbuffer, as plain values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import tflite

from tilewright import limits
from tilewright.errors import Refusal
from tilewright.frontends.damage import unsupported
from tilewright.frontends.request import Declared
from tilewright.frontends.tflite.sparse import Level, densify
from tilewright.ir import Array, DType, Quantization, TensorType

_DTYPES = {
    "FLOAT32": DType.F32, "FLOAT16": DType.F16, "BFLOAT16": DType.BF16, "FLOAT64": DType.F64,
    "BOOL": DType.BOOL, "INT4": DType.I8, "INT8": DType.I8, "UINT8": DType.U8, "INT16": DType.I16,
    "UINT16": DType.U16, "INT32": DType.I32, "UINT32": DType.U32, "INT64": DType.I64,
}  # fmt: skip
_LONGEST_NAME = 4096
LONGEST_LIST = 4096
"""Of sizes or operands. It only keeps a damaged length from filling the memory."""


@dataclass(frozen=True)
class Tensor:
    type: TensorType
    declared: Declared
    data: Array | None
    is_state: bool


@dataclass(frozen=True)
class Operator:
    kind: str
    inputs: list[int]
    """-1 stands for an optional operand that is left out."""
    outputs: list[int]
    options: Mapping[str, Any]


class Subgraph:
    """Reads on demand. A damaged offset shows as an error of `struct` or NumPy."""

    def __init__(self, content: bytes, number: int) -> None:
        self._content = content
        self._model = tflite.Model.GetRootAs(content, 0)
        self._graph = _item(self._model, "Subgraphs", number)
        self.inputs, self.outputs = (_integers(self._graph, name) for name in ("Inputs", "Outputs"))
        count = self._graph.OperatorsLength()
        limits.require_within(count, limits.GRAPH_NODES, "operators")
        self.operators = [self._operator(self._graph.Operators(index)) for index in range(count)]
        if not self.outputs:
            raise ValueError("it has no output")

    def name(self, index: int) -> str:
        name = _item(self._graph, "Tensors", index).Name() or b""
        return name[:_LONGEST_NAME].decode(errors="replace") or f"tensor_{index}"

    def tensor(self, index: int) -> Tensor:
        tensor = _item(self._graph, "Tensors", index)
        kind = _names(tflite.TensorType).get(tensor.Type(), f"number {tensor.Type()}")
        if kind not in _DTYPES:
            raise unsupported(f"the element type {kind}")
        shape = tuple(_integers(tensor, "Shape"))
        limits.require_within(len(shape), limits.TENSOR_RANK, "axes")
        quant = _quantization(tensor.Quantization(), _DTYPES[kind], len(shape))
        if quant and kind == "INT4":
            quant = replace(quant, low=-8, high=7)
        stored = self._buffer(tensor.Buffer())
        if sparsity := tensor.Sparsity():
            data: Array | None = densify(_elements(stored, kind, 0), shape, *_sparse_layout(sparsity))
        elif stored.size or 0 in shape:
            data = _elements(stored, kind, math.prod(shape)).reshape(shape)
        else:
            data = None
        declared = _integers(tensor, "ShapeSignature") or shape
        return Tensor(TensorType(shape, _DTYPES[kind], quant), declared, data, bool(tensor.IsVariable()))

    def _buffer(self, index: int) -> Array:
        if not index:
            return np.empty(0, np.uint8)
        buffer = _item(self._model, "Buffers", index)
        # A file of over 2 GB keeps its weights behind the flatbuffer.
        if buffer.Offset() > 1:
            return np.frombuffer(self._content, np.uint8, buffer.Size(), buffer.Offset())
        return _vector(buffer, "Data")

    def _operator(self, operator: Any) -> Operator:
        code = _item(self._model, "OperatorCodes", operator.OpcodeIndex())
        number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
        kind = _names(tflite.BuiltinOperator).get(number, f"number {number}")
        if kind == "CUSTOM":
            kind += f" {(code.CustomCode() or b'')[:80].decode(errors='replace')!r}"
        return Operator(
            kind, _integers(operator, "Inputs"), _integers(operator, "Outputs"), _options(operator)
        )


def _item(table: Any, vector: str, index: int) -> Any:
    """The generated accessors do not check an index."""
    if not 0 <= index < getattr(table, f"{vector}Length")():
        raise IndexError(f"{vector} has no entry {index}")
    return getattr(table, vector)(index)


def _vector(table: Any, name: str) -> Array:
    found = getattr(table, f"{name}AsNumpy")()
    return found if isinstance(found, np.ndarray) else np.empty(0, np.uint8)


def _integers(table: Any, name: str) -> list[int]:
    found = _vector(table, name)
    limits.require_within(found.size, LONGEST_LIST, f"entries in one list of {name.lower()}")
    return [int(value) for value in found]


@cache
def _names(enumeration: type) -> Mapping[int, str]:
    return {value: name for name, value in vars(enumeration).items() if name[0].isupper()}


def _options(operator: Any) -> dict[str, Any]:
    """Every field of the operator's options, under the name of its accessor, such as "StrideW"."""
    table = operator.BuiltinOptions()
    kind = getattr(tflite, _names(tflite.BuiltinOptions).get(operator.BuiltinOptionsType(), "NONE"), None)
    if table is None or kind is None:
        return {}
    options = kind()
    options.Init(table.Bytes, table.Pos)
    members = vars(kind)
    fields = {name: _integers(options, name) for name in members if f"{name}AsNumpy" in members}
    for name, member in members.items():
        if getattr(getattr(member, "__code__", None), "co_argcount", 0) == 1:
            fields[name] = member(options)
    return fields


def _quantization(parameters: Any, dtype: DType, rank: int) -> Quantization | None:
    if parameters is not None and parameters.DetailsType():
        raise unsupported("quantization by blocks")
    if parameters is None or not dtype.is_integer or not (scales := _vector(parameters, "Scale")).any():
        return None
    zero_points = _vector(parameters, "ZeroPoint")
    low, high = dtype.bounds
    if zero_points.size and not low <= int(zero_points.min()) <= int(zero_points.max()) <= high:
        raise Refusal(f"has a zero point outside {dtype.value}", "Convert the model again.")
    # Early converters gave a bias the channel axis of its weights.
    axis = 0 if rank == 1 else parameters.QuantizedDimension()
    return Quantization.of(dtype, scales, zero_points if zero_points.size else 0, axis)


def _sparse_layout(sparsity: Any) -> tuple[list[Level], list[int], list[int]]:
    def entries(kind: int, table: Any) -> Array:
        vector = getattr(tflite, _names(tflite.SparseIndexVector)[kind])()
        vector.Init(table.Bytes, table.Pos)
        return _vector(vector, "Values").astype(np.int64)

    def level(axis: Any) -> Level:
        if axis.Format() == tflite.DimensionType.DENSE:
            return int(axis.DenseSize())
        segments = entries(axis.ArraySegmentsType(), axis.ArraySegments())
        return segments, entries(axis.ArrayIndicesType(), axis.ArrayIndices())

    order = _integers(sparsity, "TraversalOrder")
    levels = [level(_item(sparsity, "DimMetadata", place)) for place in range(len(order))]
    return levels, order, _integers(sparsity, "BlockMap")


def _elements(stored: Array, kind: str, count: int) -> Array:
    if kind == "INT4":
        nibbles = np.stack([stored << 4, stored], -1).view(np.int8) >> 4
        return np.asarray(nibbles.ravel()[: nibbles.size - count % 2])
    return stored != 0 if kind == "BOOL" else np.require(stored.view(_DTYPES[kind].numpy), requirements="A")
