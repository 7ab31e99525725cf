"""From a file or a ModelProto to a graph: parsing, ports and their shapes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from tilewright.errors import Problem, Problems, Refusal
from tilewright.frontends.damage import with_way_around
from tilewright.frontends.onnx.scope import Scope, Translation, names_used
from tilewright.frontends.onnx.tensors import element_type, text
from tilewright.frontends.request import Declared, Request
from tilewright.ir import Builder, Graph, InvalidNode, Node

_EXPORT_AGAIN = "Copy or export the model again."


def read_file(path: Path, request: Request) -> Graph:
    model = onnx.ModelProto()
    try:
        model.ParseFromString(path.read_bytes())
    except DecodeError as error:
        raise Refusal("is a truncated or damaged ONNX file", _EXPORT_AGAIN) from error
    return read_proto(model, request, folder=path.parent, name=path.stem)


@dataclass(frozen=True)
class Aliases:
    """The user's names for the ports of a model that another front end has converted to ONNX."""

    inputs: Mapping[str, str]
    """By the name in the ONNX model."""
    outputs: Sequence[str]
    """In order."""


def read_proto(
    model: onnx.ModelProto,
    request: Request,
    *,
    folder: Path | None = None,
    name: str = "",
    aliases: Aliases | None = None,
) -> Graph:
    """`folder` holds the model's external data."""
    source = model.graph
    if not source.output or not model.opset_import:
        raise Refusal("is an incomplete ONNX model: it has no outputs or no opset", _EXPORT_AGAIN)
    kept = _kept(source, request, aliases)
    tensors = list(kept.values())
    ports = _needed_inputs(source, request, tensors, aliases)
    inputs = _inputs(ports, request)
    scope = Scope(Translation(model, folder, can_be_cut=not aliases), model.opset_import)
    given = {ports[port].name: request.value_of(node) for port, node in inputs.items()}
    try:
        values = dict(zip(kept, scope.run_graph(source, given, tensors), strict=True))
    except Refusal as refusal:
        readable = [port for port, tensor in kept.items() if isinstance(scope.values.get(tensor), Node)]
        raise Refusal(with_way_around(refusal.problems, readable)) from refusal
    outputs = {port: value for port, value in values.items() if isinstance(value, Node)}
    if sequences := [port for port in values if port not in outputs]:
        problems = [Problem("is a sequence", "Return tensors.", f"output {port!r}") for port in sequences]
        raise Refusal(with_way_around(problems, list(outputs)))
    return Graph(name or text(source.name) or "model", inputs, outputs)


def _kept(source: onnx.GraphProto, request: Request, aliases: Aliases | None) -> dict[str, str]:
    """The tensor for each output. Any tensor can be one, which cuts off a model's post-processing."""
    tensors = [port.name for port in source.output]
    if aliases:
        by_port = dict(zip(aliases.outputs, tensors, strict=True))
    else:
        tensors += [name for node in source.node for name in node.output if name in request.outputs]
        by_port = {text(name): name for name in tensors}
    return {port: by_port[port] for port in request.kept(list(by_port))}


def _needed_inputs(
    source: onnx.GraphProto, request: Request, outputs: Sequence[str], aliases: Aliases | None
) -> dict[str, onnx.ValueInfoProto]:
    # Old exporters list every weight as an input too.
    weights = {tensor.name for tensor in source.initializer}
    renamed = aliases.inputs if aliases else {}
    ports = {renamed.get(x.name, text(x.name)): x for x in source.input if x.name not in weights}
    request.require_known_ports(list(ports))
    if not request.outputs:
        return ports
    used, named = names_used(source, outputs), {*request.input_shape, *request.fix_input}
    return {name: port for name, port in ports.items() if port.name in used or name in named}


def _inputs(ports: Mapping[str, onnx.ValueInfoProto], request: Request) -> dict[str, Node]:
    problems = Problems()
    for name, port in ports.items():
        if not port.type.HasField("tensor_type"):
            problems.add("is not a tensor", "Pass tensors.", f"input {name!r}")
    problems.refuse_if_any()
    shapes = request.shapes({name: _declared(port.type.tensor_type) for name, port in ports.items()})
    nodes = {}
    for name, port in ports.items():
        try:
            dtype = element_type(port.type.tensor_type.elem_type)
            nodes[name] = Builder(name).input(name, shapes[name], dtype)
        except InvalidNode as error:
            problems.add(str(error), "Export the model with another input type.", f"input {name!r}")
    problems.refuse_if_any()
    return nodes


def _declared(tensor: onnx.TypeProto.Tensor) -> Declared | None:
    if not tensor.HasField("shape"):
        return None
    return [
        axis.dim_value if axis.HasField("dim_value") else text(axis.dim_param) or None
        for axis in tensor.shape.dim
    ]
