"""Exports a module to ONNX under the user's own port and layer names, and reads that."""

import ast
import importlib
import io
import logging
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_structure

from tilewright.errors import Problems, Refusal
from tilewright.extras import import_extra
from tilewright.frontends import examples
from tilewright.frontends.nki.calls import recording
from tilewright.frontends.onnx.operators.pytorch import traced_kernels
from tilewright.frontends.onnx.reader import Aliases, read_proto
from tilewright.frontends.onnx.table import PYTORCH_DOMAIN
from tilewright.frontends.pytorch.archive import SavedProgram
from tilewright.frontends.pytorch.decompositions import decomposed
from tilewright.frontends.request import Declared, Request
from tilewright.ir import DType, Graph, Shape
from tilewright.ir.ops.foreign import KernelCode
from tilewright.progress import step

_log = logging.getLogger(__name__)

# The first opset that keeps attention and RMS normalization whole.
_OPSET = 23
_ADVICE = "Check the example inputs, and that torch.export.export accepts the model."

LayerNames = Callable[[str], str]
"""From a submodule's path in the exported program to the user's name for it."""


def read(model: Any, request: Request) -> Graph:
    with step("Exporting the PyTorch model"), _quiet():
        if isinstance(model, Path):
            return _read_file(model, request)
        if isinstance(model, torch.export.ExportedProgram):
            return _read_program(model, request)
        token = traced_kernels.set([])
        try:
            return _read_module(model, request)
        finally:
            traced_kernels.reset(token)


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """Takes and returns plain tensors, whatever containers the model uses."""

    def __init__(
        self, model: Any, call: examples.Call, request: Request, places: dict[examples.Place, bool]
    ) -> None:
        super().__init__()
        self.model = model
        self._arguments = call.arguments
        self._with_fixed = partial(_with_fixed, list(call.ports), request)
        self._kept = request.kept
        # Export undoes changes to attributes, so the results' places leave through a bound method.
        self._note = places.update

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        args, kwargs = self._arguments(self._with_fixed(tensors))
        with recording(_as_operator):
            found = [pair for pair in examples.leaves(self.model(*args, **kwargs)) if pair[1] is not None]
        self._note({place: isinstance(value, torch.Tensor) for place, value in found})
        named = zip(examples.port_names([place for place, _ in found]), found, strict=True)
        results = {name: value for name, (_, value) in named if isinstance(value, torch.Tensor)}
        return tuple(results[name] for name in self._kept(list(results)))


def _as_operator(code: KernelCode, operands: Sequence[Any]) -> list[Any]:
    """Only a number goes through ONNX, so that no file can name code to be run."""
    known = traced_kernels.get()
    known.append(code)
    return [
        torch.onnx.ops.symbolic(
            f"{PYTORCH_DOMAIN}::UserKernel", operands, {"call": len(known) - 1, "result": place},
            dtype=getattr(torch, kind.dtype.value), shape=kind.shape, version=1,
        )
        for place, kind in enumerate(code.results)
    ]  # fmt: skip


def _with_fixed(ports: Sequence[str], request: Request, tensors: Sequence[Any]) -> Iterator[Any]:
    """Export knows the value of a single number made while it traces, so the model's `if` can test it."""
    for port, x in zip(ports, tensors, strict=True):
        if port in request.fix_input and x.numel() == 1:
            value = request.fixed(port, tuple(x.shape), DType(str(x.dtype).removeprefix("torch.")))
            x = torch.tensor(value.tolist(), dtype=x.dtype)
        yield x


def _read_module(model: Any, request: Request) -> Graph:
    if isinstance(model, torch.jit.ScriptModule):
        raise Refusal("TorchScript cannot be exported", "Pass the torch.nn.Module that it was made from.")
    model = getattr(model, "_orig_mod", model)
    call = examples.Call(model.forward, request.example_inputs)
    shapes = call.shapes(request)
    tensors = tuple(_example(call.ports[port], shape) for port, shape in shapes.items())
    places: dict[examples.Place, bool] = {}
    flat = _Flat(model, call, request, places)
    is_brevitas = any(type(module).__module__.startswith("brevitas.") for module in model.modules())
    with _inference(flat), examples.tracing("PyTorch", _ADVICE):
        program = (
            _to_qonnx(flat, tensors, list(shapes)) if is_brevitas else torch.export.export(flat, tensors)
        )
    if request.outputs and not is_brevitas:
        _drop_unused(program)
    outputs = []
    for name, is_tensor in zip(examples.port_names(list(places)), places.values(), strict=True):
        if is_tensor:
            outputs.append(name)
        elif not request.outputs:
            _log.warning("The model's result %r is not a tensor, so it is left out.", name)
    outputs, fixing = request.kept(outputs), Request(fix_input=request.fix_input)
    if is_brevitas:
        return read_proto(program, fixing, name=type(model).__name__, aliases=Aliases({}, outputs))
    graph = _convert(program, list(shapes), outputs, fixing, lambda path: path.partition(".")[2])
    return Graph(type(model).__name__, graph.inputs, graph.outputs)


