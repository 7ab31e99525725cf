"""Repeated blocks that run as passes of a loop, and products whose depth comes in steps."""

import numpy as np
import pytest

import tilewright
from benchmarks import mlps
from support.aie import assert_exact, dense, graph_of, lower, requantize
from support.board import Board
from tilewright.errors import Refusal
from tilewright.ir import Builder, DType, Rounding, ops
from tilewright.targets.aie.loops import body
from tilewright.targets.aie.plan import Plan
from tilewright.targets.aie.search import explore
from tilewright.targets.aie.search.mappings import LOOPED_BLOCKS, STREAMED

ROUNDINGS = (Rounding.HALF_EVEN, Rounding.FLOOR)


@pytest.fixture
def only(monkeypatch):
    return lambda mapping: monkeypatch.setattr(explore, "mappings", lambda *_: [[mapping]])


def add(name, *terms):
    return requantize(Builder(name), [(term, 1) for term in terms], shift=1)


def passes_of(program):
    return sorted(1 + len(value.later) for value in Plan.from_json(program.plan).values)


def test_blocks_with_constants_and_clamps_of_their_own_share_tiles(only):
    """Some passes have a ReLU. Each also adds a value of the array and one of the host."""
    only(LOOPED_BLOCKS)
    rng, b = np.random.default_rng(0), Builder()
    x, port = b.input("x", (24, 40), DType.I8), b.input("port", (24, 64), DType.I8)
    y, held = dense(rng, x, 64, "first"), dense(rng, x, 64, "held")
    for n in range(5):
        wide = dense(rng, add(f"join{n}", y, held), 96, f"up{n}", relu=n % 2 == 1)
        y = add(f"sum{n}", y, add(f"port{n}", dense(rng, wide, 64, f"down{n}"), port))
    program = assert_exact(graph_of(dense(rng, y, 10, "last")), optlevel=1, optimize="tiles")
    assert passes_of(program) == [1, 1, 1, 5, 5, 5, 5, 5]
    assert not any("variants[pass_]" in text for text in program.sources.values())


def test_passes_that_need_other_code_get_variants_and_long_loops_stream_their_constants(only):
    only(LOOPED_BLOCKS)
    rng, b = np.random.default_rng(0), Builder("mix")
    y = dense(rng, x := b.input("x", (4, 16), DType.I8), 16)
    for n in range(6):
        gains = rng.integers(100, 200, (2, 16))
        y = requantize(
            b, [(dense(rng, y, 16), gains[0]), (x, gains[1])], shift=8, rounding=ROUNDINGS[n % 3 == 0]
        )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(body, "_MOST_HELD_BYTES", 0)
        program = assert_exact(graph_of(y), optlevel=1, optimize="tiles")
    code = "".join(program.sources.values())
    assert "variants[pass_]" in code and "readincr_v<16>(pass_constants)" in code


def test_a_block_whose_inside_is_needed_elsewhere_stays_out_of_the_loop(only):
    only(LOOPED_BLOCKS)
    rng, values = np.random.default_rng(0), [Builder().input("x", (8, 32), DType.I8)]
    for n in range(8):
        values.append(dense(rng, values[-1], 32, f"fc{n}"))
    assert passes_of(lower(graph_of(values[-1], values[2]), optlevel=1)) == [1, 1, 6]
    with pytest.raises(Refusal, match="no block that repeats"):
        lower(graph_of(*values[2::2]), optlevel=1)


@pytest.mark.parametrize(
    ("target", "dtype", "sums"),
    [("vek280", DType.I16, DType.I64), ("vek385", DType.I8, DType.I32), ("vek280", DType.F32, DType.F32)],
)
def test_weights_of_any_size_stream_past_one_tile(target, dtype, sums):
    rng, b = np.random.default_rng(0), Builder("wide")
    values = rng.standard_normal((1003, 300)) if dtype.is_float else rng.integers(-128, 128, (1003, 300))
    bias = b.constant(rng.integers(-99, 99, 300), sums)
    y = b.apply(ops.MatMul(sums), b.input("x", (9, 1003), dtype), b.constant(values, dtype), bias)
    y = y if dtype.is_float else requantize(b, [(y, rng.integers(900, 999, 300))], dtype, shift=22)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(explore, "mappings", lambda *_: [[STREAMED]])
        program = assert_exact(graph_of(y), target, max_tiles=1, optlevel=1)
    assert bool(Plan.from_json(program.plan).weight_lanes) == (dtype is not DType.I8)


@pytest.mark.slow
def test_the_board_repeats_a_loops_weights_from_one_copy(tmp_path):
    mlp = mlps.Mlp(8, [256] * 11)
    model = tilewright.load(tilewright.compile(mlps.build(mlp), target="vek280", max_tiles=3, optlevel=1))
    plan, x = Plan.from_json(model.artifact.program.plan), mlps.samples(mlp, 5)
    assert plan.weight_lanes and passes_of(model.artifact.program) == [10]
    expected = np.concatenate([mlps.reference(mlps.build(mlp), call) for call in np.split(x, 5)])
    np.testing.assert_array_equal(Board(model, tmp_path).run(x)[0], expected.ravel())
    # One stream brings all the weights, at 4 bytes a cycle.
    assert 1 < model.profile().system_latency_us * 1250 / (10 * 256 * 256 / 4) < 1.3
    retrained = mlps.build(mlp, seed=1)
    model.load_weights(retrained)
    np.testing.assert_array_equal(model(x[:8]), mlps.reference(retrained, x[:8]))
