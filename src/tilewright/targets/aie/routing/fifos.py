"""FIFOs in memory tiles, which hold what a short branch makes while a long one catches up."""

import math
from typing import NamedTuple

from tilewright.counting import ceil_div, divisors
from tilewright.hardware.aie.devices import Device
from tilewright.targets.aie.model.layer import BUFFER_GRAIN

_MARGIN = 1.2
"""For the errors of the kernels' costs, from which the backlog is known."""
_BLOCKS = 4
"""Into about so many a backlog is cut. Each takes four descriptors, and is passed on only when it is full."""
_MOST_BLOCKS = 8
_MOST_LEADS = 7
"""A backlog of more leads comes from a burst, which can as well wait where it is made."""


class Backlog(NamedTuple):
    """In calls' worth of data."""

    most: float
    """That piles up if nothing holds its maker back."""
    lead: float
    """By how much the other branches are sure to let its maker run ahead. A larger block might never fill."""


class Fifo(NamedTuple):
    """A ring of equal blocks in one memory tile."""

    block_bytes: int
    blocks: int


def fifos_for(backlog: Backlog, stream_bytes: int, device: Device) -> tuple[Fifo, ...]:
    """Those in a row that hold a stream's backlog. Blocks divide a call, lest one wait for more."""
    wanted = backlog.most * stream_bytes * _MARGIN
    most = min(wanted / (_BLOCKS - 1), backlog.lead * stream_bytes, device.memory_tile_bytes / _BLOCKS)
    sizes = [BUFFER_GRAIN * n for n in divisors(stream_bytes // BUFFER_GRAIN)]
    size = max(each for each in sizes if each <= max(most, BUFFER_GRAIN))
    # A ring's last block is being filled, and so holds nothing back.
    blocks, room = math.ceil(wanted / size), min(_MOST_BLOCKS, device.memory_tile_bytes // size) - 1
    blocks = min(blocks, math.ceil(_MOST_LEADS * backlog.lead * stream_bytes / size))
    rings = ceil_div(blocks, room)
    return (Fifo(size, ceil_div(blocks, rings) + 1),) * rings
