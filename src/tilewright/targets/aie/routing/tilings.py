"""Writing a pattern as ADF tiling parameters."""

from math import prod

from tilewright.hardware.aie import descriptors
from tilewright.hardware.aie.devices import Dma
from tilewright.hardware.aie.tiling import Tiling, Traversal
from tilewright.targets.aie.model.access import AccessPattern, Box, Loop, Unreachable


def tiling_for(pattern: AccessPattern, region: Box, bits: int, dma: Dma) -> tuple[Tiling, int]:
    """The pattern over a buffer that holds `region`, and the descriptors of one pass. Raises Unreachable."""
    local = pattern.moved([-low for low in region.low], region.extents)
    bounds = [
        min(extent, pattern.shape[axis] - region.low[axis]) if axis in pattern.zeroed else extent
        for axis, extent in enumerate(region.extents)
    ]
    padded = [local.start[axis] < 0 or local.box.high[axis] > bound for axis, bound in enumerate(bounds)]
    bounds = [bound if pads else size for bound, pads, size in zip(bounds, padded, local.shape, strict=True)]
    if any(pattern.start[axis] < 0 and region.low[axis] < 0 for axis in pattern.zeroed) or min(bounds) <= 0:
        raise Unreachable("a DMA pads only beyond the ends of its buffer")
    # The tensor's own axes read best. Merged axes need fewer dimensions, and may be whole words.
    units = [not pads and size == 1 for pads, size in zip(padded, local.shape, strict=True)]
    found: list[tuple[bool, int, int, Tiling, tuple[str, ...]]] = []
    for merges in (units, [not pads for pads in padded]):
        tiling = _tiling(*_merged(local, bounds, merges))
        cost = descriptors.walk(tiling, bits, dma)
        found.append((bool(cost.faults), cost.descriptors, len(found), tiling, cost.faults))
        if not cost.faults and cost.descriptors == 1:
            break
    _, count, _, tiling, faults = min(found)
    if faults:
        raise Unreachable(f"a memory tile cannot walk it: {faults[0]}")
    return tiling, count


def _merged(pattern: AccessPattern, bounds: list[int], merges: list[bool]) -> tuple[AccessPattern, list[int]]:
    """Fold each marked axis into the one outside it."""
    groups: list[list[int]] = []
    for axis, merge in enumerate(merges):
        if groups and (merge or (len(groups) == 1 and merges[0] and prod(pattern.shape[:axis]) == 1)):
            groups[-1].append(axis)
        else:
            groups.append([axis])
    home = {axis: n for n, group in enumerate(groups) for axis in group}
    pitch = {axis: prod(pattern.shape[axis + 1 : groups[n][-1] + 1]) for axis, n in home.items()}
    shape = tuple(prod(pattern.shape[axis] for axis in group) for group in groups)
    start = tuple(sum(pattern.start[axis] * pitch[axis] for axis in group) for group in groups)
    loops = tuple(Loop(home[axis], step * pitch[axis], trips) for axis, step, trips in pattern.loops)
    limits = [min(bounds[axis] * pitch[axis] for axis in group if pitch[axis] * pattern.shape[axis] == size)
              for group, size in zip(groups, shape, strict=True)]  # fmt: skip
    return AccessPattern(shape, start, loops).simplified(), limits


def _tiling(pattern: AccessPattern, bounds: list[int]) -> Tiling:
    rank = len(pattern.shape)
    loops = list(pattern.loops)
    tile = [1] * rank
    inside = rank
    while loops and loops[-1].step == 1 and loops[-1].axis < inside:
        inside, _, tile[inside] = loops.pop()
    repetition = loops.pop(0).trips if loops and loops[0].step == 0 else 1
    return Tiling(
        buffer_dimension=pattern.shape[::-1],
        tiling_dimension=tuple(reversed(tile)),
        offset=pattern.start[::-1],
        tile_traversal=tuple(Traversal(rank - 1 - axis, step, trips) for axis, step, trips in loops[::-1]),
        repetition=repetition,
        boundary_dimension=tuple(reversed(bounds)) if tuple(bounds) != pattern.shape else (),
    )
