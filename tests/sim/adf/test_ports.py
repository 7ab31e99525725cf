"""Every kind of port, and each fault that checked mode exists to find.

A build takes seconds, so one graph class serves many tests: its constructor reads which design to make.
"""

import numpy as np
import pytest

from support.adf import simulator
from tilewright.hardware.aie.devices import VEK280
from tilewright.hardware.aie.netlist import Endpoint, Location, Tile
from tilewright.hardware.aie.rules import check
from tilewright.hardware.aie.tiling import PADDING, Tiling, Traversal
from tilewright.sim.adf.faults import SimulationFault

KERNELS = """
using In = input_buffer<int32>;
using Out = output_buffer<int32>;

void pass(In& x, Out& y) {
    for (unsigned i = 0; i < x.size(); ++i) y.data()[i] = x.data()[i];
}

void sum(In& a, In& b, Out& y) {
    for (unsigned i = 0; i < y.size(); ++i) y.data()[i] = a.data()[i % a.size()] + b.data()[i % b.size()];
}

void lagged(input_circular_buffer<int32, extents<16>, margin<8>>& x, output_buffer<int32, extents<16>>& y) {
    auto from = aie::begin_circular(x);
    for (int i = 0; i < 16; ++i) y.data()[i] = *from++;
}

void twice(input_circular_buffer<int4, extents<64>>& x, output_buffer<int32, extents<16>>& y) {
    auto from = aie::cbegin_vector_circular<64>(x);
    for (int i = 0; i < 2; ++i) aie::store_v(y.data() + 8 * i, aie::vector_cast<int32>(*from++));
}

void scale(input_stream<int32>* x, int32 factor, output_stream<int32>* y) {
    for (int i = 0; i < 3; ++i) writeincr(y, readincr(x) * factor);
    aie::vector<int32, 8> rest;
    x >> rest;
    y << rest;
}

struct Holder {
    Holder(const int32 (&table)[2]) : offsets(table) {}
    void run(input_async_buffer<int32>& kept, In& x, Out& y) {
        if (firing == 0) kept.acquire();
        for (int i = 0; i < 8; ++i) y.data()[i] = x.data()[i] + kept.data()[i] + offsets[firing];
        if (++firing == 2) kept.release(), firing = 0;
    }
    static void registerKernelClass() {
        REGISTER_FUNCTION(Holder::run);
        REGISTER_PARAMETER(offsets);
    }
    const int32 (&offsets)[2];
    int firing = 0;
};

void set_ceil(In& x, Out& y) {
    aie::set_rounding(aie::rounding_mode::ceil);
    pass(x, y);
}

void halve(In& x, Out& y) { aie::store_v(y.data(), aie::downshift(aie::load_v<8>(x.data()), 1)); }

void send_then_tell(In& x, int32 words, output_cascade<acc32>* sums, Out& y) {
    for (int i = 0; i < words; ++i) writeincr(sums, aie::zeros<acc32, 16>());
    pass(x, y);
}

void hear_then_read(In& x, int32 words, input_cascade<acc32>* sums, Out& y) {
    for (int i = 0; i < words; ++i) readincr_v<16>(sums);
    pass(x, y);
}

void misbehave(In& x, int32 how, Out& y, output_async_buffer<int32>& z) {
    int32* out = y.data();
    if (how == 1) out[0] = x.data()[16];
    if (how == 2) aie::store_v(out - 8, aie::zeros<int32, 8>());
    if (how == 3) out[0] = out[9];
    if (how == 4) aie::store_v(out, aie::load_v<8>(x.data() + 1));
    if (how == 5) z.data()[0] = 1;
    if (how == 6) z.release();
    if (how == 7) memcpy(out, x.data(), 68);
    z.acquire();
    z.release();
}
"""

