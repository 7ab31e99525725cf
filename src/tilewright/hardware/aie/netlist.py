"""An ADF graph as data.

The compiler builds a netlist and prints C++ from it; the simulator recovers one from any project's graph
constructor. The rule checker and the timing engine read either.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from math import prod
from typing import ClassVar

from tilewright.counting import ceil_div
from tilewright.hardware.aie.tiling import Tiling, volume

ELEMENT_BITS = {
    **dict.fromkeys(["int4", "uint4"], 4),
    **dict.fromkeys(["int8", "uint8", "float8", "bfloat8"], 8),
    **dict.fromkeys(["int16", "uint16", "bfloat16", "float16"], 16),
    **dict.fromkeys(["int32", "uint32", "float", "cint16", "acc32", "accfloat"], 32),
    **dict.fromkeys(["int64", "uint64", "cint32", "cfloat", "acc64"], 64),
    "cacc64": 128,
}
"""The element types of ports, by their names in C++."""

DEFAULT_STACK_BYTES = 1024
DEFAULT_HEAP_BYTES = 1024

_REACHABLE_MEMORIES = ((0, 0), (0, 1), (0, -1), (-1, 0))
"""In columns east and rows north of a core."""


def byte_count(dtype: str, elements: int) -> int:
    return ceil_div(elements * ELEMENT_BITS[dtype], 8)


@dataclass(frozen=True, order=True)
class Tile:
    """Row 0 is the lowest row of cores. Memory tiles are numbered apart, also from 0."""

    column: int
    row: int

    def __str__(self) -> str:
        return f"({self.column}, {self.row})"

    def reaches(self, memory: "Tile") -> bool:
        """Whether this tile's core can address that tile's memory: its own, north, south or west."""
        return (memory.column - self.column, memory.row - self.row) in _REACHABLE_MEMORIES


@dataclass(frozen=True)
class Location:
    """`bank(column, row, bank)`, `address(column, row, offset)` or, with neither, anywhere in the tile."""

    tile: Tile
    bank: int | None = None
    offset: int | None = None


@dataclass(frozen=True)
class Channel:
    """A DMA channel of a memory tile or, in row 0, of an interface tile, as `location<dma>` pins it."""

    tile: Tile
    index: int


class PortKind(StrEnum):
    BUFFER = "buffer"
    STREAM = "stream"
    CASCADE = "cascade"
    PARAMETER = "parameter"


@dataclass(frozen=True)
class Port:
    """One parameter of a kernel's function. A run-time parameter has no link: the host writes it."""

    kind: PortKind
    dtype: str
    elements: int = 0
    """Of one buffer without its margin, or of a run-time parameter. Streams and cascades have 0."""
    buffers: int = 2
    """1 after `single_buffer`. Streams and cascades keep the default."""
    asynchronous: bool = False
    """A buffer that the kernel acquires itself, or a run-time parameter that keeps its last value."""
    locations: tuple[Location, ...] = ()
    """One for each of `buffers`, or one for all, or none to leave the choice to the vendor's mapper."""
    tilings: tuple[Tiling, ...] = ()
    margin: int = 0
    circular: bool = False
    uses: int = 0
    """How often an asynchronous buffer is acquired in a graph iteration, if `async_repetition` says."""
    packets: bool = False
    """A stream on which the kernel reads or writes packet headers and TLAST itself."""

    @property
    def in_memory(self) -> bool:
        return self.kind in (PortKind.BUFFER, PortKind.PARAMETER)

    @property
    def is_counted(self) -> bool:
        """Whether the netlist alone tells what it moves."""
        return self.kind is PortKind.BUFFER and not self.asynchronous

    @property
    def size_bytes(self) -> int:
        """Of one buffer, margin included."""
        return byte_count(self.dtype, self.elements + self.margin)

    @property
    def volume_bytes(self) -> int:
        """What crosses the link each time the buffer is used."""
        return byte_count(self.dtype, volume(self.tilings, self.elements))


@dataclass(frozen=True)
class ArrayParameter:
    """An array that a kernel's constructor takes by reference, and that the tools give memory."""

    size_bytes: int
    locations: tuple[Location, ...] = ()


