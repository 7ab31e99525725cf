"""A design in words, numbers and a picture, for people."""

import string
from collections.abc import Sequence

from tilewright.artifact.program import LayerInfo, Summary, Usage
from tilewright.hardware.aie.netlist import Tile
from tilewright.hardware.aie.proofs import prove
from tilewright.targets.aie.allocation.design import Design
from tilewright.targets.aie.search.directives import SPLIT_KEYS

ESTIMATE = "Estimated by the model"
_MARKS = string.digits + string.ascii_letters


def summarize(design: Design, host_ops: Sequence[str]) -> Summary:
    wiring, netlist, device = design.wiring, design.netlist, design.wiring.device
    index = wiring.parts.graph.index
    layers = tuple(
        LayerInfo(
            name=layer.name,
            kind=layer.kind,
            precision=layer.precision,
            mapping=mapping_in_words(design, n),
            nodes=tuple(index[node] for nodes in layer.computed for node in nodes),
        )
        for n, layer in enumerate(wiring.parts.layers)
    )
    places = {
        location: port.size_bytes
        for kernel in netlist.kernels
        for port in (*kernel.inputs, *kernel.outputs)
        for location in port.locations
    }
    places |= {
        kernel.stack: kernel.stack_bytes + kernel.heap_bytes for kernel in netlist.kernels if kernel.stack
    }
    shared = sum(buffer.size_bytes * buffer.buffers for buffer in netlist.shared_buffers)
    usage = (
        Usage(resource="tiles", used=netlist.tiles_used, available=device.tiles),
        Usage(
            resource="tile memory",
            used=sum(places.values()),
            available=device.tiles * device.tile_bytes,
            unit="bytes",
        ),
        Usage(
            resource="memory tiles",
            used=shared,
            available=device.memory_tiles * device.memory_tile_bytes,
            unit="bytes",
        ),
        Usage(resource="input streams", used=len(netlist.input_plios), available=device.max_input_plios()),
        Usage(resource="output streams", used=len(netlist.output_plios), available=device.max_output_plios()),
    )
    figures, placement = design.estimate, design.floorplan.placement
    notes = (
        *([f"The placement costs {placement.cost:g}, {placement.verdict}."] if placement else []),
        f"{ESTIMATE}: a call every {figures.interval:,} cycles "
        f"({_microseconds(figures.interval, design)} us), latency {figures.latency:,} cycles "
        f"({_microseconds(figures.latency, design)} us).",
    )
    proofs = tuple(f"{proof.claim}: {proof.detail}" for proof in prove(netlist) if proof.holds)
    return Summary(
        layers=layers,
        usage=usage,
        host_ops=tuple(host_ops),
        notes=notes,
        proofs=proofs,
        diagram=_diagram(design),
    )


def _microseconds(cycles: int, design: Design) -> str:
    return f"{float(f'{cycles / design.wiring.device.clock_mhz:.3g}'):,g}"


def mapping_in_words(design: Design, layer: int) -> str:
    wiring, split = design.wiring, design.wiring.splits[layer]
    counts = {key: getattr(split, key) for key in SPLIT_KEYS} | {"passes": wiring.parts.layers[layer].passes}
    shape = ", ".join(f"{name} {count}" for name, count in counts.items() if count > 1)
    tiles = f"{split.tiles} tiles from" if split.tiles > 1 else "tile"
    ways = []
    for operand, source in enumerate(wiring.parts.sources[layer]):
        count = len(wiring.routes[layer, operand].buffers)
        through = f"{count} memory-tile buffers" if count > 1 else "a memory tile"
        through = "a FIFO" if (layer, operand) in wiring.fifos and not count else through
        count += (layer, operand) in wiring.fifos
        ways.append(through if count else "the host" if source.on_host else "a direct link")
    ways += ["streamed weights"] * bool(split.weight_streams)
    corner = design.floorplan.tiles[wiring.instances[layer][0].name]
    return f"{tiles} {corner}{f' ({shape})' if shape else ''}, fed by {' and '.join(dict.fromkeys(ways))}"


def _diagram(design: Design) -> str:
    """The array with north at the top. A tile shows the number of its first layer, from 0-9 and a-Z."""
    device = design.wiring.device
    marks: dict[Tile, str] = {}
    for kernel in design.wiring.kernels():
        marks.setdefault(design.floorplan.tiles[kernel.name], _MARKS[kernel.layer % len(_MARKS)])
    return "\n".join(
        " ".join(marks.get(Tile(column, row), ".") for column in range(device.columns))
        for row in reversed(range(device.rows))
    )
