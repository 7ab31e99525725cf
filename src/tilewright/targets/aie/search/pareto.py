"""The designs that no other beats in every respect."""

from collections.abc import Iterable
from typing import NamedTuple

from tilewright.targets.aie.allocation.design import Design


class Figures(NamedTuple):
    """Less is better in each. Times are in cycles, for one call."""

    tiles: int
    streams: int
    """Those that cross the array's edge, in and out."""
    interval: int
    latency: int

    def dominates(self, other: "Figures") -> bool:
        return self != other and all(map(int.__le__, self, other))


def figures_of(design: Design) -> Figures:
    netlist, estimate = design.netlist, design.estimate
    return Figures(netlist.tiles_used, len(netlist.plios), estimate.interval, estimate.latency)


def undominated(designs: Iterable[Design]) -> list[Design]:
    """One design for each point of the front, by their tiles."""
    points = {figures_of(design): design for design in reversed(list(designs))}
    return [points[each] for each in sorted(points) if not any(other.dominates(each) for other in points)]