GRAPH = """
#include <sstream>

struct Net : graph {
    std::istringstream words{getenv("TEST_DESIGN")};
    input_plio x = input_plio::create("x", plio_32_bits, "x.txt");
    output_plio y = output_plio::create("y", plio_32_bits, "y.txt");

    int number() {
        int value;
        words >> value;
        return value;
    }

    template <class T>
    std::vector<T> numbers() {
        std::vector<T> values(number());
        for (T& value : values) value = number();
        return values;
    }

    access_pattern pattern() {
        tiling_parameters read = {numbers<uint32_t>(), numbers<uint32_t>(), numbers<int32_t>()};
        for (int loops = number(); loops--;) read.tile_traversal.push_back({number(), number(), number()});
        read.repetition = number();
        read.boundary_dimension = numbers<uint32_t>();
        return tiling(read);
    }

    static kernel sized(kernel k, uint32_t elements, int repetitions = 1) {
        source(k) = "kernels.cpp";
        runtime<ratio>(k) = 0.5;
        repetition_count(k) = repetitions;
        for (size_t i = 0; elements && i < k.in.size(); ++i) dimensions(k.in[i]) = {elements};
        for (size_t i = 0; elements && i < k.out.size(); ++i) dimensions(k.out[i]) = {elements};
        return k;
    }

    void between(kernel first, kernel last) {
        connect(x.out[0], first.in[0]);
        connect(last.out[0], y.in[0]);
    }

    void constrain(const std::string& how, kernel a, kernel b, shared_buffer<int32> held) {
        if (how == "a_placed") location<kernel>(a) = tile(3, 3);
        if (how == "a_boxed") location<kernel>(a) = bounding_box(0, 0, 5, 5);
        if (how == "a_with_b") location<kernel>(a) = location<kernel>(b);
        if (how == "b_with_a") location<kernel>(b) = location<kernel>(a);
        if (how == "b_twice") location<kernel>(b) = {tile(1, 1), tile(2, 2)};
        if (how == "b_in_memory") location<kernel>(b) = tile(memory_tile, 1, 1);
        if (how == "buffer_with_a") location<buffer>(b.in[0]) = location<kernel>(a);
        if (how == "buffer_with_b") location<buffer>(b.in[0]) = location<kernel>(b);
        if (how == "stack_with_b") location<stack>(b) = location<kernel>(b);
        if (how == "dma") location<dma>(a.in[0]) = dma_channel(aie_tile, 1, 1, 0);
        if (how == "held_bank") location<buffer>(held) = bank(1, 1, 0);
        if (how == "held_port") location<buffer>(held.in[0]) = tile(1, 1);
        if (how == "shim") location<PLIO>(x) = shim(9, 1);
        if (how == "graph") location<graph>(*this) = tile(1, 1);
    }

    Net() {
        std::string design;
        words >> design;
        if (design == "tiling") {
            auto held = shared_buffer<int16>::create({uint32_t(number())}, 1, 1);
            read_access(held.out[0]) = {pattern(), pattern()};
            connect(x.out[0], held.in[0]);
            connect(held.out[0], y.in[0]);
        } else if (design == "kernel_tiling") {
            kernel k = sized(kernel::create(pass), 24);
            write_access(k.in[0]) = pattern();
            read_access(k.out[0]) = pattern();
            between(k, k);
        } else if (design == "margin" || design == "stream") {
            kernel k = sized(design == "margin" ? kernel::create(lagged) : kernel::create(scale), 0);
            between(k, k);
        } else if (design == "nibbles") {
            kernel k = sized(kernel::create(twice), 0);
            between(k, k);
        } else if (design == "async") {
            kernel k = sized(kernel::create_object<Holder>(std::vector<int32>{100, 200}), 8, 2);
            connect(input_plio::create("w", plio_32_bits, "w.txt").out[0], k.in[1]);
            between(k, k);
        } else if (design == "rates") {
            kernel first = sized(kernel::create(pass), 12, 0);
            kernel second = sized(kernel::create(pass), 8, number());
            connect(first.out[0], second.in[0]);
            between(first, second);
        } else if (design == "merge") {
            auto merge = pktorderedmerge<2>::create();
            kernel first = sized(kernel::create(pass), 8), second = sized(kernel::create(halve), 8);
            connect(x.out[0], first.in[0]);
            connect(x.out[0], second.in[0]);
            connect(second.out[0], merge.in[0]);
            connect(first.out[0], merge.in[1]);
            connect(merge.out[0], y.in[0]);
        } else if (design == "modes") {
            // Created in the wrong order, which must not matter.
            kernel second = sized(kernel::create(halve), 8), first = sized(kernel::create(set_ceil), 8);
            location<kernel>(first) = tile(3, 3);
            location<kernel>(second) = location<kernel>(first) + relative_offset({.col_offset = number()});
            connect(first.out[0], second.in[0]);
            between(first, second);
        } else if (design == "located") {
            kernel a = sized(kernel::create(pass), number()), b = sized(kernel::create(pass), 0);
            auto held = shared_buffer<int32>::create({8}, 1, 1);
            connect(x.out[0], held.in[0]);
            connect(held.out[0], a.in[0]);
            connect(a.out[0], b.in[0]);
            connect(b.out[0], y.in[0]);
            dimensions(b.out[0]) = {uint32_t(number())};
            for (std::string how; words >> how;) constrain(how, a, b, held);
        } else if (design == "fork") {
            // One branch needs all the blocks before it gives anything, so the other must hold them.
            int blocks = number();
            kernel whole = sized(kernel::create(pass), 256 * blocks);
            kernel join = sized(kernel::create(sum), 256, blocks);
            connect(x.out[0], whole.in[0]);
            connect(whole.out[0], join.in[1]);
            between(join, join);
        } else if (design == "cascade") {
            kernel first = sized(kernel::create(send_then_tell), 8);
            kernel second = sized(kernel::create(hear_then_read), 8);
            connect(first.out[1], second.in[0]);
            connect<cascade>(first.out[0], second.in[2]);
            between(first, second);
        } else {
            kernel k = sized(kernel::create(misbehave), 16);
            connect(k.out[1], output_plio::create("z", plio_32_bits, "z.txt").in[0]);
            between(k, k);
        }
    }
};
"""

