"""Builds the graph of a StableHLO program. Calls are inlined and loops are unrolled."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tilewright import limits
from tilewright.errors import Refusal
from tilewright.frontends.damage import Conversion, Results, unsupported
from tilewright.frontends.ports import how_to_fix
from tilewright.frontends.request import Request
from tilewright.frontends.stablehlo.movement import expanded
from tilewright.frontends.stablehlo.operation import Operation, dtype_of
from tilewright.frontends.stablehlo.operators import OPERATORS
from tilewright.frontends.stablehlo.program import Block, Instruction, Program
from tilewright.ir import Builder, Graph, Node
from tilewright.ir.ops import Fn
from tilewright.ir.types import require

STRUCTURAL = ("call", "case", "composite", "constant", "get_tuple_element", "if", "tuple", "while")

_DEEPEST_NESTING = 64
_CUSTOM_CALLS = {"Sharding": "copy", "mhlo.erf": "erf", "mhlo.topk": "topk", "TopK": "topk"}


def build(program: Program, request: Request) -> Graph:
    main = program.functions[program.entry]
    arguments = dict(zip(program.inputs, main.arguments, strict=True))
    shapes = request.shapes({port: value.shape for port, value in arguments.items()})
    walk = _Walk(program)
    inputs: dict[str, Node] = {}
    outputs: dict[str, Node | None] = {}
    for port, value in arguments.items():
        with walk.layer(port) as b:
            inputs[port] = b.input(port, shapes[port], dtype_of(value))
    values = {port: request.value_of(node) for port, node in inputs.items()}
    results = walk.run(main, [values.get(port) for port in arguments], Results(), "")
    if walk.failed_a_check:
        walk.refuse_if_any()
    for port, result in zip(program.outputs, results, strict=True):
        outputs |= _flattened(port, result)
    if not outputs and not walk.found:
        raise Refusal("the model returns no array", "Return the arrays that you need.")
    found = {port: node for port, node in outputs.items() if node}
    return Graph(program.name, inputs, walk.outputs(request, list(outputs), found))


def _flattened(port: str, result: Any) -> dict[str, Node | None]:
    if result is None or isinstance(result, Node):
        return {port: result}
    return {
        name: x
        for place, part in enumerate(result)
        for name, x in _flattened(f"{port}_{place}", part).items()
    }


class _Walk(Conversion):
    """A value is a node or a tuple of values. None stands for the result of something refused."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self._functions = program.functions
        self._constants: dict[int, Node] = {}
        self._steps = self._depth = 0
        self.failed_a_check = False
        """An operation without results checks the whole program, so no choice of outputs avoids it."""

    def run(self, block: Block, arguments: Sequence[Any], values: Results[int, Any], scope: str) -> list[Any]:
        self._steps += len(block.instructions) + 1
        if self._steps > limits.GRAPH_NODES or self._depth > _DEEPEST_NESTING:
            what = f"unrolls to over {limits.GRAPH_NODES:,} operations, or calls itself"
            raise Refusal(what, "Shorten its loops, or compile one step.", "the model")
        for item in [*block.arguments, *(result for step in block.instructions for result in step.results)]:
            values.pop(item.number, None)
        values.update(
            {item.number: x for item, x in zip(block.arguments, arguments, strict=True) if x is not None}
        )
        self._depth += 1
        for instruction in block.instructions:
            name, known = instruction.layer, len(self.found)
            with self.layer(name if name.startswith(scope) else f"{scope}/{name}") as b:
                results = zip(instruction.results, self._convert(b, _plain(instruction), values), strict=True)
                values.update({item.number: x for item, x in results if x is not None})
            self.failed_a_check |= not instruction.results and len(self.found) > known
        self._depth -= 1
        return [values.get(number) for number in block.returned]

    def _convert(self, b: Builder, instruction: Instruction, values: Results[int, Any]) -> Sequence[Any]:
        kind, attributes = instruction.kind, instruction.attributes
        if kind in ("call", "composite"):
            callee = attributes["callee" if kind == "call" else "decomposition"]
            scope = b.layer.removesuffix("call") + callee if b.layer.endswith("call") else b.layer
            return self.run(
                self._functions[callee], [values.get(n) for n in instruction.operands], Results(), scope
            )
        if kind not in OPERATORS and kind not in STRUCTURAL:
            raise unsupported(f"the operator {kind}")
        if kind == "tuple":
            return [tuple(values.get(number) for number in instruction.operands)]
        operands = [values[number] for number in instruction.operands]

        def region(place: int, arguments: Sequence[Any]) -> list[Any]:
            block = instruction.regions[place]
            self.run(block, arguments, values, b.layer)
            return [values[number] for number in block.returned]

        match kind:
            case "constant":
                return [self._constant(b, instruction)]
            case "get_tuple_element":
                return [operands[0][attributes["index"]]]
            case "while":
                while _goes_on(*region(0, operands)):
                    operands = region(1, operands)
                return operands
            case "if" | "case":
                branches = [region(place, []) for place in range(len(instruction.regions))]
                return [_chosen(b, operands[0], options) for options in zip(*branches, strict=True)]
        found = OPERATORS[kind](b, Operation(instruction, operands, region))
        results = [found] if isinstance(found, Node) else found
        for result, stated in zip(results, instruction.results, strict=True):
            fits = all(want in (-1, size) for want, size in zip(stated.shape, result.shape, strict=True))
            require(
                fits and result.dtype is dtype_of(stated),
                f"gives {result.type}, which is not its stated type",
            )
        return results

    def _constant(self, b: Builder, instruction: Instruction) -> Node:
        """One node however often its block runs, so that a loop does not multiply its weights."""
        (value,) = instruction.results
        if value.number not in self._constants:
            dtype = dtype_of(value)
            if instruction.literal is None:
                raise Refusal("is a constant whose elements are kept elsewhere", "Export the model as text.")
            stored = self.stored(b.constant(instruction.literal.array(), dtype))
            self._constants[value.number] = expanded(b, stored, value.shape)
        return self._constants[value.number]


def _plain(instruction: Instruction) -> Instruction:
    """Operations that StableHLO lacks travel as composites and custom calls."""
    attributes = instruction.attributes
    if instruction.kind == "composite":
        dialect, _, name = attributes["name"].partition(".")
        if dialect == "chlo" and name in OPERATORS:
            return replace(instruction, kind=name, attributes=attributes.get("composite_attributes", {}))
    if instruction.kind != "custom_call":
        return instruction
    target = attributes["call_target_name"]
    return replace(instruction, kind=_CUSTOM_CALLS.get(target, f"custom_call {target}"))


def _goes_on(condition: Node) -> bool:
    if condition.constant is None:
        raise Refusal("a loop whose length depends on the data is not supported", how_to_fix(condition))
    return bool(condition.constant)


def _chosen(b: Builder, selector: Node, options: Sequence[Node]) -> Node:
    """Every branch is computed. The first is for true or 0, and the last for anything out of range."""
    result = options[-1]
    for place, option in enumerate(options[:-1]):
        taken = b.map(Fn.EQUAL, selector, place) if selector.dtype.is_integer else selector
        if taken.constant is None:
            result = b.map(Fn.WHERE, taken, option, result)
        elif taken.constant:
            return option
    return result
