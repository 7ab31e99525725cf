"""Traces a function at fixed shapes, converts it to ONNX, and gives the ports their own names back."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import tensorflow as tf
import tf2onnx

from tilewright import limits
from tilewright.errors import Refusal
from tilewright.frontends import examples
from tilewright.frontends.onnx.reader import Aliases, read_proto
from tilewright.frontends.request import Declared, Request
from tilewright.frontends.tensorflow.effects import require_no_effects
from tilewright.ir import Builder, DType, Graph, Node, ops
from tilewright.passes.rewrite import with_operands
from tilewright.progress import step

_OPSET = 18


def read_saved_model(folder: Path, request: Request) -> Graph:
    size = sum(path.stat().st_size for path in folder.glob("variables/*") if path.is_file())
    limits.require_within(size + (folder / "saved_model.pb").stat().st_size, limits.MODEL_BYTES, "bytes")
    require_no_effects((folder / "saved_model.pb").read_bytes())
    with examples.tracing("TensorFlow", "The SavedModel may be damaged: export it again."), _quiet():
        # The signatures use the model's variables only as long as it is alive.
        model = tf.saved_model.load(str(folder))
    signatures = dict(model.signatures)
    if "serving_default" not in signatures and len(signatures) != 1:
        what = f"has the signatures {sorted(signatures)}, and none is serving_default"
        raise Refusal(what, "Export it with one signature.")
    function = signatures.get("serving_default") or next(iter(signatures.values()))
    return _read_signature(folder.resolve().name, function, function.structured_input_signature[1], request)


def read_function(function: Any, request: Request) -> Graph:
    name = getattr(function, "__name__", type(function).__name__)
    if request.example_inputs is not None:
        call = examples.Call(function, request.example_inputs)
        specs = {
            port: tf.TensorSpec(shape, call.ports[port].dtype) for port, shape in call.shapes(request).items()
        }
        return _convert(name, function, call, specs, request)
    args, kwargs = getattr(
        function, "structured_input_signature", (getattr(function, "input_signature", None), {})
    )
    return _read_signature(name, function, kwargs or args, request)


def _read_signature(name: str, function: Callable[..., Any], signature: Any, request: Request) -> Graph:
    call = examples.Call(
        function, dict(sorted(signature.items())) if isinstance(signature, dict) else signature
    )
    shapes = request.shapes({port: _declared(spec.shape) for port, spec in call.ports.items()})
    specs = {port: tf.TensorSpec(shapes[port], x.dtype) for port, x in call.ports.items()}
    return _convert(name, function, call, specs, request)


def _declared(shape: Any) -> Declared | None:
    return None if shape.rank is None else list(shape.as_list())


def _convert(
    name: str, function: Callable[..., Any], call: examples.Call, specs: Mapping[str, Any], request: Request
) -> Graph:
    places: list[examples.Place] = []

    def flat(*values: Any) -> list[Any]:
        args, kwargs = call.arguments(values)
        found = examples.arrays(function(*args, **kwargs))
        places[:] = [place for place, _ in found]
        return [tf.identity(value) for _, value in found]

    # TensorFlow alters names that it does not like, so the ports travel under plain ones.
    ports = {f"tilewright_port_{place}": port for place, port in enumerate(specs)}
    signature = [tf.TensorSpec(specs[port].shape, specs[port].dtype, plain) for plain, port in ports.items()]
    with (
        step("Converting the TensorFlow model"),
        examples.tracing("TensorFlow", "Check the inputs."),
        _quiet(),
    ):
        traced = tf.function(flat, autograph=False)
        _require_no_state(traced.get_concrete_function(*signature).graph.as_graph_def())
        proto, _ = tf2onnx.convert.from_function(traced, signature, opset=_OPSET)
    # The converter leaves out the inputs that nothing uses.
    left = {ports[port.name] for port in proto.graph.input}
    fixed = {port: value for port, value in request.fix_input.items() if port in left}
    aliases = Aliases(ports, examples.port_names(places))
    read = read_proto(proto, Request(outputs=request.outputs, fix_input=fixed), aliases=aliases)
    inputs = {
        port: Builder(port).input(port, spec.shape, DType.of(spec.dtype.as_numpy_dtype))
        for port, spec in specs.items()
    }
    new: dict[Node, Node] = {}
    for node in read.nodes:
        if isinstance(node.op, ops.Input):
            new[node] = inputs[node.op.port]
        else:
            new[node] = with_operands(Builder(node.layer), node, tuple(new[x] for x in node.inputs))
    return Graph(name, inputs, {port: new[node] for port, node in read.outputs.items()})


def _require_no_state(graph: Any) -> None:
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    if any(node.op.startswith("Assign") for node in nodes):
        fix = "Pass state in as an input, and return its new value."
        raise Refusal("each call changes a variable, but a compiled model has no state", fix)


@contextmanager
def _quiet() -> Iterator[None]:
    """What tf2onnx cannot convert stays in the graph, where the ONNX reader refuses it by name."""
    loggers = {logger: logger.level for logger in map(logging.getLogger, ("tf2onnx", "tensorflow", "absl"))}
    for logger in loggers:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)
