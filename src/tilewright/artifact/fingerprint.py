"""Tells one model from another by what it computes, so that its format and its names do not matter.

Artifacts store fingerprints, so the probe and the digest are part of their format.
"""

import math
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from tilewright.errors import Refusal
from tilewright.ir import Array, Graph, Node, in_order, interpreter, loops

Fingerprint: TypeAlias = Mapping[str, tuple[tuple[float, ...], ...]]
"""For each output, a digest of each of its telltales on the probe."""

_KEPT_NUMBERS = 251
"""A prime, so that no channel always falls in one place."""
_MASKED = 1e30
_UNIT_VARIANCE = (-math.sqrt(3), math.sqrt(3))


def telltales(output: Node) -> list[Node]:
    """The output, and for a class or an index the scores that chose it, which show far smaller changes."""
    scores = {node for node in in_order([output]) if node.dtype.is_float or node.quant}
    behind = (node for node in in_order([output], stop=scores) if node in scores and node is not output)
    return [output, *(node for node in behind if node.inputs)]


def fingerprint(canonical: Graph, input_ranges: Mapping[str, tuple[float, float]]) -> Fingerprint:
    """Empty if the model refuses the probe."""
    canonical = loops.unrolled(canonical)
    wanted = {name: telltales(node) for name, node in canonical.outputs.items()}
    given = {name: probe(node, input_ranges.get(name)) for name, node in canonical.inputs.items()}
    try:
        values = interpreter.compute(
            (node for nodes in wanted.values() for node in nodes),
            interpreter.bind(canonical, given),
            exact=True,
        )
    except Refusal:
        return {}
    return {
        name: tuple(_folded(x.type.real_values(values[x])) for x in nodes) for name, nodes in wanted.items()
    }


def probe(port: Node, span: tuple[float, float] | None) -> Array:
    """A quadratic residue stands in for random numbers, whose generators may change between releases."""
    prime = 65521
    places = np.arange(port.type.size) % prime
    fractions = ((places * places * 31337 + places * 7919 + prime - 1) % prime / prime).reshape(port.shape)
    if not port.dtype.is_float and not span:
        return fractions > 0.25  # Valid as an index and as a mask, and it starts with a one.
    low, high = span or _UNIT_VARIANCE
    return np.asarray(low + fractions * (high - low))


def _folded(values: Array) -> tuple[float, ...]:
    """Means over every so many elements, so that each one counts."""
    buckets = np.arange(values.size) % _KEPT_NUMBERS
    sums = np.bincount(buckets, np.where(np.abs(values) < _MASKED, values, 0).ravel())
    # Eight digits are more than the comparison needs, and fewer than two BLAS libraries agree on.
    return tuple(float(f"{mean:.7e}") for mean in sums / np.bincount(buckets))
