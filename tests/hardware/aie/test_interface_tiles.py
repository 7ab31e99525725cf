"""The rules and the timing of GMIOs and external buffers."""

from itertools import pairwise

import pytest

from tilewright.hardware.aie.devices import VEK280
from tilewright.hardware.aie.netlist import (
    Access,
    Channel,
    Endpoint,
    ExternalBuffer,
    Gmio,
    Link,
    Netlist,
    Tile,
)
from tilewright.hardware.aie.rules import check
from tilewright.hardware.aie.tiling import Tiling, Traversal
from tilewright.hardware.aie.timing.ddr import HOST_TURN_US
from tilewright.hardware.aie.timing.profile import Workload, profile
from tilewright.hardware.aie.timing.trace import Traces

SIZE = 1 << 16
WHOLE = Access()
CHANNEL_US, CONTROLLER_US = SIZE / 5e3, SIZE / (0.6 * 29.6e3)
"""The time that each takes for SIZE bytes."""


def external(name, inputs=(), outputs=(), size=SIZE):
    return ExternalBuffer(name, "int8", (size,), tuple(inputs), tuple(outputs))


def chains(*rows):
    """Each row's nodes feed one another."""
    nodes = [node for row in rows for node in row]
    return Netlist(
        gmios=tuple(node for node in nodes if isinstance(node, Gmio)),
        external_buffers=tuple(node for node in nodes if isinstance(node, ExternalBuffer)),
        links=tuple(
            Link(Endpoint(first.name), Endpoint(second.name))
            for row in rows
            for first, second in pairwise(row)
        ),
    )


def copies(count, read=WHOLE):
    return chains(*([external(f"a{n}", (), [read]), external(f"b{n}", [WHOLE])] for n in range(count)))


def reading(*tilings, channel=None):
    return chains([external("a", (), [Access(tilings, channel)], 1 << 23), Gmio("y", False)])


def pairs(count, **fields):
    return chains(*([Gmio(f"x{n}", True, **fields), Gmio(f"y{n}", False)] for n in range(count)))


def four_loops(outer):
    loops = (Traversal(0, 8, 2), Traversal(2, 1, outer))
    return Tiling((64, 64, 64), (4, 4, 1), tile_traversal=loops)


@pytest.mark.parametrize(
    ("kept", "broken", "rule"),
    [
        (copies(24), copies(25), "25 GMIOs and ports of external buffers read DDR, and 24 channels can"),
        (pairs(2, column=6), pairs(3, column=6), "no free channel in column 6"),
        (pairs(1, column=6), pairs(1, column=5), "only columns 2, 3, 6, 7"),
        (pairs(1, burst_bytes=64), pairs(1, burst_bytes=512), "burst of 512 bytes"),
        (
            reading(channel=Channel(Tile(2, 0), 1)),
            reading(channel=Channel(Tile(2, 0), 2)),
            "no free channel 2",
        ),
        (reading(four_loops(16)), reading(four_loops(17)), "needs 17 buffer descriptors"),
        (
            reading(Tiling((64,), (64,), repetition=256)),
            reading(Tiling((64,), (64,), repetition=257)),
            "needs 257 buffer descriptors",
        ),
        (
            reading(Tiling((64,), (60,), (4,))),
            reading(Tiling((64,), (64,), (4,))),
            "only a memory tile can pad",
        ),
        (reading(Tiling((8, 8), (4, 8))), reading(Tiling((8, 8), (2, 8))), "not whole 32-bit words"),
        (
            reading(Tiling((8192, 8), (4092, 8))),
            reading(Tiling((8192, 8), (4096, 8))),
            "over the wrap limit of 1023",
        ),
        (copies(1), copies(1, Access((Tiling((SIZE,), (64,)),))), "takes 65536 bytes per iteration, but"),
    ],
)
def test_rules(kept, broken, rule):
    assert not check(kept, VEK280)
    assert rule in str(check(broken, VEK280)[0])


def timed(netlist, **workload):
    return profile(netlist, VEK280, Traces((), {}), workload=Workload(**workload))


def test_one_copy_goes_at_its_channel_s_rate():
    result = timed(copies(1))
    assert result.interval_us == pytest.approx(CHANNEL_US, rel=0.01)
    assert result.system_latency_us == pytest.approx(CHANNEL_US + 2 * 256 / 1250, rel=0.01)
    assert result.span == "from DDR to DDR" and "external buffer a0" in result.bottleneck
    assert result.roofline_us == pytest.approx(2 * CONTROLLER_US / 3)


def test_channels_share_their_memory_controller():
    together = timed(copies(6))
    assert together.interval_us == pytest.approx(12 * CONTROLLER_US, rel=0.02)
    assert together.system_latency_us == pytest.approx(12 * CONTROLLER_US, rel=0.02)
    assert together.bottleneck.startswith("DDR: memory controller 0 is busy for")
    spread = timed(copies(6), controllers={f"{side}{n}": n % 3 for side in "ab" for n in range(6)})
    assert spread.interval_us == pytest.approx(4 * CONTROLLER_US, rel=0.05)


def test_a_transposing_read_pays_for_a_whole_burst_with_each_word():
    columns = Access((Tiling((256, 256), (4, 256), tile_traversal=(Traversal(0, 4, 64),)),))
    assert timed(copies(1, columns)).interval_us == pytest.approx(17 * CONTROLLER_US, rel=0.02)


def test_a_spill_is_read_once_the_host_has_seen_it_written():
    result = timed(chains([external("a", (), [WHOLE]), external("s", [WHOLE], [WHOLE]), Gmio("y", False)]))
    assert result.system_latency_us == pytest.approx(2 * CHANNEL_US + HOST_TURN_US + 4 * 256 / 1250, rel=0.01)
