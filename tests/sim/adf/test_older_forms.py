"""What other people's projects use and the compiler does not: packets, windows, counters and raw cascades."""

from dataclasses import replace

import numpy as np
import pytest

from tilewright.errors import Refusal
from tilewright.files import fill_folder
from tilewright.hardware.aie.devices import VEK280
from tilewright.hardware.aie.netlist import ArrayParameter, Merge, Split
from tilewright.hardware.aie.rules import check
from tilewright.sim.adf import plio_files
from tilewright.sim.adf.faults import SimulationFault
from tilewright.sim.adf.profile import profile_built
from tilewright.sim.adf.project import Project, write_outputs

FILES = {
    "kernels.h": """
#include <adf.h>
#include <adf/x86sim/x86simDebug.h>
void smooth(input_window_int32* x, output_window<int32>* y);
void relay(input_pktstream* x, output_pktstream* y);
void head(adf::input_buffer<int32>& x, input_stream<int32>* back, output_cascade<acc32>* sums);
struct Tail {
    static void registerKernelClass() { REGISTER_FUNCTION(Tail::run); REGISTER_PARAMETER(table); }
    Tail(int32 (&given)[16]) : table(given) {}
    void run(input_cascade<acc32>* sums, adf::output_buffer<int32>& y, output_stream<int32>* back);
    int32 (&table)[16];
};
""",
    "first.cc": """
#include "kernels.h"
int gain = 10;
// Each value plus the one before it. The last step takes the cursor round the ring.
void smooth(input_window_int32* x, output_window<int32>* y) {
    window_incr(x, 3);
    for (int i = 0; i < 4; ++i) {
        int32 before;
        window_readincr(x, before);
        window_writeincr(y, gain * (before + window_read(x)));
    }
    window_incr(x, 5);
    assert(x->ptr == x->buffer + 4);
}
void head(adf::input_buffer<int32>& x, input_stream<int32>* back, output_cascade<acc32>*) {
    put_mcd(aie::concat(aie::load_v<8>(x.data()), aie::load_v<16>(x.data() + 8).extract<8>(0)));
    assert(readincr(back) == 7);
}
""",
    "second.cc": """
#include "kernels.h"
int gain = -1;
void relay(input_pktstream* x, output_pktstream* y) {
    assert((readincr(x) & 31) == getPacketid(x, 0));
    writeHeader(y, 3, getPacketid(y, 0));
    for (bool is_last = false; !is_last;) {
        const int32 value = readincr(x, is_last);
        writeincr(y, gain * value, is_last);
    }
}
void hinted(input_stream<cint16_t>* x, output_stream<cint16_t>* y) {
    writeincr<aie_stream_resource_out::a>(y, readincr_v<4, aie_stream_resource_in::b>(x));
}
void Tail::run(input_cascade<acc32>*, adf::output_buffer<int32>& y, output_stream<int32>* back) {
    aie::store_v(y.data(), aie::add(aie::vector<int32, 16>(get_scd_v16int32()), aie::load_v<16>(table)));
    writeincr(back, 7);
}
""",
    "graph.cpp": """
#include "kernels.h"
using namespace adf;

struct Net : graph {
    input_plio in = input_plio::create("in", plio_32_bits, getenv("TEST_INPUT") ?: "in.txt");
    output_plio out = output_plio::create("out", plio_32_bits, "out.txt");
    input_plio x = input_plio::create("x", plio_32_bits, "x.txt");
    output_plio y = output_plio::create("y", plio_32_bits, "y.txt");
    pktsplit<2> split = pktsplit<2>::create();
    pktmerge<2> merge = pktmerge<2>::create();
    kernel k[4] = {kernel::create(smooth),
                   getenv("TEST_RELAY") ? kernel::create(relay) : kernel::create(smooth),
                   kernel::create(head), kernel::create_object<Tail>(std::vector<int32>(16, 100))};

    Net() {
        for (int i = 0; i < 4; ++i) {
            source(k[i]) = i == 3 || (i == 1 && getenv("TEST_RELAY")) ? "second.cc" : "first.cc";
            runtime<ratio>(k[i]) = 0.9;
        }
        connect<pktstream>(in.out[0], split.in[0]);
        for (int i = 0; i < 2; ++i) {
            connect<pktstream, window<16, 16>>(split.out[i], k[i].in[0]);
            connect<window<16>, pktstream>(k[i].out[0], merge.in[i]);
        }
        connect<pktstream>(merge.out[0], out.in[0]);
        location<kernel>(k[1]) = tile(2, 1);

        connect(x.out[0], k[2].in[0]);
        connect(k[2].out[0], k[3].in[0]);
        connect(k[3].out[1], k[2].in[1]);
        connect(k[3].out[0], y.in[0]);
        dimensions(k[2].in[0]) = dimensions(k[3].out[0]) = {16};
        location<parameter>(k[3].param[0]) = location<kernel>(k[3]);
        location<graph>(*this) = area_group({{aie_tile, 0, 0, 37, 7}});
    }
} net;

int main() {
    net.init();
    event::handle words = event::start_profiling(net.y, event::io_stream_running_event_count);
    auto none = event::start_profiling(net.y, event::io_stream_start_to_bytes_transferred_cycles, 64);
    net.run(2);
    printf("%lld %d", event::read_profiling(words), none == event::invalid_handle);
    event::stop_profiling(words);
    net.end();
}
""",
    "x.txt": "\n".join(map(str, range(32))),
}
FROM_LOGIC = (0x8FFF0000, 0x0FFF0001)
"""The headers of IDs 0 and 1; UG1079 prints the first."""


