"""The sizes of the FIFOs on short branches."""

from tilewright.hardware.aie.devices import VEK280
from tilewright.targets.aie.routing.fifos import Backlog, fifos_for


def test_a_block_is_no_larger_than_the_other_branch_lets_it_fill():
    row, rows = 2560, 80
    rings = fifos_for(Backlog(most=0.8, lead=4 / rows), row * rows, VEK280)
    assert all(ring.block_bytes <= 4 * row and row * rows % ring.block_bytes == 0 for ring in rings)
    assert sum(ring.block_bytes * (ring.blocks - 1) for ring in rings) >= 4 * row


def test_a_long_backlog_spans_memory_tiles():
    rings = fifos_for(Backlog(most=1.5, lead=1.5), 1 << 20, VEK280)
    assert all(ring.block_bytes * ring.blocks <= VEK280.memory_tile_bytes for ring in rings)
    assert sum(ring.block_bytes * (ring.blocks - 1) for ring in rings) >= 1.5 * (1 << 20)
