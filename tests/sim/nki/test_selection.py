import ml_dtypes
import numpy as np
import pytest

from support.nki_kernels import refusal, run

rng = np.random.default_rng(1)
X = rng.standard_normal((32, 16), np.float32)
TABLE = np.arange(10 * 4, dtype=np.float32).reshape(10, 4)
ROW, COLUMN = np.ogrid[:32, :16]
LOWEST = np.finfo(np.float32).min


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("nisa.iota(r, [[10, 4], [1, 4]], 5, 100)", 5 + 100 * ROW + 10 * (COLUMN // 4) + COLUMN % 4),
        ("nisa.affine_select(r, [[-1, 16]], 1, a, -9.0, nl.greater_equal)", np.where(ROW >= COLUMN, X, -9)),
        ("r[...] = 2; nisa.tensor_copy_predicated(r, a, nl.less(a, 0, uint8), True)", np.where(X < 0, 2, X)),
        ("nisa.select_reduce(r, nl.less(a, 0, uint8), a, 5.0)", np.where(X < 0, X, 5)),
        (
            "b = tile(32, 2); nisa.iota(b, [[3, 2]], 0, 1)\n"
            "nisa.range_select(r, a, nl.greater_equal, nl.less, b[:, :1], b[:, 1:], range_start=4)",
            np.where((COLUMN + 4 >= ROW) & (COLUMN + 4 < ROW + 3), X, LOWEST),
        ),
        (
            "r[...] = 0; nisa.nc_stream_shuffle(r, a, [255] + list(range(31)))",
            np.vstack([np.zeros(16), X[:31]]),
        ),
        ("i = tile(32, 16, uint32); nisa.iota(i, [[-1, 16]], 15); nisa.nc_n_gather(r, a, i)", X[:, ::-1]),
        ("r = r[:, :8]; nisa.max8(r, a)", -np.sort(-X)[:, :8]),
    ],
)
def test_selecting_instructions(statement, expected):
    np.testing.assert_array_equal(
        run(f"a, r = load(x), tile(32, 16)\n{statement}\nreturn out(r)", X), expected
    )


def test_equal_values_are_found_in_rising_order_and_replaced_in_falling_order():
    data = np.array([[5, 9, 1, 9, 2, 9, 3, 4]], np.float32)
    wanted = np.array([[9, 9, 9, 1, 2, 3, 4, 77]], np.float32)
    body = """
        a, v, found, replaced = load(x), load(y), tile(1, 8, uint16), tile(1, 8, uint16)
        nisa.nc_find_index8(found, a, v)
        nisa.nc_match_replace8(a, a, v, -1.0, replaced)
        return out(found), out(replaced), out(a)
    """
    found, replaced, left = (result[0].tolist() for result in run(body, data, wanted))
    assert found == [1, 3, 5, 2, 4, 6, 7, 0xFFFF]
    assert replaced == [5, 3, 1, 2, 4, 6, 7, 0xFFFF]
    assert left == [5] + [-1] * 7


