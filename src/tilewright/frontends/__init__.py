"""Reads a model, from a file or a live object, into the IR. A package here with a FORMAT is a format."""

import importlib
import logging
import os
import pkgutil
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tilewright import limits
from tilewright.errors import Problems, Refusal
from tilewright.files import open_file
from tilewright.frontends.format import HEAD_BYTES, Format
from tilewright.frontends.huggingface import is_hub_name
from tilewright.frontends.ports import with_requested_ports
from tilewright.frontends.request import Request, shape_mismatch
from tilewright.ir import Graph, InvalidNode, ops
from tilewright.ir.parameter import is_absent
from tilewright.passes.rebatch import with_batch
from tilewright.progress import step

__all__ = ["operators", "read_model"]

_log = logging.getLogger(__name__)

# Exporters record the size of whatever they traced, which is sometimes a whole data set.
_LARGEST_PLAUSIBLE_BATCH = 65_536


def read_model(
    model: object,
    *,
    batch: int | None = None,
    input_shape: Mapping[str, Sequence[int]] | None = None,
    example_inputs: Any = None,
    outputs: Sequence[str] = (),
    fix_input: Mapping[str, Any] | None = None,
    length: int | None = None,
    no_weights: bool = False,
) -> Graph:
    """The graph of a model file, a model folder, a framework's object or an IR graph."""
    shapes = {port: tuple(shape) for port, shape in (input_shape or {}).items()}
    fixed = {port: np.asarray(value) for port, value in (fix_input or {}).items()}
    request = Request(batch, shapes, example_inputs, outputs, fixed, length, no_weights)
    source = Path(model) if isinstance(model, str | os.PathLike) else model
    problems = Problems()
    with step("Reading the model"), problems.collect(str(source) if isinstance(source, Path) else ""):
        try:
            graph = source if isinstance(source, Graph) else _format_of(source).read(source, request)
        except InvalidNode as error:
            raise Refusal(f"is not a valid model: {error}", "Export it again.") from error
        if no_weights and not any(map(is_absent, graph.nodes)):
            fix = "Give a Hugging Face model with no example inputs, or leave it out."
            raise Refusal("this model cannot be read without its weights", fix, "--no-weights")
        limits.require_within(len(graph.nodes), limits.GRAPH_NODES, "nodes")
        request.require_known_ports(list(graph.inputs))
        graph = with_requested_ports(graph, request)
        _require_sound_weights(graph)
        return _with_requested_shapes(graph, request)
    raise Refusal(problems.found)


def operators() -> Mapping[str, Sequence[str]]:
    """The operators that can be read, by framework."""
    return {name: sorted(names) for item in _formats() for name, names in item.operators().items()}


@cache
def _formats() -> list[Format]:
    names = [found.name for found in pkgutil.iter_modules(__path__) if found.ispkg]
    packages = [importlib.import_module(f"{__name__}.{name}") for name in names]
    formats = [package.FORMAT for package in packages if hasattr(package, "FORMAT")]
    return sorted(formats, key=lambda item: (item.order, item.name))


def _format_of(source: object) -> Format:
    if isinstance(source, Path):
        head = _head(source)
        found = next((item for item in _formats() if item.matches_file(source, head)), None)
        if not found and head.startswith(b"version https://git-lfs"):
            raise Refusal("is a Git LFS pointer, not the model", "Fetch the model with `git lfs pull`.")
        what = "is damaged, or is not a model in a known format"
    else:
        found = next((item for item in _formats() if item.takes_object(source)), None)
        what = f"an object of type {type(source).__name__} is not a model in a known format"
    if not found:
        raise Refusal(what, f"These can be read: {', '.join(sorted(item.name for item in _formats()))}.")
    return found


def _head(path: Path) -> bytes:
    if os.path.isdir(path) or is_hub_name(path):
        return b""
    with open_file(path) as stream:
        limits.require_within(os.fstat(stream.fileno()).st_size, limits.MODEL_BYTES, "bytes")
        return stream.read(HEAD_BYTES)


def _require_sound_weights(graph: Graph) -> None:
    """Masks hold infinities and selections may fall back on NaN, but no weight is either."""
    problems = Problems()
    for node in graph.nodes:
        if not node.is_constant or not node.dtype.is_float or node.is_finite:
            continue
        for user in graph.users[node]:
            if np.isnan(node.extremes).any() and user.op != ops.Elementwise(ops.Fn.WHERE):
                problems.add("has NaN among its weights", "Check the training run.", user.layer)
            elif isinstance(user.op, ops.MatMul | ops.Conv) and node in user.inputs[:2]:
                problems.add("has infinite weights", "Check the training run.", user.layer)
    problems.refuse_if_any()


def _with_requested_shapes(graph: Graph, request: Request) -> Graph:
    request.input_shape = {port: x for port, x in request.input_shape.items() if port in graph.inputs}
    if not request.has_dynamic_batch:
        graph = _with_requested_batch(graph, request)
    for port, shape in request.input_shape.items():
        if graph.inputs[port].shape != shape:
            raise shape_mismatch(graph.inputs[port].shape, shape, f"input {port!r}")
    return graph


def _with_requested_batch(graph: Graph, request: Request) -> Graph:
    declared = next((node.shape[0] for node in graph.inputs.values() if node.rank), None)
    wanted = {
        shape[0]
        for port, shape in request.input_shape.items()
        if shape and graph.inputs[port].shape[:1] == (declared,)
    }
    wanted |= {request.batch} if request.batch else set()
    if len(wanted) > 1:
        raise Refusal(f"the options give different batches: {sorted(wanted)}", "Give one.", "--input-shape")
    if wanted:
        return with_batch(graph, wanted.pop())
    if declared and declared > _LARGEST_PLAUSIBLE_BATCH:
        try:
            graph = with_batch(graph, 1)
        except Refusal:
            return graph  # The first axis is not a batch after all.
        _log.warning("The model fixes its batch at %d; using 1. Choose another with --batch.", declared)
    return graph
