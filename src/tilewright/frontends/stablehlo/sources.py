"""Gets a program from a file or from JAX."""

import importlib.util
from dataclasses import replace
from pathlib import Path
from typing import Any

from tilewright.errors import Refusal
from tilewright.extras import import_extra
from tilewright.frontends import examples
from tilewright.frontends.isolated import parse_apart
from tilewright.frontends.request import Request
from tilewright.frontends.stablehlo.program import Program
from tilewright.frontends.stablehlo.reader import build
from tilewright.ir import DType, Graph


def read_file(path: Path, request: Request) -> Graph:
    if not importlib.util.find_spec("jax"):
        import_extra("jax", extra="jax", purpose="StableHLO and HLO")
    program = parse_apart(f"{__package__}.parse", path.read_bytes(), "StableHLO or HLO", Program)
    return build(replace(program, name=path.stem), request)


def read_live(model: Any, request: Request) -> Graph:
    if callable(model) and any(
        type(x).__module__ == "torch" for _, x in examples.arrays(request.example_inputs)
    ):
        raise Refusal("a plain function is taken for JAX's", "Wrap a PyTorch function in a torch.nn.Module.")
    jax = import_extra("jax", extra="jax", purpose="JAX functions")
    from tilewright.frontends.stablehlo.parse import describe, parse

    if isinstance(model, jax.export.Exported):
        return build(parse(model.mlir_module_serialized), request)
    if isinstance(model, jax.stages.Lowered):
        return build(describe(model.compiler_ir()), request)
    call = examples.Call(model, request.example_inputs)
    shapes = call.shapes(request)
    places: list[examples.Place] = []
    dtypes = {port: jax.dtypes.canonicalize_dtype(call.ports[port].dtype) for port in shapes}
    # Given the values themselves, the function's own `if` can depend on them.
    fixed = {port: request.fixed(port, shapes[port], DType.of(dtypes[port])) for port in request.fix_input}

    def flat(*values: Any) -> list[Any]:
        args, kwargs = call.arguments(map(fixed.get, shapes, values))
        found = examples.arrays(model(*args, **kwargs))
        places[:] = [place for place, _ in found]
        return [value for _, value in found]

    with examples.tracing("JAX", "Check the example inputs, and that jax.jit accepts the function."):
        abstract = map(jax.ShapeDtypeStruct, shapes.values(), dtypes.values())
        module = jax.jit(flat, keep_unused=True).lower(*abstract).compiler_ir()
    name = getattr(model, "__name__", type(model).__name__)
    program = replace(describe(module), name=name, inputs=list(shapes), outputs=examples.port_names(places))
    return build(program, Request(outputs=request.outputs))
