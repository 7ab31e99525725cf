"""The one rewrite driver. A rule holds only its algebra and its guard; traversal and rewiring are here."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tilewright.ir import Builder, Graph, Node, Op, ops

OpT = TypeVar("OpT", bound=Op)

_MOST_SWEEPS = 200
_MERGED_CONSTANT_BYTES = 4096


class Rewriter(Builder):
    """The builder that a rule gets. What it makes belongs to the layer of the node being rewritten."""

    def __init__(self) -> None:
        super().__init__()
        self.uses: Counter[Node] = Counter()

    def is_shared(self, node: Node) -> bool:
        """Whether something else needs this operand too, so that absorbing it would compute it twice."""
        return self.uses[node] > 1


@dataclass(frozen=True)
class Rule:
    ops: tuple[type[Op], ...]
    apply: Callable[[Rewriter, Node, Any], Node | None]


def rule(*op_types: type[OpT]) -> Callable[[Callable[[Rewriter, Node, OpT], Node | None]], Rule]:
    """Makes a rule of `f(b, node, op)`, which returns a replacement of the same type, or None."""
    return lambda function: Rule(op_types, function)


def rewrite(graph: Graph, rules: Sequence[Rule]) -> Graph:
    """Apply the first rule that matches each node until none does. Equal nodes merge and constants fold."""
    for _ in range(_MOST_SWEEPS):
        sweep = _Sweep(graph, rules)
        if not sweep.changed:
            return graph
        graph = sweep.result
    raise AssertionError(f"these rules undo each other: {sorted(sweep.changed)}")


def rebuild(graph: Graph, translate: Callable[[Builder, Node, tuple[Node, ...]], Node]) -> Graph:
    """One pass that may change types: `translate(b, old node, its new operands)` gives each new node."""
    new: dict[Node, Node] = {}
    for node in graph.nodes:
        new[node] = translate(Builder(node.layer), node, tuple([new[operand] for operand in node.inputs]))
    inputs, outputs = ({name: new[node] for name, node in p.items()} for p in (graph.inputs, graph.outputs))
    if inputs == graph.inputs and outputs == graph.outputs:
        return graph
    return Graph(graph.name, inputs, outputs)


def with_operands(b: Builder, node: Node, operands: tuple[Node, ...]) -> Node:
    """The same op, with its name, on other operands."""
    if operands == node.inputs:
        return node
    alike = [x.type for x in operands] == [x.type for x in node.inputs]
    if alike and any(not x.is_constant for x in operands):
        # There is no type to infer, and nothing to fold.
        return Node(node.op, operands, node.type, b.layer, node.name)
    return b.apply(node.op, *operands).named(node.name)


def expand(*composites: type[ops.Composite]) -> Rule:
    """A rule that replaces these composites by their decomposition."""
    return Rule(composites, lambda b, node, op: op.expand(b, *node.inputs))


def name_every_node(graph: Graph) -> Graph:
    """Give each computed node a name of its own, so that `check` can find it after later stages."""
    taken = set(graph.inputs)
    repeats: Counter[str] = Counter()

    def translate(b: Builder, node: Node, operands: tuple[Node, ...]) -> Node:
        if not operands:
            return node
        name = stem = node.name or node.layer or "value"
        while name in taken:
            repeats[stem] += 1
            name = f"{stem}:{repeats[stem]}"
        taken.add(name)
        return node.renamed(name, operands)

    return rebuild(graph, translate)


class _Sweep:
    """Visits each node once, operands first."""

    def __init__(self, graph: Graph, rules: Sequence[Rule]) -> None:
        self.changed: set[str] = set()
        self._rules = rules
        self._rules_by_op: dict[type[Op], list[Rule]] = {}
        self._old_uses = Counter(operand for node in graph.nodes for operand in dict.fromkeys(node.inputs))
        self._old_uses.update(graph.outputs.values())
        self._seen: dict[Hashable, Node] = {}
        self._rewriter = Rewriter()
        self.result = rebuild(graph, self._visit)

    def _visit(self, _: Builder, old: Node, operands: tuple[Node, ...]) -> Node:
        b = self._rewriter
        b.layer = old.layer
        node = with_operands(b, old, operands)
        if replacement := self._first_match(node):
            # A node that is already in the graph must not be copied just to rename it.
            node = replacement if replacement in b.uses else replacement.named(old.name)
        merged = self._seen.setdefault(_identity(node), node)
        if merged is not node:
            self.changed.add("merge")
        b.uses[merged] += self._old_uses[old]
        return merged

    def _first_match(self, node: Node) -> Node | None:
        kind = type(node.op)
        if kind not in self._rules_by_op:
            self._rules_by_op[kind] = [item for item in self._rules if issubclass(kind, item.ops)]
        for item in self._rules_by_op[kind]:
            replacement = item.apply(self._rewriter, node, node.op)
            if replacement is not None and replacement is not node:
                if replacement.type != node.type:
                    raise AssertionError(f"{item.apply.__name__} turned {node} into {replacement}")
                self.changed.add(item.apply.__name__)
                return replacement
        return None


def _identity(node: Node) -> Hashable:
    """Equal for nodes that must hold the same value."""
    if node.literal is not None and node.type.nbytes <= _MERGED_CONSTANT_BYTES:
        return node.type, node.literal.tobytes()
    return node.op, node.inputs
