"""Kernels are compiled, traced and scheduled; the expected cycles follow from the device's limits."""

import platform
from dataclasses import replace

import pytest

from support.aie_api import CHECKED, Program, Request
from tilewright.hardware.aie.devices import VEK280
from tilewright.hardware.aie.timing.accuracy import Kind, kind_of
from tilewright.hardware.aie.timing.constants import BRANCH, Constants
from tilewright.hardware.aie.timing.scheduler import schedule
from tilewright.hardware.aie.timing.selection import select
from tilewright.hardware.aie.timing.slots import Slot
from tilewright.hardware.aie.timing.trace import LoopFlag, Op, read_traces
from tilewright.sim.adf.instrument import VendorOptions

LOOP = 3
CONSTANTS = Constants(
    loop_start=LOOP, move_copies=0, shift_copies=0, padding_copies=0, unrolled=32, division=200
)
FILL = 32
"""At most this goes to filling and draining the pipeline once."""
PIPELINED = "chess_prepare_for_pipelining chess_loop_range(16, )"


def products(sums):
    return f"""
        aie::mmul<4, 8, 8, int8, int8> c[{sums}];
        const auto a = v<int8, 32>(0);
        const auto b = v<int8, 64>(1);
        for (int i = 0; i < n; ++i) {PIPELINED} for (auto& each : c) chess_flatten_loop {{ each.mac(a, b); }}
        for (auto& each : c) chess_flatten_loop {{ aie::store_v(at<int8>(2), each.to_vector<int8>(4)); }}
    """


def loop(body, pragma=PIPELINED, count="n"):
    return f"for (int i = 0; i < {count}; ++i) {pragma} {{ {body} }}"


def filtered(qualifier):
    """Sixteen taps in four multiplies, three of which need their samples and their taps shifted."""
    return f"""
        #define TWICE(x) (2 * (x))
        alignas(64) static int16 taps[16];
        {qualifier} int16* from = taps;
        for (int i = 0; i < n; ++i) {PIPELINED} {{
            #pragma unroll(TWICE(TWICE(1) - 1))
            for (int j = 0; j < 2; ++j) {{
                const auto x = aie::load_v<32>(at<int16>(0) + (2 * i + j) * 16);
                const auto sums = aie::sliding_mul<16, 16, 1, 1, 1, acc64>(aie::load_v<16>(from), 0, x, 0);
                aie::store_v(at<int16>(2) + j * 16, sums.to_vector<int16>(4));
            }}
        }}
    """


