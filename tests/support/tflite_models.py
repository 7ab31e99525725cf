"""Writes TFLite files operator by operator, and runs them on LiteRT's reference kernels."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType


class Model:
    def __init__(self):
        self.graph = schema.SubGraphT(tensors=[], inputs=[], outputs=[], operators=[])
        self.model = schema.ModelT(
            version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[schema.BufferT()]
        )

    def subgraph(self):
        """Another graph of the same file, whose `number` an operator can name."""
        other = Model()
        other.model, other.number = self.model, len(self.model.subgraphs)
        self.model.subgraphs.append(other.graph)
        return other

    def state(self, *description, **quantization):
        index = self.tensor("state", *description, **quantization)
        self.graph.tensors[index].isVariable = True
        return index

    def tensor(self, name, shape=(), dtype="float32", scale=None, zero_point=0, axis=0):
        tensor = schema.TensorT(
            name=name, shape=[abs(n) for n in shape], type=getattr(schema.TensorType, str(dtype).upper())
        )
        tensor.shapeSignature = list(shape) if -1 in shape else None
        if scale is not None:
            scales = np.ravel(scale).tolist()
            tensor.quantization = schema.QuantizationParametersT(
                scale=scales, zeroPoint=[zero_point] * len(scales), quantizedDimension=axis
            )
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, *description, **quantization):
        self.graph.inputs.append(self.tensor(*description, **quantization))
        return self.graph.inputs[-1]

    def constant(self, data, shape=None, dtype=None, **quantization):
        data = np.asarray(data, np.int32) if isinstance(data, list) else np.asarray(data)
        index = self.tensor("constant", shape or data.shape, dtype or data.dtype, **quantization)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(schema.BufferT(data=np.frombuffer(data.tobytes(), np.uint8)))
        return index

    def apply(self, kind, operands, results, table=None, **options):
        """An operand is a tensor's index, or the data of a constant. `table` names the options."""
        code = getattr(schema.BuiltinOperator, kind)
        self.model.operatorCodes.append(
            schema.OperatorCodeT(
                builtinCode=code,
                deprecatedBuiltinCode=min(code, 127),
                version=2 if kind == "BROADCAST_TO" else 1,
            )
        )
        operator = schema.OperatorT(
            opcodeIndex=len(self.model.operatorCodes) - 1,
            inputs=[x if type(x) is int else self.constant(x) for x in operands],
            outputs=np.ravel(results).tolist(),
        )
        if table:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{table}Options")
            operator.builtinOptions = getattr(schema, f"{table}OptionsT")(**options)
        self.graph.operators.append(operator)
        return results

    def save(self, path, *outputs):
        self.graph.outputs = list(outputs)
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        path.write_bytes(builder.Output())
        return path


def run_litert(path, *inputs):
    interpreter = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    for port, value in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.resize_tensor_input(port["index"], value.shape)
    interpreter.allocate_tensors()
    for port, value in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(port["index"], value)
    interpreter.invoke()
    return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]
