"""All that a kernel's writer reads of a step. Steps that agree in it get the same text.

Labels, quantization and constants' values are left out, so a writer that comes to read one must add it here.
"""

from collections.abc import Hashable
from dataclasses import dataclass

from tilewright.ir import Node, ops
from tilewright.targets.neuron.schedule.steps import Step
from tilewright.targets.neuron.schedule.terms import Apply, Literal, Number, Result, Stored, Term
from tilewright.targets.neuron.schedule.views import Buffer, View


@dataclass(frozen=True)
class Signature:
    key: Hashable
    buffers: tuple[Buffer, ...]
    literals: tuple[Literal, ...]
    """Where keys are equal, buffers and literals correspond place by place."""


def signature(step: Step) -> Signature:
    order = step.terms
    places = {term: place for place, term in enumerate(order)}
    buffers: dict[Buffer, int] = {}
    addresses: dict[tuple[Buffer, int], int] = {}

    def of_view(view: View) -> Hashable:
        buffer = view.buffer
        kind = buffer.rows, buffer.columns, buffer.dtype, buffer.role, buffer.may_be_infinite
        return buffers.setdefault(buffer, len(buffers)), kind, view.shape, view.strides, view.offset

    def of_term(term: Term) -> Hashable:
        match term:
            case Number(value):
                # As text, since 0, 0.0 and -0.0 are equal but are not written alike.
                return repr(value)
            case Stored(view):
                return of_view(view)
            case Literal(_, view, dtype):
                # Literals at one address may become one parameter.
                address = addresses.setdefault((view.buffer, view.offset), len(addresses))
                return address, view.shape, view.strides, dtype
            case Apply(node, operands):
                return _of_node(node), step.hint(node), tuple(places[operand] for operand in operands)
            case Result():
                return None

    key: tuple[object, ...] = (
        (step.shape, step.layout, step.core),
        step.anchor and _of_node(step.anchor),
        tuple((type(term), of_term(term)) for term in order),
        tuple(places[term] for term in step.operands),
        tuple((places[term], of_view(view)) for term, view in step.results),
        _index_bounds(step),
    )
    return Signature(key, tuple(buffers), tuple(term for term in order if isinstance(term, Literal)))


def _of_node(node: Node) -> Hashable:
    return node.op, repr(node.op), tuple((x.shape, x.dtype) for x in (node, *node.inputs))


def _index_bounds(step: Step) -> Hashable:
    """A gather does not check constant indices that it sees to be in range."""
    if step.anchor and isinstance(step.anchor.op, ops.GatherElements):
        indices = step.operands[1]
        if isinstance(indices, Literal):
            return indices.value.extremes
    return None
