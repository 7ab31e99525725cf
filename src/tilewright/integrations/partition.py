"""Divides an FX graph around the operators that cannot be compiled, which are left to PyTorch."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

import torch
from torch import fx
from torch.fx.passes.split_module import split_module
from torch.utils._pytree import tree_leaves

Probe = Callable[[Any, Sequence[Any]], bool]
"""Whether a graph can be compiled for these arguments."""


class Partition:
    """`module` does what the graph does, by calling submodules. Those in `parts` can be compiled."""

    def __init__(self, graph: Any, args: Sequence[Any], compiles: Probe) -> None:
        self._graph, self._compiles = graph, compiles
        self._calls = [
            node for node in graph.graph.nodes if node.op.startswith("call") and not _unpacks(node)
        ]
        self._run = _Rehearsal(graph, args)
        self._missing: set[Hashable] = set()
        self._search(self._calls)
        self.missing = [node for node in self._calls if self._signature(node) in self._missing]
        eager = set(self.missing)
        while shared := self._sharing_changed_memory(eager) - eager:
            eager |= shared
        numbers = self._numbered(eager)
        self.module = self._split(numbers)
        compiled = sorted({number for node, number in numbers.items() if node not in eager})
        self.parts = [name for number in compiled if self._takes_plain_values(name := f"submod_{number}")]

    def _search(self, calls: Sequence[Any]) -> None:
        """Find what is missing among calls that cannot be compiled together, by halves."""
        if len(calls) == 1:
            self._missing.add(self._signature(calls[0]))
            return
        middle = len(calls) // 2
        for half in (calls[:middle], calls[middle:]):
            self._probe(half)

    def _probe(self, calls: Sequence[Any]) -> None:
        known = next((n for n, node in enumerate(calls) if self._signature(node) in self._missing), None)
        if known is not None:
            self._probe(calls[:known])
            self._probe(calls[known + 1 :])
        elif calls:
            start = self._calls.index(calls[0])
            numbers = {node: (n >= start) + (n >= start + len(calls)) for n, node in enumerate(self._calls)}
            part = self._split(numbers).submod_1
            if not self._compiles(part, self._arguments(part)):
                self._search(calls)

    def _signature(self, node: Any) -> Hashable:
        """Calls that agree in this are taken to fail alike."""

        def kind(argument: Any) -> Any:
            value = self._run.values[argument.name]
            return (value.dtype, value.ndim) if torch.is_tensor(value) else type(value)

        return node.target, repr(fx.node.map_arg((node.args, node.kwargs), kind))

    def _numbered(self, eager: Collection[Any]) -> dict[Any, int]:
        """Each run of calls that go the same way is one submodule."""
        numbers, number = {}, 0
        for before, node in zip([None, *self._calls], self._calls, strict=False):
            number += (before in eager) != (node in eager)
            numbers[node] = number
        return numbers

    def _split(self, numbers: dict[Any, int]) -> Any:
        return split_module(self._graph, None, lambda node: numbers[_maker(node)], keep_original_order=True)

    def _arguments(self, part: Any) -> list[Any]:
        return [self._run.values[node.target] for node in part.graph.find_nodes(op="placeholder")]

    def _takes_plain_values(self, name: str) -> bool:
        values = self._arguments(getattr(self.module, name))
        return all(torch.is_tensor(value) or not _memories(value) for value in values)

    def _sharing_changed_memory(self, eager: Collection[Any]) -> set[Any]:
        """Views and changes in place that must stay in PyTorch, since a compiled part hands out copies."""
        numbers, values = self._numbered(eager), self._run.values
        crossing = Counter(
            memory
            for node in self._graph.graph.nodes
            if any(numbers.get(_maker(user)) != numbers.get(_maker(node)) for user in node.users)
            for memory in _memories(values[node.name]) & self._run.changed
        )
        shared = {memory for memory, count in crossing.items() if count > 1}
        return {
            node
            for node in self._calls
            if any(shared & _memories(values[source.name]) for source in node.all_input_nodes)
            and (node in self._run.writers or shared & _memories(values[node.name]))
        }


class _Rehearsal(fx.Interpreter):  # type: ignore[misc]
    """A run in PyTorch on copies, which keeps each value and notes what changes in place."""

    def __init__(self, graph: Any, args: Sequence[Any]) -> None:
        super().__init__(graph)
        self.values: dict[str, Any] = {}
        self.changed: set[int] = set()
        self.writers: set[Any] = set()
        with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng(devices=[]):
            self.run(*(x.clone() if torch.is_tensor(x) else x for x in args))

    def run_node(self, node: Any) -> Any:
        tensors = list(filter(torch.is_tensor, tree_leaves([self.env[x] for x in node.all_input_nodes])))
        versions = [tensor._version for tensor in tensors]
        self.values[node.name] = value = super().run_node(node)
        if written := [x for x, version in zip(tensors, versions, strict=True) if x._version != version]:
            self.changed |= _memories(written)
            self.writers.add(node)
        return value


def _memories(value: Any) -> set[int]:
    return {x.untyped_storage().data_ptr() for x in tree_leaves(value) if torch.is_tensor(x)}


def _unpacks(node: Any) -> bool:
    """Whether it takes one of several results from a call."""
    source = node.args[0] if getattr(node.target, "__name__", "") == "getitem" else None
    several = isinstance(source, fx.Node) and isinstance(source.meta.get("example_value"), tuple | list)
    return several and source is not None and source.op.startswith("call")


def _maker(node: Any) -> Any:
    return _maker(node.args[0]) if _unpacks(node) else node
