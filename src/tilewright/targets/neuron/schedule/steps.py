"""One kernel call, before any of its code is written."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

from tilewright.ir import Node, Shape
from tilewright.targets.neuron.graph.parallel import Collective
from tilewright.targets.neuron.schedule.ranges import Hint
from tilewright.targets.neuron.schedule.terms import Leaf, Stored, Term, leaves, walk
from tilewright.targets.neuron.schedule.views import Layout, View


@dataclass(frozen=True, eq=False, kw_only=True)
class Step:
    layer: str
    shape: Shape
    layout: Layout
    """How the results had best be computed."""
    results: tuple[tuple[Term, View], ...]
    anchor: Node | None = None
    operands: tuple[Term, ...] = ()
    """Those of the anchor."""
    nodes: tuple[Node, ...] = ()
    hints: Mapping[Node, Hint] = field(default_factory=dict)
    core: int | None = None
    """The one core that runs it, if it is not free to use both."""

    @property
    def node(self) -> Node:
        assert self.anchor is not None
        return self.anchor

    def hint(self, node: Node) -> Hint:
        return self.hints.get(node, Hint.NONE)

    @property
    def is_collective(self) -> bool:
        return self.anchor is not None and isinstance(self.anchor.op, Collective)

    @cached_property
    def terms(self) -> list[Term]:
        """All that it reads or computes, operands first."""
        return walk([*self.operands, *(term for term, _ in self.results)])

    @property
    def epilogue(self) -> list[Leaf]:
        """Everything that is read or written in the shape of the results."""
        return [*leaves(*(term for term, _ in self.results)), *(Stored(view) for _, view in self.results)]
