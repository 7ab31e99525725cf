"""A two-layer pipeline as the compiler emits one: class kernels, cascades, RTPs and retiling."""

import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from support.adf import simulator
from tilewright.errors import Refusal
from tilewright.hardware.aie.netlist import Endpoint, Location, PortKind, Tile
from tilewright.sim.adf.faults import SimulationFault
from tilewright.sim.adf.simulator import sanitizer_environment

ROWS, WIDTH = 16, 32

KERNELS = """
using Mmul = aie::mmul<4, 8, 8, int8, int8, acc32>;

// Half of a 16 x 32 by 32 x 32 product; operands lie in blocks.
template <class Start, class Finish>
inline void blocks(const int8* a, const int8* b, Start start, Finish finish) {
    for (int row = 0; row < 4; ++row) {
        for (int column = 0; column < 4; ++column) {
            Mmul sum = start();
            for (int k = 0; k < 2; ++k) {
                sum.mac(aie::load_v<32>(a + (row * 2 + k) * 32), aie::load_v<64>(b + (k * 4 + column) * 64));
            }
            finish(row * 4 + column, sum);
        }
    }
}

struct First {
    void run(input_buffer<int8>& a, const int8 (&b)[512], output_cascade<acc32>* out) {
        blocks(a.data(), b, [] { return Mmul(aie::zeros<acc32, 32>()); },
               [&](int, Mmul& sum) { writeincr(out, sum.to_accum()); });
    }
    static void registerKernelClass() { REGISTER_FUNCTION(First::run); }
};

struct Last {
    explicit Last(int by) : shift(by) {
        aie::set_rounding(by == 7 ? aie::rounding_mode::ceil : aie::rounding_mode::floor);
        aie::set_saturation(aie::saturation_mode::saturate);
    }
    void run(input_buffer<int8>& a, const int8 (&b)[512], input_cascade<acc32>* in, output_buffer<int8>& c) {
        blocks(a.data(), b, [&] { return Mmul(readincr_v<32>(in)); },
               [&](int at, Mmul& sum) { aie::store_v(c.data() + at * 32, sum.to_vector<int8>(shift)); });
    }
    static void registerKernelClass() { REGISTER_FUNCTION(Last::run); }
    int shift;
};

void add_up(void* const* arrays, int64_t count, int32_t* total) {
    for (int64_t index = 0; index < count; ++index) *total += *static_cast<int32_t*>(arrays[index]);
}
"""

GRAPH = """
struct Net : graph {
    input_plio x = input_plio::create("x", plio_128_bits, "x.txt");
    output_plio y = output_plio::create("y", plio_64_bits, "y.txt");
    input_port weights[4];
    kernel k[4];
    shared_buffer<int8> held[3];

    static access_pattern in_blocks(int first, uint32_t count) {
        return tiling({.buffer_dimension = {32, 16}, .tiling_dimension = {8, 4}, .offset = {first, 0},
                       .tile_traversal = {{0, 8, count}, {1, 4, 4}}});
    }

    Net() {
        for (int stage = 0; stage < 3; ++stage) {
            held[stage] = shared_buffer<int8>::create({32, 16}, 1, stage < 2 ? 2 : 1);
            num_buffers(held[stage]) = 2;
            repetition_count(held[stage]) = 2;
        }
        connect(x.out[0], held[0].in[0]);
        for (int layer = 0; layer < 2; ++layer) {
            kernel* pair = k + 2 * layer;
            pair[0] = kernel::create_object<First>();
            pair[1] = kernel::create_object<Last>(7 + layer);
            for (int half = 0; half < 2; ++half) {
                source(pair[half]) = "kernels.cpp";
                runtime<ratio>(pair[half]) = 1.0;
                repetition_count(pair[half]) = 2;
                location<kernel>(pair[half]) = tile(10 + half, layer);
                location<buffer>(pair[half].in[1]) = bank(10 + half, layer, 2);
                single_buffer(pair[half].in[1]);
                connect<parameter>(weights[2 * layer + half], async(pair[half].in[1]));
                connect(held[layer].out[half], pair[half].in[0]);
                read_access(held[layer].out[half]) = in_blocks(16 * half, 2);
                dimensions(pair[half].in[0]) = {256};
            }
            connect<cascade>(pair[0].out[0], pair[1].in[2]);
            connect(pair[1].out[0], held[layer + 1].in[0]);
            dimensions(pair[1].out[0]) = {512};
            write_access(held[layer + 1].in[0]) = in_blocks(0, 4);
        }
        connect(held[2].out[0], y.in[0]);
    }
};
"""


def pipeline(seed=0, **options):
    """A simulator with random weights, and the function that it should compute."""
    sim = simulator(KERNELS, GRAPH, exports=["add_up"], **options)
    return sim, load_weights(sim, seed)


def load_weights(sim, seed):
    weights = np.random.default_rng(seed).integers(-128, 128, (2, WIDTH, WIDTH), np.int8)
    halves = weights.reshape(4, 2, 8, 4, 8).transpose(0, 1, 3, 2, 4)
    for (parameter, _), half in zip(sim.netlist.parameters(), halves, strict=True):
        sim.update(parameter, half)

    def layers(x):
        hidden = np.clip(-(-(x.astype(int) @ weights[0]) >> 7), -128, 127)
        return hidden, np.clip(hidden @ weights[1] >> 8, -128, 127)

    return layers


def rows(iterations, seed=1):
    return np.random.default_rng(seed).integers(-128, 128, (2 * iterations * ROWS, WIDTH), np.int8)


