import math

import ml_dtypes
import numpy as np
import pytest

from support.nki_kernels import run, simulated
from tilewright.sim.nki.dtypes import TYPES

rng = np.random.default_rng(0)
X, Y = rng.standard_normal((2, 32, 24), np.float32)
COLUMN = Y[:, :1]
exact_erf = np.vectorize(math.erf)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def slope(function, x):
    return (function(x + 1e-6) - function(x - 1e-6)) / 2e-6


FUNCTIONS = {
    "exp": np.exp,
    "tanh": np.tanh,
    "sigmoid": sigmoid,
    "relu": lambda x: np.maximum(x, 0),
    "square": np.square,
    "abs": np.abs,
    "sign": np.sign,
    "erf": exact_erf,
    "gelu": lambda x: x * (1 + exact_erf(x / math.sqrt(2))) / 2,
    "gelu_apprx_tanh": lambda x: x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    "gelu_apprx_sigmoid": lambda x: x * sigmoid(1.702 * x),
    "silu": lambda x: x * sigmoid(x),
    "softplus": lambda x: np.logaddexp(0, x),
    "mish": lambda x: x * np.tanh(np.logaddexp(0, x)),
    "reciprocal": lambda x: 1 / x,
    **{name: getattr(np, name) for name in ("sin", "cos", "floor", "ceil", "trunc", "negative")},
}
FUNCTIONS |= {
    f"{name}_dx": lambda x, name=name: slope(FUNCTIONS[name], x)
    for name in ("erf", "gelu", "silu", "gelu_apprx_sigmoid")
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_have_fp32_accuracy(name):
    x = np.linspace(-9, 9, 2048, dtype=np.float32).reshape(8, -1)
    expected = FUNCTIONS[name](x.astype(np.float64))
    np.testing.assert_allclose(run(f"return out(nl.{name}(load(x)))", x), expected, rtol=2e-6, atol=1e-6)


def test_gated_functions_send_minus_infinity_to_zero():
    x = np.array([[-np.inf, np.inf]], np.float32)
    gelu, silu, relu = run("t = load(x)\nreturn out(nl.gelu(t)), out(nl.silu(t)), out(nl.relu(t))", x)
    assert gelu.tolist() == [[0, np.inf]]
    assert silu.tolist() == relu.tolist() == [[0, np.finfo(np.float32).max]]


def test_the_tables_have_special_values_at_zero_and_infinity():
    log, rsqrt = run("t = load(x)\nreturn out(nl.log(t)), out(nl.rsqrt(t))", np.float32([[0, np.inf]]))
    assert log.tolist() == [[-np.inf, np.inf]] and rsqrt.tolist() == [[np.finfo(np.float32).max, 0]]


def test_an_input_beyond_a_table_gives_nan_and_a_warning():
    body = "t = load(x)\nnisa.activation(t, nl.sin, t)\nreturn out(t)"
    x = np.array([[9.0, 1.0, -np.pi]], np.float32)
    np.testing.assert_allclose(run(body, x), [[np.nan, math.sin(1), 0]], atol=1e-6)
    assert "nl.sin gets 9" in simulated(body, x).warnings[0]


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("nisa.tensor_tensor(r, a, b, nl.subtract)", X - Y),
        ("nisa.tensor_tensor(r, a, b, nl.greater)", X > Y),
        ("nisa.tensor_tensor(r, a.reshape((32, 4, 6)), b, nl.maximum)", np.maximum(X, Y)),
        ("nisa.tensor_scalar(r, a, nl.subtract, c, True, nl.multiply, 3.0)", (COLUMN - X) * 3),
        ("nisa.tensor_scalar(r, a, nl.abs, None, op1=nl.subtract, operand1=1, reverse1=True)", 1 - abs(X)),
        ("nisa.scalar_tensor_tensor(r, a, nl.multiply, c, nl.subtract, b, reverse1=True)", Y - X * COLUMN),
        ("nisa.activation(r, nl.exp, a, bias=c, scale=0.5)", np.exp(X * 0.5 + COLUMN)),
        ("nisa.tensor_scalar_cumulative(r, a, nl.multiply, nl.add, 2.0)", np.cumsum(2 * X, axis=1)),
        ("nisa.tensor_tensor_scan(r, a, b, c, nl.add, nl.add)", np.cumsum(X + Y, axis=1) + COLUMN),
        ("r = nl.divide(a, c)", X / COLUMN),
        ("r = nl.subtract(c, a)", COLUMN - X),
        ("r = nl.power(nl.abs(a), b)", abs(X) ** Y),
        ("r = nl.mod(a, 0.75)", X % np.float32(0.75)),
        ("r = nl.where(nl.less(a, 0), a, b)", np.where(X < 0, X, Y)),
        ("r = nl.softmax(a)", np.exp(X) / np.exp(X).sum(1, keepdims=True)),
        ("r = nl.var(a, 1)", X.var(1, keepdims=True)),
        ("r = nl.mean(a.reshape((32, 4, 6)), 2)", X.reshape(32, 4, 6).mean(2)),
        ("r = nl.rms_norm(a, b, 1, 24)", X / np.sqrt((X**2).mean(1, keepdims=True) + 1e-6) * Y),
        ("r = nl.broadcast_to(a[0:1], (70, 24))", np.broadcast_to(X[:1], (70, 24))),
        ("r = nl.matmul(a, b, transpose_x=True)", X.T @ Y),
        ("r = nl.matmul(nl.copy(nl.transpose(a)), b)", X.T @ Y),
        ("r = nl.transpose(a)", X.T),
        ("r = nl.load_transpose2d(x)", X.T),
        ("r = nl.shared_identity_matrix(5, float32)", np.eye(5)),
        ("nisa.dma_compute(r, [a, y, x], nl.add)", X + Y + X),
        (
            "r = r[:, :4]; nisa.tensor_reduce(r, nl.add, a.reshape((32, 4, 6)), 2, True)",
            -X.reshape(32, 4, 6).sum(2),
        ),
        ("r = r[:1]; nisa.tensor_partition_reduce(r, nl.maximum, a)", X.max(0, keepdims=True)),
        (
            "r = r[:, :1]; nisa.tensor_scalar_reduce(b, a, nl.add, 1.0, nl.min, r)",
            X.min(1, keepdims=True) + 1,
        ),
    ],
)
def test_instructions_compute_what_they_say(statement, expected):
    body = f"a, b, r = load(x), load(y), tile(32, 24)\nc = nl.copy(b[:, :1])\n{statement}\nreturn out(r)"
    np.testing.assert_allclose(run(body, X, Y), expected, rtol=1e-5, atol=1e-5)


