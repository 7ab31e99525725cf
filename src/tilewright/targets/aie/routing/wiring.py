"""From a split for every layer to kernels, and the routes between them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.netlist import Endpoint
from tilewright.ir import Node
from tilewright.targets.aie.model.access import AccessPattern, Unreachable
from tilewright.targets.aie.model.layer import CascadeIn, CascadeOut, Constant, Kernel, Read, Split, Write
from tilewright.targets.aie.model.text import identifier
from tilewright.targets.aie.partition.layers import Partition
from tilewright.targets.aie.routing.bundles import Inside, bundled
from tilewright.targets.aie.routing.hop import Stream
from tilewright.targets.aie.routing.route import Route, Router, replayed


@dataclass(frozen=True, eq=False)
class Instance:
    """A kernel of a layer. Its name is the C++ expression for it."""

    name: str
    layer: int
    copy: int
    chain: int
    position: int
    kernel: Kernel

    @property
    def inputs(self) -> list[Read | Constant | CascadeIn]:
        return [
            item
            for item in self.kernel.arguments
            if isinstance(item, Read | Constant | CascadeIn) and not isinstance(item, Inside)
        ]

    @property
    def outputs(self) -> list[Write | CascadeOut]:
        return [item for item in self.kernel.arguments if isinstance(item, Write | CascadeOut)]


class Unroutable(Exception):
    """Why some operands cannot reach their layers, by (layer, operand)."""

    def __init__(self, reasons: dict[tuple[int, int], str]) -> None:
        super().__init__(reasons)
        self.reasons = reasons


@dataclass
class Wiring:
    parts: Partition
    splits: Sequence[Split]
    device: Device
    instances: list[list[Instance]] = field(default_factory=list)
    """By layer."""
    written: dict[Node, list[Stream]] = field(default_factory=dict)
    readers: dict[tuple[int, int], list[Stream]] = field(default_factory=dict)
    routes: dict[tuple[int, int], Route] = field(default_factory=dict)
    """Like `readers`, by (layer, operand)."""

    @property
    def slowest_layer(self) -> int:
        return max(split.period(self.device) * split.firings for split in self.splits)

    def kernels(self) -> Iterator[Instance]:
        for instances in self.instances:
            yield from instances

    def route(self, layer: int, operand: int, delays: int = 0) -> None:
        router = Router(self.device, self.written, self.slowest_layer)
        source, readers = self.parts.sources[layer][operand], self.readers[layer, operand]
        if source.on_host and self.parts.layers[layer].replays_inputs:
            self.routes[layer, operand] = replayed(source.value, readers)
            return
        self.routes[layer, operand] = router.route(
            source, readers, whole=self.parts.is_join(layer), delays=delays
        )


def wire(parts: Partition, splits: Sequence[Split], device: Device) -> Wiring:
    """Raises Unroutable."""
    wiring = Wiring(parts, splits, device)
    reasons = {}
    for position, (layer, split) in enumerate(zip(parts.layers, splits, strict=True)):
        stem = identifier(position, layer.name)
        instances = [
            Instance(
                f"{stem}[{n}]",
                position,
                *place,
                bundled(layer.kernel(split, *place), split.cycles, device.bank_bytes),
            )
            for n, place in enumerate(split.positions())
        ]
        wiring.instances.append(instances)
        wiring.written[layer.output] = [
            Stream(item.pattern, split.firings, source=Endpoint(instance.name, port))
            for instance in instances
            for port, item in enumerate(instance.outputs)
            if isinstance(item, Write)
        ]
        for operand, value in enumerate(layer.inputs):
            wiring.readers[position, operand] = _broadcasts(instances, value, split.firings)
            try:
                wiring.route(position, operand)
            except Unreachable as error:
                reasons[position, operand] = str(error)
    if reasons:
        raise Unroutable(reasons)
    return wiring


def _broadcasts(instances: list[Instance], value: Node, firings: int) -> list[Stream]:
    """One stream for each distinct pattern over a value."""
    streams: dict[AccessPattern, Stream] = {}
    for instance in instances:
        for port, item in enumerate(instance.inputs):
            if isinstance(item, Read) and item.value is value:
                if (stream := streams.get(item.pattern)) is None:
                    stream = streams[item.pattern] = Stream(item.pattern, firings)
                stream.sinks.append(Endpoint(instance.name, port))
    return list(streams.values())
