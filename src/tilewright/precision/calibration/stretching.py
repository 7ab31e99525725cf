"""By what factor to stretch each channel of some tensors that must share their factors."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tilewright.ir import Array, Graph, Node
from tilewright.ir.ops import Fn
from tilewright.passes.match import fn_of
from tilewright.precision.analysis import weights
from tilewright.precision.calibration import noise
from tilewright.precision.calibration.grids import SPARE_RANGE
from tilewright.precision.calibration.ranges import Channels

_NORMAL_TAIL = 4.0
"""In deviations. One normal value in 30,000 lies further out."""
_TAIL_MARGIN = 1.1
_CEILING_STEPS = (1, 0.7, 0.85, 1.2, 2)
_ROUNDS = 4
_SOFT_MAXIMUM = 16
"""The order of a norm. With the true maximum, the descent would stop wherever two tensors tie."""


class Stretch(NamedTuple):
    factors: Array
    """At least 1, for each channel."""
    gain: float
    """The predicted noise without them, over that with them."""


def best_stretch(graph: Graph, channels: Mapping[Node, Channels], bits: int) -> Stretch:
    """`channels` has the tensors of one group, and `bits` is their width."""
    group = sorted(channels, key=graph.index.__getitem__)
    reach = {node: _reach(node, channels) for node in group}
    readers = [
        (node, noise.LayerNoise(layer, reach[node].max(0), channels[node].variance))
        for node in group
        for layer in filter(weights.has_weights, graph.users[node])
    ]
    # A tensor's rounding reaches its own readers, and those of the tensors that are made of it.
    nothing = np.zeros(group[0].shape[-1])
    own = {node: sum((x.influence for read, x in readers if read is node), nothing) for node in group}
    later: dict[Node, Array] = {}
    for node in reversed(group):
        later[node] = np.max([nothing, *(own[x] + later[x] for x in graph.users[node] if x in later)], 0)
    rounded = [x for x in group if not all(map(_is_fused, graph.users[x]))]
    ends, influence = np.array([reach[x] for x in rounded]), np.array([own[x] + later[x] for x in rounded])

    if caps := [x for x in group if fn_of(x) is Fn.MIN]:
        needs = [reach[x].max(0) / _ceiling(x, channels[x]) for x in (*rounded, *caps)]
        needed = np.minimum(np.max(needs, 0), 1)
    else:
        summed = {x for node in group if fn_of(node) is Fn.ADD for x in (node, *node.inputs)}
        joined = np.array([x in summed or _sums_of(x) in summed for x in rounded])
        needed = _shares_of_least_noise(ends, influence, joined)
    overall = _widths(ends, np.ones_like(needed)) ** 2 @ influence
    shares = np.minimum(noise.with_slack(needed, overall), 1)
    shares = np.where(shares > 0, shares, 1)

    def predicted(trial: Array) -> float:
        spans = {node: _widths(reach[node], trial) * trial for node in group}
        passed_on = sum(later[node] @ (spans[node] / 2**bits) ** 2 / 12 for node in rounded)
        return float(passed_on + sum(reader.predict(spans[node], bits) for node, reader in readers))

    after = predicted(shares)
    return Stretch(1 / shares, predicted(np.ones_like(shares)) / after if after else 1.0)


def _shares_of_least_noise(ends: Array, influence: Array, joined: Array) -> Array:
    """`ends` is [tensors, 2, channels]. Each end of each tensor has a ceiling that no channel may pass.

    They start at the largest channels. One that a lone channel has set is worth lowering, though that
    channel then gets less of the range in the other tensors. Coordinate descent finds those.
    The tensors that sums have `joined` will share the step of the widest.
    """
    sides = ends.reshape(-1, ends.shape[-1])
    sides = sides[sides.any(1)]

    def needed(ceilings: Array) -> Array:
        shares = (sides / ceilings[:, None]).max(0)
        return np.asarray(shares / shares.max())

    def rounding(ceilings: Array) -> float:
        shares = needed(ceilings)
        widths = _widths(ends, np.where(shares > 0, shares, 1))
        widths[joined] = np.linalg.norm(widths[joined], _SOFT_MAXIMUM) / max(joined.sum(), 1) ** (
            1 / _SOFT_MAXIMUM
        )
        return float(widths**2 @ (influence @ shares**2))

    ceilings = sides.max(1)
    for side in [*range(len(sides))] * _ROUNDS:
        steps: Sequence[Array] = [np.where(np.arange(len(sides)) == side, x, 1) for x in _CEILING_STEPS]
        ceilings = min([ceilings * step for step in steps], key=rounding)
    return needed(ceilings)


def _widths(ends: Array, shares: Array) -> Array:
    """From a tensor's least value to its greatest, once each channel is divided by its share."""
    return np.asarray((ends / shares).max(-1).sum(-1))


def _ceiling(node: Node, found: Channels) -> float:
    """How far a channel may be stretched. A cap stays where it is, and must not clip what 16 bits hold."""
    cap = node.inputs[1].scalar if fn_of(node) is Fn.MIN else None
    return min(float(found.peak.max()), cap / SPARE_RANGE if cap else math.inf)


def _reach(node: Node, channels: Mapping[Node, Channels]) -> Array:
    """How far above zero, and how far below, each channel may get.

    Tails are counted in deviations of the sums before the activation. Each channel is allowed a normal tail,
    and somewhat more than its own. One that seldom fires has not shown its own, and gets the median one.
    """
    sums = _sums_of(node)
    found, deviation = channels[node], np.sqrt(channels[sums].variance)
    peaks = np.maximum([found.high, -found.low], 0)
    centres = np.clip([channels[sums].mean, -channels[sums].mean], 0, peaks)
    tails = (peaks - centres) / np.where(deviation > 0, deviation, np.inf)
    usual = np.maximum(np.median(tails, 1, keepdims=True), _NORMAL_TAIL)
    allowed = np.maximum(_TAIL_MARGIN * tails, np.where(centres > 0, _NORMAL_TAIL, usual))
    return np.asarray(
        np.maximum(centres + np.minimum(allowed, tails.max(1, keepdims=True)) * deviation, peaks)
    )


def _sums_of(node: Node) -> Node:
    """What it was before its activation."""
    while _is_fused(node):
        node = node.inputs[0]
    return node


def _is_fused(user: Node) -> bool:
    """Whether it takes its operand before that is rounded."""
    return fn_of(user) in (Fn.MAX, Fn.MIN, Fn.MUL) and user.inputs[1].is_constant
