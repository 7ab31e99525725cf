import ml_dtypes
import numpy as np
import pytest

from support.neuron import assert_matches, graph_for, normal, run
from tilewright.errors import Refusal
from tilewright.ir import DType, interpreter
from tilewright.ir.ops import Fn
from tilewright.options import Options
from tilewright.targets import neuron

UNARY = list(Fn)[: list(Fn).index(Fn.NOT)]
BINARY = [Fn.ADD, Fn.SUB, Fn.MUL, Fn.DIV, Fn.REM, Fn.POW, Fn.MAX, Fn.MIN]
COMPARING = [Fn.EQUAL, Fn.LESS, Fn.LESS_EQUAL]
ONE = ({"target": "trn2"}, {"target": "trn1"})


@pytest.mark.parametrize("fn", UNARY)
def test_functions_hold_over_their_whole_range(fn):
    sizes = [0, 1e-30, 1e-3, 0.49999997, 0.5, 1, 1.5, 2.5, 3.2, 9, 77.7, 1000.25, 2.0**22 + 0.5, 2.0**23 + 1]
    if fn not in (Fn.SIN, Fn.COS):
        sizes += [3e9, 1e30]
    if fn not in (Fn.SILU, Fn.GELU, Fn.GELU_TANH):
        sizes += [np.inf]
    x = np.array([[*sizes, np.nan], [*np.negative(sizes), 1e-40]], np.float32)
    x[1, 0] = 0
    graph, data = graph_for(lambda b, x: b.map(fn, x), x)
    for setup in ONE:
        np.testing.assert_allclose(
            run(graph, data, **setup)["y0"], interpreter.run(graph, data)["y0"], 1e-5, 1e-6
        )


def test_silu_of_infinity_is_infinity():
    assert_matches(lambda b, x: b.map(Fn.SILU, x), np.float32([[np.inf, 3e38, 1, -1]]), setups=ONE)


@pytest.mark.parametrize("fn", [Fn.SQRT, Fn.RSQRT, Fn.LOG])
@pytest.mark.parametrize("epsilon", [None, 1e-12])
def test_roots_and_logarithms_of_every_size_avoid_the_general_power(fn, epsilon, caplog):
    graph, data = graph_for(
        lambda b, x: b.map(fn, b.add(b.map(Fn.ABS, x), epsilon) if epsilon else x), any_floats(64, 64)
    )
    for setup in ONE:
        text = neuron.lower(graph, Options(**setup)).sources["kernels.py"]
        assert "nl.power" not in text and ("op0=nl.rsqrt" in text) == (fn is not Fn.LOG and not epsilon)
        found, wanted = run(graph, data, **setup)["y0"], interpreter.run(graph, data)["y0"]
        np.testing.assert_allclose(found, wanted, 1e-6)
    assert not caplog.records


def test_a_whole_root_does_not_fall_to_the_step_below():
    squares = np.square(np.arange(4096, dtype=np.float32)).reshape(64, 64)
    assert_matches(lambda b, x: b.map(Fn.FLOOR, b.map(Fn.SQRT, x)), squares, setups=ONE, tolerance=0)


def any_floats(*shape, seed=0):
    """Of every size, denormals included."""
    bits = np.random.default_rng(seed).integers(0, 0x7F800000, shape, np.uint32)
    return np.copysign(bits.view(np.float32), normal(*shape, seed=seed))


@pytest.mark.parametrize("setup", ONE)
def test_sine_and_cosine_are_accurate_or_nan(setup):
    turns = np.rint(np.geomspace(1, 5e6, 500))
    x = np.array(
        [np.geomspace(1e-30, 1.67e7, 500), turns * np.pi, -turns * np.pi, np.geomspace(2**24, 3e38, 500)]
    )
    graph, data = graph_for(lambda b, x: (b.map(Fn.SIN, x), b.map(Fn.COS, x)), x.astype(np.float32))
    found, x = run(graph, data, **setup), data["x0"].astype(np.float64)
    for name, wanted in (("y0", np.sin(x)), ("y1", np.cos(x))):
        np.testing.assert_allclose(found[name][:3], wanted[:3], 0, 1e-6)
        assert np.isnan(found[name][3]).all()
    np.testing.assert_allclose(found["y0"][0, :400], np.sin(x[0, :400]), 1e-6)


