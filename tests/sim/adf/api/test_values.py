"""Every build of the API gives the oracle's bits."""

import itertools

import numpy as np
import pytest

from support.aie_api import CHECKED, SIMD, Build, Program, Request
from support.aie_api_cases import AIE_ML, AIE_MLV2, BOTH, BYTE_PRODUCTS
from support.aie_api_oracle import (
    ROUNDINGS,
    SATURATIONS,
    Modes,
    random_lanes,
)

VNNI = ("-O2", "-mavx512vnni", "-mavx512vl")
BUILDS = {
    "fast": (Build(), BOTH + AIE_ML),
    "checked": (CHECKED, BOTH + AIE_ML),
    "portable": (Build(flags=("-O1", "-DTILEWRIGHT_PORTABLE")), BOTH + AIE_ML + BYTE_PRODUCTS),
    "clang": (Build("clang++"), BOTH + AIE_ML),
    "neon": (Build("aarch64-linux-gnu-g++", ("-O2",), launcher=("qemu-aarch64",)), BOTH + AIE_ML),
    "neon with dot products": (
        Build("aarch64-linux-gnu-g++", ("-O2", "-march=armv8.2-a+dotprod"), launcher=("qemu-aarch64",)),
        BYTE_PRODUCTS,
    ),
    "avx-vnni": (Build(flags=("-O2", "-mavxvnni")), BYTE_PRODUCTS),
    "avx-512 vnni": (Build(flags=VNNI), BYTE_PRODUCTS),
    "avx-512 vnni and vbmi": (Build(flags=(*VNNI, "-mavx512vbmi")), BYTE_PRODUCTS),
    "avx-512 with clang": (Build("clang++", (*VNNI, "-mavx512vbmi")), BYTE_PRODUCTS),
    "v2": (Build(flags=("-O1", *SIMD), arch=22), AIE_MLV2),
}


def trials(case, rng):
    modes = list(itertools.product(ROUNDINGS, SATURATIONS)) if case.every_mode else [(0, 0)] * 8
    for n, (rounding, saturation) in itertools.product(case.ns, modes):
        operands = []
        for name, lanes, *prepare in case.operands:
            values = random_lanes(rng, name, lanes)
            operands.append(prepare[0](values) if prepare else values)
        yield tuple(operands), Modes(n, rounding, saturation)


@pytest.mark.parametrize("name", BUILDS)
def test_results_equal_the_oracle(name):
    build, cases = BUILDS[name]
    rng = np.random.default_rng(0)
    work = [(index, *trial) for index, case in enumerate(cases) for trial in trials(case, rng)]
    requests = [
        Request(index, operands, modes.n, modes.rounding, modes.saturation) for index, operands, modes in work
    ]
    replies = Program(build, [case.body for case in cases]).run(requests)

    wrong = {}
    for (index, operands, modes), reply in zip(work, replies, strict=True):
        expected = np.ascontiguousarray(cases[index].expected(*operands, modes)).ravel()
        if isinstance(reply, str):
            wrong.setdefault(cases[index].body, f"{modes}: {reply}")
        elif reply[: expected.nbytes] != expected.tobytes():
            got = np.frombuffer(reply, expected.dtype, expected.size)
            wrong.setdefault(cases[index].body, f"{modes}: {operands} gave {got}, not {expected}")
    assert not wrong, "\n\n".join(f"{body}\n{why}" for body, why in wrong.items())


def test_the_oracle_gives_the_documented_roundings():
    documented = {
        0: (2, -3, 3, -3),
        1: (3, -2, 4, -2),
        2: (2, -2, 3, -2),
        3: (3, -3, 4, -3),
        8: (2, -3, 3, -2),
        9: (3, -2, 4, -2),
        10: (2, -2, 3, -2),
        11: (3, -3, 4, -2),
        12: (2, -2, 4, -2),
        13: (3, -3, 3, -2),
    }
    assert {code: tuple(map(rule, (2.5, -2.5, 3.5, -2.25))) for code, rule in ROUNDINGS.items()} == documented
