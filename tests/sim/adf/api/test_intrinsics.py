"""The raw intrinsics and the complex products give what AMD's intrinsics guides define."""

import numpy as np
import pytest

from support.aie_api import CHECKED, Build, Program, Request, compiler_errors
from support.aie_api_oracle import LANE, Case, Modes, exact, f32, fit, nibbles, on, random_lanes, vec, zipped


def product(operation, shape, left, right, tag, flags=()):
    """`left` and `right` are a type and its lanes. `flags` are zero_acc, sub_mul and sub_acc."""
    sizes = [int(size) for size in shape.replace("x", "_").split("_") if size.isdigit()]
    lanes = sizes[0] if "elem" in shape else sizes[0] * sizes[-1]
    zero, sub_mul, sub_acc = flags or (operation.endswith("mul"), 0, 0)
    sign = -1 if (operation in ("msc", "negmul")) != sub_mul else 1

    def expected(a, b, c, _):
        widen = f32 if tag == "accfloat" else exact
        a, b, total = widen(a), widen(nibbles(b) if right[0] == "int4" else b), widen(c)
        total = total * 0 if zero else -total if sub_acc else total
        if "elem" in shape:
            terms = (a * b).reshape(-1, lanes)
        else:
            m, k, _, n = sizes
            terms = [np.outer(a[: m * k].reshape(m, k)[:, i], b[i * n : i * n + n]) for i in range(k)]
        for term in terms:
            total = total + sign * term.ravel()
        return total if tag == "accfloat" else fit(total, LANE[tag])

    arguments = [vec(*left), vec(*right, 1), *[f"acc<{tag}, {lanes}>(2)"] * (not operation.endswith("mul"))]
    if flags:
        arguments += [zero, *[0] * (tag != "accfloat"), sub_mul, sub_acc]
    call = f"{operation}_{shape}{'_conf' * bool(flags)}({', '.join(map(str, arguments))})"
    return Case(call, (left, right, (LANE[tag], lanes)), expected)


def float_product(call, sign=1):
    """Factors that are whole bytes, so that any order of FP32 additions is exact."""
    a, b = (f"aie::to_float({vec('int8', 32, slot)}.unpack().unpack())" for slot in (0, 1))
    return Case(
        call,
        (("int8", 32), ("int8", 32)),
        lambda a, b, _: f32(sign * exact(a).reshape(4, 8) @ exact(b).reshape(8, 4)).ravel(),
        setup=f"auto a = {a}, b = {b};",
    )


def complex_product(m, k, n, left, right):
    """Twice the product, on sums that start as four times a vector, and then a shift."""
    operands = ((left, 2 * m * k), (right, 2 * k * n), ("int16", 2 * m * n))
    a, b, c = (f"{vec(name, lanes, slot)}.cast_to<c{name}>()" for slot, (name, lanes) in enumerate(operands))

    def expected(a, b, c, _):
        (ar, ai), (br, bi) = (
            exact(x).reshape(-1, width, 2).transpose(2, 0, 1) for x, width in ((a, k), (b, n))
        )
        sums = 2 * np.stack([ar @ br - ai @ bi, ar @ bi + ai @ br], axis=-1).ravel() + 4 * exact(c)
        return fit(sums >> 9, "int32")

    kind = f"aie::mmul<{m}, {k}, {n}, c{left}, c{right}>"
    return Case(
        "second.to_vector<cint32>(9)",
        operands,
        expected,
        setup=f"{kind} first({c}, 2), second; first.mac({a}, {b}); second = first.to_accum();"
        f"second.mac({a}, {b});",
    )


def transposed(rows, columns, half=0):
    return lambda a, b, _: np.split(np.append(a, b).reshape(-1, rows, columns).swapaxes(1, 2).ravel(), 2)[
        half
    ]