def test_batch_norm_statistics_join_across_parts():
    body = """
        a, parts, result = load(x), tile(32, 12), tile(32, 2)
        nisa.bn_stats(parts[:, :6], a[:, :23])
        nisa.bn_stats(parts[:, 6:], a[:, 23:])
        nisa.bn_aggr(result, parts)
        return out(result)
    """
    np.testing.assert_allclose(run(body, X), np.stack([X.mean(1), X.var(1)], 1), atol=1e-6)


def test_the_accumulator_carries_a_sum_between_instructions():
    body = """
        a, total, command = load(x), tile(32, 1), nisa.reduce_cmd
        nisa.activation(a, nl.square, a, reduce_op=nl.add, reduce_cmd=command.reset_reduce)
        nisa.activation(a, nl.copy, load(y), reduce_op=nl.add, reduce_res=total, reduce_cmd=command.reduce)
        return out(total)
    """
    np.testing.assert_allclose(run(body, X, Y), (X**2 + Y).sum(1, keepdims=True), rtol=1e-5)


@pytest.mark.parametrize("name", ["float8_e4m3", "float8_e5m2", "float16", "bfloat16"])
def test_narrow_floats_round_as_ml_dtypes_does(name):
    kind = TYPES[name]
    upper = np.arange(1 << 16, dtype=np.uint32) << 16
    values = np.concatenate([upper, upper + 1, upper + 0x8000, upper + 0xFFFF]).view(np.float32)
    with np.errstate(all="ignore"):
        expected = values.astype(kind.numpy)
        stored = kind.narrow(values).astype(kind.numpy)
        np.testing.assert_array_equal(kind.widen(stored), expected.astype(np.float32))


@pytest.mark.parametrize(
    ("dtype", "values", "expected"),
    [
        ("int8", [0.5, 1.5, -2.5, 300, -300, np.nan], [0, 2, -2, 127, -128, 0]),
        ("int32", [3e9, -3e9], [2**31 - 1, -(2**31)]),
        ("uint32", [5e9, -1], [2**32 - 1, 0]),
        ("float8_e4m3", [240, 247, 249, -1e30], [240, 240, np.inf, -np.inf]),
        ("tfloat32", [1 + 2**-11, 1 + 3 * 2**-11, np.inf], [1, 1 + 2**-9, np.inf]),
    ],
)
@pytest.mark.parametrize("cast", ["nl.copy(load(x), y)", "load(x, y)"])
def test_casts_round_to_even_and_only_integers_saturate(cast, dtype, values, expected):
    assert run(f"return out({cast})", np.array([values], np.float32), dtype).tolist() == [expected]


