"""Builds the graph of an MXNet symbol from the layers that its outputs need."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tilewright import limits
from tilewright.errors import Refusal
from tilewright.frontends.damage import Conversion, Results, reading, unsupported
from tilewright.frontends.examples import port_names
from tilewright.frontends.mxnet.operators import LOSSES, OPERATORS, Operation, parse_setting
from tilewright.frontends.mxnet.params import LIST_MAGIC, read_params
from tilewright.frontends.request import Declared, Request
from tilewright.ir import Array, Builder, Graph, Node

_WEIGHT_NAME = re.compile(r".*[_.](weight|bias|gamma|beta|alpha|(moving|running)_(mean|var))")


@dataclass(frozen=True)
class _Layer:
    name: str
    op: str
    inputs: list[tuple[int, int]]
    settings: Mapping[str, str]


def read(path: Path, request: Request) -> Graph:
    symbol_path, params_path = _both_files(path)
    conversion = Conversion()
    with conversion.collect(str(params_path)):
        arrays = read_params(params_path)
    with conversion.collect(str(symbol_path)), reading("an MXNet symbol"):
        layers, heads = _needed_layers(json.loads(symbol_path.read_bytes()))
        free = [layer for layer in layers.values() if layer.op == "null"]
        declared = {layer.name: _declared_shape(layer) for layer in free}
    conversion.refuse_if_any()
    declared = {name: shape for name, shape in declared.items() if name not in arrays}
    for name in filter(_WEIGHT_NAME.fullmatch, declared):
        conversion.add(
            f"is missing from {params_path.name}", "Use the parameters saved with this symbol.", name
        )
    conversion.refuse_if_any()
    inputs = {name: Builder(name).input(name, shape) for name, shape in request.shapes(declared).items()}
    values: Results[int, Sequence[Node]] = Results()
    for index, layer in layers.items():
        with conversion.layer(layer.name) as b:
            if layer.op == "null":
                port = inputs.get(layer.name)
                values[index] = [
                    request.value_of(port) if port else conversion.stored(b.constant(arrays[layer.name]))
                ]
            else:
                values[index] = _convert(b, layer, values, arrays)
    outputs = {}
    names = port_names([(_output_name(layers[index], part, values.get(index, ())),) for index, part in heads])
    for name, (index, part) in zip(names, heads, strict=True):
        with conversion.layer(name):
            outputs[name] = values[index][part]
    return Graph(
        symbol_path.stem.removesuffix("-symbol"), inputs, conversion.outputs(request, names, outputs)
    )


def _both_files(path: Path) -> tuple[Path, Path]:
    with path.open("rb") as stream:
        is_params = stream.read(8).startswith((LIST_MAGIC, b"PK"))
    stem = re.sub(r"-(symbol|\d+)$", "", path.stem)
    pattern = re.escape(stem) + (r"(-symbol)?\.json" if is_params else r"(-\d+)?\.params")
    found = sorted(
        other for other in path.parent.iterdir() if re.fullmatch(pattern, other.name) and other.is_file()
    )
    if not found:
        wanted = f"{stem}-symbol.json" if is_params else f"{stem}-0000.params"
        raise Refusal(f"is half of an MXNet checkpoint, and {wanted} is not beside it", "Put it there.")
    if len(found) > 1:
        fix = "Keep one." if is_params else "Name the .params file that you want, instead of the symbol."
        raise Refusal(f"could go with any of {', '.join(other.name for other in found)}", fix)
    limits.require_within(found[0].stat().st_size, limits.MODEL_BYTES, "bytes", str(found[0]))
    return (found[0], path) if is_params else (path, found[0])


def _needed_layers(symbol: Any) -> tuple[dict[int, _Layer], list[tuple[int, int]]]:
    nodes = symbol["nodes"]
    limits.require_within(len(nodes), limits.GRAPH_NODES, "nodes")
    heads = _entries(symbol["heads"], len(nodes))
    if not heads:
        raise ValueError("it has no output")
    needed, layers = {index for index, _ in heads}, {}
    for index in reversed(range(len(nodes))):
        if index in needed:
            node = nodes[index]
            settings = {**node.get("param", {}), **node.get("attr", {}), **node.get("attrs", {})}
            # A loss also takes the labels, which inference does not have.
            inputs = _entries(node["inputs"], index)[: 1 if node["op"] in LOSSES else None]
            layers[index] = _Layer(
                str(node["name"]), str(node["op"]), inputs, {k: str(v) for k, v in settings.items()}
            )
            needed.update(source for source, _ in inputs)
    return dict(sorted(layers.items())), heads


def _entries(listed: Any, bound: int) -> list[tuple[int, int]]:
    entries = [(int(index), int(part)) for index, part, *_ in listed]
    if not all(0 <= index < bound and part >= 0 for index, part in entries):
        raise ValueError("a node refers to one that does not come before it")
    return entries


def _declared_shape(layer: _Layer) -> Declared | None:
    sizes = parse_setting(layer.settings.get("__shape__", "()"))
    return [int(size) if size and size > 0 else None for size in sizes] or None


def _convert(
    b: Builder, layer: _Layer, values: Mapping[int, Sequence[Node]], arrays: Mapping[str, Array]
) -> Sequence[Node]:
    if layer.op not in OPERATORS:
        raise unsupported(f"the operator {layer.op}")
    operands = [values[index][part] for index, part in layer.inputs]
    if layer.op.endswith(("BatchNorm", "BatchNorm_v1")) and len(operands) == 3:
        # Before MXNet 0.9 the statistics were not operands.
        operands += [b.constant(arrays[f"{layer.name}_moving_{part}"]) for part in ("mean", "var")]
    found = OPERATORS[layer.op](b, Operation(operands, layer.settings))
    return [found.named(layer.name)] if isinstance(found, Node) else found


def _output_name(layer: _Layer, part: int, results: Sequence[Node]) -> str:
    """As `Symbol.list_outputs` has it."""
    return layer.name if layer.op == "null" else f"{layer.name}_output{part if len(results) > 1 else ''}"
