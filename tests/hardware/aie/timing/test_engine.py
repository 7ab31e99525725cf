"""Graphs whose timing can be worked out on paper. Their kernels are chains of one-cycle scalar operations."""

import json
from array import array
from dataclasses import replace

import pytest

from tilewright.errors import Refusal
from tilewright.hardware.aie.devices import VEK280, VEK385
from tilewright.hardware.aie.netlist import (
    Access,
    Endpoint,
    Kernel,
    Link,
    Merge,
    Netlist,
    Plio,
    Port,
    PortKind,
    SharedBuffer,
    Tile,
)
from tilewright.hardware.aie.timing.accuracy import Kind
from tilewright.hardware.aie.timing.constants import (
    CASCADE_HOP,
    DESCRIPTOR_GAP,
    LOCK_RELEASE,
    SWITCH_HOP,
    Constants,
)
from tilewright.hardware.aie.timing.profile import ITERATIONS, Workload, profile
from tilewright.hardware.aie.timing.system import DdrPort, Lane
from tilewright.hardware.aie.timing.trace import Arithmetic, Op, Trace, Traces

FREE = Constants(call=-2 * LOCK_RELEASE, lock=0, loop_start=0, transfer=0)
"""A kernel with two buffers takes just the cycles of its work."""
BUFFER = Port(PortKind.BUFFER, "int8", 1024)
MOVE = 256
"""The cycles in which a stream moves BUFFER."""
CASCADE = Port(PortKind.CASCADE, "acc32")
STREAM = Port(PortKind.STREAM, "int32")
EDGE = 4 * SWITCH_HOP
"""From an interface tile through two memory tiles to row 0."""


def work(*steps):
    """A step is a number of cycles, or (op, port, bytes). Each waits for the one before."""
    words, count = [], 0
    for step in steps:
        for op, port, size in [(Op.SCALAR, -1, 0)] * step if isinstance(step, int) else [step]:
            words += [op | bool(count) << 12, count, (port + 1) << 24 | size, *([count] if count else [])]
            count += 1
    return Trace(array("I", words), 0, 0)


def kernel(name, row=0, inputs=(BUFFER,), outputs=(BUFFER,), column=8, **fields):
    return Kernel(name, "k.cpp", inputs, outputs, Tile(column, row), layer=name, **fields)


def timed(kernels, links, device=VEK280, constants=FREE, mhz=None, nodes=None, **options):
    """`kernels` maps each to its work. A link is "a>b" or "a.1>b.2"."""

    def end(text):
        name, _, port = text.partition(".")
        return Endpoint(name, int(port or 0))

    netlist = Netlist(
        kernels=tuple(kernels),
        plios=(Plio("x", True, mhz=mhz, column=8), Plio("y", False, column=8)),
        links=tuple(Link(*map(end, link.split(">"))) for link in links.split()),
        **nodes or {},
    )
    firings = {index: (index,) * ITERATIONS * each.repetitions for index, each in enumerate(kernels)}
    return profile(netlist, device, Traces(tuple(kernels.values()), firings), constants=constants, **options)


def test_latency_adds_every_step_and_the_slowest_sets_the_interval():
    constants = Constants(call=20, lock=7, loop_start=0, transfer=10)
    result = timed(
        {kernel("a"): work(1000)}, "x>a a>y", constants=constants, workload=Workload(operations=10**6)
    )
    assert result.interval_cycles == 1000 + 20 + 2 * (7 + LOCK_RELEASE)
    # The stack and two double buffers need five banks, so one buffer lies in a neighbour.
    assert result.first_output_cycles == MOVE + result.interval_cycles + 2 * (10 + EDGE) + SWITCH_HOP
    assert result.latency_cycles == result.first_output_cycles + MOVE
    assert result.tops == pytest.approx(10**6 / (1036 / 1.25e9) / 1e12)
    assert result.peak_fraction == pytest.approx(result.tops / VEK280.peak_tops())
    assert result.bottleneck.startswith("a keeps core (8, 0) busy for 100%")
    assert (result.source, result.tiles, result.layers[0].kernel_cycles) == ("model", 1, 1000)


