"""What each AIE API call must return, worked out with Python's integers and fractions and with NumPy."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

import ml_dtypes
import numpy as np

from support.aie_api import DTYPES

HALF = Fraction(1, 2)


def _nearest(tie):
    return lambda x: tie(x) if x - math.floor(x) == HALF else round(x)


def _away(x):
    return math.ceil(x) if x > 0 else math.floor(x)


ROUNDINGS = {
    0: math.floor,
    1: math.ceil,
    2: math.trunc,
    3: _away,
    8: _nearest(math.floor),
    9: _nearest(math.ceil),
    10: _nearest(math.trunc),
    11: _nearest(_away),
    12: round,
    13: _nearest(lambda x: math.floor(x) | 1),
}
SATURATIONS = (0, 1, 3)


@dataclass(frozen=True)
class Modes:
    n: int
    rounding: int
    saturation: int


@dataclass(frozen=True)
class Case:
    """`expected` takes the operands and the modes. An operand is (type, lanes[, what prepares it])."""

    expression: str
    operands: tuple
    expected: Callable
    ns: tuple = (0,)
    every_mode: bool = False
    setup: str = ""

    @property
    def body(self):
        return f"{self.setup} answer({self.expression});"


def random_lanes(rng, name, lanes):
    """Values of every magnitude, with the extremes and many exact ties among them."""
    if name.endswith("int4"):
        return rng.integers(0, 256, lanes // 2).astype(np.uint8)
    dtype = DTYPES[name]
    if "float" in name:
        return (rng.standard_normal(lanes) * 2.0 ** rng.integers(-4, 4, lanes)).astype(dtype)
    info = np.iinfo(dtype)
    values = rng.integers(info.min, info.max, lanes, dtype, endpoint=True)
    values >>= rng.integers(0, info.bits, lanes).astype(dtype) * (rng.random(lanes) < 0.7)
    values &= ~np.zeros(lanes, dtype) << rng.integers(0, 7, lanes).astype(dtype) * (rng.random(lanes) < 0.5)
    values[rng.random(lanes) < 0.1] = info.min
    values[rng.random(lanes) < 0.1] = info.max
    return values


def nibbles(packed, signed=True):
    values = np.stack([packed & 15, packed >> 4], axis=1).ravel().astype(np.int64)
    return (values ^ 8) - 8 if signed else values


def exact(values):
    return np.array([int(value) for value in values], object)


def fit(values, name, saturation=0):
    info = np.iinfo(DTYPES[name])
    if saturation:
        low = -info.max if saturation == 3 and info.min else info.min
        values = [min(max(value, low), info.max) for value in values]
    return np.array([(int(value) - info.min) % 2**info.bits + info.min for value in values], DTYPES[name])


def srs(values, name, modes):
    return fit(
        [ROUNDINGS[modes.rounding](int(v) / Fraction(2) ** modes.n) for v in values], name, modes.saturation
    )


def narrow_float(values, name, rounding):
    fraction_bits, least_exponent = {
        "bfloat16": (7, -126),
        "float16": (10, -14),
        "float8": (3, -6),
        "bfloat8": (2, -14),
    }[name]
    results = []
    for value in map(float, values):
        step = Fraction(2) ** (max(math.frexp(value)[1] - 1, least_exponent) - fraction_bits)
        results.append(math.copysign(ROUNDINGS[rounding](Fraction(value) / step) * step, value))
    return np.array(results).astype(DTYPES[name])


def f32(values):
    return values.astype(np.float32)


def vec(name, lanes, slot=0):
    return f"v<{name}, {lanes}>({slot})"


LANE = {"acc32": "int32", "acc64": "int64", "accfloat": "float"}


def srs_case(tag, name, lanes):
    return Case(
        f"acc<{tag}, {lanes}>(0).to_vector<{name}>(n)",
        ((LANE[tag], lanes),),
        lambda a, modes: srs(a, name, modes),
        ns=(-1, 0, 1, 3, 15, 31, 32, 59),
        every_mode=True,
    )


def ups_case(tag, name, lanes, ns):
    def expected(a, modes):
        high = np.iinfo(LANE[tag]).max >> modes.n
        values = exact(a)
        if modes.saturation:
            values = np.clip(values, -high - (modes.saturation == 1), high)
        return fit(values << modes.n, LANE[tag])

    return Case(f"aie::from_vector<{tag}>({vec(name, lanes)}, n)", ((name, lanes),), expected, ns, True)


def float_srs_case(name):
    return Case(
        f"acc<accfloat, 32>(0).to_vector<{name}>()",
        (
            (
                "float",
                32,
                lambda x: (
                    x.view(np.uint32)
                    >> np.arange(32, dtype=np.uint32) % 22
                    << np.arange(32, dtype=np.uint32) % 22
                ).view(np.float32),
            ),
        ),
        lambda a, modes: narrow_float(a, name, modes.rounding),
        every_mode=True,
    )


def mmul_case(shape, left, right, tag, named=None):
    """`tag` is that of the sums, and `named` the template's argument where it differs."""
    m, k, n = shape

    def expected(a, b, c, _):
        if tag == "accfloat":
            total = c.reshape(m, n)
            for i in range(k):
                total = total + f32(a).reshape(m, k)[:, i, None] * f32(b).reshape(k, n)[i]
            return total
        b = nibbles(b) if right == "int4" else b
        return fit((exact(a).reshape(m, k) @ exact(b).reshape(k, n)).ravel() + exact(c), LANE[tag])

    setup = f"aie::mmul<{m}, {k}, {n}, {left}, {right}, {named or tag}> c(acc<{tag}, {m * n}>(2));"
    setup += f"c.mac({vec(left, m * k)}, {vec(right, k * n, 1)});"
    return Case("c.to_accum()", ((left, m * k), (right, k * n), (LANE[tag], m * n)), expected, setup=setup)