def _to_qonnx(model: Any, tensors: tuple[Any, ...], ports: list[str]) -> Any:
    """PyTorch's exporter would write Brevitas's quantizers out as float arithmetic."""
    export = importlib.import_module("brevitas.export").export_qonnx
    with redirect_stdout(io.StringIO()):
        return export(model, args=tuple(map(torch.zeros_like, tensors)), input_names=ports)


def _read_program(program: Any, request: Request) -> Graph:
    signature = program.graph_signature
    results = program.call_spec.out_spec.unflatten(range(program.call_spec.out_spec.num_leaves))
    places = {index: place for place, index in examples.leaves(results)}
    specs = [spec for spec in signature.output_specs if spec.kind.name == "USER_OUTPUT"]
    outputs = examples.port_names([places[index] for index, spec in enumerate(specs) if _is_tensor(spec)])
    specs = [spec for spec in signature.input_specs if spec.kind.name == "USER_INPUT"]
    inputs = [spec.arg.name for spec in specs if _is_tensor(spec)]
    sizes = {node.name: node.meta["val"].shape for node in program.graph.nodes if node.name in inputs}
    declared = {
        port: [size if isinstance(size, int) else str(size) for size in sizes[port]] for port in inputs
    }
    ranges = {
        str(size): (int(span.lower), float(span.upper))
        for size, span in program.range_constraints.items()
        if str(size) in {axis for axes in declared.values() for axis in axes}
    }
    _require_exported_sizes(request.shapes(declared), declared, ranges)
    kept = request.kept(outputs)
    if request.outputs:
        program = _with_results(program, [outputs.index(name) for name in kept])
    return _convert(program, inputs, kept, request, lambda path: path)


def _with_results(program: Any, places: Sequence[int]) -> Any:
    """A copy that returns these of its tensors, without the operators that only the others need."""
    program = program.run_decompositions({})
    graph, signature = program.graph, program.graph_signature
    pairs = list(zip(signature.output_specs, graph.output_node().args[0], strict=True))
    effects = [pair for pair in pairs if pair[0].kind.name != "USER_OUTPUT"]
    tensors = [pair for pair in pairs if pair[0].kind.name == "USER_OUTPUT" and _is_tensor(pair[0])]
    specs, results = zip(*effects, *(tensors[place] for place in places), strict=True)
    signature.output_specs = list(specs)
    graph.output_node().args = (results,)
    program.module_call_graph[0].signature.out_spec = tree_structure(tuple(places))
    _drop_unused(program)
    return program


def _drop_unused(program: Any) -> None:
    """Export also keeps its assertions about values that nothing uses. ONNX has no place for any of them."""
    program.graph.eliminate_dead_code(
        lambda node: node.op in ("placeholder", "output") or (node.is_impure() and not _is_assertion(node))
    )
    program.graph_module.recompile()


def _is_assertion(node: Any) -> bool:
    return any(word in str(node.target) for word in ("aten._assert", "aten.sym_constrain_range"))


def _read_file(path: Path, request: Request) -> Graph:
    saved = SavedProgram(path, request)
    shapes = request.shapes(saved.input_shapes)
    _require_exported_sizes(shapes, saved.input_shapes, saved.ranges)
    with examples.tracing("PyTorch", "Export and save the model again."):
        tensors = tuple(_placeholder(shape, saved.input_types[port]) for port, shape in shapes.items())
        program = torch.export.export(saved.module, tensors)
    if request.outputs:
        _drop_unused(program)
    graph = _convert(
        program, list(shapes), saved.outputs, Request(fix_input=request.fix_input), saved.layer_name
    )
    return Graph(path.stem, graph.inputs, graph.outputs)


