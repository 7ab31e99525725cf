"""The buffers in memory tiles, the PLIOs, and the links that join them to the kernels."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import count

from tilewright.hardware.aie import netlist as adf
from tilewright.hardware.aie.netlist import Endpoint, Link
from tilewright.ir import Builder
from tilewright.targets.aie.host.program import HostStream
from tilewright.targets.aie.model.access import AccessPattern
from tilewright.targets.aie.model.layer import (
    C_TYPES,
    Layer,
    Streamed,
)
from tilewright.targets.aie.model.replay import Replay
from tilewright.targets.aie.model.text import identifier
from tilewright.targets.aie.routing.fifos import Fifo
from tilewright.targets.aie.routing.hop import Stream
from tilewright.targets.aie.routing.wiring import Wiring


def streamed_constants(wiring: Wiring) -> dict[str, tuple[Streamed, list[Endpoint]]]:
    """By the name of the buffer in a memory tile, with the ports that it feeds."""
    held = (each for each in _streamed(wiring) if each[0].size <= wiring.device.memory_tile_bytes)
    return {f"weights[{n}]": each for n, each in enumerate(held)}


def _streamed(wiring: Wiring) -> list[tuple[Streamed, list[Endpoint]]]:
    found: dict[Hashable, tuple[Streamed, list[Endpoint]]] = {}
    for instance in wiring.kernels():
        for port, item in enumerate(instance.inputs):
            if isinstance(item, Streamed):
                _, sinks = found.setdefault((instance.layer, item.key), (item, []))
                sinks.append(Endpoint(instance.name, port))
    return list(found.values())


class Streams:
    def __init__(self, wiring: Wiring) -> None:
        self.buffers: list[adf.SharedBuffer] = []
        self.plios: list[adf.Plio] = []
        self.links: list[Link] = []
        self.sent: list[HostStream] = []
        self.received: list[HostStream] = []
        self._sources: dict[Stream, Endpoint] = {}
        parts, layer_of = wiring.parts, {kernel.name: kernel.layer for kernel in wiring.kernels()}
        for (position, operand), route in wiring.routes.items():
            layer = parts.layers[position]
            stem = f"{identifier(position, layer.name)}_in{operand}"
            delayed = self._fifos(stem, layer, operand, wiring.fifos.get((position, operand), {}))
            for writer, reader in route.direct:
                self.links += [
                    Link(delayed.get(writer) or self._source(writer), sink) for sink in reader.sinks
                ]
            for n, buffer in enumerate(route.buffers):
                name = f"{stem}[{n}]"
                for index, port in enumerate(buffer.writers):
                    source = delayed.get(port.stream) or self._source(port.stream)
                    self.links.append(Link(source, Endpoint(name, index)))
                for index, port in enumerate(buffer.readers):
                    self._sources[port.stream] = Endpoint(name, index)
                    self.links += [Link(Endpoint(name, index), sink) for sink in port.stream.sinks]
                ins, outs = (
                    tuple(adf.Access((p.tiling,)) for p in side) for side in (buffer.writers, buffer.readers)
                )
                dtype = C_TYPES[layer.inputs[operand].dtype]
                self.buffers.append(
                    adf.SharedBuffer(
                        name,
                        dtype,
                        buffer.shape,
                        ins,
                        outs,
                        buffer.halves,
                        buffer.repetitions,
                        layer=layer.name,
                    )
                )
        for name, (item, sinks) in streamed_constants(wiring).items():
            owner, whole = parts.layers[layer_of[sinks[0].node]].name, (adf.Access(),)
            self.buffers.append(
                adf.SharedBuffer(name, "int8", (item.size,), (), whole, 1, item.passes, layer=owner)
            )
            self.links += [Link(Endpoint(name), sink) for sink in sinks]
        for item, sinks in _streamed(wiring):
            if item.size > wiring.device.memory_tile_bytes:
                value, replay = Builder().constant(item.pack()), Replay(item.size, item.passes)
                stream = Stream(
                    AccessPattern.over(value.shape),
                    host_value=value,
                    replay=replay if item.passes > 1 else None,
                )
                self.links += [Link(self._source(stream), sink) for sink in sinks]
        for value in parts.results:
            for stream in wiring.written[value]:
                self._to_host(self._source(stream), HostStream(value, stream.pattern))
        # ADF leaves no output open, so what a slice drops goes to the host, which ignores it.
        connected = {link.source for link in self.links}
        for stream in (*(s for streams in wiring.written.values() for s in streams), *self._sources):
            if (source := self._source(stream)) not in connected:
                self._to_host(source, HostStream(None, stream.pattern))

    def _fifos(
        self, stem: str, layer: Layer, operand: int, fifos: Mapping[Stream, Sequence[Fifo]]
    ) -> dict[Stream, Endpoint]:
        """Where each stream comes out of its FIFOs."""
        dtype, ends, names = layer.inputs[operand].dtype, {}, (f"{stem}_fifo[{n}]" for n in count())
        for stream, rings in fifos.items():
            ends[stream] = self._source(stream)
            for (size, blocks), name in zip(rings, names, strict=False):
                elements, port = size // dtype.itemsize, (adf.Access(),)
                fills = stream.pattern.volume // elements
                self.buffers.append(
                    adf.SharedBuffer(
                        name, C_TYPES[dtype], (elements,), port, port, blocks, fills, layer=layer.name
                    )
                )
                self.links.append(Link(ends[stream], Endpoint(name)))
                ends[stream] = Endpoint(name)
        return ends

    def _source(self, stream: Stream) -> Endpoint:
        if stream.host_value and stream not in self._sources:
            name = f"in{len(self.sent)}"
            self._sources[stream] = Endpoint(name)
            self.plios.append(adf.Plio(name, True, f"data/{name}.txt"))
            self.sent.append(HostStream(stream.host_value, stream.pattern, stream.replay))
        return stream.source or self._sources[stream]

    def _to_host(self, source: Endpoint, stream: HostStream) -> None:
        name = f"out{len(self.received)}"
        self.plios.append(adf.Plio(name, False, f"data/{name}.txt"))
        self.links.append(Link(source, Endpoint(name)))
        self.received.append(stream)
