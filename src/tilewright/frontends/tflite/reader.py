"""Builds the graph of a TFLite file: each operator in floats, between the codes that its tensors hold."""

from dataclasses import replace
from pathlib import Path

from tilewright.frontends.damage import Conversion, Results, reading, unsupported
from tilewright.frontends.examples import port_names
from tilewright.frontends.request import Request
from tilewright.frontends.tflite.operators import OPERATORS, Operation
from tilewright.frontends.tflite.schema import File, Operator, Tensor
from tilewright.ir import Builder, DType, Graph, Node, Rounding, ops
from tilewright.ir.types import require


def read(path: Path, request: Request) -> Graph:
    with reading("a TFLite file"):
        file = File(path.read_bytes())
        inputs, outputs = (
            dict(zip(port_names([(file.name(index),) for index in ports]), ports, strict=True))
            for ports in (file.inputs, file.outputs)
        )
        tensors = {port: file.tensor(index) for port, index in inputs.items()}
        # The converter lists every layer that it fused, of which the first will do.
        layers = [file.name(op.outputs[0]).split(";")[0] if op.outputs else op.kind for op in file.operators]
    shapes = request.shapes({port: tensor.declared for port, tensor in tensors.items()})
    conversion = Conversion()
    walk = _Walk(file, conversion, as_stored=all(shapes[port] == tensors[port].type.shape for port in inputs))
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


class _Walk:
    def __init__(self, file: File, conversion: Conversion, *, as_stored: bool) -> None:
        self.values: Results[int, Node] = Results()
        self._file = file
        self._conversion = conversion
        self._as_stored = as_stored

    def stored(self, b: Builder, index: int) -> Node:
        if index not in self.values and (tensor := self._file.tensor(index)).data is not None:
            self.values[index] = self._conversion.stored(
                b.constant(tensor.data, tensor.type.dtype, tensor.type.quant)
            )
        return self.values[index]

    def convert(self, b: Builder, operator: Operator) -> None:
        if operator.kind not in OPERATORS:
            raise unsupported(f"the operator {operator.kind}")
        operands = [self.stored(b, index) if index != -1 else None for index in operator.inputs]
        tensors = [self._file.tensor(index) for index in operator.outputs]
        operation = Operation(b, operands, operator.options, [tensor.type for tensor in tensors])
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


def _store(b: Builder, result: Node, tensor: Tensor, operator: Operator) -> Node:
    dtype, quant = tensor.type.dtype, tensor.type.quant
    if not quant or operator.kind == "CAST":
        exact = dtype.is_float or not result.dtype.is_float or operator.kind == "CAST"
        require(exact, f"its result is {dtype.value}, but has no scale")
        return b.cast(result, dtype, quant)
    if operator.kind == "QUANTIZE" and not isinstance(result.op, ops.Dequantize):
        quant = replace(quant, rounding=Rounding.HALF_AWAY)
    return b.quantize(b.cast(result, DType.F32), dtype, quant)
