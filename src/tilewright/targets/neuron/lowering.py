"""The back end's pipeline. Each stage has a folder, and imports only from those before it.

graph/       rewrites the IR into ops that have a kernel, for one rank and in bands
schedule/    fuses those into steps, and gives each stored value a buffer and a layout
kernels/     writes each step as NKI source, with the tools of writer/
allocation/  decides what stays in SBUF, and where the two cores meet
emit/        prints the program
tuning/      runs the last three for each set of choices that it tries
"""

import math
from dataclasses import replace

import msgspec

from tilewright.artifact.program import Program
from tilewright.errors import Refusal
from tilewright.ir import Builder, DType, Graph, Node, Weights, ops
from tilewright.options import Options
from tilewright.passes.rewrite import rebuild
from tilewright.targets.neuron import support
from tilewright.targets.neuron.graph.bands import Banded, in_bands, unbanded
from tilewright.targets.neuron.graph.legalize import legalize
from tilewright.targets.neuron.graph.parallel import rank_graph
from tilewright.targets.neuron.graph.parameters import with_parameters
from tilewright.targets.neuron.graph.projections import join_projections
from tilewright.targets.neuron.interface import PLAN_VERSION, Choices, Plan, Port, Recorded
from tilewright.targets.neuron.schedule.scheduler import schedule
from tilewright.targets.neuron.schedule.views import Buffer, on_device
from tilewright.targets.neuron.settings import Settings, Split
from tilewright.targets.neuron.summary import layer_names, summarize
from tilewright.targets.neuron.tuning.design import Design, design
from tilewright.targets.neuron.tuning.search import search


def lower(graph: Graph, options: Options, choices: Choices | None = None) -> Program:
    """With the `choices` of an earlier search, there is no search."""
    settings = Settings.of(options)
    if problems := support.problems(graph):
        raise Refusal(problems)
    graph = _names_on_casts(with_parameters(graph))
    ranks = options.tensor_parallel
    schedules = [schedule(part, settings.fuse) for part in _rank_graphs(_numbered(graph), options, settings)]
    variants: dict[int, int] = {}
    if choices:
        settings, variants = replace(settings, split=Split(choices.split)), dict(choices.variants)
    elif options.optlevel >= 3:
        settings, variants = search(schedules[0], settings)
    designs = [design(part, settings, variants) for part in schedules]
    first = designs[0]
    assert all(other.emitted.sources == first.emitted.sources for other in designs)

    keys = [
        {name + f".{rank}" * (ranks > 1): buffer for name, buffer in other.emitted.weights.items()}
        for rank, other in enumerate(designs)
    ]
    names = layer_names(first.calls)
    plan = Plan(
        version=PLAN_VERSION,
        cores=settings.cores,
        inputs=tuple(
            _port(name, node, first.schedule.inputs.get(name)) for name, node in graph.inputs.items()
        ),
        outputs=tuple(
            _port(name, node, first.schedule.outputs.get(name)) for name, node in graph.outputs.items()
        ),
        weights=tuple(map(tuple, keys)),
        recorded=_recorded(graph, first),
        layers=tuple((line, names[call]) for line, call in first.emitted.layers),
        choices=Choices(settings.split.value, tuple(variants.items())),
    )
    return Program(
        graph=graph,
        sources=first.emitted.sources,
        weights=Weights({key: _contents(buffer) for weights in keys for key, buffer in weights.items()}),
        plan=msgspec.json.decode(msgspec.json.encode(plan)),
        summary=summarize(graph, first, settings, ranks),
    )


def _rank_graphs(graph: Graph, options: Options, settings: Settings) -> list[Banded]:
    """What each rank runs, in ops that all have kernels."""
    ranks = options.tensor_parallel
    transformer, unet = (options.model_type == name for name in ("transformer", "unet-inference"))
    # Ranks take whole heads, which the columns of joined projections would not give them.
    if transformer and ranks == 1:
        graph = join_projections(graph)
    graph = legalize(graph, keep_attention=transformer, for_bands=unet)
    parts = [rank_graph(graph, rank, ranks) for rank in range(ranks)] if ranks > 1 else [graph]
    return [
        in_bands(part, settings.cores, maps=unet) if transformer or unet else unbanded(part) for part in parts
    ]


def _names_on_casts(graph: Graph) -> Graph:
    """A value that is only ever stored in a narrower type is checked in that type."""
    moved = {
        user: node
        for node in graph.nodes
        if node.name and node.inputs and not node.quant and (user := graph.sole_user(node)) and not user.name
        if isinstance(user.op, ops.Cast)
        and user.dtype in (DType.BF16, DType.F16, DType.TF32)
        and not user.quant
    }
    sources = set(moved.values())

    def translate(_: Builder, node: Node, operands: tuple[Node, ...]) -> Node:
        name = moved[node].name if node in moved else "" if node in sources else node.name
        return node.renamed(name, operands)

    return rebuild(graph, translate)


def _numbered(graph: Graph) -> Graph:
    """Names survive rewriting, so a node's index as its name leads back from the plan to this graph."""
    return rebuild(graph, lambda _, node, operands: node.renamed(str(graph.index[node]), operands))


def _port(name: str, node: Node, buffer: Buffer | None) -> Port:
    matrix = (buffer.rows, buffer.columns) if buffer else None
    return Port(name, node.shape, node.dtype.value, on_device(node.dtype).value, matrix)


def _recorded(graph: Graph, built: Design) -> tuple[Recorded, ...]:
    found = {}
    for node, view in built.schedule.values.items():
        index, tensor = int(node.name or -1), built.emitted.tensors.get(view.buffer)
        if index >= 0 and tensor and graph.nodes[index].name and math.prod(view.shape) == view.elements:
            found[index] = Recorded(index, tensor, view.offset, view.strides)
    return tuple(found[index] for index in sorted(found))


def _contents(buffer: Buffer) -> Node:
    assert buffer.data is not None
    b = Builder()
    return b.reshape(b.cast(buffer.data, buffer.dtype), (buffer.rows, buffer.columns))
