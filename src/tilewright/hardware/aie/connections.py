"""Whether a netlist is a graph at all: every port joined once, to a port of a kind that fits it."""

from collections import Counter
from collections.abc import Iterator

from tilewright.errors import Problem
from tilewright.hardware.aie.netlist import (
    Endpoint,
    Gmio,
    Kernel,
    Merge,
    Netlist,
    Node,
    Plio,
    PortKind,
    Split,
)

_PACKET_IDS = 32
"""A header has five bits for the ID (UG1079, "Packet Processing")."""


def connection_problems(netlist: Netlist) -> list[Problem]:
    kinds = {name: _port_kinds(node) for name, node in netlist.nodes.items()}
    faults = list(_unknown_ends(netlist, kinds)) or [
        *_loose_ports(netlist, kinds),
        *_misfits(netlist, kinds),
        *_packet_faults(netlist),
    ]
    faults += _empty_nodes(netlist)
    return [Problem(what, where=netlist.label(name)) for name, what in faults]


_Kinds = dict[str, tuple[list[PortKind], list[PortKind]]]
_Faults = Iterator[tuple[str, str]]


def _port_kinds(node: Node) -> tuple[list[PortKind], list[PortKind]]:
    if isinstance(node, Kernel):
        return [port.kind for port in node.inputs], [port.kind for port in node.outputs]
    if isinstance(node, Plio | Gmio):
        return [PortKind.STREAM] * (not node.is_input), [PortKind.STREAM] * node.is_input
    if isinstance(node, Merge):
        return [PortKind.STREAM] * node.ways, [PortKind.STREAM]
    if isinstance(node, Split):
        return [PortKind.STREAM], [PortKind.STREAM] * node.ways
    return [PortKind.BUFFER] * len(node.inputs), [PortKind.BUFFER] * len(node.outputs)


def _unknown_ends(netlist: Netlist, kinds: _Kinds) -> _Faults:
    for link in netlist.links:
        for side, title, end in ((0, "in", link.sink), (1, "out", link.source)):
            if end.node not in kinds or not 0 <= end.port < len(kinds[end.node][side]):
                yield end.node, f"a link ends at {title}[{end.port}], which does not exist"


def _loose_ports(netlist: Netlist, kinds: _Kinds) -> _Faults:
    feeders = Counter(link.sink for link in netlist.links)
    for name, (inputs, outputs) in kinds.items():
        for index, kind in enumerate(inputs):
            count = feeders[Endpoint(name, index)]
            if count != 1 and kind is not PortKind.PARAMETER:
                yield name, f"in[{index}] has {count} sources" if count else f"in[{index}] is not connected"
        for index, kind in enumerate(outputs):
            sinks = netlist.sinks.get(Endpoint(name, index), ())
            if not sinks:
                yield name, f"out[{index}] is not connected"
            elif len(sinks) > 1 and kind is PortKind.CASCADE:
                yield name, f"out[{index}] is a cascade, and cannot feed {len(sinks)} kernels"
            elif len(sinks) > 1 and any(isinstance(netlist.nodes[sink.node], Merge) for sink in sinks):
                yield (
                    name,
                    f"out[{index}] feeds a packet merge, so its other readers would get the packet headers",
                )


def _misfits(netlist: Netlist, kinds: _Kinds) -> _Faults:
    for link in netlist.links:
        sent, taken = kinds[link.source.node][1][link.source.port], kinds[link.sink.node][0][link.sink.port]
        if taken is PortKind.PARAMETER or (sent is PortKind.CASCADE) != (taken is PortKind.CASCADE):
            yield (
                link.sink.node,
                f"in[{link.sink.port}] is a {taken}, and cannot take the {sent} of {link.source.node}",
            )


def _packet_faults(netlist: Netlist) -> _Faults:
    switches: tuple[Merge | Split, ...] = (*netlist.merges, *netlist.splits)
    for node in switches:
        if node.ways > _PACKET_IDS:
            yield node.name, f"it has {node.ways} ways, and packets have {_PACKET_IDS} IDs"
    for link in netlist.links:
        port = netlist.output_port(link.source)
        is_plain_stream = port and port.kind is PortKind.STREAM and not port.packets
        if is_plain_stream and netlist.nodes[link.sink.node] in switches:
            yield (
                link.source.node,
                f"out[{link.source.port}] feeds {link.sink.node}, so it must be an output_pktstream",
            )


def _empty_nodes(netlist: Netlist) -> _Faults:
    for kernel in netlist.kernels:
        if kernel.repetitions < 1:
            yield kernel.name, "its repetition count is below 1"
        for title, ports in (("in", kernel.inputs), ("out", kernel.outputs)):
            for index, port in enumerate(ports):
                if port.in_memory and (port.volume_bytes <= 0 or port.elements <= 0):
                    yield kernel.name, f"{title}[{index}] has no size: it needs dimensions()"
    for buffer in netlist.shared_buffers:
        volumes = [buffer.volume_bytes(access) for access in (*buffer.inputs, *buffer.outputs)]
        if min(buffer.repetitions, buffer.buffers, len(buffer.outputs), *volumes) < 1:
            yield buffer.name, "it needs a repetition, a buffer and an output, and each port must move data"
    for external in netlist.external_buffers:
        if min(map(external.volume_bytes, (*external.inputs, *external.outputs)), default=0) < 1:
            yield external.name, "it needs a port, and each port must move data"