BOTH_MODES = pytest.mark.parametrize("checked", [False, True])


@pytest.fixture
def design(monkeypatch):
    def make(*words, checked=True):
        monkeypatch.setenv("TEST_DESIGN", " ".join(map(str, words)))
        return simulator(KERNELS, GRAPH, checked=checked)

    return make


def run(sim, iterations, x, **others):
    inputs = {name: np.asarray(values, np.int32) for name, values in {"x": x, **others}.items()}
    return sim.run(iterations, inputs)["y"].view(np.int32).tolist()


def set_parameters(sim, value):
    for parameter, _ in sim.netlist.parameters():
        sim.update(parameter, np.int32([value]))


def spelled(tiling):
    lists = (tiling.buffer_dimension, tiling.tiling_dimension, tiling.offset)
    loops = [number for loop in tiling.tile_traversal for number in (loop.dimension, loop.stride, loop.wrap)]
    head = [number for values in lists for number in (len(values), *values)]
    bounds = tiling.boundary_dimension
    return [*head, len(tiling.tile_traversal), *loops, tiling.repetition, len(bounds), *bounds]


def random_tiling(rng):
    rank = int(rng.integers(1, 5))

    def numbers(low, high):
        return tuple(rng.integers(low, high, rank).tolist())

    shape = numbers(1, 7)
    loops = [Traversal(*rng.integers((0, 0, 1), (rank, 5, 4)).tolist()) for _ in range(rng.integers(4))]
    bounds = tuple(map(min, shape, numbers(1, 7))) if rng.random() < 0.3 else ()
    return Tiling(shape, numbers(1, 5), numbers(-2, 3), tuple(loops), int(rng.integers(1, 3)), bounds)


