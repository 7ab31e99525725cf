"""What the runtime needs from each device family."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from tilewright.artifact.program import Program
from tilewright.files import Content
from tilewright.hardware.profile import Profile
from tilewright.ir import Array, Node
from tilewright.options import Options


class Executor(Protocol):
    """Runs a program's emitted code. Construction is cheap: nothing is built until it is needed.

    Arrays are contiguous, have their port's element type, and carry one extra leading axis that counts calls.
    """

    def __init__(self, program: Program, options: Options) -> None: ...

    def run(self, inputs: Mapping[str, Array], threads: int | None) -> dict[str, Array]:
        """The outputs of every call. Several threads may call this at once."""

    def record(self, inputs: Mapping[str, Array]) -> dict[Node, Array]:
        """Run in checked mode, and give each value that the plan keeps in a buffer, the outputs included."""

    def profile(self, operations: int) -> Profile:
        """Time one call, whose source model does this many operations."""

    def export(self) -> Mapping[str, Content]:
        """The files for the vendor's tools, by relative path."""

    def require_vendor_tools(self) -> None:
        """Refuse if `build` cannot work on this machine."""

    def build(self, folder: Path) -> list[Path]:
        """Run the vendor's tools on the files exported to `folder`, and give what they made."""