def mac_case(function, left, right, tag, lanes):
    sign = -1 if function == "msc" else 1

    def expected(a, b, c, _):
        if tag == "accfloat":
            return c + np.float32(sign) * f32(a) * f32(b)
        return fit(exact(c) + sign * exact(a) * exact(b), LANE[tag])

    expression = f"aie::{function}(acc<{tag}, {lanes}>(2), {vec(left, lanes)}, {vec(right, lanes, 1)})"
    return Case(expression, ((left, lanes), (right, lanes), (LANE[tag], lanes)), expected)


def on(name, lanes, expression, expected, **options):
    """A case on two vectors, `a` and `b`."""
    setup = f"auto a = {vec(name, lanes)}, b = {vec(name, lanes, 1)};" + options.pop("setup", "")
    return Case(expression, ((name, lanes), (name, lanes)), expected, setup=setup, **options)


def bits(flags):
    return np.packbits(flags, bitorder="little")


def zipped(a, b, chunk):
    return np.stack([a.reshape(-1, chunk), b.reshape(-1, chunk)], axis=1).ravel()


def doubled_rows(table, row_bytes=16):
    """A look-up table with each row of a bank stored twice."""
    return np.repeat(table.view(np.uint8).reshape(-1, row_bytes), 2, axis=0).ravel().view(table.dtype)


def plain_rows(table, row_bytes=16):
    return table.view(np.uint8).reshape(-1, 2, row_bytes)[:, 0].ravel().view(table.dtype)


def linear_approx(x, table, _):
    slope, offset = plain_rows(table).astype(np.int64).reshape(-1, 2)[(x >> 11) + 16].T
    return slope * (x & 2047) + (offset << 9)


def depthwise(weights, samples, modes):
    weights, samples = weights.astype(np.int32).reshape(-1, 8), samples.astype(np.int32).reshape(-1, 8)
    rows = [sum(weights[p + 1] * samples[(modes.n + o + p) % 16] for p in range(4)) for o in range(4)]
    return np.concatenate(rows)


def fir(taps, samples, modes):
    taps, samples = exact(taps), exact(samples)
    return fit(
        [sum(taps[p + 2] * samples[(modes.n + lane + p) % 32] for p in range(4)) for lane in range(16)],
        "int64",
    )


