"""Reads a .pt2 file as data.

`torch.export.load` unpickles, evaluates the file's size expressions and runs its guard code. Here the graph's
JSON becomes a list of calls to PyTorch's tensor operators, and nothing else in the file is used.
"""

import json
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from tilewright import limits
from tilewright.errors import Problem, Problems, Refusal
from tilewright.frontends.damage import reading, with_way_around
from tilewright.frontends.examples import Place, port_names
from tilewright.frontends.request import Declared, Request
from tilewright.frontends.zipped import Members, open_members

# The numbers are those of torch/_export/serde/schema.py.
_SCHEMA_MAJOR = 8
_STRIDED_LAYOUT, _POSITIONAL_ARGUMENT = 7, 1
_DTYPES = {
    1: torch.uint8, 2: torch.int8, 3: torch.int16, 4: torch.int32, 5: torch.int64, 6: torch.float16,
    7: torch.float32, 8: torch.float64, 12: torch.bool, 13: torch.bfloat16, 28: torch.uint16,
    29: torch.float8_e4m3fn, 30: torch.float8_e5m2, 34: torch.uint32,
}  # fmt: skip
_MEMORY_FORMATS = {
    1: torch.contiguous_format, 2: torch.channels_last, 3: torch.channels_last_3d, 4: torch.preserve_format,
}  # fmt: skip
_ON_SIZES: Mapping[str, Callable[..., Any]] = {
    **{
        f"_operator.{name}": getattr(operator, name)
        for name in "add sub mul floordiv truediv mod neg pos eq ne lt le gt ge and_ or_".split()  # noqa: SIM905
    },
    **{f"math.{name}": getattr(math, name) for name in ("floor", "ceil", "trunc")},
    **{f"torch.sym_{name}": getattr(torch, f"sym_{name}") for name in ("int", "float", "max", "min", "not")},
    "_operator.pow": math.pow,
    "torch._sym_sqrt": math.sqrt,
}
_NAMESPACES = ("aten", "prims", "quantized_decomposed")
_OUTSIDE_THE_MODEL = ("from_file", "save", "_print")
# How many arguments come before the block that each of these runs.
_BLOCKS = {"torch.ops.higher_order.wrap_with_set_grad_enabled": 1}


@dataclass(frozen=True)
class _Value:
    name: str


@dataclass(frozen=True)
class _Step:
    function: Callable[..., Any]
    args: list[Any]
    kwargs: dict[str, Any]
    results: list[Any]
    layer: int


class _Layer(torch.nn.Module):  # type: ignore[misc]
    """Export records the submodule that each operator ran in, which carries the layer's name through."""

    def forward(self, function: Callable[..., Any], args: list[Any], kwargs: dict[str, Any]) -> Any:
        return function(*args, **kwargs)


class _Replay(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, weights: Mapping[str, Any], layers: int, run: Callable[..., Any]) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(_Layer() for _ in range(layers))
        self._names, self._run = tuple(weights), run
        for index, tensor in enumerate(weights.values()):
            self.register_buffer(f"weight_{index}", tensor)

    def forward(self, *tensors: Any) -> Any:
        weights = {name: getattr(self, f"weight_{index}") for index, name in enumerate(self._names)}
        return self._run(self.layers, weights, tensors)