def test_32_bit_integers_are_exact_only_on_gpsimd():
    body = "a = load(x)\nnisa.tensor_tensor(a, a, load(y), nl.add, {})\nreturn out(a)"
    x, y = np.array([[2**24, 2**31 - 1]], np.int32), np.ones((1, 2), np.int32)
    assert run(body.format("nisa.engine.unknown"), x, y).tolist() == [[2**24 + 1, -(2**31)]]
    assert run(body.format("nisa.engine.vector"), x, y).tolist() == [[2**24, 2**31 - 1]]


def test_right_shift_is_logical():
    x = np.array([[-16, 16]], np.int32)
    assert run("return out(nl.right_shift(load(x), 4))", x).tolist() == [[0x0FFFFFFF, 1]]
    assert run("return out(nl.invert(load(x)))", x).tolist() == [[15, -17]]


MATMULS = "a, b, p = load(x), load(y), psum(24, 24)\n{}\nreturn out(p)"


@pytest.mark.parametrize(
    ("statements", "times"),
    [
        ("nisa.nc_matmul(p, a, b); nisa.nc_matmul(p, a, b)", 2),
        ("nisa.nc_matmul(p, a, b); nisa.nc_matmul(p, a, b, accumulate=False)", 1),
        ("nisa.memset(p, 0); nisa.nc_matmul(p, a, b); nisa.nc_matmul(p, a, b, accumulate=True)", 2),
        ("nisa.nc_matmul(p[:, ::2], a, b[:, ::2]); nisa.nc_matmul(p, a, b)", np.tile([2, 1], 12)),
        (
            "nisa.nc_matmul(p, a, b); nisa.nc_matmul(p[:, 4:], a, b[:, 4:], accumulate=True)",
            [1] * 4 + [2] * 20,
        ),
    ],
)
def test_the_first_matmul_into_a_place_overwrites_and_later_ones_add(statements, times):
    np.testing.assert_allclose(run(MATMULS.format(statements), X, Y), X.T @ Y * times, atol=1e-5)


def test_double_row_contracts_both_leading_axes():
    x, y = rng.integers(-4, 5, (2, 128, 2, 16)).astype(ml_dtypes.float8_e4m3)
    body = "p = psum(16, 16)\nnisa.nc_matmul(p, load(x), load(y), perf_mode=nisa.matmul_perf_mode.double_row)"
    expected = np.einsum("kjm,kjn->mn", x.astype(np.float32), y.astype(np.float32))
    np.testing.assert_array_equal(run(body + "\nreturn out(p)", x, y), expected)


def test_an_infinity_spreads_through_a_transpose_only_on_v2():
    x = X.copy()
    x[3, 5] = np.inf
    np.testing.assert_array_equal(run("return out(nl.transpose(load(x)))", x), x.T)
    assert np.isnan(run("return out(nl.transpose(load(x)))", x, target="inf2")).sum(1).tolist()[4:7] == [
        0,
        31,
        0,
    ]


def test_random_numbers_repeat_from_a_seed_or_a_saved_state():
    body = """
        seed, state = nl.full((1, 1), 7, int32), tile(128, 6, uint32)
        nl.random_seed(seed)
        a, b = nl.rand((128, 64), float32), nl.rand((128, 64), float32)
        nl.random_seed(seed)
        c, d, e = nl.rand((128, 64), float32), tile(128, 8, uint32), tile(128, 8, uint32)
        nisa.rand_get_state(state)
        nisa.rng(d, nisa.engine.gpsimd)
        nisa.rand_set_state(state)
        nisa.rng(e, nisa.engine.gpsimd)
        return out(a), out(b), out(c), out(d), out(e), out(nl.dropout(nl.ones((128, 64), float32), 0.25))
    """
    a, b, c, d, e, kept = run(body)
    assert (a == c).all() and (d == e).all() and (a != b).mean() > 0.99
    assert abs(a.mean() - 0.5) < 0.02 and abs(kept.mean() - 0.75) < 0.02 and len(np.unique(d)) == d.size


def test_scalar_tensor_tensor_can_sum_its_results():
    x = np.arange(8, dtype=np.float32).reshape(2, 4)
    body = """
        t, total = load(x), tile(2, 1)
        nisa.scalar_tensor_tensor(
            t, t, nl.add, 1, nl.multiply, t, reduce_cmd=nisa.reduce_cmd.reset_reduce, reduce_res=total
        )
        return out(total)
    """
    np.testing.assert_array_equal(run(body, x)[:, 0], ((x + 1) * x).sum(1))
