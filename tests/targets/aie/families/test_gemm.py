import numpy as np
import pytest

from support.aie import assert_exact, graph_of, lower, requantize
from tilewright.ir import Builder, DType, ops
from tilewright.targets.aie.plan import Plan


def product(rows, depth, columns, dtype=DType.I8, *, per_column=False):
    b = Builder("product")
    left, right = b.input("a", (rows, depth), dtype), b.input("b", (depth, columns), dtype)
    if dtype.is_float:
        return graph_of(b.cast(b.apply(ops.MatMul(DType.F32), left, right), dtype))
    multiplier = np.arange(columns) + 50 if per_column else 1
    sums = b.apply(ops.MatMul(DType.I32), left, right)
    return graph_of(requantize(b, [(sums, multiplier)], shift=19 if per_column else 12))


@pytest.mark.parametrize(
    ("graph", "target", "tiles"),
    [
        (product(130, 1003, 77, per_column=True), "vek280", 40),
        (product(200, 300, 150, DType.BF16), "vek385", 12),
    ],
)
def test_uneven_products_equal_the_interpreter(graph, target, tiles):
    program = assert_exact(graph, target, calls=1, max_tiles=tiles)
    assert [layer.kind for layer in program.summary.layers] == ["gemm"]


@pytest.mark.parametrize("shape", [(512, 896, 576), (4096, 4096, 4096), (3000, 200, 5000)])
def test_a_tiling_that_fills_the_array_is_found_for_each_shape(shape):
    plan = Plan.from_json(lower(product(*shape)).plan)
    assert plan.netlist.tiles_used >= 64
    assert not plan.netlist.shared_buffers
