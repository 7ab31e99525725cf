"""What a link between two layers costs. The router answers for one pair of splits, and forecasts for many."""

from math import prod
from typing import Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tilewright.hardware.aie.devices import Device
from tilewright.targets.aie.model.access import AccessPattern
from tilewright.targets.aie.routing.route import Route

Numbers = NDArray[np.float64]
N = TypeVar("N", float, Numbers)


class LinkCost(NamedTuple, Generic[N]):
    hops: N
    """Through memory tiles. A direct link has none, and one that cannot be made has UNREACHABLE."""
    chunks: N
    """In how many parts a call is passed on. A reader waits for a whole part."""


UNREACHABLE = 1000.0


def link_cost(route: Route | None) -> LinkCost[float]:
    if route is None:
        return LinkCost(UNREACHABLE, 1.0)
    chunks = min((buffers[0].repetitions for buffers in route.hops), default=1)
    return LinkCost(float(len(route.hops)), float(chunks))


class Signature(NamedTuple):
    """The streams at one end of a link, boiled down to numbers that can be compared between two layers."""

    order: int
    """Equal for patterns that visit the elements in the same order; negative if no DMA can walk it."""
    span: int
    """The elements that the outermost loop passes over, or 0 if its steps overlap."""
    trips: int
    rows: int
    width: int
    elements: int
    streams: int
    transfers: int
    is_elastic: bool = False


def signature(pattern: AccessPattern, streams: int, transfers: int) -> Signature:
    """`pattern` is the first stream's, which moves it in so many buffers."""
    pattern = pattern.simplified()
    flat: list[tuple[int, int]] = []
    for axis, step, trips in pattern.loops:
        step *= prod(pattern.shape[axis + 1 :])
        if flat and flat[-1][0] == step * trips:
            trips *= flat.pop()[1]
        flat.append((step, trips))
    extents = pattern.box.extents
    span = trips = 0
    if pattern.loops:
        axis, step, trips = pattern.loops[0]
        tight = extents[axis] <= step * trips and axis not in pattern.zeroed
        span = step * trips * prod(pattern.shape[axis + 1 :]) if tight else 0
    order = hash((*flat, len(pattern.zeroed))) % (1 << 50)
    return Signature(order, span, trips, prod(extents[:-1]), extents[-1], pattern.volume, streams, transfers)


def unwalkable(pattern: AccessPattern, streams: int, transfers: int) -> Signature:
    return Signature(-1, 0, 0, 1, 1, pattern.volume, streams, transfers)


def forecast(
    w: Signature, r: Signature, itemsize: int, device: Device, *, whole: bool, is_joined: bool, retiles: bool
) -> LinkCost[Numbers]:
    """The likely answers for writers and readers whose fields are arrays that broadcast against each other.

    With `whole` the route must hold a whole call. `is_joined` is for the parts of a Concat.
    """
    direct = (
        (w.order == r.order) & ((w.transfers == r.transfers) | (r.is_elastic > 0)) & (w.streams == r.streams)
    )
    direct = direct & ((w.transfers == 1) | (not whole)) & (not is_joined)
    in_step = (w.span == r.span) & (w.span > 0) & (not whole)
    same_blocks = in_step & (w.elements == r.elements) & (w.width == r.width) & (w.streams * r.streams == 1)
    direct = direct | (retiles & same_blocks & (np.gcd(w.trips, r.trips) % r.transfers == 0))
    chunks = np.where(in_step, np.gcd(np.gcd(w.transfers, r.transfers), np.gcd(w.trips, r.trips)), 1)
    writers = np.ceil(r.rows / w.rows) * np.ceil(r.width / w.width)
    held = np.maximum(r.rows * r.width, writers * w.rows * w.width) / chunks * itemsize
    relayed = (writers > device.memory_dma.channels) | (2 * held > device.memory_tile_bytes) | (r.order < 0)
    return LinkCost(np.where(direct, 0.0, 1.0 + relayed), chunks.astype(float))
