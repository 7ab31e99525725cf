"""What a back end produces."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tilewright.counting import byte_size
from tilewright.ir import Array, Graph


@dataclass(frozen=True, kw_only=True)
class LayerInfo:
    """One unit of the plan, for `inspect` and the report."""

    name: str
    kind: str
    precision: str
    mapping: str
    """Where and how it runs, in a few words."""
    nodes: tuple[int, ...]
    """The nodes that it computes, as indices into the program's graph."""


@dataclass(frozen=True, kw_only=True)
class Usage:
    """How much of one resource the design takes."""

    resource: str
    used: int
    available: int
    unit: str = ""

    def __str__(self) -> str:
        if self.unit.startswith("bytes"):
            return f"{byte_size(self.used)} of {byte_size(self.available)}{self.unit.removeprefix('bytes')}"
        return f"{self.used:,} of {self.available:,} {self.unit}".rstrip()


@dataclass(frozen=True, kw_only=True)
class Summary:
    """The plan in terms that every target shares."""

    layers: tuple[LayerInfo, ...] = ()
    usage: tuple[Usage, ...] = ()
    host_ops: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    """Sentences on the choices made, shown after `compile`."""
    proofs: tuple[str, ...] = ()
    diagram: str = ""
    """A picture of the placement in plain text."""


@dataclass(frozen=True, kw_only=True)
class Program:
    graph: Graph
    """The graph that the sources implement; the plan refers to its nodes by index. It has no loops."""
    sources: Mapping[str, str]
    """The emitted code, by relative path."""
    weights: Mapping[str, Array]
    plan: Mapping[str, Any]
    """JSON data that only the back end and its executor read."""
    summary: Summary = field(default_factory=Summary)
