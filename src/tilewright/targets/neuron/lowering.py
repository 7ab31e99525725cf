"""The back end's pipeline. Each stage has a folder, and imports only from those before it.

graph/       rewrites the IR into ops that have a kernel, for one rank and in bands
schedule/    fuses those into steps, and gives each stored value a buffer and a layout
kernels/     writes each step as NKI source, with the tools of writer/
allocation/  decides what stays in SBUF, and where the two cores meet
emit/        prints the program
tuning/      runs the last three for each set of choices that it tries
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import msgspec

from tilewright.artifact.program import Program
from tilewright.errors import Refusal
from tilewright.ir import Builder, DType, Graph, Node, Weights, ops
from tilewright.options import Options
from tilewright.passes.loops import with_casts_carried
from tilewright.passes.products import split_products
from tilewright.passes.rewrite import rebuild
from tilewright.targets.neuron import support
from tilewright.targets.neuron.graph.bands import Banded, in_bands, unbanded
from tilewright.targets.neuron.graph.legalize import legalize
from tilewright.targets.neuron.graph.parallel import rank_graph
from tilewright.targets.neuron.graph.parameters import with_parameters
from tilewright.targets.neuron.graph.projections import join_projections
from tilewright.targets.neuron.graph.shards import on_rank
from tilewright.targets.neuron.interface import PLAN_VERSION, Choices, Plan, Port
from tilewright.targets.neuron.schedule.scheduler import schedule
from tilewright.targets.neuron.schedule.views import Buffer, on_device
from tilewright.targets.neuron.settings import Settings, Split
from tilewright.targets.neuron.stored import StoredGraph
from tilewright.targets.neuron.summary import layer_names, summarize
from tilewright.targets.neuron.tuning.design import Design, design
from tilewright.targets.neuron.tuning.search import search


def lower(graph: Graph, options: Options, choices: Choices | None = None) -> Program:
    """With the `choices` of an earlier search, there is no search."""
    settings = Settings.of(options)
    if problems := support.problems(graph):
        raise Refusal(problems)
    graph = _names_on_casts(with_parameters(with_casts_carried(graph)))
    ranks = options.tensor_parallel
    own = _rank_graph(_numbered(graph), options, settings)
    steps = schedule(own, settings.fuse)
    variants: dict[int, int] = {}
    if choices:
        settings, variants = replace(settings, split=Split(choices.split)), dict(choices.variants)
    elif options.optlevel >= 3:
        settings, variants = search(steps, settings)
    built = design(steps, settings, variants)

    stored = StoredGraph(graph)
    weights = [_weights(built, rank, ranks) for rank in range(ranks)]
    names = layer_names(built)
    plan = Plan(
        version=PLAN_VERSION,
        cores=settings.cores,
        inputs=_ports(graph.inputs, graph, steps.inputs),
        outputs=_ports(graph.outputs, graph, steps.outputs),
        state=tuple(_port(name, node, steps.state[name]) for name, node in own.graph.state.items()),
        updated=tuple(steps.updated),
        weights=tuple(map(tuple, weights)),
        recorded=stored.recorded(built),
        layers=tuple((line, names[call]) for line, call in built.emitted.layers),
        choices=Choices(settings.split.value, tuple(variants.items())),
    )
    return Program(
        graph=stored.graph,
        sources=built.emitted.sources,
        weights=Weights({key: node for own in weights for key, node in own.items()}),
        plan=msgspec.json.decode(msgspec.json.encode(plan)),
        summary=summarize(stored, built, settings, ranks),
    )


def _rank_graph(graph: Graph, options: Options, settings: Settings) -> Banded:
    """What each rank runs, in ops that all have kernels."""
    ranks = options.tensor_parallel
    transformer, unet = (options.model_type == name for name in ("transformer", "unet-inference"))
    # Ranks take whole heads, which the columns of joined projections would not give them.
    # Nor would the entries of a model with state then share their weights.
    if transformer and ranks == 1 and not graph.state:
        graph = join_projections(graph)
    legal = partial(legalize, keep_attention=transformer, for_bands=unet)
    graph = legal(rank_graph(legal(split_products(graph)), ranks) if ranks > 1 else graph)
    return in_bands(graph, settings.cores, maps=unet) if transformer or unet else unbanded(graph)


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


def _ports(nodes: Mapping[str, Node], graph: Graph, buffers: Mapping[str, Buffer]) -> tuple[Port, ...]:
    return tuple(
        _port(name, node, buffers.get(name)) for name, node in nodes.items() if name not in graph.state
    )


def _port(name: str, node: Node, buffer: Buffer | None) -> Port:
    matrix = (buffer.rows, buffer.columns) if buffer else None
    return Port(name, node.shape, node.dtype.value, on_device(node.dtype).value, matrix)


def _weights(built: Design, rank: int, ranks: int) -> dict[str, Node]:
    """The kernel's arguments on one rank, by their keys in the artifact."""
    b, matrices = Builder(), {}
    for buffer in dict.fromkeys(weight.buffer for weight in built.emitted.weights.values()):
        assert buffer.data is not None
        data = on_rank(buffer.data, rank) if ranks > 1 else buffer.data
        matrices[buffer] = b.reshape(b.cast(data, buffer.dtype), (buffer.rows, buffer.columns))
    return {
        name + f".{rank}" * (ranks > 1): matrices[buffer].at(iteration)
        for name, (buffer, iteration) in built.emitted.weights.items()
    }
