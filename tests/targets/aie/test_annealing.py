"""The annealing of large floors, and the cost of their crowded columns."""

import random
from itertools import permutations

import pytest

from tilewright.hardware.aie.devices import VEK280
from tilewright.targets.aie.placement import Block, Floor, Spot, Wire
from tilewright.targets.aie.placement.annealing import Load, annealed, crowding
from tilewright.targets.aie.placement.greedy import in_order


@pytest.mark.parametrize("columns", [4, 5, 6])
def test_no_placement_is_less_crowded_than_the_bound(columns):
    rng = random.Random(columns)
    floor = Floor(columns, 1, (Block(1, 1),) * columns, ())
    loads = [[Load(0, rng.uniform(2, 8), rng.uniform(2, 6), rng.uniform(0, 4))] for _ in floor.blocks]
    orders = permutations(Spot(column, 0) for column in range(columns))
    costs, bounds = zip(*(crowding(floor, spots, loads, VEK280, 0) for spots in orders), strict=True)
    assert max(bounds) == pytest.approx(min(bounds))
    assert min(costs) / 2 < bounds[0] <= min(costs)


def test_what_a_block_costs_anywhere_is_in_the_bound():
    floor, loads = Floor(12, 1, (Block(1, 1),) * 2, ()), [[Load(0, 8, 0)]] * 2
    cost, bound = crowding(floor, (Spot(3, 0), Spot(8, 0)), loads, VEK280, 0)
    assert cost == pytest.approx(bound) and cost > 0


def test_annealing_spreads_busy_blocks_and_keeps_the_wires_short():
    floor = Floor(12, 4, (Block(1, 1),) * 8, tuple(Wire(n, n + 1) for n in range(7)))
    loads, start = [[Load(0, 3, 2)]] * 8, in_order(floor)
    spots = annealed(floor, start, loads, VEK280, 0, seed=0)
    assert floor.is_legal(spots)
    assert crowding(floor, spots, loads, VEK280, 0)[0] == 0 < crowding(floor, start, loads, VEK280, 0)[0]
    assert floor.cost(spots) < 1.3 * floor.cost([Spot(n, 0) for n in range(8)])