def _require_exported_sizes(
    shapes: Mapping[str, Shape], declared: Mapping[str, Declared], ranges: Mapping[str, tuple[int, float]]
) -> None:
    """A program is traced for a range of sizes, and may have left out what others need."""
    for port, shape in shapes.items():
        for axis, size in zip(declared[port], shape, strict=True):
            low, high = ranges.get(str(axis), (0, math.inf))
            # Export treats a lower bound of 2 as none.
            if size > high or size < low > 2:
                what = f"was exported for sizes from {low} to {high:.0f} on an axis that is now {size}"
                raise Refusal(what, "Choose a size in that range, or export it again.", f"input {port!r}")


def _convert(
    program: Any, inputs: Sequence[str], outputs: Sequence[str], request: Request, names: LayerNames
) -> Graph:
    if not outputs:
        raise Refusal("the model returns no tensor", "Return the tensors that you need.")
    import_extra("onnxscript", extra="torch", purpose="PyTorch's exporter")
    try:
        program = decomposed(program)
        exported = torch.onnx.export(program, opset_version=_OPSET, optimize=False, verbose=False)
    except Exception as error:
        _refuse_unknown_operators(program, names)
        raise Refusal(f"PyTorch cannot convert the model: {examples.summary(error)}", _ADVICE) from error
    if state := exported.exported_program.graph_signature.buffers_to_mutate.values():
        changed = ", ".join(repr(names(name)) for name in state)
        fix = "Pass state in as an input, and return its new value."
        raise Refusal(f"each call changes {changed}, but a compiled model has no state", fix)
    _rename(exported.model.graph, inputs, names)
    if len(exported.model.graph.outputs) != len(outputs):
        raise Refusal("the model returns something that is not a tensor", "Return tensors only.")
    return read_proto(exported.model_proto, request, aliases=Aliases({}, outputs))


def _rename(graph: Any, inputs: Sequence[str], names: LayerNames) -> None:
    """Give an ONNX graph the user's names. The exporter's own `input_names` can clash with inner values."""
    for value in [*graph.initializers.values(), *(result for node in graph for result in node.outputs)]:
        if value.name in inputs:
            value.name += ":inner"
    for value, port in zip(graph.inputs, inputs, strict=True):
        value.name = port
    for node in graph:
        *scopes, operation = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "['']"))
        node.name = _layer(scopes, operation, names) or node.name
        node.metadata_props.clear()


def _layer(scopes: Sequence[str], operation: str, names: LayerNames) -> str:
    """The innermost submodule; an operation in the model's own `forward` goes by its own name."""
    return names(scopes[-1] if scopes and not scopes[-1].startswith("_empty_nn") else "") or operation


def _refuse_unknown_operators(program: Any, names: LayerNames) -> None:
    """The exporter stops at the first operator that it lacks; its internals can tell of them all."""
    try:
        from torch.onnx._internal.exporter import _dispatching, _fx_passes, _registration

        registry = _registration.ONNXRegistry.from_torchlib()
        nodes = _fx_passes.decompose_with_registry(program, registry).graph.nodes
        operators = [node for node in nodes if isinstance(node.target, torch._ops.OperatorBase)]
        unknown = [node for node in operators if _dispatching.dispatch(node, registry)[0] is None]
    except Exception:
        return  # The exporter's own message will do.
    problems = Problems()
    for node in unknown:
        scopes = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
        fix = "Express it with other operators, or move it out of the model."
        problems.add(f"the operator {node.target} is not supported", fix, _layer(scopes, node.name, names))
    problems.refuse_if_any()


def _is_tensor(spec: Any) -> bool:
    return isinstance(spec.arg, torch.export.graph_signature.TensorArgument)


def _example(given: Any, shape: Shape) -> Any:
    """A tensor of its own: export would merge two inputs that are one object."""
    return _placeholder(shape, (given if torch.is_tensor(given) else torch.tensor(np.array(given))).dtype)


def _placeholder(shape: Shape, dtype: Any) -> Any:
    return torch.empty(shape, dtype=dtype)


@contextmanager
def _inference(model: Any) -> Iterator[None]:
    modes: Mapping[Any, bool] = {module: module.training for module in model.modules()}
    for module in modes:
        module.training = False
    try:
        with torch.no_grad():
            yield
    finally:
        for module, training in modes.items():
            module.training = training


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns about its own internals and about packages that the model does not use."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)
