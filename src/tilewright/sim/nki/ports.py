"""Rules for a kernel's inputs, and for its outputs, which are known only when it returns."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from tilewright.errors import Problem
from tilewright.hardware.neuron.timing.trace import Buffer
from tilewright.sim.nki.errors import KernelError
from tilewright.sim.nki.view import View

if TYPE_CHECKING:
    from tilewright.sim.nki.core import Core

_COPY = "Use a tensor of the kernel's own, and copy with nisa.dma_copy."


class Ports:
    def __init__(self) -> None:
        self.inputs: set[Buffer] = set()
        self._if_output: dict[Buffer, Problem] = {}
        self._unless_output: dict[Buffer, Problem] = {}

    def exclude(self, core: "Core", tensor: View, cannot: str, outputs: bool = True) -> None:
        """Refuse the tensor if it is an input of the kernel or, with `outputs`, turns out to be an output."""
        buffer = tensor.storage.buffer
        if buffer in self.inputs:
            raise KernelError(f"{cannot} an input of the kernel", _COPY)
        if outputs and not tensor.storage.on_chip:
            problem = Problem(f"{cannot} an output of the kernel", _COPY, str(core.site()))
            self._if_output.setdefault(buffer, problem)

    def require_output(self, core: "Core", tensor: View, what: str, fix: str) -> None:
        self._unless_output.setdefault(tensor.storage.buffer, Problem(what, fix, str(core.site())))

    def check(self, outputs: Collection[Buffer]) -> None:
        if problems := [problem for buffer, problem in self._if_output.items() if buffer in outputs]:
            raise KernelError(problems)

    def not_returned(self, outputs: Collection[Buffer]) -> list[Problem]:
        """The problems of the tensors that had to be outputs, and are not."""
        return [problem for buffer, problem in self._unless_output.items() if buffer not in outputs]
