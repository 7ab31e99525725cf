"""A model that is compiled for several lengths of its input, and whether zeros may pad an input up to one."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from tilewright.artifact.fingerprint import probe
from tilewright.errors import Refusal
from tilewright.ir import Array, Graph, Node, interpreter

_SAME = 1e-4
"""Of the largest output: the contract's bound for FP32."""


@dataclass(frozen=True, kw_only=True)
class Buckets:
    inputs: Mapping[str, tuple[int, ...]]
    """The axes of each port that have the length, counted from the end."""
    outputs: Mapping[str, tuple[int, ...]]
    may_pad: bool


def entry_name(length: int) -> str:
    return f"length_{length}"


def buckets_of(graphs: Mapping[int, Graph], has_weights: bool) -> Buckets:
    """`graphs` is one model at several lengths. Padding is tried from the shortest to the next."""
    short, long = sorted(graphs)[:2]

    def axes(sides: Mapping[int, Mapping[str, Node]]) -> dict[str, tuple[int, ...]]:
        return {
            name: tuple(
                a for a in range(-port.rank, 0) if all(x[name].shape[a] == n for n, x in sides.items())
            )
            for name, port in sides[short].items()
        }

    inputs = axes({length: graph.inputs for length, graph in graphs.items()})
    outputs = axes({length: graph.outputs for length, graph in graphs.items()})
    if not any(inputs.values()):
        fix = "Export the model with a dynamic length, and leave that out of --input-shape."
        raise Refusal("no input of the model has an open length", fix, "--buckets")
    if not has_weights:
        return Buckets(inputs=inputs, outputs=outputs, may_pad=False)
    given = {name: probe(port, None) for name, port in graphs[short].inputs.items()}
    wanted = interpreter.run(graphs[short], given)
    found = interpreter.run(graphs[long], {name: resized(x, inputs[name], long) for name, x in given.items()})
    may_pad = all(_is_same(resized(found[name], outputs[name], short), y) for name, y in wanted.items())
    return Buckets(inputs=inputs, outputs=outputs, may_pad=may_pad)


def resized(values: Array, axes: tuple[int, ...], length: int) -> Array:
    """Cut, or padded with zeros, at the end of each of these axes."""
    for axis in axes:
        pads = [(0, 0)] * values.ndim
        pads[axis] = (0, max(length - values.shape[axis], 0))
        values = np.pad(values, pads).take(np.arange(length), axis)
    return values


def _is_same(found: Array, wanted: Array) -> bool:
    found, wanted = found.astype(np.float64), wanted.astype(np.float64)
    largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    return found.shape == wanted.shape and np.allclose(found, wanted, 0, _SAME * largest)
