"""What the device lacks does not compile, and what it would get silently wrong is a fault."""

import numpy as np
import pytest

from support.aie_api import CHECKED, Program, Request, compiler_errors

FAULTS = {
    "aie::load_v<32>(at<int8>(0) + 16);": "load of 32 bytes is misaligned: it is 16 bytes past",
    "aie::store_v(at<int8>(0) + 4, v<int8, 16>(1));": "store of 16 bytes is misaligned",
    "aie::load_unaligned_v<32>(at<int8>(0) + 4, 8);": "misaligned",
    "answer(aie::add(*aie::begin_vector<32>(at<int8>(0) + 8), 1));": "misaligned",
    "answer(acc<acc32, 16>(0).to_vector<int32>(n));": "where the device ignores it",
    "answer(aie::from_vector<acc32>(v<int32, 16>(0), n));": "where the device ignores it",
    "answer(acc<acc64, 16>(0).to_vector<int16>(60));": "the device takes -1 to 59",
    "answer(v<int8, 64>(0).extract<32>(n));": "extract: index 2 is not below 2",
    "answer(aie::filter_even(v<int8, 64>(0), n + 1));": "chunk size 3",
    "answer(v<int16, 32>(0).pack<uint8>());": "other signedness",
    "*at<aie::vector<int8, 32>>(1) = v<int8, 32>(0);": "through a pointer to a vector",
}


def test_faults_are_named():
    requests = [Request(i, (np.full(64, -1, np.int16),), n=2, saturation=1) for i in range(len(FAULTS))]
    replies = Program(CHECKED, list(FAULTS)).run(requests)
    for (body, message), reply in zip(FAULTS.items(), replies, strict=True):
        assert isinstance(reply, str) and message in reply, body


@pytest.mark.parametrize(
    ("arch", "body", "message"),
    [
        (20, "aie::vector<int8, 8> v;", "no vectors of this size"),
        (20, "aie::vector<int16, 24> v;", "no vectors of this size"),
        (20, "aie::vector<float8, 64> v;", "need AIE-MLv2"),
        (20, "aie::accum<acc32, 4> a;", "no accumulators of this size"),
        (20, "aie::mmul<8, 4, 8, int8, int8> m;", "no aie::mmul of this shape"),
        (22, "aie::mmul<4, 16, 8, int8, int8> m;", "no aie::mmul of this shape"),
        (20, "aie::mmul<2, 8, 8, int16, int8, acc64> m;", "other accumulator width"),
        (22, "aie::mmul<4, 4, 8, int8, int16, acc64> m;", "other accumulator width"),
        (20, "aie::parallel_lookup<uint8, aie::lut<4, int16>>({256, 0, 0}, 0, 0);", "only with signed"),
        (22, "aie::mac_square(aie::zeros<acc64, 16>(), aie::zeros<int16, 16>());", "need a 32-bit operand"),
        (20, "aie::mul<acc32>(aie::zeros<int32, 16>(), int16(3));", "needs acc64"),
        (20, "aie::tanh(aie::zeros<float, 16>());", "aie::tanh is not implemented"),
        (20, "aie::fft_dit_r2_stage<4>(1, 2);", "aie::fft_dit_r2_stage is not implemented"),
    ],
)
def test_what_the_device_or_the_simulator_lacks_does_not_compile(arch, body, message):
    assert message in compiler_errors([body], arch)
