"""Single layers that no tile can hold as they are, and a model with no layer but an ArgMax."""

import numpy as np
import pytest

import tilewright
from support.aie import assert_exact, graph_of, lower
from tilewright.ir import Builder, DType, Quantization, interpreter, ops
from tilewright.targets.aie.families.rewrites.oversized import with_narrow_rows
from tilewright.targets.aie.families.rewrites.windows import with_plain_windows
from tilewright.targets.aie.schedule import designs_of


def test_a_lone_argmax_runs_on_the_array():
    b, rng = Builder("best"), np.random.default_rng(0)
    scores, codes = rng.integers(-3, 3, (5, 37)).astype(np.float32), rng.integers(-9, 9, (6, 20), np.int8)
    graph = graph_of(
        b.top_k(b.input("scores", scores.shape), 1),
        b.top_k(b.input("codes", codes.shape, DType.I8), 1, 0, largest=False),
    )
    model = tilewright.load(tilewright.compile(graph, target="vek280", optlevel=1, optimize="tiles"))
    largest, least = model(scores, codes)
    np.testing.assert_array_equal(largest.ravel(), scores.argmax(1))
    np.testing.assert_array_equal(least.ravel(), codes.argmin(0))
    assert not model.artifact.program.summary.host_ops


def test_wide_rows_are_folded_and_large_constants_come_from_the_host():
    b = Builder("wide")
    bias = b.constant(np.random.default_rng(1).standard_normal(48_000), DType.F32)
    assert_exact(graph_of(b.add(b.input("x", (1, 48_000)), bias)), max_tiles=1, optlevel=1)


def test_wide_rows_are_folded_around_a_table_of_pieces_and_a_broadcast():
    b, rng = Builder("wide"), np.random.default_rng(2)
    starts, slopes = (b.constant(rng.integers(-most, most, 64), DType.I32) for most in (1 << 20, 1 << 9))
    pieces = ops.integer.Interpolate(DType.I16, Quantization.of(DType.I16, 1), 8)
    curve = b.apply(pieces, b.input("x", (1, 48_000), DType.I16), starts, slopes)
    graph, x = graph_of(b.broadcast(curve, (2, 48_000))), {"x": rng.integers(-32768, 32768, (1, 48_000))}
    folded = with_narrow_rows(graph)
    assert [node.rank for node in folded.nodes if isinstance(node.op, type(pieces) | ops.Broadcast)] == [3, 3]
    np.testing.assert_array_equal(interpreter.run(folded, x)["y0"], interpreter.run(graph, x)["y0"])


@pytest.mark.parametrize("stride", [1, 9])
def test_codes_keep_their_scale_when_a_pooling_window_is_cut_into_parts(stride):
    b = Builder("pool")
    codes = b.cast(b.input("x", (1, 1500, 2), DType.I16), DType.I16, Quantization.of(DType.I16, 0.1))
    graph = graph_of(
        b.apply(ops.Pool(ops.Reduction.MAX, ops.Window((1400,), (stride,), ((0, 0),), (1,))), codes)
    )
    parts, x = with_plain_windows(graph), {"x": np.arange(3000).reshape(1, 1500, 2) * [1, -1]}
    assert sum(isinstance(node.op, ops.Pool) for node in parts.nodes) > 1
    assert parts.outputs["y0"].quant == codes.quant
    np.testing.assert_array_equal(interpreter.run(parts, x)["y0"], interpreter.run(graph, x)["y0"])


@pytest.mark.slow
def test_a_row_longer_than_a_tile_is_normalized_in_stages():
    b, x = Builder("norm"), np.random.default_rng(0).standard_normal((1, 8192), np.float32)
    graph = graph_of(b.normalize(b.input("x", x.shape), [1], 1e-5))
    artifact = tilewright.compile(graph, target="vek280", optlevel=1, optimize="tiles", auto_cast="none")
    np.testing.assert_allclose(tilewright.load(artifact)(x), (x - x.mean()) / x.std(), atol=1e-4)


def test_more_results_than_streams_take_turns():
    b = Builder("many")
    outputs = [b.relu(b.input(f"x{n}", (2, 16), DType.I8)) for n in range(90)]
    assert len(designs_of(lower(graph_of(*outputs), optlevel=1))) == 2
