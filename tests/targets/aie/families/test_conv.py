import math

import numpy as np
import pytest

from support.aie import assert_exact, graph_of, random_values, requantize
from tilewright.hardware.aie.devices import VEK280
from tilewright.ir import Builder, DType, interpreter, ops
from tilewright.ir.ops import Reduction, Window
from tilewright.targets.aie.families.rewrites import legalize
from tilewright.targets.aie.partition.layers import partition
from tilewright.targets.aie.plan import Plan

I8, U8, I16, BF16, F32 = DType.I8, DType.U8, DType.I16, DType.BF16, DType.F32


class Layers:
    """Builds layers in machine form, each with a name of its own."""

    def __init__(self):
        self.rng, self.count = np.random.default_rng(1), 0

    def builder(self, kind):
        self.count += 1
        return Builder(f"{kind}{self.count}")

    def input(self, *shape, dtype=I8):
        b = self.builder("x")
        return b.input(b.layer, shape, dtype)

    def conv(self, x, width, size, *, weight=None, groups=1, fill=0, spread=(), scaled=False, **settings):
        b, weight = self.builder("conv"), weight or (x.dtype if x.dtype.is_float else I8)
        sums = F32 if weight.is_float else DType.I64 if weight is I16 else DType.I32
        values = random_values(self.rng, weight, (*size, x.shape[-1] // groups, width))
        bias = b.constant(self.rng.integers(-9, 9, width) * (1 if weight.is_float else 400), sums)
        op = ops.Conv(sums, window(size, **settings), groups, spread, fill)
        total = b.apply(op, x, b.constant(values), bias)
        if weight.is_float:
            return b.relu(b.cast(total, x.dtype))
        shift = 8 * weight.itemsize - 1 + math.prod(values.shape[:-1]).bit_length() // 2
        if scaled:
            gains = self.rng.integers(9000, 20000, width)
            return requantize(b, [(total, gains)], x.dtype, shift=shift + 14, zero_point=5)
        return requantize(b, [(total, 1)], x.dtype, shift=shift)

    def pool(self, x, kind, size, **settings):
        return self.builder("pool").apply(ops.Pool(kind, window(size, **settings)), x)


def window(size, stride=1, pad=0, dilation=1):
    def each(value):
        return tuple(value) if isinstance(value, list) else (value,) * len(size)

    pads = tuple(n if isinstance(n, tuple) else (n, n) for n in each(pad))
    return Window(size, each(stride), pads, each(dilation))


def test_windows_of_every_kind():
    n = Layers()
    graph = graph_of(
        n.conv(n.input(1, 9, 11, 3, dtype=U8), 10, (3, 3), pad=1, fill=131, scaled=True),
        n.conv(n.input(3, 8, 7, 16), 24, (3, 3), stride=2, pad=[(1, 0), (1, 1)], fill=-20),
        n.conv(n.input(1, 13, 20, 1), 8, (2, 5), stride=[2, 3], dilation=[3, 2], pad=[0, (4, 2)]),
        n.conv(n.input(2, 6, 8, 12), 18, (3, 2), groups=6, dilation=[2, 1]),
        n.conv(n.input(2, 21, 40), 40, (4,), groups=40, pad=(3, 0), fill=7, scaled=True),
        n.conv(n.input(1, 5, 1, 5), 3, (3, 1), pad=[1, 0], fill=1),
        n.conv(n.input(1, 5, 6, 20), 32, (1, 1)),
        n.conv(n.input(1, 8, 8, 3), 16, (4, 4), stride=4),
        n.conv(n.conv(n.input(1, 4, 5, 8), 8, (1, 1)), 8, (3, 3), spread=(2, 2), pad=2, fill=-9),
    )
    assert_exact(graph, "vek280", optimize="tiles")


@pytest.mark.parametrize("target", ["vek280", "vek385"])
def test_wide_and_floating_point_types(target):
    n = Layers()
    graph = graph_of(
        n.conv(n.input(1, 6, 9, 5, dtype=I16), 9, (3, 3), pad=1, fill=-300, scaled=True),
        n.conv(n.input(1, 14, 6, dtype=I16), 16, (3,), weight=I16, stride=2, pad=1),
        n.conv(n.input(1, 5, 7, 6), 8, (2, 3), weight=I16, stride=[1, 3], pad=1, fill=3),
        n.conv(n.input(2, 6, 8, 10, dtype=BF16), 20, (3, 3), groups=10, pad=1),
        n.conv(n.input(1, 7, 7, 3, dtype=F32), 6, (3, 3), stride=2, pad=1),
    )
    assert_exact(graph, target, optimize="tiles")


def test_pooling():
    n = Layers()
    graph = graph_of(
        n.pool(n.input(1, 6, 8, 5), Reduction.MAX, (3, 3), stride=2, pad=(1, 2)),
        n.pool(n.input(2, 9, 20, dtype=I16), Reduction.MIN, (3,), stride=3, pad=1),
        n.pool(n.input(2, 7, 9, 8, dtype=BF16), Reduction.MAX, (2, 2), dilation=2, pad=1),
        n.pool(n.input(1, 7, 6, 9, dtype=U8), Reduction.SUM, (3, 3), stride=2, pad=1),
        n.pool(n.input(1, 6, 6, 4, dtype=BF16), Reduction.MEAN, (3, 2), pad=1),
    )
    assert_exact(graph, "vek280", optimize="tiles")


@pytest.mark.slow
def test_maps_larger_than_a_tile_go_through_it_in_parts():
    n = Layers()
    image = n.conv(n.input(2, 45, 40, 24), 24, (3, 3), pad=1, fill=9)
    image = n.conv(n.pool(image, Reduction.MAX, (3, 3), stride=2, pad=1), 8, (5, 5), pad=2, fill=-4)
    signal = n.conv(n.input(2, 3001, 12), 16, (9,), pad=4, fill=11)
    signal = n.conv(signal, 8, (3,), stride=2, pad=1, fill=-2)
    wide = n.conv(n.input(1, 4, 700, 16), 8, (3, 3), pad=1, fill=5)
    deep = n.conv(n.input(1, 4, 4, 900), 8, (3, 3), pad=1, fill=5)
    assert_exact(graph_of(image, signal, wide, deep), optimize="tiles")


def test_a_network_spread_over_many_tiles():
    n = Layers()
    x = n.conv(n.input(1, 18, 18, 3), 32, (3, 3), pad=1, fill=-7)
    x = n.conv(n.pool(x, Reduction.MAX, (2, 2), stride=2), 32, (3, 3), groups=32, pad=1, fill=3)
    program = assert_exact(graph_of(n.conv(x, 40, (3, 3), stride=2, pad=1, fill=2)), "vek385", optlevel=1)
    assert Plan.from_json(program.plan).netlist.tiles_used > 12


def test_windows_that_no_kernel_slides_become_ones_that_fit_a_tile():
    n = Layers()
    outputs = [
        n.conv(n.input(2, 1500, 1), 8, (400,), stride=160, pad=(200, 7), fill=3),
        n.conv(n.input(1, 1400, 2, dtype=I16), 8, (1001,), weight=I16, pad=9, fill=-5),
        n.conv(n.input(1, 1000, 8), 8, (901,), groups=8, fill=1, pad=(0, 4), scaled=True),
        n.conv(n.input(1, 1800, 8), 8, (700,), groups=8, stride=350),
        n.conv(n.input(1, 5000, 8), 8, (3,), dilation=2048, stride=2, pad=30, fill=2),
        n.conv(n.input(1, 36, 36, 8), 8, (31, 31), groups=8),
        n.conv(n.input(2, 7, 5, 6, 3), 8, (3, 2, 3), stride=[2, 1, 2], dilation=[2, 1, 1], pad=1, fill=9),
        n.conv(n.input(1, 4, 4, 4, 8), 8, (3, 3, 3), groups=8, pad=1, fill=-4),
        n.conv(n.input(1, 3, 4, 4, 8, dtype=I16), 8, (2, 2, 2), groups=4, weight=I16),
        n.conv(n.input(1, 2, 3, 3, 4), 8, (2, 2, 2), spread=(2, 2, 2), pad=1, fill=6),
        n.conv(n.input(1, 3, 3, 4, 4, 2), 8, (2, 2, 2, 2)),
        n.pool(n.input(1, 2100, 8), Reduction.SUM, (512,), stride=512),
        n.pool(n.input(1, 4000, 3), Reduction.MAX, (1000,), stride=301, pad=40),
        n.pool(n.input(1, 4000, 3), Reduction.MIN, (30,), stride=900, pad=3),
        n.pool(n.input(1, 2600, 3), Reduction.MAX, (2501,), pad=2),
        n.pool(n.input(2, 5, 7, 6, 5), Reduction.MIN, (3, 3, 2), stride=2, pad=1),
        n.pool(n.input(1, 4, 4, 4, 5), Reduction.SUM, (3, 3, 3), pad=1),
    ]
    graph = graph_of(*outputs)
    inputs = {name: random_values(n.rng, x.dtype, x.shape) for name, x in graph.inputs.items()}
    rewritten = legalize(graph)
    np.testing.assert_equal(interpreter.run(rewritten, inputs), interpreter.run(graph, inputs))
    for layer in partition(rewritten, VEK280).layers:
        assert any(split.memory <= VEK280.tile_bytes for split in layer.splits(16)), layer.name


def test_a_volume_and_a_long_window_run_bit_for_bit():
    n = Layers()
    volume = n.conv(n.input(1, 4, 4, 4, 2), 8, (3, 3, 3), pad=1, fill=5, scaled=True)
    frames = n.conv(n.input(1, 1024, 1), 8, (512,), stride=256)
    program = assert_exact(graph_of(volume, frames), optimize="tiles", optlevel=1)
    assert [layer.kind for layer in program.summary.layers] == ["conv", "conv"]
