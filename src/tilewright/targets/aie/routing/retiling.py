"""Links on which the reader's own DMA puts each buffer in order, so that no memory tile is needed."""

from dataclasses import replace
from math import prod

from tilewright.hardware.aie.devices import Device
from tilewright.hardware.aie.tiling import Tiling
from tilewright.targets.aie.model.access import AccessPattern, Box, Loop, Unreachable
from tilewright.targets.aie.routing.tilings import tiling_for


def retiling(
    written: AccessPattern, read: AccessPattern, transfers: int, bits: int, device: Device
) -> Tiling | None:
    """How a tile's DMA scatters the written stream over each of `transfers` buffers, if it can."""
    if written.box != read.box or not written.volume == read.volume == read.box.volume or read.zeroed:
        return None
    if not (written.loops and read.loops) or (transfers > 1 and written.loops[0].axis != read.loops[0].axis):
        return None
    try:
        ours, theirs = _first_part(written, transfers), _first_part(read, transfers)
        loops = tuple(part for loop in ours.loops for part in _in_buffer(loop, theirs))
        scatter = AccessPattern((theirs.volume,), (0,), loops).simplified()
        tiling, descriptors = tiling_for(scatter, Box.whole(scatter.shape), bits, device.tile_dma)
    except Unreachable:
        return None
    return tiling if descriptors == 1 and ours.box == theirs.box else None


def _first_part(pattern: AccessPattern, parts: int) -> AccessPattern:
    outer, *inner = pattern.loops
    if outer.trips % parts:
        raise Unreachable("the buffers are not whole steps of the outermost loop")
    return replace(pattern, loops=(outer._replace(trips=outer.trips // parts), *inner)).simplified()


def _in_buffer(loop: Loop, layout: AccessPattern) -> list[Loop]:
    """A loop over the tensor, as loops over a buffer that is filled in the order of `layout`."""
    found: list[Loop] = []
    _, step, trips = loop
    while trips > 1:
        holders = (
            (n, each)
            for n, each in enumerate(layout.loops)
            if each.axis == loop.axis and each.step <= step < each.step * each.trips
        )
        depth, holder = next(holders, (0, loop._replace(trips=0)))
        count = min(trips, holder.step * holder.trips // step)
        if count < 2 or step % holder.step or trips % count:
            raise Unreachable("the two orders cut the tensor differently")
        pitch = prod(each.trips for each in layout.loops[depth + 1 :])
        found.insert(0, Loop(0, pitch * step // holder.step, count))
        step, trips = step * count, trips // count
    return found
