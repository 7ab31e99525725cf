"""The forms that stream a large network: read-only shared buffers, deep FIFOs and asynchronous ports."""

from dataclasses import replace

import numpy as np
import pytest

from support.adf import simulator
from tilewright.hardware.aie.devices import VEK280
from tilewright.hardware.aie.proofs import prove
from tilewright.hardware.aie.rules import check
from tilewright.sim.adf.faults import SimulationFault
from tilewright.sim.adf.profile import profile_simulator

KERNELS = """
// Of its six firings in an iteration, every third takes a row, and each takes half of the weights.
struct Weigh {
    static void registerKernelClass() { REGISTER_FUNCTION(Weigh::run); }
    void run(input_async_buffer<int32>& x, input_buffer<int32>& w, output_buffer<int32>& y) {
        if (firing % 3 == 0) x.acquire();
        for (int i = 0; i < 16; ++i) y.data()[i] = x.data()[i] * w.data()[i];
        if (++firing % 3 == 0) x.release();
    }
    unsigned firing = 0;
};
"""
GRAPH = """
struct Net : graph {
    input_plio x = input_plio::create("x", plio_64_bits);
    output_plio y[2] = {output_plio::create("y0", plio_64_bits), output_plio::create("y1", plio_64_bits)};
    shared_buffer<int32> weights = shared_buffer<int32>::create(32, 0, 1);
    shared_buffer<int32> fifo = shared_buffer<int32>::create({8}, 1, 1);
    kernel k[2] = {kernel::create_object<Weigh>(), kernel::create_object<Weigh>()};

    Net() {
        num_buffers(fifo) = 12;
        connect(x.out[0], fifo.in[0]);
        for (int i = 0; i < 2; ++i) {
            source(k[i]) = "kernels.cpp";
            runtime<ratio>(k[i]) = 1;
            repetition_count(k[i]) = 6;
            async_repetition(k[i].in[0]) = 2;
            dimensions(k[i].in[0]) = dimensions(k[i].in[1]) = dimensions(k[i].out[0]) = {16};
            connect(fifo.out[0], k[i].in[0]);
            connect(weights.out[0], k[i].in[1]);
            connect(k[i].out[0], y[i].in[0]);
        }
    }
};
"""
WEIGHTS = "shared_buffer#0"
X = np.arange(4 * 32, dtype=np.int32)
W = np.random.default_rng(0).integers(-9, 9, 32, np.int32)


@pytest.mark.parametrize("checked", [True, False], ids=["checked", "fast"])
def test_a_read_only_buffer_keeps_what_the_host_last_wrote(checked):
    net = simulator(KERNELS, GRAPH, checked=checked)
    with pytest.raises(SimulationFault, match=f"the read-only buffer {WEIGHTS} is never written"):
        net.run(4, {"x": X})
    with pytest.raises(SimulationFault, match="a shared buffer of 128 bytes is given 64"):
        net.update(WEIGHTS, W[:16])
    with pytest.raises(SimulationFault, match="only a shared buffer with no inputs"):
        net.update("shared_buffer#1", W[:8])
    for weights in (W, -W):
        net.update(WEIGHTS, weights)
        expected = (X.reshape(-1, 16).repeat(3, axis=0).reshape(-1, 32) * weights).ravel()
        assert [each.view(np.int32).tolist() for each in net.run(4, {"x": X}).values()] == [
            expected.tolist()
        ] * 2


def test_stated_uses_give_the_counts_and_are_held_to_the_volumes():
    net = simulator(KERNELS, GRAPH, checked=True)
    netlist = net.netlist
    assert [each.repetitions for each in netlist.shared_buffers] == [3, 4]
    assert not check(netlist, VEK280) and prove(netlist)[0].holds
    net.update(WEIGHTS, W)
    assert profile_simulator(net, VEK280, {"x": X}).interval_cycles >= 3 * W.nbytes / VEK280.stream_bytes

    first, second = netlist.kernels
    greedy = replace(first, inputs=(replace(first.inputs[0], uses=3), first.inputs[1]))
    (problem,) = check(replace(netlist, kernels=(greedy, second)), VEK280)
    assert "takes 192 bytes per iteration, but shared_buffer#1.out[0] sends 128" in str(problem)
