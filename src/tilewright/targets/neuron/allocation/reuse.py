"""Writes each distinct step once, and binds that kernel to the buffers and constants of its repeats."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace

from tilewright.targets.neuron.allocation.calls import KernelCall, write_call
from tilewright.targets.neuron.allocation.signature import Signature, signature
from tilewright.targets.neuron.schedule import terms
from tilewright.targets.neuron.schedule.steps import Step
from tilewright.targets.neuron.schedule.terms import Literal
from tilewright.targets.neuron.schedule.views import Buffer
from tilewright.targets.neuron.settings import Settings
from tilewright.targets.neuron.writer.constants import Constants, Requests


@dataclass(frozen=True)
class _Written:
    call: KernelCall
    signature: Signature
    requests: Requests


class CallWriter:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._constants = Constants()
        self._signatures: dict[Step, Signature] = {}
        self._written: dict[Hashable, _Written] = {}

    def draft(self, step: Step, variant: int) -> KernelCall:
        """The call with all of its buffers in HBM."""
        self._signatures[step] = signature(step)
        return self._call(step, variant, {}, (self._signatures[step].key, variant))

    def placed(self, draft: KernelCall, on_chip: Mapping[Buffer, int]) -> KernelCall:
        """The draft again, with these of its parameters in SBUF."""
        if not on_chip:
            return draft
        heights = tuple(on_chip.get(buffer) for buffer in draft.parameters)
        return self._call(draft.step, draft.variant, on_chip, (draft.original or draft, heights))

    def _call(self, step: Step, variant: int, on_chip: Mapping[Buffer, int], key: Hashable) -> KernelCall:
        if written := self._written.get(key):
            return self._rebound(written, step)
        with self._constants.recording() as requests:
            call = write_call(step, self._settings, self._constants, on_chip, variant)
        self._written[key] = _Written(call, self._signatures[step], requests)
        return call

    def _rebound(self, written: _Written, step: Step) -> KernelCall:
        call, old, new = written.call, written.signature, self._signatures[step]
        buffers = dict(zip(old.buffers, new.buffers, strict=True))
        literals = dict(zip(old.literals, new.literals, strict=True))
        for (literal, layout), buffer in written.requests.items():
            buffers[buffer] = self._constants.laid_out(_counterpart(literal, literals), layout).buffer
        return replace(
            call,
            step=step,
            original=call,
            parameters={buffers[buffer]: name for buffer, name in call.parameters.items()},
            uses={buffers[buffer]: uses for buffer, uses in call.uses.items()},
        )


def _counterpart(literal: Literal, literals: Mapping[Literal, Literal]) -> Literal:
    """A writer reads its step's literals as they are, or broadcast."""
    if literal in literals:
        return literals[literal]
    assert literal.broadcast_from is not None
    spread = terms.broadcast(_counterpart(literal.broadcast_from, literals), literal.view.shape)
    assert isinstance(spread, Literal)
    return spread