def test_the_runtime_walks_random_tilings_as_the_netlist_does(design):
    data = np.arange(1, 6**4 + 1, dtype=np.int16)
    for seed in range(150):
        rng = np.random.default_rng(seed)
        tilings = (random_tiling(rng), random_tiling(rng))
        sim = design("tiling", len(data), *spelled(tilings[0]), *spelled(tilings[1]), checked=bool(seed % 2))
        assert sim.netlist.shared_buffers[0].outputs[0].tilings == tilings
        order = np.concatenate([tiling.element_order() for tiling in tilings])
        expected = np.where(order == PADDING, 0, data[order])
        found = sim.run(3, {"x": np.tile(data, 3)})["y"].view(np.int16)
        np.testing.assert_array_equal(found, np.tile(expected, 3), err_msg=f"seed {seed}")


@BOTH_MODES
def test_a_kernels_ports_take_tilings(design, checked):
    by_column = Tiling((6, 4), (1, 4), tile_traversal=(Traversal(0, 1, 6),))
    first_rows = Tiling((6, 4), (6, 2))
    sim = design("kernel_tiling", *spelled(by_column), *spelled(first_rows), checked=checked)
    assert run(sim, 1, range(24)) == np.arange(24).reshape(6, 4).T[:2].ravel().tolist()


@BOTH_MODES
def test_a_margin_holds_the_end_of_the_last_block(design, checked):
    assert run(design("margin", checked=checked), 3, range(1, 49)) == [0] * 8 + list(range(1, 41))


@BOTH_MODES
def test_a_circular_buffer_of_4_bit_elements_wraps_at_its_end(design, checked):
    assert run(design("nibbles", checked=checked), 1, range(8)) == [*range(8), *range(8)]


@BOTH_MODES
def test_streams_carry_scalars_and_vectors_and_a_synchronous_parameter_lasts_one_firing(design, checked):
    sim = design("stream", checked=checked)
    factors = np.arange(2, 1002)
    for factor in factors:
        set_parameters(sim, factor)
    expected = np.arange(11_000).reshape(-1, 11)
    expected[:, :3] *= factors[:, None]
    assert run(sim, 1000, range(11_000)) == expected.ravel().tolist()
    with pytest.raises(SimulationFault, match="needs an update for each firing"):
        run(sim, 1, range(11))


@BOTH_MODES
def test_an_asynchronous_buffer_is_held_across_firings(design, checked):
    kept, fresh = np.arange(16).reshape(2, 1, 8), 1000 * np.arange(32).reshape(2, 2, 8)
    expected = kept + fresh + np.array([[100], [200]])
    assert run(design("async", checked=checked), 2, kept, w=fresh) == expected.ravel().tolist()


@pytest.mark.parametrize(("given", "counts"), [(0, [2, 3]), (6, [4, 6])])
def test_repetition_counts_that_are_left_out_balance_the_links(design, given, counts):
    sim = design("rates", given)
    assert [kernel.repetitions for kernel in sim.netlist.kernels] == counts
    assert run(sim, 2, range(24 * counts[0])) == list(range(24 * counts[0]))


@BOTH_MODES
def test_an_ordered_merge_takes_its_inputs_in_turn(design, checked):
    x = np.arange(40).reshape(5, 8)
    sim = design("merge", checked=checked)
    assert run(sim, 5, x) == np.hstack([x >> 1, x]).ravel().tolist()
    assert check(sim.netlist, VEK280) == []


@BOTH_MODES
@pytest.mark.parametrize(("distance", "half_of_five"), [(0, 3), (1, 2)])
def test_the_rounding_mode_belongs_to_the_tile(design, checked, distance, half_of_five):
    assert run(design("modes", distance, checked=checked), 1, [5] * 8) == [half_of_five] * 8


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        ("b_with_a", "kernel#1: .* placing a kernel relative to something that has no location"),
        ("a_boxed b_with_a", "relative to something that has no location"),
        ("a_with_b b_with_a", "relative to something that has no location"),
        ("buffer_with_a", r"placing kernel#1.in\[0\] relative to something"),
        ("a_with_b a_placed", "a second, different location for a kernel"),
        ("b_twice", "several locations for a kernel"),
        ("b_in_memory", "a memory tile as the location of a kernel"),
        ("dma", "a core tile's DMA channel"),
        ("held_bank", "a bank as the location of a shared buffer"),
        ("held_port", r"a tile as the location of shared_buffer#0.in\[0\]"),
        ("shim", "x: .* a shim channel"),
        ("graph", "a location for a graph"),
    ],
)
def test_a_location_that_would_be_lost_is_named(design, constraints, message):
    with pytest.raises(SimulationFault, match=message):
        design("located", 8, 8, constraints)