@dataclass(frozen=True)
class Kernel:
    name: str
    source: str
    """As given to `source()`."""
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    tile: Tile | None = None
    repetitions: int = 1
    """Firings per graph iteration. Kernels that share a tile take turns, in `Netlist.firing_order`."""
    stack: Location | None = None
    """Where the stack and the heap lie."""
    stack_bytes: int = DEFAULT_STACK_BYTES
    heap_bytes: int = DEFAULT_HEAP_BYTES
    ratio: float = 1.0
    inouts: tuple[Port, ...] = ()
    """Run-time parameters that the kernel writes and the host reads."""
    arrays: tuple[ArrayParameter, ...] = ()
    object_bytes: int = field(default=0, compare=False)
    """The size of a class kernel's object on the host. On the device it takes heap."""
    function: str = field(default="", compare=False)
    """The kernel's C++ class or function; kernels with the same one run the same code."""
    layer: str = field(default="", compare=False)
    """The user's name for the layer, where it is known."""

    @property
    def ports(self) -> tuple[Port, ...]:
        """A port's place among these is its number in allocations and traces."""
        return (*self.inputs, *self.outputs, *self.inouts)


@dataclass(frozen=True)
class Access:
    """One port of a shared or an external buffer. With no tilings it moves the whole buffer as it lies."""

    tilings: tuple[Tiling, ...] = ()
    channel: Channel | None = None


@dataclass(frozen=True)
class TiledBuffer:
    """A buffer that only DMAs write and read, each in the order of its port's tilings."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    inputs: tuple[Access, ...]
    outputs: tuple[Access, ...]

    @property
    def elements(self) -> int:
        return prod(self.shape)

    @property
    def size_bytes(self) -> int:
        """Of one copy."""
        return byte_count(self.dtype, self.elements)

    def volume_bytes(self, access: Access) -> int:
        """What one of its ports moves in one pass."""
        return byte_count(self.dtype, volume(access.tilings, self.elements))


@dataclass(frozen=True)
class SharedBuffer(TiledBuffer):
    """A buffer in a memory tile. Every input fills its part; only then do the outputs read.

    With no inputs it is read-only: the host writes it once, and each repetition only reads.
    """

    buffers: int = 1
    repetitions: int = 1
    """How often it is filled and read per graph iteration."""
    locations: tuple[Location, ...] = ()
    layer: str = field(default="", compare=False)


@dataclass(frozen=True)
class ExternalBuffer(TiledBuffer):
    """A buffer in DDR. The host starts one pass on each port for each graph iteration.

    No lock guards it. Where the graph reads what it wrote, the host waits for the writes in between.
    """

    repetitions: ClassVar[int] = 1
    layer: str = field(default="", compare=False)


@dataclass(frozen=True)
class Gmio:
    """A stream to or from DDR, which moves bytes as they lie. Its one port has index 0."""

    name: str
    is_input: bool
    burst_bytes: int = 256
    mb_per_s: int = 1000
    """The rate that the graph asks the NoC's compiler to provide for. It is no limit."""
    column: int | None = None
    channel: int | None = None


@dataclass(frozen=True)
class Plio:
    """A stream to or from the programmable logic. Its one port has index 0."""

    name: str
    is_input: bool
    file: str = ""
    bits: int = 128
    mhz: float | None = None
    """The clock given to `create`, if any; otherwise the device's."""
    column: int | None = None


@dataclass(frozen=True)
class Merge:
    """`pktorderedmerge` sends one buffer from each input in turn, and `pktmerge` packets as they come."""

    name: str
    ways: int
    layer: str = field(default="", compare=False)
    ordered: bool = True


@dataclass(frozen=True)
class Split:
    """`pktsplit`: each packet of its one input goes to the output that the header names."""

    name: str
    ways: int
    layer: str = field(default="", compare=False)


Node = Kernel | SharedBuffer | ExternalBuffer | Plio | Gmio | Merge | Split


@dataclass(frozen=True, order=True)
class Endpoint:
    """`node.out[port]` as the source of a link, `node.in[port]` as its sink."""

    node: str
    port: int = 0


@dataclass(frozen=True, order=True)
class Link:
    """Links with the same source are one multicast."""

    source: Endpoint
    sink: Endpoint
    fifo_depth: int = 0
    """Words of FIFO asked for with `fifo_depth`."""