SUM = "aie::store_v(at<int8>(2), aie::add(v<int8, 32>(0), v<int8, 32>(1)));"
KERNELS = {
    "one sum": products(1),
    "four sums": products(4),
    "twelve sums": products(12),
    "add": loop(SUM),
    "add, unrolled": loop(SUM, "chess_unroll_loop(*)"),
    "add, fenced": loop(SUM + "chess_separator_scheduler();"),
    "add, no directive": loop(SUM, ""),
    "add, counted": loop(SUM, "", 100),
    "add, counted and pipelined": loop(SUM, "[[using chess: prepare_for_pipelining]]", 100),
    "add, by pragma": "\n#define COPIES 4\n#pragma unroll(COPIES)\n" + loop(SUM),
    "add, while": "int i = 0; while (i < n) {" + SUM + "++i; }",
    "add, do": "int i = 0; do {" + SUM + "} while (++i < n);",
    "add, sometimes": loop(SUM + "if (i % 2) {" + SUM + "}"),
    "add, by pointers": "auto *x = at<aie::vector<int8, 32>>(0), *y = at<aie::vector<int8, 32>>(2);"
    + loop("*y = aie::add(*x, *at<aie::vector<int8, 32>>(1));"),
    "tiny loops inside": loop("for (int j = 0; j < 2; ++j) {" + SUM + "}"),
    "ranged loops inside": loop("for (int j = 0; j < 2; ++j) chess_loop_range(2, ) {" + SUM + "}"),
    "short loops inside": loop("for (int j = 0; j < 8; ++j) {" + SUM + SUM + "}"),
    "scattered": loop("aie::store_v(at<int8>(2), aie::load_v<32>(at<int8>(0) + (i * i * 7 ^ i) % 32 * 32));"),
    "modes": loop(
        "aie::set_rounding(aie::rounding_mode::floor);"
        "auto x = aie::mul(v<int16, 32>(0), v<int16, 32>(1)).to_vector<int16>(2);"
        "aie::set_rounding(aie::rounding_mode::ceil);"
        "aie::store_v(at<int8>(2), aie::mul(x, x).to_vector<int8>(2));"
    ),
    "one mode": loop(
        "aie::set_rounding(aie::rounding_mode::ceil);"
        "auto x = aie::mul(v<int16, 32>(0), v<int16, 32>(1)).to_vector<int16>(2);"
        "aie::store_v(at<int8>(2), aie::mul(x, x).to_vector<int8>(2));"
    ),
    "floats": loop(
        "aie::store_v(at<float>(2), aie::mul(v<float, 16>(0), v<float, 16>(1)).to_vector<float>());"
    ),
    "floats by a constant": loop(
        "aie::store_v(at<float>(2), aie::mul(v<float, 16>(0), 0.3f).to_vector<float>());"
    ),
    "floats, summed": "auto sums = aie::zeros<accfloat, 16>();"
    + loop("sums = aie::mac(sums, v<float, 16>(0), v<float, 16>(1));", "chess_unroll_loop(*)")
    + "aie::store_v(at<float>(2), sums.to_vector<float>());",
    "filter": filtered(""),
    "filter, protected": filtered("chess_protect_access"),
    "loads ahead": "auto x = v<int8, 32>(0);"
    + loop("aie::store_v(at<int8>(2), aie::add(x, x)); x = v<int8, 32>(1);"),
    "multiplies ahead": "auto sums = aie::zeros<acc32, 32>();"
    + loop("sums.to_vector<int8>(2).store(at<int8>(2)); sums = aie::mul(v<int8, 32>(0), v<int8, 32>(1));"),
    "circular": "auto it = aie::begin_vector_random_circular<32>(at<int8>(0), 96);"
    + loop("aie::store_v(at<int8>(2), aie::vector<int8, 32>(*it++));"),
    "look-ups": "static int32 table[8]; static int32* volatile start = table; const int32* from = start;"
    + loop("at<int32>(2)[i] = from[v<int32, 8>(0).get(0) & 7];"),
    "hash": "unsigned h = *at<unsigned>(0);"
    + loop("h = (h ^ h >> 7) * h + (h << 9);")
    + "*at<unsigned>(2) = h;",
    "division": loop("at<int32>(2)[i] = 1000 / (at<int32>(0)[i] + 1);"),
    "scalar floats": loop("at<float>(2)[i] = at<float>(0)[i] * at<float>(1)[i] + 1.5f;"),
    "unused": loop("aie::add(v<int8, 32>(0), v<int8, 32>(1));"),
    "relu": loop("aie::store_v(at<int8>(2), aie::max(v<int8, 64>(0), int8(0)));"),
    "requantize": loop(
        "aie::store_v(at<int8>(2), aie::from_vector<acc32>(v<int8, 32>(0), 3).to_vector<int8>(2));"
    ),
    "through memory": loop("aie::store_v(at<int8>(2), aie::add(v<int8, 32>(2), int8(1)));"),
    "scalar": loop("at<int32>(2)[i] = at<int32>(0)[i] + 1;"),
    "scalar scratch": "alignas(64) int32 scratch[256];"
    "for (int i = 0; i < 256; i += 16) aie::store_v(scratch + i, v<int32, 16>(0));"
    "int32 total = 0;" + loop("total += scratch[i] * i;") + "*at<int32>(2) = total;",
    "lane broadcasts": "const auto x = v<int16, 32>(0);"
    + loop("aie::broadcast<int16, 32>(x[i % 32]).store(at<int16>(2));"),
    "one lane": loop("aie::broadcast<int16, 32>(v<int16, 16>(0).get(3)).store(at<int16>(2));"),
    "woven": loop(
        "const auto x = v<int32, 8>(0); aie::vector<int32, 8> y;"
        "for (int j = 0; j < 8; ++j) chess_unroll_loop(*) { y[j * 3 % 8] = x.get((j * 5 + 1) % 7); }"
        "y.store(at<int32>(2));"
    ),
    "long passes": loop("for (int j = 0; j < 80; ++j) chess_unroll_loop(*) {" + SUM + "}"),
    "spread": loop(
        "const auto x = aie::from_vector<acc32>(v<int16, 16>(0), 1).to_vector<int16>(2);"
        "for (int j = 0; j < 16; ++j) chess_unroll_loop(*) { aie::add(x, x).store(at<int16>(2) + 16 * j); }"
    ),
    "on a condition": "if (*at<int32>(0) < 1000) {" + SUM + "}",
    "memcpy": "std::memcpy(at<char>(2), at<char>(0), 4 * n);",
    "lanes": "auto x = v<int16, 32>(0);"
    + loop("x[i % 32] = x[(i + 1) % 32] + 1;")
    + "x.store(at<int16>(2));",
}


