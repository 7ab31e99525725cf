"""What each AIE API call must return, worked out with Python's integers and fractions and with NumPy."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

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