@pytest.mark.parametrize(("mhz", "cycles"), [(None, MOVE), (625, MOVE), (156.25, 2 * MOVE)])
def test_a_plio_runs_at_the_slower_of_its_two_sides(mhz, cycles):
    result = timed({kernel("a"): work(10)}, "x>a a>y", mhz=mhz)
    assert result.interval_cycles == cycles + DESCRIPTOR_GAP
    assert "the stream from" in result.bottleneck


def test_a_single_buffer_makes_moving_and_computing_take_turns():
    result = timed({kernel("a", inputs=(replace(BUFFER, buffers=1),)): work(300)}, "x>a a>y")
    assert result.interval_cycles == 300 + MOVE - LOCK_RELEASE
    assert "a has a single buffer" in result.bottleneck


def test_neighbours_share_memory_and_others_need_a_transfer():
    def latency(row):
        return timed({kernel("a"): work(300), kernel("b", row): work(300)}, "x>a a>b b>y").latency_cycles

    assert latency(1) == pytest.approx(2 * MOVE + 600 + 2 * EDGE, abs=3 * SWITCH_HOP)
    assert latency(4) - latency(1) == pytest.approx(MOVE + 8 * SWITCH_HOP, abs=3 * SWITCH_HOP)


def test_kernels_on_one_tile_take_turns():
    result = timed({kernel("a"): work(300), kernel("b"): work(400)}, "x>a a>b b>y")
    assert (result.interval_cycles, result.tiles) == (700, 1)


@pytest.mark.parametrize("halves", [1, 2])
def test_a_memory_tile_stores_and_then_forwards(halves):
    staged = SharedBuffer("m", "int8", (4096,), (Access(),), (Access(),), buffers=halves)
    kernels = {kernel("a", repetitions=4): work(10)}
    result = timed(kernels, "x>m m>a a>y", nodes={"shared_buffers": (staged,)})
    assert result.first_output_cycles == pytest.approx(5 * MOVE + 10, abs=3 * EDGE)
    assert result.interval_cycles == pytest.approx(8 * MOVE / halves, rel=0.03)
    assert ("buffer m is single" in result.bottleneck) == (halves == 1)


def test_a_graph_needs_no_kernel():
    staged = SharedBuffer("m", "int8", (1024,), (Access(),), (Access(),), buffers=2)
    result = timed({}, "x>m m>y", nodes={"shared_buffers": (staged,)})
    assert (result.interval_cycles, result.tiles, result.layers) == (MOVE + DESCRIPTOR_GAP, 0, ())
    assert result.latency_cycles - result.first_output_cycles == MOVE


def test_a_multicast_and_a_merge_wait_for_the_slowest():
    kernels = {kernel("a"): work(100), kernel("b", 2): work(900)}
    result = timed(kernels, "x>a x>b a>j.0 b>j.1 j>y", nodes={"merges": (Merge("j", 2),)})
    assert result.interval_cycles == 900
    assert result.latency_cycles == pytest.approx(2 * MOVE + 900, abs=4 * EDGE)


def test_a_cascade_holds_four_words_and_then_stalls_its_writer():
    def layers(words):
        writer = work(*[(Op.CASCADE_WRITE, 1, 64)] * words, 1000)
        reader = work(500, *[(Op.CASCADE_READ, 1, 64)] * words)
        first, second = kernel("a", outputs=(CASCADE,)), kernel("b", inputs=(BUFFER, CASCADE), column=9)
        return timed({first: writer, second: reader}, "x>a x>b a>b.1 b>y").layers

    roomy, cramped = layers(4)[0], layers(5)[0]
    assert roomy.end_cycle - roomy.start_cycle == 1004 - LOCK_RELEASE
    assert cramped.end_cycle - cramped.start_cycle == pytest.approx(1500, abs=CASCADE_HOP + 2 * SWITCH_HOP)


def test_a_core_stream_moves_a_word_a_cycle():
    reads = work(*[(Op.STREAM_READ, 0, 16)] * 100)
    slow = timed({kernel("a", inputs=(STREAM,)): reads}, "x>a a>y", mhz=39.0625)
    assert slow.interval_cycles == 1600 / 0.5
    assert slow.layers[0].stall_fraction > 0.7


