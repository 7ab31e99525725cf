"""What the device lacks does not compile, and what it would get silently wrong is a fault."""

import numpy as np
import pytest

from support.aie_api import CHECKED, Program, Request, compiler_errors

FAULTS = {
    "aie::load_v<32>(at<int8>(0) + 16);": "load of 32 bytes is misaligned: it is 16 bytes past",
    "aie::store_v(at<int8>(0) + 4, v<int8, 16>(1));": "store of 16 bytes is misaligned",
    "aie::load_unaligned_v<32>(at<int8>(0) + 4, 8);": "misaligned",
    "answer(aie::add(*aie::begin_vector<32>(at<int8>(0) + 8), int8(1)));": "misaligned",
    "answer(acc<acc32, 16>(0).to_vector<int32>(n));": "where the device ignores it",
    "answer(aie::from_vector<acc32>(v<int32, 16>(0), n));": "where the device ignores it",
    "answer(acc<acc64, 16>(0).to_vector<int16>(60));": "the device takes -1 to 59",
    "answer(v<int8, 64>(0).extract<32>(n));": "extract: index 2 is not below 2",
    "answer(aie::filter_even(v<int8, 64>(0), n + 1));": "chunk size 3",
    "*reinterpret_cast<aie::vector<int8, 32>*>(at<int8>(1) + 16) = v<int8, 32>(0);": "misaligned",
}


def test_faults_are_named():
    requests = [Request(i, (np.full(64, -1, np.int16),), n=2, saturation=1) for i in range(len(FAULTS))]
    replies = Program(CHECKED, list(FAULTS)).run(requests)
    for (body, message), reply in zip(FAULTS.items(), replies, strict=True):
        assert isinstance(reply, str) and message in reply, body


