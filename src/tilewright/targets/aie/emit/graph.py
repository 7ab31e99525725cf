"""The ADF graph, printed from the netlist."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

from tilewright.hardware.aie.netlist import Endpoint, Kernel, Netlist, Port, PortKind, SharedBuffer
from tilewright.hardware.aie.tiling import Tiling
from tilewright.targets.aie.model.text import indented
from tilewright.targets.aie.plan import read_only_buffers

_HELPERS = """\
// Runs a kernel on a tile, `firings` times for each call of the model.
static void place(adf::kernel& kernel, int column, int row, int firings, double share, int stack_at,
                  int stack_bytes, int heap_bytes) {
    adf::runtime<adf::ratio>(kernel) = share;
    adf::repetition_count(kernel) = firings;
    adf::location<adf::kernel>(kernel) = adf::tile(column, row);
    adf::location<adf::stack>(kernel) = adf::address(column, row, stack_at);
    adf::stack_size(kernel) = stack_bytes;
    adf::heap_size(kernel) = heap_bytes;
}

template <class Port>
static void ping_pong(Port& port, unsigned elements, int column, int row, int ping, int pong) {
    adf::dimensions(port) = {elements};
    adf::location<adf::buffer>(port) = {adf::address(column, row, ping), adf::address(column, row, pong)};
}

template <class Port>
static void single(Port& port, unsigned elements, int column, int row, int at) {
    adf::dimensions(port) = {elements};
    adf::single_buffer(port);
    adf::location<adf::buffer>(port) = adf::address(column, row, at);
}