@dataclass(frozen=True)
class Netlist:
    """Nodes of each kind stand in the order of their creation in C++, and all names differ.

    ADF has no names for kernels, buffers and merges at run time, so a recovered netlist has made-up
    ones: compare `names.named_as(recovered, planned) == planned`.
    """

    kernels: tuple[Kernel, ...] = ()
    shared_buffers: tuple[SharedBuffer, ...] = ()
    plios: tuple[Plio, ...] = ()
    merges: tuple[Merge, ...] = ()
    links: tuple[Link, ...] = ()
    gmios: tuple[Gmio, ...] = ()
    external_buffers: tuple[ExternalBuffer, ...] = ()
    splits: tuple[Split, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "links", tuple(sorted(self.links, key=_link_order)))
        if len(self.nodes) != len(self._every_node()):
            raise ValueError("two nodes of a netlist have the same name")

    def _every_node(self) -> tuple[Node, ...]:
        return *self.kernels, *self.shared_buffers, *self.plios, *self.merges, *self.splits, *self.ddr_nodes

    @cached_property
    def nodes(self) -> Mapping[str, Node]:
        return {node.name: node for node in self._every_node()}

    @cached_property
    def sinks(self) -> Mapping[Endpoint, tuple[Endpoint, ...]]:
        """The inputs that each connected output feeds."""
        found: dict[Endpoint, tuple[Endpoint, ...]] = {}
        for link in self.links:
            found[link.source] = (*found.get(link.source, ()), link.sink)
        return found

    @cached_property
    def sources(self) -> Mapping[Endpoint, Endpoint]:
        """The output that feeds each connected input."""
        return {link.sink: link.source for link in self.links}

    @cached_property
    def firing_order(self) -> tuple[Kernel, ...]:
        """The kernels in order of creation, except that each comes after those that feed it."""
        feeders: dict[str, list[str]] = {name: [] for name in self.nodes}
        for link in sorted(self.links, key=lambda link: link.sink.port):
            feeders[link.sink.node].append(link.source.node)
        seen: set[str] = set()
        order = []
        stack = [("", iter([kernel.name for kernel in self.kernels]))]
        while stack:
            feeder = next((name for name in stack[-1][1] if name not in seen), None)
            if feeder is not None:
                seen.add(feeder)
                stack.append((feeder, iter(feeders[feeder])))
            elif isinstance(node := self.nodes.get(stack.pop()[0]), Kernel):
                order.append(node)
        return tuple(order)

    @property
    def input_plios(self) -> tuple[Plio, ...]:
        return tuple(plio for plio in self.plios if plio.is_input)

    @property
    def output_plios(self) -> tuple[Plio, ...]:
        return tuple(plio for plio in self.plios if not plio.is_input)

    @property
    def ddr_nodes(self) -> tuple[Gmio | ExternalBuffer, ...]:
        return *self.gmios, *self.external_buffers

    @property
    def inputs(self) -> tuple[Plio | Gmio | ExternalBuffer, ...]:
        """The nodes whose data the host gives."""
        gmios = (gmio for gmio in self.gmios if gmio.is_input)
        return *self.input_plios, *gmios, *(each for each in self.external_buffers if not each.inputs)

    @property
    def outputs(self) -> tuple[Plio | Gmio | ExternalBuffer, ...]:
        """The nodes whose data only the host reads."""
        gmios = (gmio for gmio in self.gmios if not gmio.is_input)
        return *self.output_plios, *gmios, *(each for each in self.external_buffers if not each.outputs)

    @cached_property
    def spills(self) -> tuple[ExternalBuffer, ...]:
        """The external buffers that the graph writes and then reads. Others may be updated in place."""
        both = (each for each in self.external_buffers if each.inputs and each.outputs)
        return tuple(each for each in both if each.name not in self._downstream_of(each.name))

    def _downstream_of(self, name: str) -> set[str]:
        found: set[str] = set()
        reached = {name}
        while reached := {link.sink.node for link in self.links if link.source.node in reached} - found:
            found |= reached
        return found

    @property
    def tiles_used(self) -> int:
        """A kernel with no location counts as a tile of its own."""
        return len({kernel.tile or kernel.name for kernel in self.kernels})

    def label(self, name: str) -> str:
        """A node for a message: the user's layer first, where it is known."""
        layer = getattr(self.nodes.get(name), "layer", "")
        return f"{layer} ({name})" if layer else name

    def parameters(self) -> Iterator[tuple[Endpoint, Port]]:
        """The run-time parameters that the host writes."""
        for kernel in self.kernels:
            for index, port in enumerate(kernel.inputs):
                if port.kind is PortKind.PARAMETER:
                    yield Endpoint(kernel.name, index), port

    def origins(self, source: Endpoint) -> list[Endpoint]:
        """The outputs whose data it sends: itself or, for a merge or a split, those behind that."""
        node = self.nodes[source.node]
        if not isinstance(node, Merge | Split):
            return [source]
        inputs = range(node.ways if isinstance(node, Merge) else 1)
        return [end for way in inputs for end in self.origins(self.sources[Endpoint(node.name, way)])]

    def destinations(self, source: Endpoint) -> list[Endpoint]:
        """The inputs that an output's data may reach, through any merges and splits."""
        found = []
        for sink in self.sinks[source]:
            if isinstance(node := self.nodes[sink.node], Merge | Split):
                outputs = range(node.ways if isinstance(node, Split) else 1)
                found += [end for way in outputs for end in self.destinations(Endpoint(node.name, way))]
            else:
                found.append(sink)
        return found

    def output_port(self, source: Endpoint) -> Port | None:
        """The port, if the node is a kernel."""
        node = self.nodes[source.node]
        return node.outputs[source.port] if isinstance(node, Kernel) else None

    def input_port(self, sink: Endpoint) -> Port | None:
        node = self.nodes[sink.node]
        return node.inputs[sink.port] if isinstance(node, Kernel) else None

    def bytes_sent(self, source: Endpoint) -> int | None:
        """Per graph iteration. None where only the kernel's code or the far end of the link can tell."""
        node = self.nodes[source.node]
        if isinstance(node, SharedBuffer | ExternalBuffer):
            return node.volume_bytes(node.outputs[source.port]) * node.repetitions
        if isinstance(node, Merge):
            feeders = [self.sources.get(Endpoint(node.name, way)) for way in range(node.ways)]
            parts = [self.bytes_sent(feeder) if feeder else None for feeder in feeders]
            return None if None in parts else sum(part or 0 for part in parts)
        return _bytes_per_iteration(node, node.outputs[source.port]) if isinstance(node, Kernel) else None

    def bytes_taken(self, sink: Endpoint) -> int | None:
        """Per graph iteration, like `bytes_sent`."""
        node = self.nodes[sink.node]
        if isinstance(node, SharedBuffer | ExternalBuffer):
            return node.volume_bytes(node.inputs[sink.port]) * node.repetitions
        return _bytes_per_iteration(node, node.inputs[sink.port]) if isinstance(node, Kernel) else None

    def shares_memory(self, link: Link, tiles: Mapping[str, Tile] | None = None) -> bool:
        """Whether two kernels use one buffer. Every other buffer link takes a DMA at each end.

        Kernels with no location are taken to be neighbours, unless `tiles` gives them one.
        """
        writer, reader = self.nodes[link.source.node], self.nodes[link.sink.node]
        if (
            not (isinstance(writer, Kernel) and isinstance(reader, Kernel))
            or len(self.sinks[link.source]) > 1
        ):
            return False
        written, read = writer.outputs[link.source.port], reader.inputs[link.sink.port]
        if not (written.kind is read.kind is PortKind.BUFFER) or written.tilings or read.tilings:
            return False
        if written.volume_bytes != read.volume_bytes:
            return False
        if written.locations and read.locations and written.locations != read.locations:
            return False
        start, end = (tiles[writer.name], tiles[reader.name]) if tiles else (writer.tile, reader.tile)
        if start is None or end is None:
            return True
        homes = [location.tile for location in written.locations or read.locations]
        if homes:
            return all(start.reaches(home) and end.reaches(home) for home in homes)
        return bool(common_memories(start, end))


def common_memories(first: Tile, second: Tile) -> list[Tile]:
    """The tiles whose memory both cores can address."""
    nearby = [Tile(first.column + east, first.row + north) for east, north in _REACHABLE_MEMORIES]
    return [tile for tile in nearby if second.reaches(tile)]


def by_tile(kernels: Iterable[Kernel], tiles: Mapping[str, Tile]) -> dict[Tile, list[Kernel]]:
    """The kernels that share each tile, in the order given."""
    sharing: dict[Tile, list[Kernel]] = {}
    for kernel in kernels:
        sharing.setdefault(tiles[kernel.name], []).append(kernel)
    return sharing


def _bytes_per_iteration(kernel: Kernel, port: Port) -> int | None:
    return port.volume_bytes * (kernel.repetitions if port.is_counted else port.uses) or None


def _link_order(link: Link) -> tuple[str, int, str, int]:
    return link.source.node, link.source.port, link.sink.node, link.sink.port
