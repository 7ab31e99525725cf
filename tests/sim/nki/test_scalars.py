import numpy as np
import pytest

from support.nki_kernels import refusal, run

TABLE = np.arange(24, dtype=np.float32).reshape(6, 4)
LOADED = "a, b = nisa.scalar_load(load(x)), nisa.scalar_load(load(y))\n"
STORED = "t = tile(1, 1, r.dtype)\nnisa.scalar_store(t, r)\nreturn out(t)"


def cell(value, dtype=np.int32):
    return np.array([[value]], dtype)


@pytest.mark.parametrize(
    ("expression", "a", "b", "dtype", "expected"),
    [
        ("3 - a * 4 + -b", 5, 2, np.int32, -19),
        ("a * b", 100_000, 100_000, np.int32, 1410065408),
        ("a - b", 1, 2, np.uint32, 2**32 - 1),
        ("a * 2 + b", 2**40, 2**33, np.int64, 2**41 + 2**33),
        ("nisa.scalar_alu(a, b, nl.divide) * 10 + nisa.scalar_alu(a, b, nl.fmod)", -17, 4, np.int32, -41),
        ("(a < b) + 2 * (a >= b) + 4 * (a != b) + 8 * (a == 1)", 1, 2**31, np.uint32, 13),
        ("nisa.scalar_alu(a, nisa.scalar_alu(7, 2, nl.divide), nl.maximum)", 1, 0, np.int32, 3),
    ],
)
def test_arithmetic_wraps_at_the_scalar_s_width(expression, a, b, dtype, expected):
    assert run(f"{LOADED}r = {expression}\n{STORED}", cell(a, dtype), cell(b, dtype)).item() == expected


def test_a_small_argument_fills_a_64_bit_tile_exactly():
    body = f"r = nisa.scalar_load(load(x, nl.int64)) * 2**20\n{STORED}"
    assert run(body, cell(2**30 + 1, np.int64)).item() == 2**50 + 2**20


def test_scalars_index_and_steer():
    body = """
        count, total = nisa.scalar_load(load(y)), nl.zeros((1, 4), float32)
        def add(rows):
            nisa.tensor_tensor(total, total, load(rows), nl.add)
        def turn(i):
            nl.if_else(i > 0, lambda: add(x[nl.ds(2 * i + 1, 1)]), lambda: add(x[0:1]))
        def count_down(left):
            add(x.ap([[4, 1], [1, 4]], scalar_offset=left))
            return left - 1
        nl.fori_loop(0, count, turn)
        nl.while_loop(count - 1, count_down)
        nl.fori_loop(4, 5, lambda i: add(x.select(0, i).expand_dim(0)), unroll=True)
        return out(total)
    """
    np.testing.assert_array_equal(run(body, TABLE, cell(3))[0], TABLE[[0, 3, 5, 2, 1, 4]].sum(0))


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("bool(a > 0)", "no value at compile time"),
        ("z[a : a + 1]", "no value at compile time"),
        ("a // 2", "Use nisa.scalar_alu"),
        ("a + b", "not both int32"),
        ("a + 2**31", "not both int32"),
        ("b < 1", "a 64-bit scalar has no less"),
        ("nl.fori_loop(0, b, print)", "cannot steer"),
        ("nl.if_else(nisa.scalar_load(x, nisa.engine.sync), print)", "loaded without `engine`"),
        ("load(z)[:, b]", "can address only HBM"),
        ("nisa.scalar_store(x, a)", "cannot be stored in an input"),
        ("r = hbm(1, 1, int32); nisa.scalar_store(r, a); return r", "cannot be stored in an output"),
        ("nisa.scalar_store(tile(1, 1, int32), b)", "of dst's type"),
        ("nl.copy(load(y))", "only DMAs and scalars"),
        ("load(y, int32)", "cannot convert int64 to int32"),
        ("z.ap([[4, a], [1, 4]])", "run-time step or count is not modelled"),
    ],
)
def test_what_a_scalar_cannot_do(statement, message):
    assert message in refusal(LOADED + statement, cell(1), cell(2**40, np.int64), TABLE)


def test_release_0_7_has_scalars_but_no_comparisons():
    assert run(f"{LOADED}r = a + b\n{STORED}", cell(1), cell(2), release="0.7").item() == 3
    assert "It needs NKI 0.8" in refusal(f"{LOADED}a < b", cell(1), cell(2), release="0.7")
