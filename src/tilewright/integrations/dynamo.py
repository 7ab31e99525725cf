"""The back end behind `torch.compile(model, backend="tilewright", options={"target": ...})`."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from tilewright.compiler import compile, obstacles, read_source
from tilewright.errors import Refusal, listed
from tilewright.integrations.bridge import Compilations, converter_like, require_call_options, to_numpy
from tilewright.integrations.partition import Partition
from tilewright.ir import Array
from tilewright.options import Options
from tilewright.runtime.model import Model, load

Function = Callable[..., Any]

_NAMED_OPERATORS = 8


def backend(
    graph: Any, example_inputs: Sequence[Any], *, options: Mapping[str, Any] | None = None
) -> Function:
    """Dynamo passes weights and sizes as arguments too. Both are compiled in, once a call shows them."""
    settings = dict(options or {})
    on_compile = settings.pop("on_compile", lambda model: None)
    require_call_options(settings)
    announced: set[str] = set()

    def whole(piece: Any, args: Sequence[Any], ports: Sequence[int]) -> Function:
        compiled = _compile(piece, args, ports, settings)
        on_compile(compiled.model)
        return compiled.run

    def whole_or_in_parts(piece: Any, args: Sequence[Any], ports: Sequence[int]) -> Function:
        try:
            return whole(piece, args, ports)
        except Refusal:
            # Then the options or the model's size are at fault, and no operator.
            if _has_kernels(piece, args, settings):
                raise
        partition = Partition(piece, args, partial(_has_kernels, settings=settings))
        names = [getattr(node.target, "__name__", str(node.target)) for node in partition.missing]
        if not announced.issuperset(names):
            announced.update(names)
            warnings.warn(
                f"Tilewright cannot compile {listed(names, _NAMED_OPERATORS)} for {settings['target']}. "
                "That runs in PyTorch, between the compiled parts, and no profile counts its time.",
                stacklevel=2,
            )
        for name in partition.parts:
            part = getattr(partition.module, name)
            delattr(partition.module, name)
            setattr(partition.module, name, _on_first_call(part, whole))
        return partition.module.forward  # type: ignore[no-any-return]

    return _on_first_call(graph, whole_or_in_parts)


def _on_first_call(graph: Any, make: Callable[[Any, Sequence[Any], Sequence[int]], Function]) -> Function:
    compilations: Compilations[Function] = Compilations()

    def run(*args: Any) -> Any:
        # A piece that takes no tensor only makes constants.
        if not (ports := _ports(graph, args)):
            return graph.forward(*args)
        kind = tuple((x.shape, x.dtype) if torch.is_tensor(x) else repr(x) for x in args)
        weights = [x for place, x in enumerate(args) if torch.is_tensor(x) and place not in ports]
        return compilations.get(kind, weights, lambda: make(graph, args, ports))(*args)

    return run


def _ports(graph: Any, args: Sequence[Any]) -> list[int]:
    names = [node.name for node in graph.graph.find_nodes(op="placeholder")]
    tensors = [place for place, value in enumerate(args) if torch.is_tensor(value)]
    return [place for place in tensors if not _is_weight(names[place], args[place])] or tensors


def _has_kernels(graph: Any, args: Sequence[Any], settings: Mapping[str, Any]) -> bool:
    """Whether the target has every operator, found without compiling."""
    ports, options = _ports(graph, args), Options(target=settings["target"])
    if not ports or not tree_leaves(graph.graph.output_node().args):
        return True
    piece = _Piece(graph, args, ports, lambda *_: None)
    try:
        with torch.inference_mode(False):
            return not obstacles(read_source(piece, options, [args[place] for place in ports]), options)
    except Refusal:
        return False


def _is_weight(name: str, value: Any) -> bool:
    return isinstance(value, torch.nn.Parameter) or "_buffers_" in name


@dataclass(frozen=True)
class _Compiled:
    model: Model
    ports: Sequence[int]
    nesting: Any
    results: Sequence[Callable[[Array], Any] | int | float | None]
    """For each result, how to make a tensor of it, or else its value."""
    changed: Sequence[int]
    """The arguments that the graph changes in place. Their new values follow the results."""

    def run(self, *args: Any) -> Any:
        inputs = {name: to_numpy(args[n]) for name, n in zip(self.model.inputs, self.ports, strict=True)}
        values = iter(self.model.run(inputs).values())
        results: list[Any] = [make(next(values)) if callable(make) else make for make in self.results]
        with torch.no_grad():
            for place in self.changed:
                args[place].copy_(converter_like(args[place])(next(values)))
        learning = next((x for x in args if torch.is_tensor(x) and x.requires_grad), None)
        if learning is not None and torch.is_grad_enabled():
            results = [
                _NoGradient.apply(x, learning) if torch.is_tensor(x) and x.is_floating_point() else x
                for x in results
            ]
        return tree_unflatten(results, self.nesting)


class _NoGradient(torch.autograd.Function):  # type: ignore[misc]
    """Keeps a backward pass from silently leaving the compiled part out."""

    @staticmethod
    def forward(context: Any, result: Any, _: Any) -> Any:
        return result.clone()

    @staticmethod
    def backward(context: Any, *_: Any) -> None:
        raise Refusal(
            "a compiled model has no gradients", "Train the model itself, and compile it for inference."
        )


class _Piece(torch.nn.Module):  # type: ignore[misc]
    """Dynamo's graph as a function of its ports alone, which changes none of them."""

    def __init__(
        self, graph: Any, args: Sequence[Any], ports: Sequence[int], note: Callable[..., None]
    ) -> None:
        super().__init__()
        self.piece, self._ports, self._note = graph, tuple(ports), note
        self._fixed = tuple(None if torch.is_tensor(value) else value for value in args)
        for place, value in enumerate(args):
            if torch.is_tensor(value) and place not in ports:
                self.register_buffer(f"weight_{place}", value.detach())

    def forward(self, *tensors: Any) -> list[Any]:
        args: list[Any] = [getattr(self, f"weight_{place}", value) for place, value in enumerate(self._fixed)]
        for place, tensor in zip(self._ports, tensors, strict=True):
            args[place] = tensor.clone()
        versions = {place: args[place]._version for place in self._ports}
        results, nesting = tree_flatten(self.piece(*args))
        changed = [place for place, version in versions.items() if args[place]._version != version]
        self._note(nesting, [converter_like(x) if torch.is_tensor(x) else x for x in results], changed)
        return [*filter(torch.is_tensor, results), *(args[place] for place in changed)]


def _compile(graph: Any, args: Sequence[Any], ports: Sequence[int], settings: Mapping[str, Any]) -> _Compiled:
    noted: list[Any] = []
    piece = _Piece(graph, args, ports, lambda *facts: noted.append(facts))
    # Tensors made in inference mode do not count their changes.
    with torch.inference_mode(False):
        artifact = compile(piece, example_inputs=[args[place] for place in ports], **settings)
    return _Compiled(load(artifact), ports, *noted[-1])
