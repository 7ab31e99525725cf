"""Keeps a small file from asking for unbounded work, through loops, functions or computed constants."""

from tilewright import limits
from tilewright.ir import Builder, Node, Op

_COMPUTED_ELEMENTS = 1 << 26
"""Room for the mask of 8,192 tokens by 8,192, which a model may compute from nothing."""
_COMPUTED_PER_STORED_ELEMENT = 4
_ALL_COMPUTED_PER_LARGEST = 16


class Budget:
    def __init__(self) -> None:
        self._nodes = 0
        self._largest = _COMPUTED_ELEMENTS
        self._computed = 0

    def allow_for(self, stored: Node) -> None:
        """Weights that the file really holds may be rearranged and converted."""
        self._largest += _COMPUTED_PER_STORED_ELEMENT * stored.type.size

    def count_node(self) -> None:
        self._nodes += 1
        limits.require_within(self._nodes, limits.GRAPH_NODES, "nodes or more, once unrolled", "model")

    def count_constant(self, elements: int) -> None:
        limits.require_within(elements, self._largest, "elements in a computed constant")
        self._computed += elements
        most = _ALL_COMPUTED_PER_LARGEST * self._largest
        limits.require_within(self._computed, most, "elements in computed constants", "model")


class BudgetedBuilder(Builder):
    def __init__(self, layer: str, budget: Budget) -> None:
        super().__init__(layer)
        self._budget = budget

    def apply(self, op: Op, *inputs: Node) -> Node:
        if inputs and all(operand.is_constant for operand in inputs):
            self._budget.count_constant(op.infer(*(operand.type for operand in inputs)).size)
        elif inputs:
            self._budget.count_node()
        return super().apply(op, *inputs)


def require_small(elements: int) -> None:
    """For an array that a translator makes by itself, before it does."""
    limits.require_within(elements, _COMPUTED_ELEMENTS, "elements in a computed constant")
