// The device has no FP32 multiplier. Its library splits each factor into three bfloat16 parts by subtraction,
// and sums six of their nine products (Xilinx/llvm-aie, aiev2_core.h and aie2ps_vmult_float_emulated.h).
//
// Below 2^127 that is the rounded product but for its last bit, which also depends on the unpublished
// rounding inside the adder, so the host multiplies. From there on the sequence itself runs, because it gives
// NaN: for an infinite factor, for one that rounds to bfloat16's infinity, and for terms that overflow both
// ways.
#pragma once

#include "rounding.hpp"

namespace aie::host {

struct Term {
    unsigned left, right;
};

// Which parts meet, in the order in which the vendor compiler's default sums them.
inline constexpr Term kept_terms[] = {{0, 2}, {1, 1}, {2, 0}, {1, 0}, {0, 1}, {0, 0}};
inline constexpr unsigned float_product_steps = sizeof kept_terms / sizeof(Term);

template <unsigned N>
struct Split {
    Lanes<float, N> part[3];

    TW_INLINE explicit Split(Lanes<float, N> rest) {
        for (auto& taken : part) {
            taken = flushed(floats(from_floats<bfloat16>(rest)));
            rest = flushed(each<Subtract>(rest, taken));
        }
    }
};

// Negative where a lane is NaN, or 2^127 or more in magnitude.
template <unsigned N>
TW_INLINE Lanes<int32, N> extremes(const Lanes<float, N>& lanes) {
    auto words = as<int32>(lanes);
    TW_UNROLL for (auto& word : words.chunk) word = 0x7effffff - (word & 0x7fffffff);
    return words;
}

template <unsigned N>
TW_INLINE bool any_negative(const Lanes<int32, N>& words) {
    auto joined = words.chunk[0];
    TW_UNROLL for (const auto& word : words.chunk) joined |= word;
#if TW_AVX2
    if constexpr (sizeof joined == 32) return __builtin_ia32_movmskps256((Simd<float, 8>)joined);
#endif
    int32 all = 0;
    TW_UNROLL for (unsigned i = 0; i < words.width; ++i) all |= joined[i];
    return all < 0;
}

template <unsigned... N>
TW_INLINE bool any_extreme(const Lanes<float, N>&... lanes) {
    return (any_negative(extremes(lanes)) | ...);
}

template <unsigned N>
[[gnu::cold, gnu::noinline]] TW_UNTRACED Lanes<float, N> with_extremes_split(Lanes<float, N> rounded,
                                                                             const Lanes<float, N> a,
                                                                             const Lanes<float, N> b) {
    const Split<N> left(a), right(b);
    auto sums = filled<float, N>(-0.0f);
    for (const auto [i, j] : kept_terms) sums = each<Add>(sums, each<Multiply>(left.part[i], right.part[j]));
    const auto marks = each<Or>(each<Or>(extremes(a), extremes(b)), extremes(rounded));
    for (unsigned lane = 0; lane < N; ++lane) {
        if (marks.get(lane) < 0) rounded.set(lane, sums.get(lane));
    }
    return rounded;
}

}  // namespace aie::host
