"""An estimate of the stack that a kernel needs. Vitis takes the size from the graph, and does not grow it."""

from collections.abc import Iterable

from tilewright.hardware.aie.timing.scheduler import Schedule

FRAME_BYTES = 256
"""An allowance for saved scalar registers and the tile's main loop, which the model does not see."""
LOOK_UP_BYTES = 512
"""The members of AMD's `linear_approx`, which is the larger of the two classes that read tables."""


def stack_bytes(firings: Iterable[Schedule]) -> int:
    return FRAME_BYTES + max(
        (each.spill_bytes + LOOK_UP_BYTES * each.looks_up for each in firings), default=0
    )
