"""Simulated annealing, which shortens the wires of a large floor and spreads its streams over the columns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from random import Random
from typing import Any, NamedTuple

from tilewright.hardware.aie.devices import Device
from tilewright.targets.aie.placement.greedy import Spots
from tilewright.targets.aie.placement.problem import COLUMN_COST, HEIGHT_COST, Floor, Spot

_HOT, _COLD = 8 * COLUMN_COST, COLUMN_COST / 3
"""At first a move may lengthen the wires by a few tiles, and at last hardly at all."""
_REACH = 3
"""In tiles, how far from its neighbour a block is aimed."""
_MOST_EVICTED = 16
_MUCH_LARGER = 8
"""A block with so many times another's tiles may push it anywhere, or it could hardly ever move."""
_MOVES_PER_BLOCK, _MOVES_PER_LARGE_BLOCK = 1500, 1000
_MOST_MOVES = 110_000
"""About two seconds."""
EASY_SHARE = 0.6
"""Of a column's streams, what leaves the router room for those that pass through on their way sideways."""
_CROWDING_COST = 2 * COLUMN_COST
"""For the square of the streams beyond that. One too many takes a detour of two tiles."""
_TRIO_WEIGHT, _DDR_WEIGHT = 0.5, 3
"""Of three neighbouring columns' excess together, and of streams that a column's PLIOs cannot bring."""


class Load(NamedTuple):
    """The streams that cross the lower edge of the cores, in one column of a block."""

    column: int
    up: float
    down: float
    from_ddr: float = 0
    """Of those that go up. Only some columns have PLIOs, and few streams can go sideways below the cores."""


def annealed(
    floor: Floor, start: Spots, loads: Sequence[Sequence[Load]], device: Device, west: int, seed: int
) -> Spots:
    """Each move puts a block beside one that it is wired to. Those in its way take the room that it left.

    `west` is the device's column in which the floor starts.
    """
    state, random, moves = (
        _State(floor, start, loads, device, west),
        Random(seed),
        min(_MOVES_PER_BLOCK * len(start), _MOST_MOVES),
    )
    movable = [n for n, block in enumerate(floor.blocks) if block.pinned is None and state.wires[n]]
    odds = list(accumulate(sum(1 + x.up + x.down for x in loads[n]) or 1 for n in movable))
    best, least, added = start, 0.0, 0.0
    for step in range(moves if movable else 0):
        block = random.choice(movable) if step % 3 else random.choices(movable, cum_weights=odds)[0]
        wire = floor.wires[random.choice(state.wires[block])]
        near = state.spots[wire.source + wire.target - block if step % 4 else block]
        spot = Spot(near.column + round(random.gauss(0, _REACH)), near.row + random.randint(-_REACH, _REACH))
        if moved := state.room_for(block, spot):
            heat = _HOT * (_COLD / _HOT) ** (step / moves)
            added += state.move_if(moved, -heat * math.log(1 - random.random()))
            if added < least:
                best, least = tuple(state.spots), added
    return best


def large_first(
    floor: Floor, start: Spots, loads: Sequence[Sequence[Load]], device: Device, west: int, seed: int
) -> Spots:
    """A better start. Large blocks can hardly move among the others, so they are annealed alone."""
    large = [n for n, block in enumerate(floor.blocks) if block.width * block.height >= _MUCH_LARGER]
    alone = replace(
        floor, wires=tuple(x for x in floor.wires if x.source in large and x.target in large)
    ).part(large)
    state = _State(alone, tuple(start[n] for n in large), [loads[n] for n in large], device, west)
    random, moves = Random(seed), _MOVES_PER_LARGE_BLOCK * len(large)
    for step in range(moves):
        block = random.randrange(len(large))
        at = state.spots[block]
        nudged = Spot(at.column + random.choice((-2, -1, 1, 2)), at.row)
        if moved := state.room_for(block, nudged if step % 2 else random.choice(list(state.choices[block]))):
            heat = _MUCH_LARGER * _HOT * (_COLD / _HOT) ** (step / moves)
            state.move_if(moved, -heat * math.log(1 - random.random()))
    spots, taken = dict(zip(large, state.spots, strict=True)), state.taken
    others = (n for n in range(len(start)) if n not in spots)
    for block in sorted(others, key=lambda n: -floor.blocks[n].width * floor.blocks[n].height):
        free = ((spot, tiles) for spot, tiles in floor.choices(block).items() if not tiles & taken)
        if (found := min(free, key=lambda x: abs(x[0].column - start[block].column), default=None)) is None:
            return start
        spots[block], taken = found[0], taken | found[1]
    return tuple(spots[n] for n in range(len(start)))


