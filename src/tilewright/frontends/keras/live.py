"""A live model is read as a saved one would be. If it has code of its own, its back end traces it."""

import importlib
import json
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tilewright.errors import Refusal
from tilewright.frontends import examples, pytorch, stablehlo, tensorflow
from tilewright.frontends.keras import unsaved
from tilewright.frontends.keras.reader import build
from tilewright.frontends.keras.saved import Live, Saved
from tilewright.frontends.request import Request
from tilewright.ir import Graph


def read(model: Any, request: Request) -> Graph:
    package = next(
        base.__module__.partition(".")[0] for base in type(model).__mro__ if "keras.src." in base.__module__
    )
    keras = importlib.import_module(package)
    if _inputs(model):
        request = replace(request, example_inputs=_first_argument(model, request.example_inputs))
    given = [x for _, x in examples.arrays(request.example_inputs)]
    if not model.built and not given:
        raise Refusal("the Keras model has not been built", "Call it once, or pass example_inputs.")
    try:
        return _read_layers(model, keras, request)
    except Refusal as by_layers:
        try:
            return _trace(model, keras, request)
        except Refusal as by_tracing:
            problems = by_layers.problems if _inputs(model) else ()
            raise Refusal([*problems, *by_tracing.problems]) from by_tracing


def _first_argument(model: Any, given: Any) -> Any:
    """A graph of layers takes all its inputs in one argument."""
    if isinstance(given, examples.Arguments):
        if len(given.args) != 1 or any(given.kwargs.values()):
            raise Refusal(f"{model.name} is compiled for inference on its inputs alone", "Pass only those.")
        return given.args[0]
    return given[0] if type(given) is tuple and len(given) == 1 else given


def _inputs(model: Any) -> list[Any]:
    return list(getattr(model, "inputs", None) or ())


def _read_layers(model: Any, keras: Any, request: Request) -> Graph:
    if not _inputs(model):
        raise Refusal("is not a graph of layers")
    with examples.tracing("Keras", "Give each custom layer a get_config."), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        config = json.loads(model.to_json())
    unsaved.complete(config, model)
    saved = Saved(model.name, config, Live(model), keras.__version__, sigmoid=unsaved.qkeras_sigmoid())
    names = [x.name for x in _inputs(model)]
    given = request.example_inputs
    found = [
        x
        for _, x in examples.arrays([given.get(name) for name in names] if isinstance(given, dict) else given)
    ]
    if not found:
        return build(saved, request)
    if len(found) != len(names):
        raise Refusal(
            f"the model has the inputs {names}, and {len(found)} examples fit them", "Give one for each."
        )
    shapes = examples.Call(model, dict(zip(names, found, strict=True))).shapes(request)
    sized = replace(request, batch=None, input_shape=shapes)
    return build(saved, sized)


def _trace(model: Any, keras: Any, request: Request) -> Graph:
    given = request.example_inputs
    ports = _inputs(model)
    if given is None and ports:
        shapes = request.shapes({x.name: x.shape for x in ports})
        given = {x.name: np.zeros(shapes[x.name], getattr(x.dtype, "name", x.dtype)) for x in ports}
    elif ports and not isinstance(given, dict):
        given = dict(zip((x.name for x in ports), (x for _, x in examples.arrays(given)), strict=False))

    def forward(*args: Any, **kwargs: Any) -> Any:
        if not ports:
            return model(*args, **kwargs)
        structure = getattr(model, "_inputs_struct", ports if len(ports) > 1 else ports[0])
        return model(examples.with_arrays(structure, (kwargs[x.name] for _, x in examples.arrays(structure))))

    call = examples.Call(forward, given)
    if not model.built:
        with examples.tracing("Keras", "Check the example inputs."):
            args, kwargs = call.arguments(call.ports.values())
            forward(*args, **kwargs)
    request = replace(request, example_inputs=given)
    backend = keras.backend.backend()
    if backend == "torch":
        graph = pytorch.FORMAT.read(_torch_module(model, forward), request)
    elif backend in ("jax", "tensorflow"):
        graph = (stablehlo if backend == "jax" else tensorflow).FORMAT.read(forward, request)
    else:
        raise Refusal(f"the {backend} back end cannot trace a model", "Set KERAS_BACKEND=jax.")
    return Graph(model.name, graph.inputs, graph.outputs)


def _torch_module(model: Any, forward: Callable[..., Any]) -> Any:
    module = importlib.import_module("torch").nn.Module()
    module.model, module.forward = model, forward
    return module
