"""Walks ONNX graphs, function bodies and loop bodies, and gathers every problem on the way."""

import re
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto, TensorProto, defs

from tilewright import limits
from tilewright.errors import Problems, Refusal
from tilewright.frontends.budget import Budget, BudgetedBuilder
from tilewright.frontends.onnx import tensors
from tilewright.frontends.onnx.call import Call, Family, Translator, Value
from tilewright.frontends.onnx.table import FAMILY_OF_DOMAIN, NEWEST_OPSET, OPERATORS
from tilewright.frontends.onnx.tensors import text
from tilewright.ir import Builder, InvalidNode, Node
from tilewright.ir.types import require
from tilewright.options import flag_with, join_list

_DEEPEST_NESTING = 32
# Translators take a node to be well formed; these are what one that is not makes them raise.
_MALFORMED = (ValueError, IndexError, ArithmeticError)


class Translation:
    """What all the scopes of one model share."""

    def __init__(self, model: onnx.ModelProto, folder: Path | None, *, can_be_cut: bool) -> None:
        self.folder = folder
        self.is_large = tensors.are_too_large_to_hold(model.graph.initializer)
        self.can_be_cut = can_be_cut
        """Whether --outputs takes the names of inner tensors."""
        self.functions = {(item.domain, item.name, item.overload): item for item in model.functions}
        self.budget = Budget()


@dataclass
class Scope:
    translation: Translation
    opsets: Sequence[OperatorSetIdProto]
    layer: str = ""
    """The layer whose body this is."""
    depth: int = 0
    values: ChainMap[str, Value | TensorProto | None] = field(default_factory=ChainMap)
    """Weights stay as stored until they are used. None is an optional argument that was left out."""
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    """The attributes that the function was called with."""

    def run_graph(self, graph: GraphProto, inputs: Mapping[str, Value], names: Sequence[str]) -> list[Value]:
        self.values.update({tensor.name: tensor for tensor in graph.initializer})
        self.values.update(inputs)
        results = [value for value in self._run(graph.node, names) if value is not None]
        require(len(results) == len(names), "an output has no name")
        return results

    def run_body(self, body: GraphProto, arguments: Sequence[Value], layer: str) -> list[Value]:
        require(
            len(arguments) == len(body.input),
            f"its body takes {len(body.input)} values, not {len(arguments)}",
        )
        inner = self._nested(layer, self.values.new_child())
        inputs = {port.name: x for port, x in zip(body.input, arguments, strict=True)}
        return inner.run_graph(body, inputs, [port.name for port in body.output])

    def run_definition(self, call: Call, layer: str) -> list[Value | None]:
        """Translate an operator through the function that the ONNX standard defines it as."""
        schema: Any = _schema(call.name, call.opset)
        function = FunctionProto()
        if versions := schema.function_opset_versions:
            function.ParseFromString(schema.get_function_with_opset_version(min(versions)))
        else:
            inputs = [call.optional(place) for place in range(len(call.values))]
            names = [f"x{place}" if x else "" for place, x in enumerate(inputs)]
            node = NodeProto(op_type=call.name, input=names, output=["y"], attribute=call.attributes.values())
            types = [
                onnx.helper.make_tensor_type_proto(tensors.type_code(x.dtype), x.shape)
                if x
                else onnx.TypeProto()
                for x in inputs
            ]
            version = min(schema.context_dependent_function_opset_versions)
            serialized = node.SerializeToString(), [item.SerializeToString() for item in types]
            function.ParseFromString(
                schema.get_context_dependent_function_with_opset_version(version, *serialized)
            )
        defaults = {
            name: item.default_value for name, item in schema.attributes.items() if item.default_value.name
        }
        return self._run_function(function, replace(call, attributes={**defaults, **call.attributes}), layer)

    def tensor(self, b: Builder, tensor: TensorProto) -> Node:
        node = tensors.constant(b, tensor, self.translation.folder, on_demand=self.translation.is_large)
        self.translation.budget.allow_for(node)
        return node

    def _nested(self, layer: str, values: ChainMap[str, Value | TensorProto | None]) -> "Scope":
        limits.require_within(self.depth + 1, _DEEPEST_NESTING, "levels of nested functions and loops")
        self.translation.budget.count_node()
        return replace(self, layer=layer, depth=self.depth + 1, values=values)

    def _run_function(self, function: FunctionProto, call: Call, layer: str) -> list[Value | None]:
        inner = self._nested(layer, ChainMap(dict.fromkeys(function.input)))
        inner.values.update(zip(function.input, call.values, strict=False))
        inner.opsets = function.opset_import or self.opsets
        inner.arguments = {**{text(item.name): item for item in function.attribute_proto}, **call.attributes}
        return inner._run(function.node, [n if call.needs(i) else "" for i, n in enumerate(function.output)])

    def _run(self, nodes: Sequence[NodeProto], outputs: Sequence[str]) -> list[Value | None]:
        ordered, needed = _needed_in_order(nodes, outputs)
        problems = Problems()
        failed: set[str] = set()
        for node in ordered:
            b = BudgetedBuilder(self._layer_of(node), self.translation.budget)
            self.translation.budget.count_node()
            failed.update(filter(None, node.output))
            with problems.collect(b.layer):
                try:
                    translator = self._translator(node)
                    values = [None if name in failed else self._value(b, name) for name in node.input]
                    if failed.isdisjoint(_used_names(node)):
                        self._translate(b, node, translator, values, needed)
                        failed.difference_update(node.output)
                except _MALFORMED as error:
                    reason = error if isinstance(error, InvalidNode) else f"it is malformed ({error})"
                    raise Refusal(
                        f"{text(node.op_type)} cannot be read: {reason}",
                        "Check the layer, or export it in another form.",
                    ) from error
        problems.refuse_if_any()
        return [self._value(Builder(text(name)), name) for name in outputs]

    def _translate(
        self,
        b: Builder,
        node: NodeProto,
        translator: Translator,
        values: list[Value | None],
        needed: set[str],
    ) -> None:
        attributes = {
            text(item.name): found
            for item in node.attribute
            if (found := self.arguments.get(item.ref_attr_name) if item.ref_attr_name else item) is not None
        }
        wanted = [name in needed for name in node.output]
        call = Call(text(node.op_type), self._opset, values, attributes, wanted, self)
        if FAMILY_OF_DOMAIN.get(node.domain) is Family.STANDARD and (
            schema := _schema(call.name, call.opset)
        ):
            if schema.since_version > NEWEST_OPSET or call.opset > defs.onnx_opset_version():
                raise Refusal(
                    f"opset {call.opset} is too new", f"Export at opset {NEWEST_OPSET} or below.", "model"
                )
            call.allow_only(*schema.attributes)
        with np.errstate(all="ignore"):
            result = translator(b, call)
        results = result if isinstance(result, list) else [result]
        for place, name in enumerate(node.output):
            if name in needed:
                if place >= len(results) or results[place] is None:
                    raise call.unsupported(f"its output {place}")
                self.values[name] = results[place]

    def _translator(self, node: NodeProto) -> Translator:
        name, family = text(node.op_type), FAMILY_OF_DOMAIN.get(node.domain)
        if family and name in OPERATORS[family]:
            return OPERATORS[family][name]
        if function := self.translation.functions.get((node.domain, node.op_type, node.overload)):
            return lambda b, call: self._run_function(function, call, b.layer)
        # ONNX Runtime's optimizer files this one under the standard's domain.
        if name == "SimplifiedLayerNormalization":
            return OPERATORS[Family.RUNTIME][name]
        shown = name if family is Family.STANDARD else f"{text(node.domain)}.{name}"
        fix = "Replace the layer; `tilewright list-operators` lists what can be read."
        if name == "NonMaxSuppression":
            fix = "The size of its result depends on the data, so run it after the compiled model."
            if self.translation.can_be_cut and not self.depth:
                fix += f" Its operands are {flag_with('outputs', join_list(map(text, node.input[:2])))}."
        raise Refusal(f"the operator {shown} is not supported", fix)

    def _value(self, b: Builder, name: str) -> Value | None:
        if not name:
            return None
        holder = next((values for values in self.values.maps if name in values), None)
        if holder is None:
            raise InvalidNode(f"nothing computes the tensor {text(name)!r}")
        value = holder[name]
        if isinstance(value, TensorProto):
            value = holder[name] = self.tensor(Builder(b.layer), value)
        return value

    @property
    def _opset(self) -> int:
        standard = (item for item in self.opsets if FAMILY_OF_DOMAIN.get(item.domain) is Family.STANDARD)
        return max((item.version for item in standard), default=NEWEST_OPSET)

    def _layer_of(self, node: NodeProto) -> str:
        """PyTorch's name for the module, or else the node's own name."""
        for entry in node.metadata_props:
            if entry.key == "pkg.torch.onnx.name_scopes":
                *modules, operation = re.findall(r"'([^']*)'", text(entry.value)) or [""]
                if name := (modules[-1] if modules else "") or operation:
                    return name
        if self.layer:
            return f"{self.layer}/{text(node.name)}" if node.name else self.layer
        return text(node.name or next(filter(None, node.output), node.op_type))