def test_local_gather_shares_indices_among_16_partitions():
    index = rng.integers(0, 8, (32, 1)).astype(np.uint16)
    result = run("r = tile(32, 6)\nnisa.local_gather(r, load(x), load(y), 2, 3)\nreturn out(r)", X, 2 * index)
    for partition in (0, 15, 16):
        chosen = index[partition // 16 * 16 :][:3, 0]
        np.testing.assert_array_equal(result[partition], X[partition].reshape(8, 2)[chosen].ravel())


def test_searches_on_gpsimd():
    ids = np.array([[4, 4, 0, 7, 7, 7]], np.int32)
    body = """
        a, places, bounds = load(x), tile(1, 7, int32), tile(1, 12, int32)
        nisa.nonzero_with_count(places, a, 10)
        nisa.sequence_bounds(bounds, a)
        return out(places), out(bounds)
    """
    places, bounds = run(body, ids)
    assert places.tolist() == [[10, 11, 13, 14, 15, -1, 5]]
    assert bounds.tolist() == [[0, 0, 6, 3, 3, 3, 2, 2, -1, 6, 6, 6]]


def test_topk_reads_down_the_columns():
    values = rng.permutation(32).reshape(16, 2).astype(ml_dtypes.bfloat16)
    body = """
        v, i = tile(16, 3, bfloat16), tile(16, 3, uint32)
        nisa.topk(v, i, load(x), 32, sorted=y)
        return out(v), out(i)
    """
    for in_order, expected in ((True, [31, 30, 29]), (False, [29, 30, 31])):
        top, places = run(body, values, in_order)
        assert top[:3, 0].tolist() == values.T.ravel()[places[:3, 0]].tolist() == expected
        assert np.isnan(top.astype(np.float32)).sum() == top.size - 3


GATHER = """
    r = nl.full((3, 4), -1.0, float32)
    nisa.dma_copy(r, x.ap([[4, 3], [1, 4]], vector_offset=load(y)), oob_mode=nisa.oob_mode.{})
    return out(r)
"""


def rows(*indices):
    return np.array(indices, np.int32)[:, None]


def test_a_gather_checks_its_indices_or_skips_bad_ones():
    np.testing.assert_array_equal(run(GATHER.format("error"), TABLE, rows(9, 0, 9)), TABLE[[9, 0, 9]])
    assert "index 10 reaches outside" in refusal(GATHER.format("error"), TABLE, rows(1, 10, 2))
    skipped = run(GATHER.format("skip"), TABLE, rows(-1, 2, 10))
    np.testing.assert_array_equal(skipped, [[-1] * 4, TABLE[2], [-1] * 4])


def test_a_scatter_adds_into_its_rows_of_an_input():
    body = """
        chosen = x.vector_select(0, load(y))
        nisa.dma_compute(chosen, [chosen, nl.ones((2, 4), float32)], nl.add)
        return x
    """
    table, expected = TABLE.copy(), TABLE.copy()
    expected[[7, 2]] += 1
    np.testing.assert_array_equal(run(body, table, rows(7, 2)), expected)
    np.testing.assert_array_equal(table, expected)
    assert "repeat" in refusal(body, table, rows(2, 2))


def test_a_transposing_gather():
    table, index = X.astype(ml_dtypes.bfloat16), rng.permutation(32)[:16, None].astype(np.uint32)
    body = "r = tile(16, 16, bfloat16)\nnisa.dma_transpose(r, x.vector_select(0, load(y)))\nreturn out(r)"
    np.testing.assert_array_equal(run(body, table, index), table[index[:, 0]].T)


def test_a_scalar_offset_is_read_when_the_instruction_runs():
    body = """
        index = load(y)
        row, column = x.select(0, index), load(x).ap([[4, 10], [1, 1]], scalar_offset=index, indirect_dim=1)
        nisa.tensor_scalar(index, index, nl.add, 1)
        return out(row), out(nl.copy(column))
    """
    row, column = run(body, TABLE, rows(2))
    assert row.tolist() == TABLE[3].tolist() and column.tolist() == TABLE[:, 3:].tolist()
    assert "index 4 reaches outside" in refusal(body, TABLE, rows(3))


def test_device_loops_take_their_lengths_from_data():
    body = """
        count, total, register = load(y), nl.zeros((1, 4), float32), nisa.register_alloc()
        nisa.register_load(register, count)
        def add_row(i):
            nisa.tensor_tensor(total, total, load(x[nl.ds(i, 1), :]), nl.add)
        def count_down(left):
            nisa.tensor_scalar(total, total, nl.add, 1000)
            nisa.tensor_scalar(count, count, nl.subtract, 1)
            nisa.register_load(left, count)
            return left
        nl.fori_loop(0, register, add_row, step=2)
        nl.while_loop(register, count_down)
        return out(total)
    """
    np.testing.assert_array_equal(run(body, TABLE, rows(5))[0], TABLE[0:5:2].sum(0) + 5000)
    assert not run(body, TABLE, rows(0)).any()


def test_a_gather_reads_several_columns_of_indices_and_fills_dst_in_order():
    table, index = rng.random((50, 4), np.float32), rng.integers(0, 50, (128, 2), np.uint32)
    setup = "t, rows = tile(128, 8), x.ap([[4, 256], [1, 4]], vector_offset=load(y))\n"
    gather = f"{setup}nisa.dma_copy(t, rows)\nreturn out(t)"
    np.testing.assert_array_equal(run(gather, table, index).reshape(256, 4), table[index.T.ravel()])
    assert "It needs NKI 0.7" in refusal(gather, table, index, release="0.6")
    assert "cannot select 256 rows" in refusal(f"{setup}nisa.dma_copy(rows, t)", table, index)
