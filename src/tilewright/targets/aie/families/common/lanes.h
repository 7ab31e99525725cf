// Sixteen lanes of any element type, and the conversions between them.
#pragma once

#include "common.h"

namespace tw::lanes {

inline constexpr unsigned kCount = 16;

template <class T>
using Of = aie::vector<T, kCount>;
using Words = Of<int32>;
using Floats = Of<float>;
using Sums = aie::accum<acc64, kCount>;
using FloatSums = aie::accum<accfloat, kCount>;

// What the kernels of these families assume, and restore whenever they change it.
TW_ALWAYS inline void round_to_even_and_saturate() {
    aie::set_rounding(aie::rounding_mode::conv_even);
    aie::set_saturation(aie::saturation_mode::saturate);
}

template <class T>
TW_ALWAYS inline Of<T> all(T value) {
    return aie::broadcast<T, kCount>(value);
}

// Lanes of any type from a table of words.
template <class T>
TW_ALWAYS inline Of<T> from_words(const int32* words) {
    return aie::load_v<kCount * sizeof(T) / 4>(words).template cast_to<T>();
}

// Bytes as int16, which the multiplier takes. Wider integers stay as they are.
template <class T, unsigned N>
TW_ALWAYS inline auto unpacked(const aie::vector<T, N>& x) {
    if constexpr (sizeof(T) == 1) {
        return x.unpack().template cast_to<int16>();
    } else {
        return x;
    }
}

// The same numbers in another type. Integers must fit it; floats round.
template <class To, class From, unsigned N>
TW_ALWAYS inline aie::vector<To, N> as(const aie::vector<From, N>& x) {
    if constexpr (std::is_same_v<To, From>) {
        return x;
    } else if constexpr (!std::is_integral_v<From>) {
        return aie::accum<accfloat, N>(x).template to_vector<To>();
    } else if constexpr (!std::is_integral_v<To>) {
        return as<To>(aie::to_float<float>(as<int32>(x)));
    } else if constexpr (sizeof(To) == sizeof(From)) {
        return x.template cast_to<To>();
    } else if constexpr (sizeof(From) == 1) {
        return as<To>(unpacked(x));
    } else if constexpr (sizeof(To) == 1) {
        return as<std::conditional_t<std::is_signed_v<To>, int16, uint16>>(x).pack();
    } else {
        return aie::accum<acc32, N>(x).template to_vector<To>();
    }
}

// sums + a b. AMD's aie::mac for AIE-MLv2 does not compile with 64-bit sums of two 16-bit factors.
template <class Tag, unsigned N, class A, class B>
TW_ALWAYS inline aie::accum<Tag, N> mac(const aie::accum<Tag, N>& sums, const aie::vector<A, N>& a,
                                        const aie::vector<B, N>& b) {
    if constexpr (__AIE_ARCH__ == 22 && std::is_same_v<Tag, acc64> && sizeof(A) <= 2 && sizeof(B) <= 2) {
        return aie::add(sums, aie::mul<acc64>(a, b));
    } else {
        return aie::mac(sums, a, b);
    }
}

// round(sums / 2^shift), in a mode that need not be the tile's.
template <class T, aie::rounding_mode kMode, unsigned N>
TW_ALWAYS inline aie::vector<T, N> shifted(const aie::accum<acc64, N>& sums, int shift) {
    constexpr bool kSwitch = kMode != aie::rounding_mode::conv_even;
    if constexpr (kSwitch) aie::set_rounding(kMode);
    const aie::vector<T, N> result = sums.template to_vector<T>(shift);
    if constexpr (kSwitch) aie::set_rounding(aie::rounding_mode::conv_even);
    return result;
}

// The last step to codes: clamps and adds the zero point. Its words are that zero point and the two bounds,
// each less the zero point.
template <class Result, unsigned N = kCount>
class Confinement {
  public:
    using Work = std::conditional_t<sizeof(Result) == 1, int16, int32>;

    TW_ALWAYS explicit Confinement(const int32* words)
        : zero_point_(filled(words[0])), low_(filled(words[1])), high_(filled(words[2])) {}

    TW_ALWAYS aie::vector<Result, N> operator()(const aie::vector<Work, N>& steps) const {
        return as<Result>(aie::add(aie::min(aie::max(steps, low_), high_), zero_point_));
    }

  private:
    TW_ALWAYS static aie::vector<Work, N> filled(int32 word) { return aie::broadcast<Work, N>(Work(word)); }

    aie::vector<Work, N> zero_point_, low_, high_;
};

}  // namespace tw::lanes