@pytest.fixture(scope="module")
def timed(tmp_path_factory):
    build = replace(CHECKED, vendor=VendorOptions(pipelines_unasked=False))
    program, path = Program(build, list(KERNELS.values())), tmp_path_factory.mktemp("traces") / "trace"

    def timed(name, n, bank_of=lambda port, offset: port, fold_limit=0):
        (reply,) = program.run([Request(list(KERNELS).index(name), n=n)], trace=path)
        assert isinstance(reply, bytes), reply
        (trace,) = read_traces(path.read_bytes()).distinct
        executed = trace.instructions()
        for each in executed:
            each.parts = fold_limit if each.op is Op.LOOP else each.parts
        selected = select(executed, VEK280, CONSTANTS)
        return schedule(selected, VEK280, bank_of, CONSTANTS), selected, trace

    return timed


@pytest.mark.parametrize(
    ("name", "cycles_per_pass"),
    [
        ("one sum", 2),  # A sum is ready for the next product two cycles later.
        ("four sums", 4),
        ("add", 1),  # Two loads, a move and a store share a bundle.
        ("relu", 2),  # 512 bits take two loads from one bank; the zero is broadcast once.
        ("requantize", 1),  # The load shifts up and the store shifts down.
        ("through memory", 10),  # A load takes seven cycles, an add two, a store one.
        ("scalar", 1),
        ("add, by pointers", 1),
        ("loads ahead", 1),
        ("multiplies ahead", 1),
        ("circular", 2),  # The pointer is copied into two counters.
        (
            "add, no directive",
            10,
        ),  # The compiler cannot count the passes, so each ends before the next starts.
        ("add, while", 10 + BRANCH),
    ],
)
def test_a_loop_runs_at_the_pace_of_its_limit(timed, name, cycles_per_pass):
    short, long = timed(name, 100)[0], timed(name, 200)[0]
    assert long.cycles - short.cycles == 100 * cycles_per_pass
    assert 0 < short.cycles - 100 * cycles_per_pass <= FILL + 2 * LOOP


def test_operands_in_one_bank_take_turns(timed):
    assert 200 <= timed("add", 100, lambda port, offset: port // 2)[0].cycles <= 200 + FILL + LOOP
    assert 300 <= timed("add", 100, lambda port, offset: 0)[0].cycles <= 300 + FILL + LOOP


def test_more_sums_than_accumulators_spill(timed):
    assert timed("four sums", 50)[0].spills == 0
    spilling = timed("twelve sums", 50)[0]
    assert spilling.spills >= 50 * 3 * 4
    assert spilling.cycles > 1.5 * 12 * 50


@pytest.mark.parametrize("name", ["scalar scratch", "lanes"])
def test_scalar_work_on_tensor_data_is_never_free(timed, name):
    assert timed(name, 200)[0].cycles - timed(name, 100)[0].cycles >= 100


def pace(timed, name, **options):
    return (timed(name, 200, **options)[0].cycles - timed(name, 100, **options)[0].cycles) / 100


def count(result, op):
    return sum(each.op is op for each in result[1].instructions)


def test_scalar_arithmetic_is_counted(timed):
    assert 5 <= pace(timed, "hash") <= 8
    assert 200 < pace(timed, "division") < 220
    assert 140 < pace(timed, "scalar floats") < 160


on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="data is followed only in x86-64 code")


@on_x86
def test_the_counter_of_an_unrolled_loop_is_a_constant(timed):
    assert pace(timed, "woven") == 8 + 8


@on_x86
def test_a_branch_on_data_waits_for_it(timed):
    assert timed("on a condition", 0)[0].cycles >= 7 + BRANCH + 10


