"""Back ends, which turn the IR into source code. Each is a package named after its device family."""

import importlib
from typing import TYPE_CHECKING, Protocol, cast

from tilewright.artifact.program import Program
from tilewright.errors import Problem
from tilewright.ir import Graph
from tilewright.options import Options

if TYPE_CHECKING:
    from tilewright.precision import Capabilities


class Backend(Protocol):
    def capabilities(self, options: Options) -> "Capabilities":
        """The arithmetic that the device has."""

    def unsupported(self, graph: Graph, options: Options) -> list[Problem]:
        """The layers that cannot run, found without a search."""

    def lower(self, graph: Graph, options: Options) -> Program:
        """Plan the graph and emit its code."""

    def rebind(self, program: Program, graph: Graph, options: Options) -> Program:
        """The same sources with the constants of `graph`. Refuses if the sources would have to change."""


def backend(options: Options) -> Backend:
    return cast(Backend, importlib.import_module(f"{__name__}.{options.family}"))