class SavedProgram:
    """The ports of a saved program, and a module that computes what it does."""

    def __init__(self, path: Path, request: Request) -> None:
        self.input_shapes: dict[str, Declared] = {}
        self.input_types: dict[str, Any] = {}
        self.ranges: dict[str, tuple[int, float]] = {}
        self._layers: dict[str, int] = {}
        self._weight_names: list[str] = []
        self._problems = Problems()
        self._refused: dict[str, list[Problem]] = {}
        """For each value that cannot be computed, why. That matters only if an output needs it."""
        with open_members(path) as members, reading("a .pt2 file"):
            marker = next(name for name in members.names if name.endswith("archive_format"))
            root = marker.removesuffix("archive_format")
            programs = [name for name in members.names if name.startswith(f"{root}models/")]
            if len(programs) != 1:
                raise Refusal(f"holds {len(programs)} exported programs", "Save one with torch.export.save.")
            document = json.loads(members.read(programs[0]))
            if (major := document["schema_version"]["major"]) != _SCHEMA_MAJOR:
                what = f"has version {major} of the export format, and version {_SCHEMA_MAJOR} can be read"
                raise Refusal(what, "Pass the result of torch.export.load to tilewright.compile.")
            stored = _stored_tensors(members, root, Path(programs[0]).stem)
            weights = self._read_inputs(document, stored)
            self._read_outputs(document["graph_module"])
            self._steps = self._read_steps(document["graph_module"]["graph"])
        self.outputs = request.kept(list(self._results))
        reasons = {port: self._reasons(self._results[port]) for port in self.outputs}
        self._problems.refuse_if_any()
        if problems := [problem for found in reasons.values() for problem in found]:
            readable = [port for port, found in reasons.items() if not found]
            raise Refusal(with_way_around(list(dict.fromkeys(problems)), readable))
        self.module = _Replay(weights, len(self._layers), self._run)

    def layer_name(self, path: str) -> str:
        if path.startswith("weight_"):
            return self._weight_names[int(path.removeprefix("weight_"))]
        return list(self._layers)[int(path.removeprefix("layers."))] if path else ""

    def _read_inputs(self, document: Any, stored: Mapping[str, Any]) -> dict[str, Any]:
        weights = {}
        for symbol, bounds in document["range_constraints"].items():
            self.ranges[symbol] = (
                int(bounds["min_val"] or 0),
                (bounds["max_val"] and int(bounds["max_val"])) or math.inf,
            )
        for spec in document["graph_module"]["signature"]["input_specs"]:
            ((kind, details),) = spec.items()
            if kind in ("parameter", "buffer", "tensor_constant"):
                weights[details["arg"]["name"]] = stored[details[f"{kind}_name"]]
                self._weight_names.append(details[f"{kind}_name"])
            elif kind == "user_input" and "as_tensor" in details["arg"]:
                name = str(details["arg"]["as_tensor"]["name"])
                meta = document["graph_module"]["graph"]["tensor_values"][name]
                self.input_shapes[name] = [_axis(size) for size in meta["sizes"]]
                self.input_types[name] = _dtype(meta["dtype"])
            elif kind != "constant_input" and "as_none" not in details["arg"]:
                self._problems.add("has an input that is not a tensor", "Export it with tensors only.")
        return weights

    def _read_outputs(self, module: Any) -> None:
        specs = module["signature"]["output_specs"]
        for spec in specs:
            if "buffer_mutation" in spec:
                what = f"each call changes {spec['buffer_mutation']['buffer_name']!r}"
                self._problems.add(f"{what}, but a compiled model has no state", "Pass state as an input.")
        results = [_decode(spec["user_output"]["arg"]) for spec in specs if "user_output" in spec]
        tensors = ["as_tensor" in spec["user_output"]["arg"] for spec in specs if "user_output" in spec]
        places = _places(json.loads(module["module_call_graph"][0]["signature"]["out_spec"])[1])
        kept = [(place, x) for place, x, keep in zip(places, results, tensors, strict=True) if keep]
        self._results = dict(zip(port_names([place for place, _ in kept]), (x for _, x in kept), strict=True))

    def _read_steps(self, graph: Any) -> list[_Step]:
        limits.require_within(len(graph["nodes"]), limits.GRAPH_NODES, "nodes")
        steps: list[_Step] = []
        for node in graph["nodes"]:
            scopes = node["metadata"].get("nn_module_stack", ",").split(";")[-1].split(",")
            layer = scopes[1] if len(scopes) > 1 and not scopes[1].startswith("_empty_nn") else ""
            index = self._layers.setdefault(layer, len(self._layers))
            own = Problems()
            with own.collect(layer or str(node.get("name") or "")):
                steps += filter(self._can_run, self._read_step(node, index))
            results = _names([_decode(result) for result in node["outputs"]]) if own.found else []
            self._refused |= dict.fromkeys(results, own.found)
            # An operator with no result is there for what it does to its operands.
            self._problems.found += [] if results else own.found
        return steps

    def _can_run(self, step: _Step) -> bool:
        reasons = self._reasons([step.args, list(step.kwargs.values())])
        if reasons and isinstance(step.function, torch._ops.OpOverload) and step.function._schema.is_mutable:
            self._problems.found += reasons
        self._refused |= dict.fromkeys(_names(step.results), reasons)
        return not reasons

    def _reasons(self, argument: Any) -> list[Problem]:
        return list(dict.fromkeys(x for name in _names(argument) for x in self._refused.get(name, ())))

    def _read_step(self, node: Any, layer: int) -> list[_Step]:
        target, given = node["target"], node["inputs"]
        results = [_decode(result) for result in node["outputs"]]
        if target in _BLOCKS:
            block = given[_BLOCKS[target]]["arg"]["as_graph"]["graph"]
            operands = [_decode(item["arg"]) for item in given[_BLOCKS[target] + 1 :]]
            enter = _Step(_same, operands, {}, [[_decode(item) for item in block["inputs"]]], layer)
            leave = _Step(_same, [_decode(item) for item in block["outputs"]], {}, [results], layer)
            return [enter, *self._read_steps(block), leave]
        if target == "torch.ops.higher_order.cond":
            branches = [self._read_branch(item["arg"]["as_graph"]["graph"]) for item in given[1:3]]
            operands = [_decode(given[0]["arg"]), _decode(given[3]["arg"])]
            return [_Step(partial(_either, *branches), operands, {}, [results], layer)]
        if target in _ON_SIZES:
            function = _on_sizes(_ON_SIZES[target])
            return [_Step(function, [_decode(item["arg"]) for item in given], {}, results, layer)]
        function = _operator(target)
        args = [_decode(item["arg"]) for item in given if item["kind"] == _POSITIONAL_ARGUMENT]
        kwargs = {
            str(item["name"]): _decode(item["arg"]) for item in given if item["kind"] != _POSITIONAL_ARGUMENT
        }
        return [_Step(function, args, kwargs, results, layer)]

    def _read_branch(self, block: Any) -> Callable[[Sequence[Any]], Any]:
        """A branch names its values afresh."""
        outer, self._refused = self._refused, {}
        steps = self._read_steps(block)
        operands, results = ([_decode(item) for item in block[side]] for side in ("inputs", "outputs"))
        reasons, self._refused = self._reasons(results), outer
        if reasons:
            raise Refusal(reasons)

        def run(tensors: Sequence[Any]) -> Any:
            values: dict[str, Any] = {}
            _assign(operands, tensors, values)
            _replay(steps, values)
            return _look_up(results, values)

        return run

    def _run(self, layers: Sequence[Any], weights: dict[str, Any], tensors: Sequence[Any]) -> tuple[Any, ...]:
        values = weights | dict(zip(self.input_shapes, tensors, strict=True))
        _replay(self._steps, values, layers)
        return tuple(_look_up(self._results[port], values) for port in self.outputs)