// An array that the host writes once, and that then stays in the tile.
template <class Port>
static void resident(adf::input_port& from, Port& port, int column, int row, int at) {
    adf::connect<adf::parameter>(from, adf::async(port));
    adf::single_buffer(port);
    adf::location<adf::buffer>(port) = adf::address(column, row, at);
}"""


def graph_header(netlist: Netlist, graph_class: str, title: str, comments: Mapping[str, str]) -> str:
    """Names in the netlist are C++ expressions, `stem[n]`. `comments` describe the kernels of each stem."""
    parameters = {end: n for n, (end, _) in enumerate(netlist.parameters())}
    names = {plio.name: f"inputs[{n}]" for n, plio in enumerate(netlist.input_plios)}
    names |= {plio.name: f"outputs[{n}]" for n, plio in enumerate(netlist.output_plios)}

    body = [
        f'{names[plio.name]} = adf::{"input" if plio.is_input else "output"}_plio::create("{plio.name}", '
        f'adf::plio_{plio.bits}_bits, "{plio.file}");'
        for plio in netlist.plios
    ]
    for stem, kernels in groupby(netlist.kernels, lambda kernel: _stem(kernel.name)):
        body += ["", f"// {comments[stem]}"]
        body += [line for kernel in kernels for line in _kernel(kernel, parameters)]
    for buffer in netlist.shared_buffers:
        body += ["", *_shared_buffer(buffer)]
    body.append("")
    order = {name: n for n, name in enumerate([*netlist.nodes])}
    for link in sorted(netlist.links, key=lambda link: (order[link.sink.node], link.sink.port)):
        port = netlist.output_port(link.source)
        kind = "adf::cascade" if port and port.kind is PortKind.CASCADE else ""
        source, sink = (names.get(end.node, end.node) for end in (link.source, link.sink))
        body.append(f"adf::connect<{kind}>({source}.out[{link.source.port}], {sink}.in[{link.sink.port}]);")

    ports = [
        f"adf::input_plio inputs[{len(netlist.input_plios)}];",
        f"adf::output_plio outputs[{len(netlist.output_plios)}];",
        *([f"adf::input_port parameters[{len(parameters)}];"] if parameters else []),
    ]
    if weights := read_only_buffers(netlist):
        ports.append(f"adf::shared_buffer<int8> weights[{len(weights)}];")
    members = Counter(f"adf::kernel {_stem(kernel.name)}" for kernel in netlist.kernels)
    members += Counter(
        f"adf::shared_buffer<{each.dtype}> {_stem(each.name)}"
        for each in netlist.shared_buffers
        if each.inputs
    )
    lines = [
        f"// {title}. One iteration of the graph is one call of the model.",
        "#pragma once",
        "",
        "#include <adf.h>",
        "",
        '#include "kernels.h"',
        "",
        f"class {graph_class} : public adf::graph {{",
        "  public:",
        *indented([*ports, "", f"{graph_class}() {{", *indented(body), "}"]),
        "",
        "  private:",
        *indented([*_HELPERS.split("\n"), "", *(f"{member}[{count}];" for member, count in members.items())]),
        "};",
    ]
    return "\n".join(lines) + "\n"


def _stem(name: str) -> str:
    return name.partition("[")[0]


def _kernel(kernel: Kernel, parameters: Mapping[Endpoint, int]) -> Iterator[str]:
    assert kernel.tile and kernel.stack
    name = kernel.name
    yield f"{name} = adf::kernel::create_object<{kernel.function}>();"
    yield f'adf::source({name}) = "{kernel.source}";'
    place = kernel.tile.column, kernel.tile.row, kernel.repetitions, kernel.ratio, kernel.stack.offset
    yield f"place({_commas([name, *place, kernel.stack_bytes, kernel.heap_bytes])});"
    for side, ports in (("in", kernel.inputs), ("out", kernel.outputs)):
        for n, port in enumerate(ports):
            if port.kind is PortKind.PARAMETER:
                source = f"parameters[{parameters[Endpoint(name, n)]}]"
                yield f"resident({source}, {name}.in[{n}], {_addresses(port)});"
            elif port.kind is PortKind.BUFFER:
                helper = "single" if port.buffers == 1 else "ping_pong"
                yield f"{helper}({name}.{side}[{n}], {port.elements}, {_addresses(port)});"
                for tiling in port.tilings:
                    yield f"adf::write_access({name}.{side}[{n}]) = adf::tiling({{"
                    yield from indented(_tiling(tiling))
                if port.uses:
                    yield f"adf::async_repetition({name}.{side}[{n}]) = {port.uses};"


def _addresses(port: Port) -> str:
    tile = port.locations[0].tile
    return _commas([tile.column, tile.row, *(location.offset for location in port.locations)])


def _shared_buffer(buffer: SharedBuffer) -> Iterator[str]:
    name, counts = buffer.name, f"{len(buffer.inputs)}, {len(buffer.outputs)}"
    yield f"{name} = adf::shared_buffer<{buffer.dtype}>::create({{{_commas(buffer.shape)}}}, {counts});"
    yield f"adf::num_buffers({name}) = {buffer.buffers};"
    yield f"adf::repetition_count({name}) = {buffer.repetitions};"
    for access, side, ports in (
        ("write_access", "in", buffer.inputs),
        ("read_access", "out", buffer.outputs),
    ):
        for n, port in enumerate(ports):
            for tiling in port.tilings:
                yield f"adf::{access}({name}.{side}[{n}]) = adf::tiling({{"
                yield from indented(_tiling(tiling))


def _tiling(tiling: Tiling) -> list[str]:
    lines = [
        f".buffer_dimension = {{{_commas(tiling.buffer_dimension)}}}, "
        f".tiling_dimension = {{{_commas(tiling.tiling_dimension)}}}, .offset = {{{_commas(tiling.offset)}}}"
    ]
    if tiling.tile_traversal:
        loops = (f"{{{loop.dimension}, {loop.stride}, {loop.wrap}}}" for loop in tiling.tile_traversal)
        lines.append(f".tile_traversal = {{{_commas(loops)}}}")
    if tiling.repetition > 1:
        lines.append(f".repetition = {tiling.repetition}")
    if tiling.boundary_dimension:
        lines.append(f".boundary_dimension = {{{_commas(tiling.boundary_dimension)}}}")
    return [*(f"{line}," for line in lines[:-1]), f"{lines[-1]}}});"]


def _commas(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))
