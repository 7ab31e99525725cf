"""Graphs share the objects of the kernels that they have in common."""

import numpy as np

from tilewright.hardware.aie.devices import VEK280
from tilewright.sim.adf.simulator import Simulator
from tilewright.sim.adf.toolchain import Compiler

PORTS = "adf::input_buffer<int32>& in, adf::output_buffer<int32>& out"
CLASS = """class K{n} {{
  public:
    static void registerKernelClass() {{ REGISTER_FUNCTION(K{n}::run); }}
    void run({ports});
    int addend = {addend};
}};
"""
KERNEL = """#include "../kernels.h"
#include "add.h"
void K{n}::run({ports}) {{ add(in.data(), out.data(), addend); }}
"""
ADD = """#pragma once
inline void add(int32* in, int32* out, int n) { aie::store_v(out, aie::add(aie::load_v<8>(in), n)); }
"""
GRAPH = """#include "kernels.h"
struct Net : adf::graph {{
    adf::input_plio in = adf::input_plio::create("in", adf::plio_32_bits, "in.txt");
    adf::output_plio out = adf::output_plio::create("out", adf::plio_32_bits, "out.txt");
    Net() {{
        adf::kernel chain[] = {{{kernels}}};
        for (int n = 0; n < {count}; ++n) {{
            adf::connect(n ? chain[n - 1].out[0] : in.out[0], chain[n].in[0]);
            adf::dimensions(chain[n].in[0]) = {{8}};
            adf::dimensions(chain[n].out[0]) = {{8}};
        }}
        adf::connect(chain[{count} - 1].out[0], out.in[0]);
    }}
}};
"""


def total(addends):
    files = {f"kernels/k{n}.cpp": KERNEL.format(n=n, ports=PORTS) for n in range(len(addends))}
    units = [*files, "graph.h"]
    classes = "\n".join(CLASS.format(n=n, ports=PORTS, addend=each) for n, each in enumerate(addends))
    kernels = ", ".join(f"adf::kernel::create_object<K{n}>()" for n in range(len(addends)))
    files |= {
        "kernels.h": f"#pragma once\n#include <adf.h>\n{classes}",
        "kernels/add.h": ADD,
        "graph.h": GRAPH.format(kernels=kernels, count=len(addends)),
    }
    with Simulator(files, graph="Net", units=units, device=VEK280) as simulator:
        return simulator.run(1, {"in": np.zeros(8, np.int32)})["out"].view(np.int32)[0]


def test_a_graph_with_another_ending_compiles_only_that(monkeypatch):
    assert total([1, 2, 4, 8, 16, 32, 64, 128]) == 255
    compiled, run = [], Compiler.run

    def watched(compiler, arguments, folder=None):
        if "-c" in arguments:
            compiled.append((folder / ".entry.cpp").read_text())
        return run(compiler, arguments, folder)

    monkeypatch.setattr(Compiler, "run", watched)
    fresh = int(np.random.default_rng().integers(1 << 30))  # So that no earlier run has cached this graph.
    assert total([1, 2, 4, 8, 16, 32, 64, 256, fresh]) == 383 + fresh
    assert len(compiled) == 1
    assert "k7.cpp" in compiled[0] and "k6.cpp" not in compiled[0]
