"""Builds the graph of a TFLite file: each operator in floats, between the codes that its tensors hold."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from tilewright import limits
from tilewright.frontends.damage import Conversion, Results, reading, unsupported
from tilewright.frontends.examples import port_names
from tilewright.frontends.request import Request
from tilewright.frontends.tflite.operation import Operation
from tilewright.frontends.tflite.operators import OPERATORS
from tilewright.frontends.tflite.schema import Operator, Subgraph, Tensor
from tilewright.ir import Builder, DType, Graph, Node, Rounding, ops
from tilewright.ir.types import require


def read(path: Path, request: Request) -> Graph:
    with reading("a TFLite file"):
        content = path.read_bytes()
        file = Subgraph(content, 0)
        inputs, outputs = (
            dict(zip(port_names([(file.name(index),) for index in ports]), ports, strict=True))
            for ports in (file.inputs, file.outputs)
        )
        tensors = {port: file.tensor(index) for port, index in inputs.items()}
        # The converter lists every layer that it fused, of which the first will do.
        layers = [file.name(op.outputs[0]).split(";")[0] if op.outputs else op.kind for op in file.operators]
    shapes = request.shapes({port: tensor.declared for port, tensor in tensors.items()})
    conversion = Conversion()
    as_stored = all(shapes[port] == tensors[port].type.shape for port in inputs)
    walk = _Walk(_Model(content, conversion), file, as_stored=as_stored)
    ports = {}
    for port, index in inputs.items():
        with conversion.layer(port) as b:
            stored = tensors[port].type
            ports[port] = b.input(port, shapes[port], stored.dtype)
            walk.values[index] = b.cast(request.value_of(ports[port]), stored.dtype, stored.quant)
    for operator, layer in zip(file.operators, layers, strict=True):
        with conversion.layer(layer) as b:
            walk.convert(b, operator)
    results = {}
    for port, index in outputs.items():
        with conversion.layer(port) as b:
            results[port] = walk.stored(b, index)
    return Graph(path.stem, ports, conversion.outputs(request, list(outputs), results))


class _Model:
    """What the walks through a file's subgraphs share, so that a loop's steps use the same weights."""

    def __init__(self, content: bytes, conversion: Conversion) -> None:
        self._subgraph = cache(partial(Subgraph, content))
        self._conversion = conversion
        self._constants: dict[tuple[Subgraph, int], Node | None] = {}
        self._inlined = 0

    def constant(self, b: Builder, file: Subgraph, index: int) -> Node | None:
        if (file, index) not in self._constants:
            tensor = file.tensor(index)
            self._constants[file, index] = (
                None
                if tensor.data is None
                else self._conversion.stored(b.constant(tensor.data, tensor.type.dtype, tensor.type.quant))
            )
        return self._constants[file, index]

    def call(self, b: Builder, number: int, operands: Sequence[Node]) -> list[Node]:
        file = self._subgraph(number)
        self._inlined += len(file.operators) + 1
        limits.require_within(self._inlined, limits.GRAPH_NODES, "operators or more, once unrolled", "model")
        # A shape may change from step to step, so the stated ones prove nothing.
        walk = _Walk(self, file, as_stored=False)
        walk.values.update(zip(file.inputs, operands, strict=True))
        for operator in file.operators:
            walk.convert(b, operator)
        return [walk.stored(b, index) for index in file.outputs]


class _Walk:
    def __init__(self, model: _Model, file: Subgraph, *, as_stored: bool) -> None:
        self.values: Results[int, Node] = Results()
        self._model = model
        self._file = file
        self._as_stored = as_stored

    def stored(self, b: Builder, index: int) -> Node:
        if index in self.values:
            return self.values[index]
        if (tensor := self._file.tensor(index)).is_state:
            return _cleared(b, tensor)
        return self._model.constant(b, self._file, index) or self.values[index]

    def convert(self, b: Builder, operator: Operator) -> None:
        if operator.kind not in OPERATORS:
            raise unsupported(f"the operator {operator.kind}")
        operands = [self.stored(b, index) if index != -1 else None for index in operator.inputs]
        tensors = [self._file.tensor(index) for index in operator.outputs]
        types = [tensor.type for tensor in tensors]
        operation = Operation(b, operands, operator.options, types, partial(self._model.call, b))
        found = OPERATORS[operator.kind](b, operation)
        results = [operation.activated(found)] if isinstance(found, Node) else found
        for index, tensor, result in zip(operator.outputs, tensors, results, strict=True):
            self._require_shape(result, tensor)
            self.values[index] = _store(b, result, tensor, operator).named(self._file.name(index))

    def _require_shape(self, result: Node, tensor: Tensor) -> None:
        """The file states every shape, which catches damage to the settings of an operator."""
        stated = tensor.type.shape
        if self._as_stored and stated and -1 not in tensor.declared:
            require(result.shape == stated, f"gives {list(result.shape)}, but the file says {list(stated)}")


def _cleared(b: Builder, state: Tensor) -> Node:
    """A recurrent operator's state, as `reset_all_variables` leaves it."""
    dtype, quant = state.type.dtype, state.type.quant
    zeros = b.broadcast(b.constant(0, DType.F32), state.type.shape)
    return b.quantize(zeros, dtype, quant) if quant else b.cast(zeros, dtype)


def _store(b: Builder, result: Node, tensor: Tensor, operator: Operator) -> Node:
    dtype, quant = tensor.type.dtype, tensor.type.quant
    # Codes that an operator only hands on are not rounded again.
    if not quant or result.quant or operator.kind == "CAST":
        exact = dtype.is_float or not result.dtype.is_float or operator.kind == "CAST"
        require(exact, f"its result is {dtype.value}, but has no scale")
        return b.cast(result, dtype, quant)
    if operator.kind == "QUANTIZE" and not isinstance(result.op, ops.Dequantize):
        quant = replace(quant, rounding=Rounding.HALF_AWAY)
    return b.quantize(b.cast(result, DType.F32), dtype, quant)
