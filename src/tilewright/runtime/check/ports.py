"""Lines a model up with an artifact, though another format may name its ports and its tensors otherwise."""

from collections.abc import Mapping
from dataclasses import replace

from tilewright.artifact.bundle import Artifact
from tilewright.errors import Refusal
from tilewright.ir import Graph, Node, ops


def is_named_alike(compiled: Artifact, canonical: Graph) -> bool:
    """Whether a name means the same tensor in the model as in the artifact, so that layers can be paired."""
    names = _names(canonical)
    if compiled.reference:
        return names == _names(compiled.reference)
    program = _names(compiled.program.graph)
    return 2 * len(program & names) >= len(program)


def with_ports_of(program: Graph, source: Graph, named_alike: bool) -> Graph:
    """`source` with the program's port names: by name if it has them, and otherwise by position.

    A model that names all else alike is in the same format, so other names there mean other inputs.
    """
    inputs, outputs = _paired(program.inputs, source.inputs), _paired(program.outputs, source.outputs)
    if inputs is None or outputs is None or (named_alike and inputs != dict(source.inputs)):
        what = f"the model's ports ({_ports(source)}) are not the artifact's ({_ports(program)})"
        raise Refusal(what, "Give the model that the artifact was compiled from.")
    if inputs == dict(source.inputs):
        return replace(source, inputs=inputs, outputs=outputs)
    new = {node: replace(node, op=ops.Input(name, node.type)) for name, node in inputs.items()}
    for node in source.nodes:
        if node not in new:
            new[node] = replace(node, inputs=tuple(new[x] for x in node.inputs))
    return Graph(source.name, *({name: new[x] for name, x in side.items()} for side in (inputs, outputs)))


def _paired(wanted: Mapping[str, Node], found: Mapping[str, Node]) -> dict[str, Node] | None:
    nodes = [found[name] for name in wanted] if wanted.keys() == found.keys() else list(found.values())
    fit = [(x.dtype, x.shape) for x in nodes] == [(x.dtype, x.shape) for x in wanted.values()]
    return dict(zip(wanted, nodes, strict=True)) if fit else None


def _names(graph: Graph) -> set[tuple[str, tuple[int, ...]]]:
    return {(node.name, node.shape) for node in graph.nodes if node.name and node.inputs}


def _ports(graph: Graph) -> str:
    sides = (graph.inputs, graph.outputs)
    return " -> ".join(", ".join(f"{n}: {v.dtype.value}{list(v.shape)}" for n, v in s.items()) for s in sides)