# Each was compiled against AMD's API, which refuses it too. `v` and `a` give a vector and an accumulator.
BOTH_LACK = {
    "aie::vector<int8, 8>()": "no vectors of this size",
    "aie::vector<int16, 24>()": "no vectors of this size",
    "aie::accum<acc32, 4>()": "no accumulators of this size",
    "aie::add(v<int8, 32>(), 1)": "type of the vector's lanes",
    "aie::lt(0, v<uint32, 8>())": "type of the vector's lanes",
    "aie::select(v<float, 8>(), 0.0, aie::mask<8>())": "type of the vector's lanes",
    "aie::max(v<bfloat16, 16>(), 0.0f)": "type of the vector's lanes",
    "aie::clamp(v<int32, 8>(), v<int32, 8>(), 1)": "two scalars or two vectors",
    "aie::bit_and(v<int32, 8>(), 1)": "no matching function",
    "aie::bit_or(v<float, 8>(), v<float, 8>())": "take integers",
    "aie::bit_not(v<bfloat16, 16>())": "take integers",
    "aie::saturating_add(v<float, 16>(), v<float, 16>())": "integers of 8 to 32 bits",
    "aie::mask<64>().to_uint32()": "needs a word's index",
    "aie::mask<32>().to_uint64()": "needs a word's index",
    "v<int16, 32>().pack<uint8>()": "cannot change signedness",
    "v<uint8, 32>().unpack<int16>()": "cannot change signedness",
    "v<int32, 64>().to_native()": "No native vector",
    "aie::load_unaligned_v<256>(static_cast<int8*>(nullptr))": "at most 1024 bits",
    "aie::transpose(v<int32, 64>(), 8, 8)": "at most 1024 bits",
    "aie::concat(v<int8, 32>())": "two vectors or more",
    "aie::concat(a<acc48, 16>(), a<acc64, 16>())": "with one tag",
    "aie::add(a<acc48, 16>(), a<acc64, 16>())": "need the same tag",
    "aie::add(a<acc64, 32>(), v<int4, 32>())": "add only into acc32",
    "aie::neg(a<acc48, 16>())": "neg takes acc32",
    "aie::zeros<acc24, 16>()": "32 bits or more",
    "a<acc64, 64>().to_native()": "No native accumulator",
    "aie::to_fixed<uint16>(1.0f)": "gives a signed integer",
    "aie::mul<accauto>(v<int8, 32>(), v<int8, 32>())": "leave the tag out",
    "aie::mul(v<int8, 32>(), 3)": "8 by 32 bits",
    "aie::mul(v<bfloat16, 16>(), 2.0f)": "both factors in one type",
    "aie::mul(v<int4, 32>(), v<int8, 32>())": "from the right",
    "aie::mul<acc64>(v<int8, 32>(), v<int8, 32>())": "needs acc32",
    "aie::mul<acc64>(v<int8, 32>(), int16(3))": "unpack it first",
    "aie::mmul<4, 4, 8, int8, int16, acc64>()": "other accumulator width",
    "aie::sliding_mul<16, 4>(v<int8, 32>(), 0, v<int16, 32>(), 0)": "no sliding multiply of these types",
    "aie::sliding_mul<16, 4, 1, 2, 1>(v<int16, 16>(), 0, v<int16, 64>(), 0)": "in both directions",
    "aie::sliding_mul<16, 3, 1, 1, 1, acc64>(v<int16, 16>(), 0, v<int16, 64>(), 0)": "points in fours",
    "aie::sliding_mul_ch<8, 2, 8>(v<int8, 64>(), 0, v<int8, 128>(), 0)": "4 or 8 channels",
    "aie::parallel_lookup<uint8, aie::lut<4, int16>>({256, 0, 0}, 0, 0)": "only with signed",
    "aie::parallel_lookup<int16, aie::lut<4, int16>>({256, 0, 0}).fetch(v<int16, 8>())": "16 or 32 indices",
    "aie::parallel_lookup<int8, aie::lut<4, int16, int8>>({256, 0, 0})": "a table of one type",
    "aie::linear_approx<bfloat16, aie::lut<4, float>>({256, 0, 0}, 0)": "bfloat16 ones",
    "aie::begin(static_cast<int8*>(nullptr))": "needs a length",
    "aie::begin_circular<8>(static_cast<int8*>(nullptr)) + 1": "has only ++",
}
DEVICE_LACKS = {
    20: {
        "aie::vector<float8, 64>()": "need AIE-MLv2",
        "aie::mmul<8, 4, 8, int8, int8>()": "no aie::mmul of this shape",
        "aie::mmul<4, 4, 8, cint16, cint16>()": "no aie::mmul of this shape",
        "aie::mmul<8, 1, 8, int32, int32>()": "no aie::mmul of this shape",
        "aie::mmul<4, 16, 8, bfloat16, bfloat16>()": "no aie::mmul of this shape",
        "aie::mmul<2, 8, 8, int16, int8, acc64>()": "other accumulator width",
        "aie::mul<acc64>(v<int16, 8>(), int16(3))": "needs 16 lanes",
        "a<accfloat, 16>() = v<bfloat16, 16>()": "use from_vector",
        "aie::to_fixed(v<float, 64>())": "at most 32 lanes",
    },
    22: {
        "aie::mmul<4, 16, 8, int8, int8>()": "no aie::mmul of this shape",
        "aie::mac_square(a<acc64, 16>(), v<int16, 16>())": "need a 32-bit operand",
        "aie::mul(v<int32, 64>(), v<int32, 64>())": "at most 32 lanes",
        "aie::neg(v<float16, 32>())": "only bfloat16 and float",
        "aie::to_fixed(v<float8, 64>())": "takes bfloat16 or float",
        "aie::sliding_mul_ch<8, 8, 4, 1, 1, 1, acc64>(v<int16, 32>(), 0, v<int16, 64>(), 0)": "4 outputs",
    },
}
# AMD's API compiles these.
SIMULATOR_LACKS = {
    "aie::shuffle_down(v<int32, 64>(), 1)": "at most 1024 bits",
    "aie::mul<acc32>(v<int32, 16>(), int16(3))": "needs acc64",
    "aie::mmul<2, 4, 8, cint16, int16>()": "of two complex integer operands",
    "aie::tanh(v<float, 16>())": "aie::tanh is not implemented",
    "aie::fft_dit_r2_stage<4>(1, 2)": "aie::fft_dit_r2_stage is not implemented",
}


@pytest.mark.parametrize("arch", DEVICE_LACKS)
def test_what_the_device_or_the_simulator_lacks_does_not_compile(arch):
    lacking = BOTH_LACK | DEVICE_LACKS[arch] | SIMULATOR_LACKS
    errors = compiler_errors(lacking, arch)
    assert {each: errors[each] for each, message in lacking.items() if message not in errors[each]} == {}