def crowding(
    floor: Floor, spots: Spots, loads: Sequence[Sequence[Load]], device: Device, west: int
) -> tuple[float, float]:
    """What crowded columns cost, and the better of two bounds.

    Squares add up to least if the streams are evenly spread, and blocks cost no less together than alone.
    """
    state, columns = _State(floor, spots, loads, device, west), floor.columns

    def spread(excess: float, among: int) -> float:
        return max(excess, 0) ** 2 / among

    least = _DDR_WEIGHT * spread(sum(state.from_ddr), columns)
    for side in (state.up, state.down):
        least += spread(sum(side), columns)
        # Every third trio makes a set that holds each column once, unless it misses one at an edge.
        for middles in (range(0, columns, 3), range(1, columns, 3)):
            if middles and middles[-1] >= columns - 2:
                least += _TRIO_WEIGHT * spread(sum(side), len(middles))
    return sum(state.crowded.values()), max(_CROWDING_COST * least, state.crowding_of_lone_blocks())


class _State:
    def __init__(
        self, floor: Floor, start: Spots, loads: Sequence[Sequence[Load]], device: Device, west: int
    ) -> None:
        self.floor, self.spots, switch = floor, list(start), device.switch
        self.choices = [floor.choices(block) for block in range(len(start))]
        self.masks = [choices[spot] for choices, spot in zip(self.choices, start, strict=True)]
        self.taken = sum(self.masks)
        self.wires: list[list[int]] = [[] for _ in start]
        for number, wire in enumerate(floor.wires):
            self.wires[wire.source].append(number)
            self.wires[wire.target].append(number)
        self._spans = [(*x.ends, *floor.slack(x), x.column_cost, x.row_cost) for x in floor.wires]
        self.loads = [_by_column(each) for each in loads]
        self._felt = [{x.column + step for x in each for step in (-1, 0, 1)} for each in loads]
        self.up, self.down = ([-EASY_SHARE * x] * floor.columns + [0] for x in (switch.north, switch.south))
        """For each column, the streams beyond its easy share. A last zero lies beyond both edges."""
        plios = device.max_input_plios() / len(device.pl_columns) - 1
        self.from_ddr = [-plios * (west + column in device.pl_columns) for column in range(floor.columns)]
        for block, spot in enumerate(start):
            self._book(block, spot.column, 1)
        self.crowded = {column: self._crowding(column) for column in range(floor.columns)}

    def room_for(self, block: int, spot: Spot) -> dict[int, Spot] | None:
        """New spots for the block and for those that it evicts, if there are any."""
        if (mask := self.choices[block].get(spot)) is None or spot == self.spots[block]:
            return None
        evicted = [n for n, own in enumerate(self.masks) if own & mask and n != block]
        if len(evicted) > _MOST_EVICTED:
            return None
        old, moved = self.spots[block], {block: spot}
        taken = self.taken - sum(self.masks[n] for n in (block, *evicted)) + mask
        for other in evicted:
            at, choices = self.spots[other], self.choices[other]
            mirrored = old.column + at.column - spot.column, old.row + at.row - spot.row
            free = _free_near((mirrored, at), choices, taken)
            if free is None and self.masks[other].bit_count() * _MUCH_LARGER <= mask.bit_count():
                anywhere = (x for x, tiles in choices.items() if not tiles & taken)
                free = min(
                    anywhere, key=lambda x: abs(x.column - at.column) + abs(x.row - at.row), default=None
                )
            if free is None:
                return None
            moved[other], taken = free, taken + choices[free]
        return moved

    def move_if(self, moved: dict[int, Spot], most: float) -> float:
        """Unless that adds more than `most` to the cost. Gives what it has added."""
        wires = {wire for block in moved for wire in self.wires[block]}
        old = {block: self.spots[block] for block in moved}
        added = -self._lengths(wires, moved)
        self._put(moved)
        shifted = [block for block in moved if moved[block].column != old[block].column]
        touched = {at[n].column + x for n in shifted for at in (old, moved) for x in self._felt[n]}
        crowded = {x: self._crowding(x) for x in touched if 0 <= x < self.floor.columns}
        added += self._lengths(wires, moved) + sum(cost - self.crowded[x] for x, cost in crowded.items())
        if added > most:
            self._put(old)
            return 0
        self.crowded |= crowded
        for block, spot in moved.items():
            self.taken += self.choices[block][spot] - self.masks[block]
            self.masks[block] = self.choices[block][spot]
        return added

    def crowding_of_lone_blocks(self) -> float:
        """The sum of what each costs on an empty floor, in its best column."""

        def alone(block: int, west: int) -> float:
            self._book(block, west, 1)
            cost = sum(self._crowding(west + x) for x in self._felt[block] if west + x in self.crowded)
            self._book(block, west, -1)
            return cost

        for block, spot in enumerate(self.spots):
            self._book(block, spot.column, -1)
        wests = ({spot.column for spot in choices} for choices in self.choices)
        total = sum(min(alone(block, west) for west in each) for block, each in enumerate(wests))
        for block, spot in enumerate(self.spots):
            self._book(block, spot.column, 1)
        return total

    def _put(self, spots: dict[int, Spot]) -> None:
        for block, spot in spots.items():
            if spot.column != self.spots[block].column:
                self._book(block, self.spots[block].column, -1)
                self._book(block, spot.column, 1)
            self.spots[block] = spot

    def _book(self, block: int, west: int, sign: int) -> None:
        for column, up, down, from_ddr in self.loads[block]:
            self.from_ddr[west + column] += sign * from_ddr
            self.up[west + column] += sign * up
            self.down[west + column] += sign * down

    def _crowding(self, column: int) -> float:
        """Streams can spill into the columns beside theirs, if there are any and those have room."""
        total = _DDR_WEIGHT * excess * excess if (excess := self.from_ddr[column]) > 0 else 0.0
        for side in (self.up, self.down):
            own = side[column]
            trio = side[column - 1] + own + side[column + 1]
            total += (own * own if own > 0 else 0) + (_TRIO_WEIGHT * trio * trio if trio > 0 else 0)
        return _CROWDING_COST * total

    def _lengths(self, wires: set[int], blocks: dict[int, Spot]) -> float:
        spots = self.spots
        total = HEIGHT_COST * sum([spots[block].row for block in blocks])
        for wire in wires:
            source, target, east, north, column_cost, row_cost = self._spans[wire]
            (left, low), (right, high) = spots[source], spots[target]
            total += column_cost * abs(right - left - east) + row_cost * abs(high - low - north)
        return total


def _free_near(aims: Sequence[tuple[int, int]], choices: Mapping[Any, int], taken: int) -> Spot | None:
    """Plain pairs are looked up, since to make each a Spot would take most of the annealing's time."""
    for column, row in aims:
        for east, north in _AROUND:
            if not choices.get((column + east, row + north), -1) & taken:
                return Spot(column + east, row + north)
    return None


def _by_column(loads: Sequence[Load]) -> list[Load]:
    columns = {load.column: [x[1:] for x in loads if x.column == load.column] for load in loads}
    return [Load(column, *map(sum, zip(*found, strict=True))) for column, found in columns.items()]


_AROUND = sorted(
    ((a, b) for a in (-1, 0, 1) for b in (-1, 0, 1)), key=lambda step: abs(step[0]) + abs(step[1])
)
