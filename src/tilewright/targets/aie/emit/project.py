"""The sources of a Vitis project. They hold no trained value, so new weights need no new build."""

from collections.abc import Mapping
from importlib.resources import files

from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.netlist import Netlist
from tilewright.targets.aie.allocation.design import Design
from tilewright.targets.aie.emit.graph import graph_header
from tilewright.targets.aie.emit.kernels import kernel_files
from tilewright.targets.aie.emit.summary import mapping_in_words
from tilewright.targets.aie.model.text import identifier, indented, quoted
from tilewright.targets.aie.plan import TEST_CALLS, WEIGHTS_FILE, read_only_buffers

_APP = """\
// The graph, and the program that drives it under x86simulator and aiesimulator.
#include "graph.h"

{graph} model;

#if defined(__X86SIM__) || defined(__AIESIM__)
#include <cstdio>
{loader}
int main() {{
    model.init();
{loading}{run}
    return 0;
}}
#endif
"""
_LOADER = """\
#include <vector>

// Reads the arrays of `count` ports or buffers from the file, and writes them to the graph.
template <class T, class Port>
static bool load(std::FILE* file, Port* ports, int first, int count, size_t elements) {
    std::vector<T> values(elements);
    for (int n = first; n < first + count; ++n) {
        if (std::fread(values.data(), sizeof(T), elements, file) != elements) return false;
        model.update(ports[n], values.data(), elements);
    }
    return true;
}
"""
_LOADING = """\
    std::FILE* file = std::fopen("{weights}", "rb");
    bool loaded = file != nullptr;
{loads}
    if (!loaded) {{
        std::fprintf(stderr, "{weights} is missing or too short\\n");
        return 1;
    }}
    std::fclose(file);
"""
_RUN = """\
#ifdef __AIESIM__
    const adf::event::handle delay = adf::event::start_profiling(
        model.inputs[0], model.outputs[0], adf::event::io_stream_start_difference_cycles);
#endif
    model.run({calls});
#ifdef __AIESIM__
    model.wait();
    std::printf("first output after %lld cycles\\n", adf::event::read_profiling(delay));
    adf::event::stop_profiling(delay);
#endif
    model.end();"""
_MAKEFILE = """\
# Builds and simulates the AI Engine graph with Vitis 2026.1. The test vectors are in data/.
PART ?= {part}
AIE_TARGET ?= --part=$(PART)
AIE_FLAGS = --compile --mode aie --config aie.cfg $(AIE_TARGET) --include=src --include=src/kernels app.cpp
SOURCES = app.cpp aie.cfg $(wildcard src/*.h src/kernels/*)

.PHONY: all x86sim aiesim clean
all: libadf.a

libadf.a: $(SOURCES)
\tv++ $(AIE_FLAGS) --target=hw --aie.workdir=Work --aie.output-archive=$@

libadf_x86.a: $(SOURCES)
\tv++ $(AIE_FLAGS) --target=x86sim --aie.workdir=Work_x86 --aie.output-archive=$@

# Afterwards x86simulator_output/data/ should hold the same numbers as data/expected/.
x86sim: libadf_x86.a
\tx86simulator --pkg-dir=Work_x86

aiesim: libadf.a
\taiesimulator --pkg-dir=Work --profile

clean:
\trm -rf Work Work_x86 libadf.a libadf_x86.a x86simulator_output aiesimulator_output

-include board.mk
"""


_README = """\
# A Vitis project for {device} ({generation}, {part})

Tilewright wrote this project. It has run on Tilewright's simulator and passed its rule checker, but it has
not been through Vitis or on a device.

| Path | What |
|---|---|
| `app.cpp` | the graph's instance, and a `main` that loads the weights and runs {calls} calls |
| `src/graph.h` | the kernels with their tiles and addresses, the memory-tile buffers, and the links |
| `src/kernels.h`, `src/kernels/` | the kernel classes, and the function templates that they call |
| `host/stages.h` | the host's code, which converts the model's ports and packs them into streams |
| `{weights}` | the arrays of the graph's `parameters` and `weights`, and any weights that stay in DDR |
| `data/in*.txt`, `data/expected/` | test vectors, and the output of Tilewright's simulator for them |

With Vitis 2026.1 on the path:

    make            # libadf.a
    make x86sim     # writes x86simulator_output/data/, to compare with data/expected/
    make aiesim     # cycle-approximate; writes aiesimulator_output/data/

Integer outputs should match exactly. Floating-point sums may differ in their last bits.
Without Vitis, `tilewright sim .` runs the project and `tilewright profile .` times it.
"""


def project_sources(design: Design, host_source: str) -> dict[str, str]:
    wiring, netlist, device = design.wiring, design.netlist, design.wiring.device
    comments = {
        identifier(
            n, layer.name
        ): f"{quoted(layer.name)}: {layer.kind}, {layer.precision}, {mapping_in_words(design, n)}."
        for n, layer in enumerate(wiring.parts.layers)
    }
    title = f"{quoted(wiring.parts.graph.name)} for {device.name}"
    types = {kind.stem: kind for kind in design.types.values()}
    inner: Mapping[str, str] = {
        "graph.h": graph_header(netlist, design.graph_class, title, comments),
        **kernel_files(types.values()),
    }
    return {
        "README.md": _README.format(
            device=device.name,
            generation=device.generation,
            part=device.part,
            calls=TEST_CALLS,
            weights=WEIGHTS_FILE,
        ),
        "Makefile": _MAKEFILE.format(part=device.part),
        "aie.cfg": _configuration(device),
        "app.cpp": _app(netlist, design.graph_class),
        **{f"src/{path}": text for path, text in inner.items()},
        "host/stages.h": host_source,
        "host/support.h": (files("tilewright.targets.aie.host") / "support.h").read_text("utf-8"),
    }


def _configuration(device: Device) -> str:
    # By default a loop of over 64 cycles is not pipelined. AMD's LeNet tutorial raises that limit as far.
    pipelining = 'Xchess="main:backend.mist2.maxfoldk=256"'
    return f"[aie]\nkernel-linting=true\nxlopt=1\npl-freq={device.pl_clock_mhz:g}\n{pipelining}\n"


def _app(netlist: Netlist, graph_class: str) -> str:
    runs: list[tuple[str, int, int, int]] = []
    for n, (_, port) in enumerate(netlist.parameters()):
        if runs and (runs[-1][0], runs[-1][3]) == (port.dtype, port.elements):
            runs[-1] = (port.dtype, runs[-1][1], runs[-1][2] + 1, port.elements)
        else:
            runs.append((port.dtype, n, 1, port.elements))
    loads = [
        f"loaded = loaded && load<{dtype}>(file, model.parameters, {n}, {count}, {size});"
        for dtype, n, count, size in runs
    ]
    loads += [
        f"loaded = loaded && load<int8>(file, model.weights, {n}, 1, {buffer.elements});"
        for n, buffer in enumerate(read_only_buffers(netlist))
    ]
    return _APP.format(
        graph=graph_class,
        loader=_LOADER if loads else "",
        loading=_LOADING.format(weights=WEIGHTS_FILE, loads="\n".join(indented(loads))) if loads else "",
        run=_RUN.format(calls=TEST_CALLS),
    )
