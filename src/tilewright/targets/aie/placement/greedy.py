"""Quick placements. They start the search off, and the benchmark holds the search against the first two."""

from collections.abc import Callable, Iterable

from tilewright.targets.aie.placement.problem import Block, Floor, Spot, Wire

Spots = tuple[Spot, ...]


def greedy_right(floor: Floor) -> Spots | None:
    """Put each block at the free spot nearest to the east of the one before."""
    return _follow(floor, range(len(floor.blocks)), lambda at, last: Spot(at.column + last.width, at.row))


def greedy_above(floor: Floor) -> Spots | None:
    """Put each block at the free spot nearest to the top of the one before."""
    return _follow(floor, range(len(floor.blocks)), lambda at, last: Spot(at.column, at.row + last.height))


def packed(floor: Floor) -> Spots | None:
    """Fill the columns from the west, tallest block first. This ignores the wires, but wastes little room."""
    order = sorted(range(len(floor.blocks)), key=lambda n: (-floor.blocks[n].height, -floor.blocks[n].width))
    return _follow(floor, order, None)


def in_order(floor: Floor) -> Spots | None:
    """Fill the columns from the west in the graph's order, which keeps the wires of a long graph short."""
    return _follow(floor, range(len(floor.blocks)), None)


def improved(floor: Floor, start: Spots, rounds: int) -> Spots:
    """Move single blocks, and swap blocks of one shape, for as long as that lowers the cost."""
    spots = list(start)
    wires: list[list[Wire]] = [[] for _ in spots]
    for wire in floor.wires:
        wires[wire.source].append(wire)
        wires[wire.target].append(wire)

    def share(block: int) -> int:
        wiring = sum(floor.wire_cost(w, spots[w.source], spots[w.target]) for w in wires[block])
        return wiring + floor.height_cost(block, spots[block])

    def swap_cost(one: int, other: int) -> int:
        between = [wire for wire in wires[one] if other in wire.ends]
        counted_twice = sum(floor.wire_cost(w, spots[w.source], spots[w.target]) for w in between)
        return share(one) + share(other) - counted_twice

    taken = sum(floor.choices(block)[spot] for block, spot in enumerate(spots))
    for _ in range(rounds):
        before = list(spots)
        for block, shape in enumerate(floor.blocks):
            choices = floor.choices(block)
            taken ^= choices[spots[block]]
            best = share(block), spots[block]
            for spot, tiles in choices.items():
                if not tiles & taken:
                    spots[block] = spot
                    if (cost := share(block)) < best[0]:
                        best = cost, spot
            spots[block] = best[1]
            taken |= choices[best[1]]
            for other in range(block):
                if floor.blocks[other] == shape:
                    cost = swap_cost(block, other)
                    spots[block], spots[other] = spots[other], spots[block]
                    if swap_cost(block, other) >= cost:
                        spots[block], spots[other] = spots[other], spots[block]
        if spots == before:
            break
    return tuple(spots)


def _follow(floor: Floor, order: Iterable[int], aim: Callable[[Spot, Block], Spot] | None) -> Spots | None:
    spots: dict[int, Spot] = {}
    taken = 0
    goal = Spot(0, 0)
    for block in sorted(order, key=lambda n: floor.blocks[n].pinned is None):
        choices = floor.choices(block)
        free = (spot for spot, tiles in choices.items() if not tiles & taken)
        spot = _nearest(free, goal) if aim else next(free, None)
        if spot is None:
            return None
        spots[block] = spot
        taken |= choices[spot]
        goal = aim(spot, floor.blocks[block]) if aim else goal
    return tuple(spots[block] for block in range(len(spots)))


def _nearest(spots: Iterable[Spot], goal: Spot) -> Spot | None:
    return min(spots, key=lambda at: abs(at.column - goal.column) + abs(at.row - goal.row), default=None)
