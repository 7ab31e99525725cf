"""The files that turn an exported graph into a system for a board."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple
from importlib.resources import files
from itertools import accumulate, groupby
from operator import attrgetter

from tilewright.artifact.program import Program
from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.netlist import Netlist, Plio
from tilewright.ir import Node
from tilewright.targets.aie.board.adapters import BEAT_BYTES
from tilewright.targets.aie.board.lanes import lane_bytes
from tilewright.targets.aie.board.movers import MEMORIES, Mover, hls_files, movers_of
from tilewright.targets.aie.board.packaging import makefile
from tilewright.targets.aie.host.codes import Coded, coded_ports
from tilewright.targets.aie.model.replay import Replay
from tilewright.targets.aie.model.text import indented, quoted
from tilewright.targets.aie.plan import CODES_FILE, Plan, host_key, loaded_keys, read_only_buffers

_KERNEL = attrgetter("kernel")
_CONSTANT_ALIGNMENT = 16

_HEADER = """\
// What the host program must know of this model.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "xrt/xrt_graph.h"

namespace tw::board {{

// One PLIO's bytes per call. Its mover sends each group of bytes `times` times.
struct Lane {{
    size_t stream;  // Its place among the graph's input or output PLIOs.
    size_t bytes;
    size_t group_bytes = 0;
    uint32_t times = 1;
    bool is_weights = false;  // Then it is one group, which every call sends.
    size_t weights_at = 0;
}};

struct Unit {{
    const char* name;
    int pointers;  // Its first arguments, which all point to its one buffer.
    std::vector<Lane> lanes;
}};

constexpr const char* kGraph = "model";
constexpr size_t kWeightBytes = {weight_bytes};
constexpr size_t kConstantBytes = {constant_bytes};
constexpr size_t kStreamBytes = {stream_bytes};  // Of all the lanes but those of weights, per call.
const std::vector<size_t> kConstantOffsets = {{{constant_offsets}}};

// Per call.
const std::vector<size_t> kInputBytes = {{
{inputs}
}};
const std::vector<size_t> kOutputBytes = {{
{outputs}
}};

const std::vector<Unit> kFeeders = {{
{feeders}
}};
const std::vector<Unit> kDrainers = {{
{drainers}
}};

// XRT takes a parameter's size from its type.
template <size_t Bytes>
void write(xrt::graph& graph, const char*& weights, const char* member, int first, int count) {{
    for (int n = first; n < first + count; ++n, weights += Bytes) {{
        const std::string port = std::string(kGraph) + "." + member + "[" + std::to_string(n) + "]";
        graph.update(port, *reinterpret_cast<const char (*)[Bytes]>(weights));
    }}
}}

inline void write_parameters([[maybe_unused]] xrt::graph& graph, [[maybe_unused]] const char* weights) {{
{writes}
}}

}}  // namespace tw::board
"""


def board_files(program: Program, plan: Plan, device: Device) -> dict[str, str | bytes]:
    netlist = plan.netlist
    sizes = lane_bytes(netlist, plan.replays)
    if any(plio.bits != 8 * BEAT_BYTES or sizes[plio.name] % BEAT_BYTES for plio in netlist.plios):
        raise ValueError("the movers carry whole 128-bit beats")
    movers = movers_of(plan, device)
    arrays = [program.weights[host_key(n)].tobytes() for n in range(plan.host_constants)]
    constants = [array + bytes(-len(array) % _CONSTANT_ALIGNMENT) for array in arrays]
    found: dict[str, str | bytes] = {
        "board.mk": makefile(device, dict.fromkeys(mover.kernel for mover in movers), plan.is_turn),
        "system.cfg": "\n".join(_connectivity(movers, device)) + "\n",
        "memory.cfg": "\n".join(_memories(movers, device)) + "\n",
        "host/main.cpp": (files(__package__) / "main.cpp").read_text("utf-8"),
        "host/board.h": _header(program, plan, movers, sizes, constants),
        "data/constants.bin": b"".join(constants),
    }
    return found | hls_files(movers, device)


def _connectivity(movers: Sequence[Mover], device: Device) -> Iterator[str]:
    yield "[connectivity]"
    for kernel, group in groupby(sorted(movers, key=_KERNEL), _KERNEL):
        instances = [mover.instance for mover in group]
        yield f"nk={kernel}:{len(instances)}:{','.join(instances)}"
    for mover in movers:
        for lane, plio in enumerate(mover.plios):
            ends = [f"{mover.instance}.lane_{lane}", f"ai_engine_0.{plio.name}"]
            yield "sc=" + ":".join(ends if plio.is_input else reversed(ends))
    yield from ("", "[clock]", f"defaultFreqHz={round(device.pl_clock_mhz * 1e6)}")


def _memories(movers: Sequence[Mover], device: Device) -> Iterator[str]:
    yield "[connectivity]"
    for mover in movers:
        yield from (
            f"sp={mover.instance}.{name}:{MEMORIES[device.name][mover.controller]}" for name in mover.pointers
        )


def _header(
    program: Program, plan: Plan, movers: Sequence[Mover], sizes: Mapping[str, int], constants: list[bytes]
) -> str:
    keys, netlist = loaded_keys(plan), plan.netlist
    *starts, weight_bytes = accumulate((program.weights[key].nbytes for key in keys), initial=0)
    stored_at = dict(zip(keys, starts, strict=True))

    def lane(plio: Plio) -> str:
        name, side = plio.name, netlist.input_plios if plio.is_input else netlist.output_plios
        fields: list[object] = [side.index(plio), sizes[name]]
        if name in plan.replays or name in plan.weight_lanes:
            fields += astuple(plan.replays.get(name, Replay(sizes[name], 1)))
        fields += ["true", stored_at[name]] if name in plan.weight_lanes else []
        return f"Lane{{{', '.join(map(str, fields))}}}"

    def units(job: str) -> str:
        return "\n".join(indented(_unit(each, map(lane, each.plios)) for each in movers if each.job == job))

    on_array = {program.graph.nodes[n] for layer in program.summary.layers for n in layer.nodes}
    coded = coded_ports(program.graph, on_array) if CODES_FILE in program.sources else {}
    *offsets, constant_bytes = accumulate(map(len, constants), initial=0)
    return _HEADER.format(
        weight_bytes=weight_bytes,
        constant_bytes=constant_bytes,
        constant_offsets=", ".join(map(str, offsets)),
        stream_bytes=sum(size for name, size in sizes.items() if name not in plan.weight_lanes),
        inputs=_ports(program.graph.inputs, coded),
        outputs=_ports(program.graph.outputs, coded),
        feeders=units("feed"),
        drainers=units("drain"),
        writes="\n".join(indented(_parameter_writes(plan.netlist))),
    )


def _unit(mover: Mover, lanes: Iterable[str]) -> str:
    return f'{{"{mover.kernel}:{{{mover.instance}}}", {len(mover.pointers)}, {{{", ".join(lanes)}}}}},'


def _ports(ports: Mapping[str, Node], coded: Mapping[Node, Coded]) -> str:
    lines = []
    for name, node in ports.items():
        lines.append(f"{node.type.nbytes},  // {node.dtype.value}{list(node.shape)} {quoted(name)}")
        if node in coded and (quant := coded[node].codes.quant):
            value = f"{quant.scales[0]!r} * (code - {quant.zero_points[0]})"
            lines.append(f"// With --codes, {coded[node].codes.dtype.value} codes that stand for {value}.")
    return "\n".join(indented(lines))


def _parameter_writes(netlist: Netlist) -> Iterator[str]:
    first = 0
    for size, run in groupby(port.size_bytes for _, port in netlist.parameters()):
        count = len(list(run))
        yield f'write<{size}>(graph, weights, "parameters", {first}, {count});'
        first += count
    for n, buffer in enumerate(read_only_buffers(netlist)):
        yield f'write<{buffer.size_bytes}>(graph, weights, "weights", {n}, 1);'