def test_a_long_pass_is_pipelined_only_if_the_limit_is_raised(timed):
    assert pace(timed, "long passes") == 80 + 9
    assert pace(timed, "long passes", fold_limit=100) == 80
    once, folded = (timed("long passes", 20, fold_limit=limit)[1].size_bytes for limit in (0, 100))
    assert folded == 2 * once


def test_a_pass_that_fills_a_slot_leaves_a_gap_for_the_next(timed):
    assert pace(timed, "spread") == 16 + 1


def test_an_address_without_a_pattern_is_computed(timed):
    assert 4 <= pace(timed, "scattered") <= 12


def test_a_branch_ends_the_overlap_of_passes(timed):
    assert pace(timed, "add, sometimes") >= 10 + BRANCH
    assert pace(timed, "add, do") == 10 + BRANCH


def test_a_change_of_mode_orders_the_conversions(timed):
    assert pace(timed, "modes") >= 2 * pace(timed, "one mode")


def test_a_float_product_splits_each_factor_that_is_not_constant(timed):
    both, _, trace = timed("floats", 100)
    assert both.slot_cycles[Slot.MULTIPLY] == 100 * (6 + 2 + 2)
    assert timed("floats by a constant", 100)[0].slot_cycles[Slot.MULTIPLY] == 100 * (6 + 2)
    assert [kind_of([each]) for each in (trace, timed("add", 9)[2], timed("one sum", 9)[2])] == [
        Kind.FLOAT32,
        Kind.OTHER,
        Kind.DENSE,
    ]


def test_float_products_take_turns_at_the_rounding_mode(timed):
    """The DSP library's hadamard and matrix_vector_mul take 21 to 22 cycles for each."""
    assert 20 <= pace(timed, "floats, summed") <= 24


def test_taps_are_shifted_once_unless_they_are_protected(timed):
    assert count(timed("filter", 20), Op.SHIFT) == 4 + 40 * 3
    assert count(timed("filter, protected", 20), Op.SHIFT) == 40 * (4 + 3)


def test_a_lane_is_broadcast_in_one_move(timed):
    assert timed("one lane", 50)[0].slot_cycles[Slot.MOVE] == 50


def test_a_look_up_is_a_load_even_if_its_index_repeats(timed):
    assert count(timed("look-ups", 50), Op.SCALAR_LOAD) == 50


def test_without_the_directive_only_two_passes_overlap(timed):
    assert timed("add, counted", 0)[0].cycles >= 100 * 10 / 2
    assert timed("add, counted and pipelined", 0)[0].cycles <= 100 + FILL


def test_nothing_moves_across_a_scheduling_fence(timed):
    assert timed("add, fenced", 100)[0].cycles >= 100 * (7 + 2 + 1)


def test_unused_results_cost_nothing(timed):
    assert timed("unused", 100)[0].cycles == 0


def test_every_loop_that_is_not_unrolled_pays_to_start(timed):
    assert [timed("add", n)[0].loop_cycles for n in (2, 100)] == [LOOP, LOOP]
    assert timed("add, unrolled", 100)[0].loop_cycles == 0
    assert timed("tiny loops inside", 100)[0].loop_cycles == LOOP
    assert timed("short loops inside", 20)[0].loop_cycles == 21 * LOOP


def test_a_ranged_loop_shows_its_ends_unless_outer_loops_are_pipelined(timed):
    hidden, _, trace = timed("ranged loops inside", 20)
    executed = trace.instructions()
    for each in executed:
        each.offset &= ~int(LoopFlag.OVERLAPS_INNER) if each.op is Op.LOOP else -1
    kept = select(executed, VEK280, CONSTANTS).instructions
    assert (hidden.loop_cycles, sum(each.op is Op.LOOP for each in kept)) == (LOOP, 1 + 20)


def test_unrolling_grows_the_program(timed):
    assert timed("add", 200)[1].size_bytes == timed("add", 100)[1].size_bytes
    assert timed("add, unrolled", 200)[1].size_bytes == 2 * timed("add, unrolled", 100)[1].size_bytes
    assert timed("add", 100)[1].size_bytes < timed("add, by pragma", 100)[1].size_bytes
    assert timed("add, no directive", 100)[1].size_bytes < timed("add", 100)[1].size_bytes


def test_products_are_counted(timed):
    scheduled, _, trace = timed("four sums", 10)
    assert (trace.macs, trace.cycles_at_peak, scheduled.slot_cycles[Slot.MULTIPLY]) == (40 * 256, 40, 40)