def tree_sum(values):
    while len(values) > 1:
        values = values[: len(values) // 2] + values[len(values) // 2 :]
    return values


BOTH = [
    srs_case("acc32", "int8", 64),
    srs_case("acc32", "uint8", 32),
    srs_case("acc32", "int16", 16),
    srs_case("acc32", "uint16", 8),
    srs_case("acc64", "int8", 32),
    srs_case("acc64", "int16", 16),
    srs_case("acc64", "int32", 16),
    srs_case("acc64", "uint32", 8),
    ups_case("acc32", "int8", 32, (0, 5, 24, 28)),
    ups_case("acc32", "uint16", 16, (0, 15, 16, 20)),
    ups_case("acc64", "int32", 8, (0, 31, 40)),
    float_srs_case("bfloat16"),
    mmul_case((8, 8, 8), "int8", "int8", "acc32"),
    mmul_case((4, 8, 8), "uint8", "int8", "acc32"),
    mmul_case((4, 4, 8), "int16", "int8", "acc32"),
    mmul_case((4, 2, 8), "int16", "int16", "acc32"),
    mmul_case((2, 4, 8), "int16", "int16", "acc64"),
    mmul_case((4, 4, 8), "int32", "int16", "acc64"),
    mmul_case((4, 8, 4), "bfloat16", "bfloat16", "accfloat"),
    mac_case("mac", "int8", "uint8", "acc32", 32),
    mac_case("msc", "int16", "int16", "acc32", 32),
    mac_case("mac", "int32", "int16", "acc64", 16),
    mac_case("mac", "uint32", "int32", "acc64", 16),
    mac_case("msc", "bfloat16", "bfloat16", "accfloat", 16),
    on("int16", 32, "aie::mul(a, b[3])", lambda a, b, _: a.astype(np.int32) * b[3]),
    on("int32", 8, "aie::negmul(a, b)", lambda a, b, _: -a.astype(np.int64) * b),
    on("int8", 64, "aie::add(a, b)", lambda a, b, _: a + b),
    on("uint16", 8, "aie::sub(uint16(7), b)", lambda a, b, _: np.uint16(7) - b),
    on("uint8", 32, "aie::max(a, b)", lambda a, b, _: np.maximum(a, b)),
    on("int32", 32, "aie::clamp(a, -9, 900)", lambda a, b, _: np.clip(a, -9, 900)),
    on("bfloat16", 32, "aie::min(aie::abs(a), aie::neg(b))", lambda a, b, _: np.minimum(abs(a), -b)),
    on("bfloat16", 16, "aie::max(a, -(b.get(0) * b.get(1)))", lambda a, b, _: np.maximum(a, -(b[0] * b[1]))),
    on(
        "float",
        4,
        "(aie::le(x, y) | aie::neq(x, y)).to_uint32()",
        lambda *_: np.uint32(0b0110),
        setup="const float inf = __builtin_inff();"
        'aie::vector<float, 4> x(inf, 1.5e-38f, -inf, __builtin_nanf("")), y(inf, 1.4e-38f, inf, 1.0f);',
    ),
    on("int16", 16, "aie::abs(a)", lambda a, b, _: abs(a)),
    on("uint8", 16, "aie::maxdiff(a, b)", lambda a, b, _: np.maximum(a, b) - b),
    on(
        "int16",
        16,
        "(a & b) ^ (int16(5) | ~a)",
        lambda a, b, _: (a & b) ^ (~a | 5),
        setup="using namespace aie::operators;",
    ),
    on(
        "bfloat16",
        16,
        "aie::add(a, b)",
        lambda a, b, m: narrow_float(f32(a) + f32(b), "bfloat16", m.rounding),
        every_mode=True,
    ),
    on(
        "int8",
        32,
        "aie::saturating_add(a, b)",
        lambda a, b, m: fit(exact(a) + exact(b), "int8", m.saturation),
        every_mode=True,
    ),
    on("int32", 16, "aie::downshift(a, n)", lambda a, b, m: srs(a, "int32", m), ns=(0, 4), every_mode=True),
    on("int16", 32, "a.pack()", lambda a, b, m: fit(exact(a), "int8", m.saturation), every_mode=True),
    on("uint16", 16, "a.pack()", lambda a, b, m: fit(exact(a), "uint8", m.saturation), every_mode=True),
    on("int8", 32, "a.unpack()", lambda a, b, _: a.astype(np.int16)),
    Case(f"{vec('int4', 64)}.unpack()", (("int4", 64),), lambda a, _: nibbles(a).astype(np.int8)),
    Case(f"{vec('uint4', 64)}.unpack().pack()", (("uint4", 64),), lambda a, _: a),
    on("int8", 64, "aie::lt(a, b).to_uint64()", lambda a, b, _: bits(a < b)),
    on(
        "uint32",
        8,
        "(aie::ge(a, b) & ~aie::eq(a, 0u)).to_uint32()",
        lambda a, b, _: bits((a >= b) & (a != 0)),
    ),
    on("bfloat16", 32, "aie::select(a, b, aie::gt(b, a))", lambda a, b, _: np.where(b > a, b, a)),
    on(
        "int32",
        4,
        "aie::select(a, b, aie::mask<4>::from_uint32(6))",
        lambda a, b, _: np.where([0, 1, 1, 0], b, a),
    ),
    on(
        "int16",
        16,
        "aie::shuffle_down_fill(a, b, n)",
        lambda a, b, m: np.r_[a, b][m.n : m.n + 16],
        ns=(0, 3, 16),
    ),
    on(
        "int8",
        64,
        "aie::shuffle_up_fill(a, b, n)",
        lambda a, b, m: np.r_[b, a][64 - m.n : 128 - m.n],
        ns=(0, 5),
    ),
    on("int8", 64, "aie::shuffle_down_fill(a, b, 41)", lambda a, b, _: np.r_[a, b][41:105]),
    on("int16", 8, "aie::shuffle_up_fill(a, b, 3)", lambda a, b, _: np.r_[b, a][5:13]),
    on(
        "int8",
        16,
        "aie::transpose(aie::concat(a, b), n, 32 / n)",
        lambda a, b, m: np.r_[a, b].reshape(m.n, -1).T,
        ns=(4,),
    ),
    on("int32", 8, "aie::shuffle_up_rotate(aie::reverse(a), 3)", lambda a, b, _: np.roll(a[::-1], 3)),
    on(
        "int8",
        32,
        "aie::concat(z.first, z.second)",
        lambda a, b, m: zipped(a, b, m.n),
        ns=(1, 2, 4, 8, 16, 32),
        setup="auto z = aie::interleave_zip(a, b, n);",
    ),
    on(
        "int16",
        32,
        "aie::interleave_unzip(a, b, n).second",
        lambda a, b, m: np.r_[a, b].reshape(-1, 2, m.n)[:, 1],
        ns=(1, 2, 4, 8, 32),
    ),
    on(
        "int8",
        64,
        "aie::filter_even(a, n)",
        lambda a, b, m: a.reshape(-1, 2, m.n)[:, 0],
        ns=(1, 2, 4, 8, 16, 32),
    ),
    on("int8", 64, "aie::transpose(a, n, 64 / n)", lambda a, b, m: a.reshape(m.n, -1).T, ns=(4, 8, 16)),
    on("int16", 32, "aie::transpose(a, n, 32 / n)", lambda a, b, m: a.reshape(m.n, -1).T, ns=(4, 8)),
    on(
        "int8",
        64,
        "a.insert(1, b.extract<16>(n))",
        lambda a, b, m: np.r_[a[:16], b.reshape(4, 16)[m.n], a[32:]],
        ns=(0, 3),
    ),
    on("int32", 8, "a.push(b[n]).cast_to<int8>()", lambda a, b, m: np.r_[b[m.n], a[:-1]], ns=(2,)),
    on(
        "int16",
        16,
        "aie::bit_or(v16uint16(v16bfloat16(a)), v16uint16(b))",
        lambda a, b, _: a | b,
        setup="a = v16int16(v8acc32(a));",
    ),
    on("int16", 64, "aie::reduce_add(a)", lambda a, b, _: a.sum(dtype=np.int16)),
    on("int8", 32, "aie::reduce_max(a)", lambda a, b, _: a.max()),
    on("float", 16, "aie::reduce_add(a)", lambda a, b, _: tree_sum(a)),
    on(
        "int8", 64, "aie::load_unaligned_v<32>(at<int8>(0) + n)", lambda a, b, m: a[m.n : m.n + 32], ns=(0, 7)
    ),
    on(
        "int16",
        32,
        "v<int16, 32>(0)",
        lambda a, b, _: np.r_[b[16:], a[16:]],
        setup="auto to = aie::begin_vector<16>(at<int16>(0)); auto copy = to[1]; "
        "copy = b.extract<16>(0); *to++ = aie::begin_vector<16>(at<int16>(1))[1];",
    ),
    on(
        "int32",
        32,
        "*(aie::cbegin_vector_random_circular<8, 24>(at<int32>(0)) + n)",
        lambda a, b, m: a.reshape(4, 8)[m.n % 3],
        ns=(-1, 2, 4),
    ),
    on("int32", 16, "aie::to_float(a, n)", lambda a, b, m: f32(a / 2**m.n), ns=(0, 9)),
    on(
        "bfloat16",
        16,
        "aie::to_fixed<int32>(a, n)",
        lambda a, b, m: np.floor(f32(a) * 2**m.n).astype(np.int32),
        ns=(0, 5),
    ),
    on(
        "bfloat16",
        8,
        "bfloat16(a[1]) + first",
        lambda a, b, _: f32(a)[1] + f32(a)[0],
        setup="float first = a[0];",
    ),
    on(
        "int8",
        16,
        "std::numeric_limits<bfloat16>::lowest()",
        lambda *_: ml_dtypes.finfo(ml_dtypes.bfloat16).min,
    ),
    on(
        "bfloat16",
        32,
        "v<bfloat16, 32>(2)",
        lambda a, b, _: narrow_float(f32(a) * f32((1 / f32(b)).astype(b.dtype))[0], "bfloat16", 0),
        setup="*aie::begin_vector<32>(at<bfloat16>(2)) = aie::div(a, b.get(0));",
    ),
    on("float", 8, "aie::inv(a)", lambda a, b, _: 1 / a),
    on("int32", 4, "clb(a[0])", lambda a, b, _: np.int32(32 - int(max(a[0], ~a[0])).bit_length())),
    Case(
        f"aie::parallel_lookup<int8, aie::lut<4, int8>>(table, 0, 128).fetch({vec('int8', 32)})",
        (("int8", 32), ("int8", 256, lambda table: doubled_rows(table.astype(np.int16)))),
        lambda x, table, _: plain_rows(table)[x.astype(int) + 128].astype(np.int8),
        setup="aie::lut<4, int8> table(256, at<int16>(1), at<int16>(1));",
    ),
    Case(
        f"aie::parallel_lookup<uint16, aie::lut<4, int32>>(table, 2).fetch({vec('uint16', 16)})",
        (("uint16", 16), ("int32", 64, doubled_rows)),
        lambda x, table, _: plain_rows(table)[np.minimum(x >> 2, 63)],
        setup="aie::lut<4, int32> table(64, at<int32>(1), at<int32>(1));",
    ),
    Case(
        f"aie::linear_approx<int16, aie::lut<4, int16>>(table, 11, 16, 9).compute({vec('int16', 16)})",
        (("int16", 16), ("int16", 64, doubled_rows)),
        linear_approx,
        setup="aie::lut<4, int16> table(32, at<int16>(1), at<int16>(1));",
    ),
    Case(
        f"aie::sliding_mul_ch<4, 8, 4>({vec('int8', 64)}, 1, {vec('int8', 128, 1)}, n)",
        (("int8", 64), ("int8", 128)),
        depthwise,
        ns=(0, 13),
    ),
    Case(
        f"aie::sliding_mul<16, 4, 1, 1, 1, acc64>({vec('int16', 16)}, 2, {vec('int16', 32, 1)}, n)",
        (("int16", 16), ("int16", 32)),
        fir,
        ns=(0, 20),
    ),
]

AIE_ML = [
    mmul_case((4, 16, 8), "int8", "int4", "acc32"),
    mmul_case((1, 16, 8), "int8", "uint8", "acc32"),
    mmul_case((8, 8, 4), "bfloat16", "bfloat16", "accfloat"),
    mmul_case((8, 8, 4), "int8", "int8", "acc32"),
    mmul_case((4, 4, 4), "uint16", "int16", "acc64"),
    mmul_case((2, 8, 8), "int16", "int8", "acc64", "accauto"),
    mmul_case((4, 4, 8), "int8", "int16", "acc64", "acc32"),
]

AIE_MLV2 = [
    Case(
        f"aie::parallel_lookup<uint8, aie::lut<4, int16>>(table).fetch({vec('uint8', 32)})",
        (("uint8", 32), ("int16", 256, lambda table: doubled_rows(table, 32))),
        lambda x, table, _: plain_rows(table, 32)[x],
        setup="aie::lut<4, int16> table(256, at<int16>(1), at<int16>(1));",
    ),
    mmul_case((8, 8, 8), "int8", "int4", "acc32"),
    mmul_case((8, 2, 8), "int16", "int16", "acc32"),
    mmul_case((8, 8, 8), "bfloat16", "bfloat16", "accfloat"),
    mmul_case((8, 8, 8), "float8", "float8", "accfloat"),
    float_srs_case("float8"),
    float_srs_case("bfloat8"),
    float_srs_case("float16"),
    on("float16", 32, "aie::min(a, float16(-1 / 0.0f))", lambda *_: np.full(32, -np.inf, np.float16)),
    on("float", 4, "float8(a[0])", lambda a, b, _: a[:1].astype(DTYPES["float8"])),
    on("float16", 32, "aie::from_vector<accfloat>(a)", lambda a, b, _: f32(a)),
]

# Each host's dot products take only some pairs of signs, and make the others from those.
BYTE_PRODUCTS = [
    *(
        mmul_case((rows, 8, 8), left, right, "acc32")
        for rows in (2, 4, 8)
        for left in ("int8", "uint8")
        for right in ("int8", "uint8")
    ),
    mmul_case((1, 16, 8), "int8", "int8", "acc32"),
    mmul_case((4, 16, 8), "int8", "int4", "acc32"),
]