def test_a_location_may_be_repeated_boxed_and_referred_to_before_it_is_given(design):
    sim = design("located", 8, 8, "b_with_a a_placed a_placed a_boxed")
    assert [kernel.tile for kernel in sim.netlist.kernels] == [Tile(3, 3)] * 2


def test_memory_may_be_tied_to_its_own_kernel_wherever_that_goes(design):
    sim = design("located", 8, 8, "buffer_with_b stack_with_b")
    a, b = sim.netlist.kernels
    assert (a.tile, b.outputs[0].locations) == (None, ())
    assert (b.stack, *b.inputs[0].locations) == (Location(b.tile),) * 2
    assert check(sim.netlist, VEK280) == []
    assert run(sim, 1, range(8)) == list(range(8))


def test_a_buffer_with_no_size_is_a_fault(design):
    with pytest.raises(SimulationFault, match=r"kernel#0.out\[0\] has no size"):
        run(design("located", 0, 0), 1, range(8))


def test_a_multicast_deadlocks_exactly_when_the_static_proof_says_so(design):
    fits = design("fork", 2)
    assert run(fits, 2, range(1024)) == list(range(0, 2048, 2))
    assert check(fits.netlist, VEK280) == []

    stuck = design("fork", 3)
    cycle = r"deadlock: kernel#0.in\[0\] waits for x.out\[0\], whose multicast is held up by kernel#1.in\[0\]"
    with pytest.raises(SimulationFault, match=cycle):
        run(stuck, 1, range(768))
    assert "deadlock" in check(stuck.netlist, VEK280)[0].what


def test_a_cascade_holds_four_words(design):
    sim = design("cascade")
    set_parameters(sim, 4)
    assert run(sim, 1, range(8)) == list(range(8))
    set_parameters(sim, 5)
    with pytest.raises(SimulationFault, match=r"deadlock: .*out\[0\] waits for room in .*in\[2\]"):
        run(sim, 1, range(8))


@pytest.mark.parametrize(
    ("how", "message"),
    [
        (1, r"reads 4 bytes at offset 64 of kernel#0.in\[0\], which has 64"),
        (2, r"writes 32 bytes at offset -32 of kernel#0.out\[0\]"),
        (3, r"at offset 36 of kernel#0.out\[0\], which nothing has written"),
        (4, "align"),
        (5, r"writes kernel#0.out\[1\] without holding its lock"),
        (6, "which it does not hold"),
        (7, r"at offset 64"),
    ],
)
def test_checked_mode_names_the_kernel_that_misbehaves(design, how, message):
    sim = design("faults")
    sim.update(Endpoint("kernel#0", 1), np.int32([how]))
    with pytest.raises(SimulationFault, match=message) as raised:
        run(sim, 1, range(16))
    assert raised.value.problems[0].where == "kernel#0"


def test_a_fault_in_a_traced_run_leaves_nothing_in_the_next_trace(design, tmp_path):
    sim = design("faults")

    def trace(iterations):
        set_parameters(sim, 0)
        sim.run(iterations, {"x": np.zeros(16, np.int32)}, trace=tmp_path / "trace")
        return (tmp_path / "trace").read_bytes()

    first = trace(1)
    with pytest.raises(SimulationFault, match="has run out"):
        trace(2)
    run(design("margin"), 3, range(48))
    assert trace(1) == first


def test_memory_that_no_kernel_wrote_is_poison_in_checked_mode(design):
    sim = design("faults")
    set_parameters(sim, 0)
    assert np.isnan(np.int32(run(sim, 1, range(16))).view(np.float32)).all()