def packets(*contents):
    return "".join(
        "\n".join(map(str, [header, *values[:-1], "TLAST", values[-1], ""])) for header, values in contents
    )


def smoothing(zero=FROM_LOGIC[0]):
    return packets(*zip((FROM_LOGIC[1], zero) * 2, np.arange(16).reshape(4, 4).tolist(), strict=True))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("older")
    ragged = packets((FROM_LOGIC[1], [5]), (FROM_LOGIC[1], [6, 7, 8]), *[(FROM_LOGIC[0], [0] * 4)] * 2)
    wrong = {"even.txt": smoothing(0x0FFF0000), "lost.txt": smoothing(0x0FFF0002)}
    fill_folder(path, {**FILES, "in.txt": smoothing(), "ragged.txt": ragged, **wrong})
    return path


@pytest.fixture(scope="module")
def project(folder):
    return Project(folder)


def received(run):
    """The data of the packets, by their headers."""
    found = {}
    for packet in np.split(run.outputs["out"], run.packet_ends["out"][:-1]):
        found.setdefault(int(packet[0]) % 2**32, []).append(packet[1:].tolist())
    return found


def test_packets_reach_windows_and_come_back_with_headers(project, tmp_path):
    run = project.run()
    assert received(run) == {
        FROM_LOGIC[0]: [[40, 90, 110, 130], [190, 250, 270, 290]],
        0x00410001: [[0, 10, 30, 50], [110, 170, 190, 210]],
    }
    write_outputs(run, tmp_path)
    assert plio_files.packet_ends((tmp_path / "out.txt").read_text(), "") == [5, 10, 15, 20]


def test_a_raw_cascade_an_array_and_a_counter(project, capfd):
    run = project.run(capture=False)
    assert run.outputs["y"].tolist() == list(range(100, 132))
    out, err = capfd.readouterr()
    assert out == "32 1"
    assert err.count("warning: a load goes past the end of head#2.in[0]") == 1


def test_the_netlist_keeps_the_rules_and_is_timed(project):
    netlist = project.netlist
    assert (netlist.splits, netlist.merges) == ((Split("split#0", 2),), (Merge("merge#0", 2, ordered=False),))
    assert netlist.kernels[3].arrays == (ArrayParameter(64),) and netlist.kernels[3].heap_bytes == 0
    assert not check(netlist, VEK280)
    assert profile_built(project).interval_cycles > 16


def test_a_design_that_breaks_a_rule_is_timed_and_says_so(project, monkeypatch):
    first, *others = project.netlist.kernels
    homeless = replace(first, stack_bytes=1 << 17)
    monkeypatch.setattr(project, "netlist", replace(project.netlist, kernels=(homeless, *others)))
    profile = profile_built(project)
    assert profile.interval_cycles > 16
    assert profile.warnings[0].startswith("the design breaks a hardware rule: smooth#0")


@pytest.mark.parametrize(
    ("file", "fault"),
    [("even.txt", "0xfff0000 .* does not have odd parity"), ("lost.txt", "names no output")],
)
def test_a_bad_header_is_a_fault(folder, project, monkeypatch, file, fault):
    monkeypatch.setenv("TEST_INPUT", file)
    with pytest.raises(SimulationFault, match=fault):
        Project(folder).run()


def test_what_is_missing_is_named(tmp_path):
    calls = "initialization_function(g); mac_conv_32x8(g); g.init();"
    fill_folder(tmp_path, {"graph.cpp": f"#include <adf.h>\nadf::graph g;\nint main() {{ {calls} }}"})
    with pytest.raises(
        Refusal, match=r"(?s)not implement initialization_function.*not implement mac_conv_32x8"
    ):
        Project(tmp_path)


def test_a_kernel_reads_and_writes_packets_of_any_length(folder, project, monkeypatch):
    monkeypatch.setenv("TEST_INPUT", "ragged.txt")
    monkeypatch.setenv("TEST_RELAY", "1")
    relaying = Project(folder)
    assert received(relaying.run())[0x00413001] == [[-5], [-6, -7, -8]]
    with pytest.raises(Refusal, match="does not implement a kernel's own packet streams"):
        profile_built(relaying)

    first, relay, *others = relaying.netlist.kernels
    plain = replace(relay, outputs=(replace(relay.outputs[0], packets=False),))
    (problem,) = check(replace(relaying.netlist, kernels=(first, plain, *others)), VEK280)
    assert "must be an output_pktstream" in str(problem)