def _replay(steps: Sequence[_Step], values: dict[str, Any], layers: Sequence[Any] = ()) -> None:
    for step in steps:
        args = _look_up(step.args, values)
        kwargs = {name: _look_up(item, values) for name, item in step.kwargs.items()}
        result = layers[step.layer](step.function, args, kwargs) if layers else step.function(*args, **kwargs)
        if step.results:
            _assign(step.results if len(step.results) > 1 else step.results[0], result, values)


def _either(if_true: Callable[..., Any], if_false: Callable[..., Any], test: Any, operands: Any) -> Any:
    """`torch.cond`. Both branches run, unless the condition is known."""
    if not torch.is_tensor(test):
        return (if_true if test else if_false)(operands)
    pairs = list(zip(if_true(operands), if_false(operands), strict=True))
    if any(first.shape != second.shape for first, second in pairs):
        raise Refusal("the branches of torch.cond give different shapes", "Make them give the same.")
    return [torch.where(test.reshape(()), first, second) for first, second in pairs]


def _operator(target: str) -> Any:
    parts = target.split(".")
    if len(parts) == 5 and parts[:2] == ["torch", "ops"] and parts[2] in _NAMESPACES:
        if parts[2] == "quantized_decomposed":
            __import__("torch.ao.quantization.fx._decomposed")
        found = getattr(getattr(getattr(torch.ops, parts[2]), parts[3], None), parts[4], None)
        if isinstance(found, torch._ops.OpOverload) and parts[3] not in _OUTSIDE_THE_MODEL:
            return found
    raise Refusal(f"the operator {target!r} is not supported", "Express it with PyTorch's own operators.")


def _on_sizes(function: Callable[..., Any]) -> Callable[..., Any]:
    def checked(*operands: Any) -> Any:
        if any(isinstance(x, str | list) or (isinstance(x, int) and abs(x) > 2**64) for x in operands):
            raise ValueError("an operand of size arithmetic is not a size")
        return function(*operands)

    return checked