@cache
def _schema(name: str, opset: int) -> defs.OpSchema | None:
    """Some tools use an operator in an opset from before it was standard; that gets the newest schema."""
    if not name.isascii() or not defs.has(name):
        return None
    known = 0 < opset < 2**31 and defs.has(name, opset)
    return defs.get_schema(name, opset) if known else defs.get_schema(name)


def names_used(graph: GraphProto, outputs: Sequence[str]) -> set[str]:
    """The tensors that these outputs depend on."""
    return _needed_in_order(graph.node, outputs)[1]


def _used_names(node: NodeProto) -> Iterator[str]:
    """The node's inputs, and whatever its bodies take from around them."""
    yield from filter(None, node.input)
    for body in (item.g for item in node.attribute if item.type == AttributeProto.GRAPH):
        own = {item.name for item in body.input} | {item.name for item in body.initializer}
        own |= {name for inner in body.node for name in inner.output}
        used = [name for inner in body.node for name in _used_names(inner)] + [
            port.name for port in body.output
        ]
        yield from (name for name in used if name and name not in own)


def _needed_in_order(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> tuple[list[NodeProto], set[str]]:
    """The nodes that the outputs depend on, operands first, and the names of the values that are used."""
    makers = {name: place for place, node in enumerate(nodes) for name in node.output if name}
    require(len(makers) == sum(bool(name) for node in nodes for name in node.output), "tensor names repeat")
    needed = set(filter(None, outputs))
    started: set[int] = set()
    done: dict[int, None] = {}
    stack = [(place, False) for place in sorted((makers[n] for n in needed if n in makers), reverse=True)]
    while stack:
        place, ready = stack.pop()
        if ready:
            done[place] = None
        elif place not in done:
            require(place not in started, "its nodes form a cycle")
            started.add(place)
            used = set(_used_names(nodes[place]))
            needed |= used
            stack.append((place, True))
            stack += [
                (maker, False) for maker in sorted((makers[n] for n in used if n in makers), reverse=True)
            ]
    return [nodes[place] for place in done], needed
