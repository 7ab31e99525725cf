// Products of floats that may be infinite or nearly so.
//
// The device multiplies FP32 as bfloat16 parts, which it finds by subtraction. So aie::mul gives NaN for an
// infinite factor, for one that rounds to bfloat16's infinity, and for a product that overflows.
#pragma once

#include "common.h"

namespace tw::math {

inline constexpr int32 kInfinityBits = 0x7f800000;

// Clears the sign. In AMD's open compiler, aie::abs takes AIE-ML's floats for integers.
template <class T, unsigned N>
TW_ALWAYS inline aie::vector<T, N> abs(const aie::vector<T, N>& x) {
    using Bits = std::conditional_t<sizeof(T) == 4, int32, int16>;
    const auto rest = aie::broadcast<Bits, N>(Bits(sizeof(T) == 4 ? 0x7fffffff : 0x7fff));
    return aie::bit_and(x.template cast_to<Bits>(), rest).template cast_to<T>();
}

// Floats of one sign are ordered as their bits are, and integers are cheaper to compare.
template <unsigned N>
TW_ALWAYS inline aie::mask<N> is_finite(const aie::vector<float, N>& x) {
    return aie::lt(math::abs(x).template cast_to<int32>(), aie::broadcast<int32, N>(kInfinityBits));
}

// a b for any floats, as accurately as T needs.
template <class T, unsigned N>
TW_ALWAYS inline aie::vector<float, N> product(const aie::vector<float, N>& a,
                                               const aie::vector<float, N>& b) {
    using Floats = aie::vector<float, N>;
    // The upper halves multiply in one instruction, which keeps infinities, and they never round up.
    const auto upper = [](const Floats& x) TW_ALWAYS {
        return aie::filter_odd(x.template cast_to<int16>()).template cast_to<bfloat16>();
    };
    const Floats coarse = aie::mul(upper(a), upper(b)).template to_vector<float>();
    if constexpr (sizeof(T) < 4) {
        const Floats fine = aie::mul(a, b).template to_vector<float>();
        return aie::select(coarse, fine, is_finite(fine));
    } else {
        // With one large factor halved, no part of a finite product overflows.
        const auto is_large = [](const Floats& x) TW_ALWAYS {
            constexpr int32 kLargeBits = (127 + 63) << 23;
            return aie::ge(math::abs(x).template cast_to<int32>(), aie::broadcast<int32, N>(kLargeBits));
        };
        const auto halved = [](const Floats& x, const aie::mask<N>& where) TW_ALWAYS {
            const auto bits = x.template cast_to<int32>();
            return aie::select(bits, aie::sub(bits, aie::broadcast<int32, N>(1 << 23)), where)
                .template cast_to<float>();
        };
        const aie::mask<N> first = is_large(a), second = is_large(b) & ~first;
        const Floats fine = aie::mul(halved(a, first), halved(b, second)).template to_vector<float>();
        return aie::select(coarse, aie::select(fine, aie::add(fine, fine), first | second),
                           is_finite(coarse));
    }
}

}  // namespace tw::math