def _same(*values: Any) -> tuple[Any, ...]:
    return values


def _decode(argument: Mapping[str, Any]) -> Any:
    ((kind, value),) = argument.items()
    match kind:
        case "as_none":
            return None
        case "as_tensor":
            return _Value(str(value["name"]))
        case "as_name":
            return _Value(str(value))
        case "as_tensors":
            return [_Value(str(item["name"])) for item in value]
        case "as_int" | "as_bool" | "as_string" | "as_ints" | "as_bools" | "as_strings" | "as_int_lists":
            return value
        case "as_float":
            return float(value)
        case "as_floats":
            return [float(item) for item in value]
        case "as_sym_int" | "as_sym_bool" | "as_sym_float" | "as_optional_tensor":
            return _decode(value)
        case "as_sym_ints" | "as_sym_bools" | "as_sym_floats" | "as_optional_tensors":
            return [_decode(item) for item in value]
        case "as_scalar_type":
            return _dtype(value)
        case "as_memory_format":
            return _MEMORY_FORMATS[value]
        case "as_device":
            return torch.device("cpu")
        case "as_layout" if value == _STRIDED_LAYOUT:
            return torch.strided
    raise Refusal(f"an argument of the kind {kind!r} is not supported", "Use dense tensors and numbers.")


def _names(argument: Any) -> list[str]:
    if isinstance(argument, list):
        return [name for item in argument for name in _names(item)]
    return [argument.name] if isinstance(argument, _Value) else []


def _look_up(argument: Any, values: Mapping[str, Any]) -> Any:
    if isinstance(argument, list):
        return [_look_up(item, values) for item in argument]
    return values[argument.name] if isinstance(argument, _Value) else argument


def _assign(target: Any, result: Any, values: dict[str, Any]) -> None:
    if isinstance(target, list):
        for item, part in zip(target, result, strict=True):
            _assign(item, part, values)
    elif isinstance(target, _Value):
        values[target.name] = result


def _dtype(code: int) -> Any:
    if code not in _DTYPES:
        raise Refusal(f"has elements of an unsupported type (number {code})", "Use real numbers.")
    return _DTYPES[code]


def _axis(size: Mapping[str, Any]) -> int | str:
    """A size, or the name of a dynamic one, which comes as "Symbol('s0', ...)"."""
    if "as_int" in size:
        return int(size["as_int"])
    text = str(size["as_expr"]["expr_str"])
    return text.split("'")[1] if text.startswith("Symbol('") else "?"


def _places(spec: Any, place: Place = ()) -> Iterator[Place]:
    """Where each result lies in the containers that the model returns."""
    if spec["type"] is None:
        yield place
    children = spec["children_spec"]
    keys = json.loads(spec["context"]) if str(spec["context"]).startswith("[") else ()
    for index, child in enumerate(children):
        yield from _places(child, (*place, str(keys[index]) if len(keys) == len(children) else index))


def _stored_tensors(members: Members, root: str, program: str) -> dict[str, Any]:
    tensors, storages = {}, {}
    for group in ("weights", "constants"):
        folder = f"{root}data/{group}"
        listing = f"{folder}/{program}_{group}_config.json"
        if listing not in members.names:
            raise Refusal("keeps its weights in a pickle", "Export and save it with PyTorch 2.9 or later.")
        for name, entry in json.loads(members.read(listing))["config"].items():
            if entry["use_pickle"]:
                raise Refusal(f"keeps {name!r} in a pickle", "Use plain tensors as weights.")
            meta, member = entry["tensor_meta"], f"{folder}/{entry['path_name']}"
            if member not in storages:
                storages[member] = bytearray(members.read(member))
            sizes, strides = ([item["as_int"] for item in meta[key]] for key in ("sizes", "strides"))
            limits.require_within(math.prod(sizes), limits.TENSOR_ELEMENTS, "elements in one tensor", name)
            dtype = _dtype(meta["dtype"])
            try:
                flat = (
                    torch.frombuffer(storages[member], dtype=dtype)
                    if 0 not in sizes
                    else torch.empty(0, dtype=dtype)
                )
                tensors[name] = flat.as_strided(sizes, strides, meta["storage_offset"]["as_int"])
            except RuntimeError as error:
                raise ValueError(f"the data of {name!r} does not fit its shape") from error
    return tensors
