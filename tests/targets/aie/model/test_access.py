"""Walks, views and tilings against NumPy's index arithmetic. A failure prints its seed."""

import math

import numpy as np
import pytest

from tilewright.hardware.aie.devices import VEK280
from tilewright.hardware.aie.tiling import PADDING
from tilewright.ir import Builder, DType, interpreter
from tilewright.targets.aie.model.access import OUTSIDE, AccessPattern, Box, Loop, Unreachable
from tilewright.targets.aie.model.views import beneath
from tilewright.targets.aie.routing.tilings import tiling_for


def random_shape(rng, size):
    shape = []
    for _ in range(rng.integers(0, 4)):
        shape.append(int(rng.choice([n for n in range(1, size + 1) if size % n == 0])))
        size //= shape[-1]
    return (*shape, size)


def random_pattern(rng, shape):
    """Blocks over a box, which now and then leaves the tensor."""
    block = tuple(int(rng.choice([1, 1, 2, 4])) for _ in shape)
    spills = rng.random() < 0.4
    block = block if spills else tuple(math.gcd(a, b) for a, b in zip(block, shape, strict=True))
    extents = tuple(-(-extent // size) * size for extent, size in zip(shape, block, strict=True))
    start = tuple(-int(spills and rng.random() < 0.2) for _ in shape)
    pattern = AccessPattern.blocks(shape, start, extents, block)
    return AccessPattern(
        shape, start, pattern.loops, frozenset(n for n in range(len(shape)) if start[n] or rng.random() < 0.3)
    )


def must_be_zero(pattern):
    """Where the stream is outside the tensor along a zeroed axis."""
    roomy = tuple(size if axis in pattern.zeroed else size + 64 for axis, size in enumerate(pattern.shape))
    return AccessPattern(roomy, pattern.start, pattern.loops).indices() == OUTSIDE


def test_a_walk_lists_blocks_in_order_and_marks_what_is_outside():
    pattern = AccessPattern.blocks((3, 3), (0, 0), (4, 4), (2, 2))
    assert pattern.indices().tolist() == [0, 1, 3, 4, 2, -1, 5, -1, 6, 7, -1, -1, 8, -1, -1, -1]
    assert pattern.box == Box((0, 0), (4, 4))
    assert not pattern.repeats
    assert AccessPattern((9,), (0,), (Loop(0, 2, 3), Loop(0, 1, 3))).repeats


@pytest.mark.parametrize("reading", [False, True])
def test_a_reshaped_walk_visits_the_same_elements(reading):
    reached = 0
    for seed in range(1500):
        rng = np.random.default_rng(seed)
        size = int(rng.choice([12, 16, 24, 48, 60, 64]))
        pattern, shape = random_pattern(rng, random_shape(rng, size)), random_shape(rng, size)
        try:
            found = pattern.reshaped(shape, reading=reading)
        except Unreachable:
            continue
        reached += 1
        expected = pattern.indices()
        matters = expected != OUTSIDE if reading else slice(None)
        assert np.array_equal(found.indices()[matters], expected[matters]), seed
        assert must_be_zero(found)[must_be_zero(pattern)].all(), seed
    assert reached > 700


def random_view(rng, x):
    b = Builder()
    match rng.integers(5):
        case 0:
            return b.transpose(x, rng.permutation(x.rank))
        case 1:
            return b.slice(x, [slice(rng.integers(0, n), None, rng.integers(1, 3)) for n in x.shape])
        case 2:
            return b.pad(x, rng.integers(0, 3, (x.rank, 2)))
        case 3:
            return b.broadcast(x, (2, *(3 if n == 1 else n for n in x.shape)))
    return b.reshape(x, random_shape(rng, x.type.size))


def test_a_walk_beneath_views_reads_what_the_views_show():
    reached = 0
    for seed in range(1000):
        rng = np.random.default_rng(seed)
        chain = [Builder().input("x", random_shape(rng, 48), DType.I32)]
        for _ in range(rng.integers(1, 4)):
            chain += [view] if (view := random_view(rng, chain[-1])) is not chain[-1] else []
        numbers = np.arange(1, 49).reshape(chain[0].shape)
        shown = np.append(interpreter.compute([chain[-1]], {chain[0]: numbers})[chain[-1]], 0)
        pattern = random_pattern(rng, chain[-1].shape)
        try:
            found = beneath(pattern, chain[:0:-1])
        except Unreachable:
            continue
        reached += 1
        matters = (pattern.indices() != OUTSIDE) | must_be_zero(pattern)
        expected = shown[pattern.indices()]
        assert np.array_equal((found.indices() + 1)[matters], expected[matters]), seed
        assert must_be_zero(found)[matters & (expected == 0)].all(), seed
    assert reached > 500


def test_a_tiling_moves_what_its_walk_visits():
    reached = 0
    for seed in range(1000):
        rng = np.random.default_rng(seed)
        shape = random_shape(rng, int(rng.choice([24, 60, 96])))
        pattern = random_pattern(rng, shape).simplified()
        stored = tuple(size + int(rng.integers(0, 3)) for size in shape)
        try:
            tiling, _ = tiling_for(pattern, Box.whole(stored), 32, VEK280.memory_dma)
        except Unreachable:
            continue
        reached += 1
        memory = np.full(stored, -7)
        memory[tuple(map(slice, shape))] = np.arange(math.prod(shape)).reshape(shape)
        order = tiling.element_order()
        inside = pattern.indices() != OUTSIDE
        assert np.array_equal(memory.ravel()[order][inside], pattern.indices()[inside]), seed
        assert (order[must_be_zero(pattern)] == PADDING).all(), seed
    assert reached > 800