def test_a_large_program_is_warned_of():
    assert not timed({kernel("a"): work(1000)}, "x>a a>y").warnings
    (warning,) = timed({kernel("a"): work(3000)}, "x>a a>y").warnings
    assert warning.startswith("a: a tile's program is estimated at 16 KB")


def test_the_librarys_routines_are_warned_of():
    (warning,) = timed({kernel("a"): work((Op.ROUTINE, -1, Arithmetic.DIVIDE << 16 | 1))}, "x>a a>y").warnings
    assert warning.startswith("a: about 100% of a firing goes to scalar code that divides")


def test_the_second_generation_is_reported_as_uncalibrated():
    first, second = (timed({kernel("a"): work(10)}, "x>a a>y", device) for device in (VEK280, VEK385))
    assert first.model_error.startswith("median") and Kind.OTHER in first.model_error
    assert second.model_error.startswith("uncalibrated")
    assert second.interval_us == pytest.approx(1024 / 16 / 312.5 + DESCRIPTOR_GAP / 1050)


def test_the_profile_is_json_and_its_timeline_has_every_firing():
    result = timed({kernel("a"): work(500)}, "x>a a>y")
    assert json.loads(json.dumps(result.to_dict()))["layers"][0]["busy_fraction"] == 1
    firings = [span for span in result.timeline.spans if span.name == "a"]
    assert [span.duration_us for span in firings] == pytest.approx([500 / 1250] * ITERATIONS)
    assert result.tables()[0].rows[0][:3] == ("a", "1", "500")


def test_a_graph_that_never_writes_its_output_is_refused():
    with pytest.raises(Refusal, match="no output to time"):
        timed({kernel("a", outputs=(STREAM,)): work(10)}, "x>a a>y")


DDR_LATENCY, PORT_RATE = 256, 14 / 1.25
"""In the array's cycles, and bytes for each."""


def through_ddr(cycles, group=None, **workload):
    ports = [
        DdrPort("in", True, (Lane("x", 1024, group),), 4096),
        DdrPort("out", False, (Lane("y", 1024),), 4096),
    ]
    return timed({kernel("a"): work(cycles)}, "x>a a>y", workload=Workload(ddr_ports=ports, **workload))


def test_a_call_from_ddr_waits_for_its_description_its_data_and_its_store():
    result = through_ddr(1000, least_ddr_bytes=2048)
    expected = result.latency_cycles + 3 * DDR_LATENCY + 1024 / PORT_RATE
    assert result.system_latency_us * 1250 == pytest.approx(expected)
    assert result.samples_per_second == pytest.approx(1e6 / result.interval_us)
    assert result.roofline_us == pytest.approx(2048 / (0.6 * 88.8e3))
    assert result.span == "from DDR to DDR" and "DDR" not in result.bottleneck


def test_short_bursts_make_the_mover_bind():
    result = through_ddr(1000, group=64)
    assert 1.25e9 / result.samples_per_second == pytest.approx(16 * DDR_LATENCY + 1024 / PORT_RATE)
    assert result.bottleneck.startswith("DDR: the mover in moves 1,024 bytes a call at 0.3 GB/s")
    assert result.interval_cycles == 1000 and result.system_latency_us * 1250 > 17 * DDR_LATENCY + 1000


def test_movers_share_their_memory_controller():
    def rate(controller):
        ports = [DdrPort("in", True, (Lane("x", 1024),), 1 << 20)]
        ports += [DdrPort("out", False, (Lane("y", 1024),), 1 << 20, controller)]
        device = replace(VEK280, controller_gb_per_s=2)
        return timed({kernel("a"): work(10)}, "x>a a>y", device, workload=Workload(ddr_ports=ports))

    assert rate(0).samples_per_second == pytest.approx(0.6 * 2e9 / 2048)
    assert rate(1).samples_per_second == pytest.approx(0.6 * 2e9 / 1024)
    assert "memory controller 0" in rate(0).bottleneck
