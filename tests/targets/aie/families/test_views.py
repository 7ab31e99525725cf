import numpy as np

from support.aie import assert_exact, graph_of, lower, requantize
from tilewright.ir import Builder, DType, interpreter, ops

I8, I16, BF16 = DType.I8, DType.I16, DType.BF16


def on_array(x, name):
    """A layer that passes its input on, so that the host cannot do the views beside it."""
    b = Builder(name)
    return (
        b.apply(ops.Elementwise(ops.Fn.NEG), x)
        if x.dtype.is_float
        else requantize(b, [(x, -1)], x.dtype, shift=0)
    )


def between_layers(cases):
    """Each case is (view, element type, the shapes of its operands)."""
    outputs = []
    for n, (view, dtype, *shapes) in enumerate(cases):
        b = Builder(f"view{n}")
        inputs = [
            on_array(b.input(f"x{n}_{k}", shape, dtype), f"in{n}_{k}") for k, shape in enumerate(shapes)
        ]
        outputs.append(on_array(view(b, *inputs), f"out{n}"))
    return graph_of(*outputs)


def kinds(program):
    return {kind for layer in program.summary.layers for kind in layer.kind.split(" + ")}


def depth_to_space(b, x):
    blocks = b.transpose(b.reshape(x, [1, 5, 6, 3, 2, 2]), [0, 1, 4, 2, 5, 3])
    return b.reshape(blocks, [1, 10, 12, 3])


def shuffle_and_split(b, x, y):
    groups = b.transpose(b.reshape(b.concat([x, y], 2), [3, 5, 2, 14]), [0, 1, 3, 2])
    return b.slice_axis(b.reshape(groups, [3, 5, 28]), 2, 14, 28)


def rescaled_half(b, x):
    half = b.slice_axis(b.reshape(x, [6, 10, 2]), 1, 0, 5)
    return b.reshape(b.transpose(requantize(b, [(half, 3)], shift=2), [0, 2, 1]), [6, 10])


def test_views_that_no_dma_can_do():
    cases = [
        (lambda b, x: b.transpose(x, [2, 0, 3, 1]), I8, (2, 19, 3, 21)),
        (lambda b, x: b.transpose(x, [1, 0]), BF16, (9, 30)),
        (lambda b, x: b.reshape(x, [15, 14]), I8, (30, 7)),
        (lambda b, x: b.slice(x, [slice(5, 0, -2), slice(3, 40, 3)]), I16, (6, 41)),
        (lambda b, x: b.pad(x, [(1, 2), (0, 0), (3, 1)], -77), I8, (3, 4, 9)),
        (lambda b, x, y: b.concat([x, y, x], 1), I8, (10, 5), (10, 18)),
        (lambda b, x: b.reshape(b.broadcast(x, [4, 7, 3]), [4, 21]), BF16, (4, 7, 1)),
        (rescaled_half, I8, (6, 20)),
        (shuffle_and_split, I8, (3, 5, 14), (3, 5, 14)),
        (lambda b, x: b.gather(x, b.constant([[0, 0, 3], [-1, 2, 2]], DType.I32), 1), I8, (2, 5, 12)),
    ]
    program = assert_exact(between_layers(cases), "vek385", optimize="tiles")
    assert {"transpose", "reshape", "slice", "pad", "concat", "gather"} <= kinds(program)


def test_views_larger_than_a_tile():
    cases = [
        (lambda b, x: b.transpose(x, [0, 2, 1]), I8, (1, 196, 250)),
        (lambda b, x: b.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], 5), I8, (1, 50, 50, 24)),
        (lambda b, x, y, z: b.concat([x, y, z], 1), I8, (700, 58), (700, 58), (700, 3)),
        (depth_to_space, I8, (1, 5, 6, 12)),
    ]
    program = assert_exact(between_layers(cases), max_tiles=32, calls=1)
    assert {"transpose", "pad", "concat"} <= kinds(program)


def test_a_concat_of_more_parts_than_two_hops_can_gather():
    b = Builder("joined")
    x = b.input("x", (1, 4), I8)
    parts = [requantize(b, [(x, n - 20)], shift=4) for n in range(40)]
    assert_exact(graph_of(on_array(b.concat(parts, 1), "out")), optlevel=1)


def test_infinities_that_a_slice_cuts_off_stay_out_of_a_product():
    b, rng = Builder("layer"), np.random.default_rng(0)
    mask = b.constant([0] * 4 + [-np.inf] * 12, DType.F32)
    kept = b.slice_axis(b.add(b.input("x", (1, 4, 4, 16), DType.F32), mask), 3, 0, 4)
    weights = [b.constant(rng.normal(size=shape), DType.F32) for shape in ((4, 8), (3, 3, 4, 8))]
    assert_exact(graph_of(b.matmul(kept, weights[0]), b.conv(kept, weights[1])), optimize="tiles")


def test_gathers_that_differ_only_in_the_axis_of_their_concat_keep_their_own_lists():
    def reversed_join(axis):
        def view(b, x, y):
            flat = b.reshape(b.concat([x, y], axis), (3, 32))
            return b.gather(flat, b.constant(np.arange(32)[::-1], DType.I32), 1)

        return view, I8, (3, 4, 4), (3, 4, 4)

    assert_exact(between_layers([reversed_join(1), reversed_join(2)]), optimize="tiles", optlevel=1)


def test_a_concat_of_three_that_no_dma_can_join_is_joined_in_pairs():
    b = Builder("joined")
    x = b.input("x", (46, 1), BF16)
    joined = b.concat([on_array(x, "first"), b.constant([[7]], BF16), x], 0)
    graph = graph_of(b.matmul(b.transpose(joined, (1, 0)), b.constant(np.eye(93), BF16)))
    program = lower(graph, optimize="tiles", optlevel=1)
    assert "concat" in kinds(program)
    values = BF16.store(np.arange(46)[:, None])
    np.testing.assert_array_equal(
        interpreter.run(program.graph, {"x": values})["y0"].ravel(), np.r_[-np.arange(46), 7, :46]
    )