BYTES, SHORTS, HALVES = ("int8", 64), ("int16", 32), ("bfloat16", 32)
MOVES = [
    on("int16", 32, "shuffle(a, shuffle_T16_4x8)", transposed(4, 8)),
    on("int8", 64, "shuffle(a, b, T8_2x64_hi)", transposed(2, 64, 1)),
    on("int32", 16, "shuffle(a, b, T32_16x2_lo + 1)", transposed(16, 2, 1)),
    on("int16", 32, "shift(a, b, 3)", lambda a, b, _: np.append(a, b)[3:35]),
    on("int16", 32, "::shift_bytes(a, b, 6)", lambda a, b, _: np.append(a, b)[3:35]),
    on(
        "int8",
        64,
        "::concat(extract_v32int8(b, 1), broadcast_zero_to_v32int8())",
        lambda a, b, _: np.append(b[32:], a[:32] * 0),
    ),
    on("int8", 32, "insert(set_v64int8(1, a), 0, b)", lambda a, b, _: np.append(b, a)),
    on("int16", 32, "broadcast_to_v32int16(a.get(5))", lambda a, b, _: np.full(32, a[5])),
    on("int16", 32, "srs_to_v32int16(ups_to_v32acc32(a, 2), 5)", lambda a, b, _: a >> 3),
    on("int8", 32, "aie::concat(aie::interleave_zip(a, b, 8))", lambda a, b, _: zipped(a, b, 8)),
    on("bfloat16", 16, "to_v16bfloat16(ups_to_v16accfloat(a))", lambda a, b, _: a),
]
CASES = {
    20: [
        *MOVES,
        product("mac", "4x8_8x8", BYTES, ("uint8", 64), "acc32"),
        product("mul", "4x16_16x8", BYTES, ("int4", 128), "acc32"),
        product("msc", "4x8_8x4", SHORTS, BYTES, "acc64"),
        product("negmul", "4x2_2x4", ("int32", 16), SHORTS, "acc64"),
        product("mac", "elem_32_2", BYTES, BYTES, "acc32", flags=(0, 1, 1)),
        product("mac", "4x8_8x4", HALVES, HALVES, "accfloat"),
        product("mul", "elem_16_2", HALVES, HALVES, "accfloat"),
        product("msc", "elem_16_2", HALVES, HALVES, "accfloat", flags=(1, 1, 0)),
        product("mac", "elem_16", ("float", 16), ("float", 16), "accfloat"),
        float_product("msc_4x8_8x4_accuracy_fast(a, b, broadcast_zero_to_v16accfloat())", -1),
        float_product(
            "[&] { struct Own : aie::mmul<4, 8, 4, float> { using mmul::mmul, mmul::operator=; } sums;"
            "sums = aie::accum<accfloat, 16>(mul_4x8_8x4_accuracy_safe(a, b)); return sums.to_accum(); }()"
        ),
        complex_product(2, 4, 8, "int16", "int16"),
        complex_product(1, 2, 4, "int32", "int16"),
        complex_product(1, 2, 8, "int32", "int32"),
    ],
    22: [
        *MOVES[:3],
        product("mac", "8x8_8x8", BYTES, BYTES, "acc32"),
        product("mul", "4x8_8x16", BYTES, ("int8", 128), "acc32"),
        product("mac", "elem_32", SHORTS, SHORTS, "acc64"),
        product("mac", "4x8_8x8", HALVES, ("bfloat16", 64), "accfloat"),
        product("msc", "elem_64", ("bfloat16", 64), ("bfloat16", 64), "accfloat"),
    ],
}


@pytest.mark.parametrize("build", [CHECKED, Build(flags=("-O0",), arch=22)], ids=["AIE-ML", "AIE-MLv2"])
def test_results_equal_the_definitions(build):
    cases, rng = CASES[build.arch], np.random.default_rng(0)
    requests = [
        Request(index, tuple(random_lanes(rng, *operand) for operand in case.operands))
        for index, case in enumerate(cases)
    ]
    replies = Program(build, [case.body for case in cases]).run(requests)
    for case, request, reply in zip(cases, requests, replies, strict=True):
        expected = np.ascontiguousarray(case.expected(*request.operands, Modes(0, 0, 0)))
        found = np.frombuffer(reply, expected.dtype, expected.size)
        np.testing.assert_array_equal(found, expected, err_msg=case.body)


def test_an_instruction_of_another_device_does_not_compile():
    lacking = {
        "mul_4x8_8x8(v<bfloat16, 32>(), v<bfloat16, 64>())": "only for other operands or another device",
        "mul_4x8_8x8(v<int8, 32>(), v<int8, 64>())": "only for other operands or another device",
        "mul_elem_64(v<int8, 64>(), v<int8, 64>())": "mul_elem_64",
    }
    errors = compiler_errors(lacking, 20)
    assert {each: errors[each] for each, message in lacking.items() if message not in errors[each]} == {}