def run(sim, x, **options):
    return sim.run(len(x) // (2 * ROWS), {"x": x}, **options)["y"].view(np.int8).reshape(-1, WIDTH)


@pytest.mark.parametrize("checked", [False, True])
def test_both_modes_compute_the_network_with_each_tiles_own_rounding(checked):
    sim, layers = pipeline(checked=checked)
    for iterations in (1, 37):
        x = rows(iterations)
        np.testing.assert_array_equal(run(sim, x), layers(x)[1])


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_threads_change_nothing(threads):
    sim, layers = pipeline()
    x = rows(600)
    np.testing.assert_array_equal(run(sim, x, threads=threads), layers(x)[1])


def test_the_netlist_is_recovered():
    netlist = pipeline()[0].netlist
    first = netlist.kernels[0]
    assert (first.function, first.tile, first.repetitions) == ("First", Tile(10, 0), 2)
    assert [port.kind for port in first.inputs] == [PortKind.BUFFER, PortKind.PARAMETER]
    assert first.inputs[1].locations == (Location(Tile(10, 0), bank=2),)
    assert (first.inputs[1].buffers, first.inputs[1].asynchronous) == (1, True)
    assert netlist.shared_buffers[0].outputs[1].tilings[0].offset == (16, 0)
    assert [(plio.name, plio.is_input, plio.bits) for plio in netlist.plios] == [
        ("x", True, 128),
        ("y", False, 64),
    ]
    assert len(netlist.links) == 10


def test_buffers_are_recorded():
    sim, layers = pipeline(checked=True)
    x = rows(2)
    shared, port = sim.netlist.shared_buffers[1].name, Endpoint(sim.netlist.kernels[1].name, 0)
    recorded = sim.run(2, {"x": x}, record=[shared, port, port.node])
    assert recorded[port.node].view(np.int32).tolist() == [7] * 4
    hidden = layers(x)[0]
    np.testing.assert_array_equal(recorded[shared].view(np.int8), hidden.ravel())
    in_blocks = hidden.reshape(-1, 4, 4, 8).transpose(0, 2, 1, 3)
    np.testing.assert_array_equal(recorded[port].view(np.int8), in_blocks.ravel())


def test_weights_change_between_runs_and_two_instances_do_not_mix():
    (one, old), (other, others) = pipeline(0), pipeline(5)
    x = rows(3)
    np.testing.assert_array_equal(run(one, x), old(x)[1])
    new = load_weights(one, 9)
    np.testing.assert_array_equal(run(one, x), new(x)[1])
    np.testing.assert_array_equal(run(other, x), others(x)[1])


def test_several_threads_may_call_one_simulator():
    sim, layers = pipeline()
    batches = [rows(1 + seed % 40, seed) for seed in range(60)]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(batches, pool.map(lambda x: run(sim, x), batches), strict=True):
            np.testing.assert_array_equal(y, layers(x)[1])


def resident_pages():
    if not os.path.exists("/proc/self/statm"):
        pytest.skip("reads the resident size from /proc")
    gc.collect()
    with open("/proc/self/statm") as statm:
        return int(statm.read().split()[1])


def test_memory_does_not_grow_with_calls_or_instances():
    sim, _ = pipeline()
    x = rows(1)

    def use(calls, instances):
        for _ in range(calls):
            run(sim, x)
        for _ in range(instances):
            run(pipeline()[0], x)

    use(500, 5)
    before = resident_pages()
    use(10_000, 40)
    assert resident_pages() - before < 256


def test_memory_does_not_grow_with_traced_runs(tmp_path):
    sim, _ = pipeline(checked=True)

    def trace(times):
        for _ in range(times):
            run(sim, rows(1), trace=tmp_path / "trace")
        return resident_pages()

    before = trace(10)
    assert trace(200) - before < 256


def test_too_little_or_too_much_input_is_a_fault_that_does_not_spoil_the_next_run():
    sim, layers = pipeline()
    x = rows(2)
    with pytest.raises(SimulationFault, match="the input x has run out after 2048 bytes"):
        sim.run(3, {"x": x})
    with pytest.raises(SimulationFault, match="leaves 1024 bytes from x"):
        sim.run(1, {"x": x})
    np.testing.assert_array_equal(run(sim, x), layers(x)[1])


def test_a_parameter_must_be_written_and_written_whole():
    sim = simulator(KERNELS, GRAPH, exports=["add_up"])
    with pytest.raises(SimulationFault, match=r"First#0.in\[1\] is never written"):
        run(sim, rows(1))
    with pytest.raises(SimulationFault, match="holds 512 bytes, and is updated with 511"):
        sim.update(Endpoint("First#0", 1), np.zeros(511, np.int8))


def test_host_code_is_called():
    total = np.zeros(1, np.int32)
    pipeline()[0].host("add_up")([np.array([value], np.int32) for value in (3, 40, 500)], 3, total)
    assert total[0] == 543


def test_a_closed_simulator_refuses():
    with pipeline()[0] as sim:
        pass
    with pytest.raises(Refusal, match="closed"):
        run(sim, rows(1))


@pytest.mark.slow
def test_the_runtime_is_clean_under_the_sanitizers():
    try:
        environment = sanitizer_environment()
    except Refusal as refusal:
        pytest.skip(str(refusal))
    script = (
        f"import runpy; tests = runpy.run_path({__file__!r});"
        "tests['test_threads_change_nothing'](2);"
        "tests['test_too_little_or_too_much_input_is_a_fault_that_does_not_spoil_the_next_run']()"
    )
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
