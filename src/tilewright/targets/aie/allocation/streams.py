"""The buffers in memory tiles, the PLIOs, and the links that join them to the kernels."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, count
from math import gcd

from tilewright.hardware.aie import netlist as adf
from tilewright.hardware.aie.netlist import Endpoint, Link
from tilewright.hardware.aie.tiling import Tiling
from tilewright.targets.aie.host.program import HostStream
from tilewright.targets.aie.model.access import AccessPattern
from tilewright.targets.aie.model.layer import (
    BUFFER_GRAIN,
    C_TYPES,
    Feedback,
    Layer,
    Streamed,
)
from tilewright.targets.aie.model.replay import Replay
from tilewright.targets.aie.model.text import identifier
from tilewright.targets.aie.routing.fifos import Fifo
from tilewright.targets.aie.routing.hop import Stream
from tilewright.targets.aie.routing.wiring import Wiring

_WEIGHTS_SHARE = 0.75
_SHARE_BESIDE_A_LOOP = 0.3
"""Of the memory tiles, what weights may take for good. A loop's other weights pass through them too."""
_LOOP_BUFFERS = 8
"""From a loop's last layer to its first, without a memory tile: the exit's and the entry's own."""
_RING_PARTS = 4


def streamed_constants(wiring: Wiring) -> dict[str, tuple[Streamed, list[Endpoint]]]:
    """Those that stay in memory tiles, by the buffer's name, with the ports that it feeds."""
    device, streamed = wiring.device, _streamed(wiring)
    share = _SHARE_BESIDE_A_LOOP if wiring.parts.is_looped else _WEIGHTS_SHARE
    sizes = sorted((item.size * item.stages, n) for n, (item, _) in enumerate(streamed))
    totals = accumulate(size for size, _ in sizes)
    room = share * device.memory_tiles * device.memory_tile_bytes
    held = (
        n
        for (size, n), total in zip(sizes, totals, strict=True)
        if size <= device.memory_tile_bytes and total <= room
    )
    return {f"weights[{number}]": streamed[n] for number, n in enumerate(sorted(held))}


def _streamed(wiring: Wiring) -> list[tuple[Streamed, list[Endpoint]]]:
    found: dict[Hashable, tuple[Streamed, list[Endpoint]]] = {}
    for instance in wiring.kernels():
        for port, item in enumerate(instance.inputs):
            if isinstance(item, Streamed):
                _, sinks = found.setdefault((instance.layer, item.name, item.key), (item, []))
                sinks.append(Endpoint(instance.name, port))
    return list(found.values())


def _stage(name: str, item: Streamed, layer: str) -> adf.SharedBuffer:
    """Room for one pass's weights, which come from DDR while the loop's other layers work."""
    halves = 2 if item.passes == 1 and item.size % (2 * BUFFER_GRAIN) == 0 else 1
    size = item.size // halves
    again = adf.Access((replace(Tiling.linear(size), repetition=item.passes),))
    return adf.SharedBuffer(
        name, "int8", (size,), (adf.Access(),), (again,), halves, halves * item.stages, layer=layer
    )