def test_remainders_are_exact():
    special = np.array([[1e10, 3, -3, 0.1, 0, 1e-45, 7e-42, 3.4e38, np.inf, -np.inf, np.nan]], np.float32)
    x = np.concatenate([special, any_floats(1, 100)], 1)

    def build(b, x, column):
        pairs = [(x, column), (column, x), (x, 3), (x, 1e-40), (x, 3e38), (1e10, x), (x, 0)]
        return tuple(b.map(Fn.REM, *pair) for pair in pairs)

    assert_matches(build, x, x.T, setups=ONE, tolerance=0)


def test_tiny_divisors_give_finite_quotients():
    x = np.array([[0, 1e-45, -3e-42, 1e-39, 2e-38, 1e-20, 1e-3, 7, 1e30, np.inf]], np.float32)

    def build(b, x, y):
        return (
            b.div(x, y),
            b.div(x, 1e-40),
            b.div(x, b.relu(y)),
            b.div(x, b.constant(np.float32(1e-41) * np.arange(10, dtype=np.float32))),
        )

    graph, data = graph_for(build, x, x.T)
    expected = interpreter.run(graph, data)
    for name, found in run(graph, data, target="trn2").items():
        np.testing.assert_allclose(found, expected[name], 3e-7, 2e-45)


@pytest.mark.parametrize("fn", [*BINARY, Fn.PRELU, *COMPARING])
def test_operands_broadcast_on_either_side(fn):
    def build(b, x, column, row):
        constant = b.constant(np.abs(normal(7, seed=5)) + 0.5)
        others = [column, row, constant, b.constant(1.5, DType.F32), b.map(Fn.SQRT, x)]
        return tuple(b.map(fn, *pair) for other in others for pair in ((x, other), (other, x)))

    arrays = [np.abs(normal(*shape)) + 0.5 for shape in ((2, 5, 7), (5, 1), (2, 1, 7))]
    assert_matches(build, *arrays, setups=ONE)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.int32, np.int64])
def test_integer_arithmetic_is_exact_and_wraps(dtype):
    random = np.random.default_rng(1)
    info = np.iinfo(dtype if dtype != np.int64 else np.int16)
    x, y = (random.integers(info.min + 1, info.max, (6, 40), endpoint=True).astype(dtype) for _ in range(2))
    y[:3] = random.integers(max(info.min, -9), 9, (3, 40))
    y[y == 0] = 3
    small = random.integers(0, 3, x.shape).astype(dtype)

    def build(b, x, y, small):
        pairs = [b.map(fn, x, y) for fn in BINARY + COMPARING if fn is not Fn.POW]
        return (
            *pairs,
            b.map(Fn.POW, x, small),
            *(b.map(fn, x) for fn in (Fn.NEG, Fn.ABS, Fn.SIGN)),
            b.add(x, 1),
        )

    assert_matches(build, x, y, small, setups=ONE)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_division_at_the_ends_of_the_range(dtype):
    x = np.array([[-(2**31), 2**31 - 1, -1, 1, 2, 7, -5, 100_000]]).astype(dtype)
    assert_matches(lambda b, x, y: (b.div(x, y), b.map(Fn.REM, x, y)), x, x.T, setups=ONE)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32])
def test_integer_powers_use_the_whole_exponent(dtype):
    x = np.array([[0, 1, -1, 2, 3, -7, 31, 32, 33, 64, 127, -128, 2**30 + 1, -(2**31)]]).astype(dtype)

    def build(b, x, y):
        fixed = (b.constant(np.array(n).astype(dtype)) for n in (0, 1, 2, 32, 101, -2, -3))
        return b.map(Fn.POW, 3, x), *(b.map(Fn.POW, x, exponent) for exponent in (y, *fixed))

    assert_matches(build, x, x.T, setups=ONE)


def test_large_integers_that_differ_by_one_are_told_apart():
    x = np.array([[2**30, 2**30 + 1, -(2**30) - 1]], np.int32)
    assert_matches(
        lambda b, x: (b.map(Fn.EQUAL, x, 2**30), b.map(Fn.LESS, x, -(2**30)), b.map(Fn.MAX, x, 0)), x
    )


def test_logic_and_selection_keep_infinities():
    def build(b, p, q, x):
        both = b.map(Fn.AND, p, b.map(Fn.NOT, q))
        return both, b.map(Fn.OR, p, q), b.map(Fn.WHERE, both, x, -np.inf), b.map(Fn.WHERE, q, np.inf, x)

    assert_matches(build, normal(9, 11) > 0, normal(9, 1) > 0, normal(9, 11, seed=1))