class Interconnect:
    def __init__(self, wiring: Wiring) -> None:
        self.buffers: list[adf.SharedBuffer] = []
        self.plios: list[adf.Plio] = []
        self.links: list[Link] = []
        self.sent: list[HostStream] = []
        self.received: list[HostStream] = []
        self._sources: dict[Stream, Endpoint] = {}
        parts = wiring.parts
        for (position, operand), route in wiring.routes.items():
            layer = parts.layers[position]
            stem = f"{identifier(position, layer.name)}_in{operand}"
            delayed = self._fifos(stem, layer, operand, wiring.fifos.get((position, operand), {}))
            for writer, reader in route.direct:
                self.links += [
                    Link(delayed.get(writer) or self._source(writer, layer.read_passes), sink)
                    for sink in reader.sinks
                ]
            for n, buffer in enumerate(route.buffers):
                name = f"{stem}[{n}]"
                for index, port in enumerate(buffer.writers):
                    source = delayed.get(port.stream) or self._source(port.stream, layer.read_passes)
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
                        buffer.repetitions * layer.read_passes,
                        layer=layer.name,
                    )
                )
        self._weights(wiring)
        self._feedback(wiring)
        for value in parts.results:
            for stream in wiring.written[value]:
                self._to_host(self._source(stream), HostStream(value, stream.pattern))
        # ADF leaves no output open, so what a slice drops goes to the host, which ignores it.
        connected = {link.source for link in self.links}
        for stream in (*(s for streams in wiring.written.values() for s in streams), *self._sources):
            if (source := self._source(stream)) not in connected:
                self._to_host(source, HostStream(None, stream.pattern))

    def _weights(self, wiring: Wiring) -> None:
        layer_of, whole = (
            {x.name: wiring.parts.layers[x.layer].name for x in wiring.kernels()},
            (adf.Access(),),
        )
        homes = {sinks[0]: name for name, (_, sinks) in streamed_constants(wiring).items()}
        stages = (f"stages[{n}]" for n in count())
        for item, sinks in _streamed(wiring):
            owner, size = layer_of[sinks[0].node], item.size * item.stages
            times = item.passes if item.stages == 1 else 1
            if home := homes.get(sinks[0]):
                self.buffers.append(adf.SharedBuffer(home, "int8", (size,), (), whole, 1, times, layer=owner))
                source = Endpoint(home)
            else:
                replay = Replay(size, times) if times > 1 else None
                source = self._from_host(HostStream(None, AccessPattern.over((size,)), replay, item.pack))
            can_stage = item.stages > 1 and item.size <= wiring.device.memory_tile_bytes
            if can_stage and (item.passes > 1 or not home):
                self.buffers.append(stage := _stage(next(stages), item, owner))
                self.links.append(Link(source, Endpoint(stage.name)))
                source = Endpoint(stage.name)
            self.links += [Link(source, sink) for sink in sinks]

    def _feedback(self, wiring: Wiring) -> None:
        """The way back has room for two passes' results, so it cannot block the loop's body."""
        names, whole = (f"feedback[{n}]" for n in count()), (adf.Access(),)
        kernels = {kernel.name: kernel for kernel in wiring.kernels()}
        for source, entry in wiring.feedback():
            kernel = kernels[source.node]
            item, layer = kernel.outputs[source.port], wiring.parts.layers[kernel.layer]
            assert isinstance(item, Feedback)
            if 2 * (firings := wiring.splits[kernel.layer].firings) <= _LOOP_BUFFERS:
                self.links.append(Link(source, entry))
                continue
            name, parts = next(names), gcd(firings, _RING_PARTS)
            dtype, shape = C_TYPES[layer.output.dtype], (item.elements * firings // parts,)
            fills = parts * (layer.passes - 1)
            self.buffers.append(
                adf.SharedBuffer(name, dtype, shape, whole, whole, 2 * parts, fills, layer=layer.name)
            )
            self.links += [Link(source, Endpoint(name)), Link(Endpoint(name), entry)]

    def _fifos(
        self, stem: str, layer: Layer, operand: int, fifos: Mapping[Stream, Sequence[Fifo]]
    ) -> dict[Stream, Endpoint]:
        """Where each stream comes out of its FIFOs."""
        dtype, ends, names = layer.inputs[operand].dtype, {}, (f"{stem}_fifo[{n}]" for n in count())
        for stream, rings in fifos.items():
            ends[stream] = self._source(stream)
            for (size, blocks), name in zip(rings, names, strict=False):
                elements, port = size // dtype.itemsize, (adf.Access(),)
                fills = stream.pattern.volume // elements * layer.read_passes
                self.buffers.append(
                    adf.SharedBuffer(
                        name, C_TYPES[dtype], (elements,), port, port, blocks, fills, layer=layer.name
                    )
                )
                self.links.append(Link(ends[stream], Endpoint(name)))
                ends[stream] = Endpoint(name)
        return ends

    def _source(self, stream: Stream, passes: int = 1) -> Endpoint:
        if (value := stream.host_value) and stream not in self._sources:
            replay = (
                Replay(stream.pattern.volume * value.dtype.itemsize, passes) if passes > 1 else stream.replay
            )
            self._sources[stream] = self._from_host(HostStream(value, stream.pattern, replay))
        return stream.source or self._sources[stream]

    def _from_host(self, stream: HostStream) -> Endpoint:
        name = f"in{len(self.sent)}"
        self.plios.append(adf.Plio(name, True, f"data/{name}.txt"))
        self.sent.append(stream)
        return Endpoint(name)

    def _to_host(self, source: Endpoint, stream: HostStream) -> None:
        name = f"out{len(self.received)}"
        self.plios.append(adf.Plio(name, False, f"data/{name}.txt"))
        self.links.append(Link(source, Endpoint(name)))
        self.received.append(stream)