@pytest.mark.parametrize("source", [np.float32, ml_dtypes.bfloat16, np.int32, np.uint8, np.bool_])
def test_casts(source):
    x = np.array([[0, 1, 1.5, 2.5, 2.99, 100.7, 127, 200, 255]], np.float32)
    if source not in (np.uint8, np.bool_):
        x = np.concatenate([x, -x, x * 300])
    types = [t for t in DType if t not in (DType.F8E4M3FN, DType.U32)]

    def build(b, x):
        return tuple(b.cast(x, dtype, saturate=saturate) for dtype in types for saturate in (False, True))

    assert_matches(build, x.astype(source), setups=ONE, tolerance=0)


@pytest.mark.parametrize("source", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_saturating_casts_reach_the_ends_and_make_nan_zero(source):
    sizes = np.array([0.9, 300.5, 7e4, 2**31 - 128, 2**31, 2**32 - 256, 2**32, 1e19, 3e38, np.inf, np.nan])
    x = DType.of(source).store([sizes, -sizes])
    types = [t for t in DType if t.is_integer or t is DType.BOOL]
    graph, data = graph_for(lambda b, x: tuple(b.cast(x, dtype, saturate=True) for dtype in types), x)
    expected = interpreter.run(graph, data)
    for setup in ONE:
        for name, found in run(graph, data, **setup).items():
            wanted = expected[name]
            np.testing.assert_array_equal(
                found, wanted.clip(*DType.I32.bounds) if wanted.itemsize == 8 else wanted
            )


@pytest.mark.parametrize("source", [np.int8, np.int32, np.uint32])
def test_casts_between_integers_keep_every_bit(source):
    x = np.array([[5, 2**24 + 1, 123_456_789, 2**31 - 1, -7, -(2**31), 77 - 2**31]]).astype(source)
    types = (DType.U8, DType.I16, DType.I32, DType.U32)

    def build(b, x):
        return tuple(b.cast(x, dtype, saturate=saturate) for dtype in types for saturate in (False, True))

    assert_matches(build, x, setups=ONE)


@pytest.mark.parametrize(
    "step",
    [
        lambda b, x: b.map(Fn.FLOOR, x),
        lambda b, x: b.map(Fn.FLOOR, b.reshape(x, [-1])),
        lambda b, x: b.map(Fn.CEIL, b.add(b.mul(x, -1), 2)),
        lambda b, x: b.cast(b.clip(x, 0, 9), DType.I32),
        lambda b, x: b.map(Fn.LESS, x, 3),
    ],
)
def test_a_whole_quotient_does_not_fall_to_the_step_below(step):
    divisors = np.arange(1, 200, dtype=np.float32).reshape(1, -1)
    assert_matches(lambda b, x, y: step(b, b.div(x, y)), divisors * 3, divisors, setups=ONE, tolerance=0)


def test_a_quotient_at_or_near_a_step_rounds_as_a_true_division_does():
    divisors = np.concatenate([np.arange(1, 200), np.arange(1, 200) / 10, [1e-40, 1e36, 0, np.inf]])[None]
    x = DType.F32.store(divisors * np.arange(-3, 30)[:, None].clip(0.5) / 2)

    def build(b, x, y):
        return (
            b.map(Fn.ROUND, b.div(x, y)),
            b.clip(b.map(Fn.ROUND, b.div(x, 8.2)), -100, 100),
            b.map(Fn.FLOOR, b.add(b.div(b.map(Fn.NEG, x), y), 0.5)),
            b.map(Fn.REM, b.div(b.mul(x, 2), y), 1),
        )

    assert_matches(build, x, divisors.astype(np.float32), setups=ONE, tolerance=0)


@pytest.mark.parametrize(
    "shape", [(), (0, 3), (1,), (70_001,), (3, 40_000), (300, 2100), (2, 3, 2, 3, 2, 3, 5)]
)
def test_any_shape(shape):
    other = tuple(size if axis % 2 else 1 for axis, size in enumerate(shape))
    assert_matches(lambda b, x, y: b.map(Fn.TANH, b.add(b.mul(x, 2), y)), normal(*shape), normal(*other))


def test_a_long_chain_is_cut_into_kernels():
    def build(b, x):
        for _ in range(150):
            x = b.add(b.map(Fn.TANH, x), x)
        return x

    assert_matches(build, normal(3, 4), setups=ONE[:1])


def test_an_input_beyond_32_bits_is_refused():
    graph, _ = graph_for(lambda b, x: b.add(x, 1), np.zeros(2, np.int64))
    with pytest.raises(Refusal, match="do not fit 32 bits"):
        run(graph, {"x0": np.array([1, 2**40])}, target="trn2")
