// The paths between vectors and accumulators: shift-round-saturate (SRS) and up-shift (UPS).
#pragma once

#include "lanes.hpp"

namespace aie::host {

inline constexpr int least_srs_shift = -1;  // The shifter takes -4, but AMD calls -4 to -2 unsafe.
inline constexpr int greatest_srs_shift = 59;

// Every rounding mode adds something to the bits that are shifted out and keeps the carry. What it adds
// may depend on one bit: the sign, or the lowest bit that stays.
struct Rounding {
    uint64 addend;
    uint64 extra;
    bool by_parity;
};

TW_INLINE constexpr Rounding rounding_of(unsigned mode, unsigned shift) {
    if (shift == 0) return {};
    const uint64 half = uint64(1) << (shift - 1), all = 2 * half - 1, one = 1;
    switch (rounding_mode(mode)) {
        case rounding_mode::floor:
            return {0, 0, false};
        case rounding_mode::ceil:
            return {all, 0, false};
        case rounding_mode::symmetric_floor:
            return {0, all, false};
        case rounding_mode::symmetric_ceil:
            return {all, -all, false};
        case rounding_mode::negative_inf:
            return {half - 1, 0, false};
        case rounding_mode::positive_inf:
            return {half, 0, false};
        case rounding_mode::symmetric_zero:
            return {half - 1, one, false};
        case rounding_mode::symmetric_inf:
            return {half, -one, false};
        case rounding_mode::conv_even:
            return {half - 1, one, true};
        default:
            return {half, -one, true};
    }
}

// A float holds a sign and a magnitude, so the modes that mind the sign trade places with those that do not.
TW_INLINE constexpr unsigned mode_for_magnitudes(unsigned mode) {
    return mode < unsigned(rounding_mode::conv_even) ? mode ^ 2 : mode;
}

// Divides by 2^shift, for a shift that is less than the lanes' width.
template <class Lane, unsigned N>
TW_INLINE Lanes<Lane, N> rounded(const Lanes<Lane, N>& lanes, unsigned shift, unsigned mode) {
    using Word = Int<bits_of<Lane>, false>;
    constexpr unsigned top = bits_of<Lane> - 1;
    constexpr Word sign = Word(1) << top;
    const Rounding rule = rounding_of(mode, shift);
    const unsigned deciding_bit = rule.by_parity ? shift : top;
    auto words = as<Word>(lanes);
    TW_UNROLL for (auto& word : words.chunk) {
        const auto extra = -(word >> deciding_bit & 1) & Word(rule.extra);
        const auto carry = ((word & ((Word(1) << shift) - 1)) + Word(rule.addend) + extra) >> shift;
        // An arithmetic shift made of a logical one, since AVX2 has none for 64 bits.
        word = ((word ^ sign) >> shift) - (sign >> shift) + carry;
    }
    return as<Lane>(words);
}

template <class T, class Lane, unsigned N>
TW_INLINE Lanes<T, N> narrowed(const Lanes<Lane, N>& lanes, unsigned saturation) {
    if (saturation == unsigned(saturation_mode::none)) return resized<T>(lanes);
    if (has_sign<T> && saturation == unsigned(saturation_mode::symmetric)) {
        return resized<T>(clamped(lanes, has_sign<Lane> ? -highest<T> : 0, highest<T>));
    }
    return saturated<T>(lanes);
}

// One lane, for the shifts that `rounded` does not take. The result is exact, or beyond 32 bits with the
// exact result's sign and low bits.
[[gnu::cold, gnu::noinline]] inline TW_UNTRACED int64 unusual_shift(int64 lane, int shift) {
    if (shift < least_srs_shift || shift > greatest_srs_shift) {
        twsim::fail("an accumulator is shifted by %d; the device takes %d to %d", shift, least_srs_shift,
                    greatest_srs_shift);
    }
    if (shift >= 0) return rounded(filled<int64, 2>(lane), shift, twsim::modes.rounding).get(0);
    constexpr int64 far = int64(1) << 40;
    return 2 * (lane >= far ? far + lane % far : lane <= -far ? lane % far - far : lane);
}

template <class T, class Lane, unsigned N>
[[gnu::cold, gnu::noinline]] TW_UNTRACED Lanes<T, N> unusual_srs(const Lanes<Lane, N> lanes, int shift) {
    Lanes<T, N> result{};
    const unsigned saturation = twsim::modes.saturation;
    const int64 low = lowest<T> + (has_sign<T> && saturation == unsigned(saturation_mode::symmetric));
    for (unsigned i = 0; i < N; ++i) {
        const int64 value = unusual_shift(lanes.get(i), shift);
        result.set(i, T(int(saturation ? least(most(value, low), highest<T>) : value)));
    }
    return result;
}

template <class T>
inline TW_UNTRACED T rounded_float(float value) {
    if (value != value) return T::from_bits(T::nan);
    if (std::numeric_limits<T>::has_infinity && __builtin_isinf(value)) return T(value);
    const uint32 word = __builtin_bit_cast(uint32, value);
    const uint64 exact = T::unrounded(word & 0x7fffffff);
    const Rounding rule = rounding_of(mode_for_magnitudes(twsim::modes.rounding), 32);
    const bool extra = rule.by_parity ? exact >> 32 & 1 : word >> 31;
    const uint64 code = (exact + rule.addend + (extra ? rule.extra : 0)) >> 32;
    if (code >= T::overflow) {
        twsim::fail(
            "%g does not fit a %u-bit float, and what the device does then is not documented; clamp it first",
            double(value), bits_of<T>);
    }
    return T::from_bits((word >> 31 ? T::sign : 0) | unsigned(code));
}

// Floats to a narrower format, by the tile's rounding mode.
template <class T, unsigned N>
TW_INLINE Lanes<T, N> from_floats(const Lanes<float, N>& lanes) {
    if constexpr (one_of<T, float>) {
        return lanes;
    } else if constexpr (one_of<T, bfloat16>) {
        const Rounding rule = rounding_of(mode_for_magnitudes(twsim::modes.rounding), 16);
        const unsigned deciding_bit = rule.by_parity ? 16 : 31;
        auto words = as<uint32>(lanes);
        TW_UNROLL for (auto& word : words.chunk) {
            const auto extra = -(word >> deciding_bit & 1) & uint32(rule.extra);
            const auto is_nan = (word & 0x7fffffff) > 0x7f800000;
            word = (is_nan ? word | 0x400000 : word + uint32(rule.addend) + extra) >> 16;
        }
        return as<T>(resized<uint16>(words));
    } else {
        Lanes<T, N> result;
        for (unsigned i = 0; i < N; ++i) result.set(i, rounded_float<T>(lanes.get(i)));
        return result;
    }
}

// Whether moving between these types only copies bits.
template <class T, class Lane>
inline constexpr bool is_plain_copy = sizeof(T) == sizeof(Lane);

template <class T, class Lane>
TW_INLINE void require_no_shift(int shift) {
    if (shift == 0) return;
    twsim::fail("a shift of %d between %s, where the device ignores it", shift,
                Floating<T> ? "accfloat and a floating-point vector" : "acc32 and a 32-bit vector");
}

template <class T, class Lane, unsigned N>
TW_LANES Lanes<T, N> srs(const Lanes<Lane, N>& lanes, int shift) {
    static_assert(Real<T> && Floating<T> == Floating<Lane>,
                  "accfloat converts to floating-point vectors, and integer accumulators to integer vectors");
    if constexpr (is_plain_copy<T, Lane>) {
        require_no_shift<T, Lane>(shift);
        return as<T>(lanes);
    } else if constexpr (Floating<T>) {
        require_no_shift<T, Lane>(shift);
        return from_floats<T>(lanes);
    } else {
        if (unsigned(shift) > least<unsigned>(bits_of<Lane> - 1, greatest_srs_shift)) {
            return unusual_srs<T>(lanes, shift);
        }
        return narrowed<T>(rounded(lanes, shift, twsim::modes.rounding), twsim::modes.saturation);
    }
}

template <class Lane, class T, unsigned N>
TW_LANES Lanes<Lane, N> ups(const Lanes<T, N>& from, int shift) {
    static_assert(Real<T> && Floating<T> == Floating<Lane>,
                  "accfloat takes floating-point vectors, and integer accumulators take integer vectors");
    if constexpr (Floating<T>) {
        require_no_shift<T, Lane>(shift);
        return floats(from);
    } else if constexpr (is_plain_copy<T, Lane>) {
        require_no_shift<T, Lane>(shift);
        return as<Lane>(from);
    } else {
        Lanes<Lane, N> lanes = resized<Lane>(from);
        if (shift == 0) return lanes;
        if (unsigned(shift) >= bits_of<Lane>) {
            twsim::fail("a vector is shifted by %d into a %u-bit accumulator", shift, bits_of<Lane>);
        }
        if (shift + bits_of<T> >= bits_of<Lane> && twsim::modes.saturation) {
            const int64 high = highest<Lane> >> shift;
            const bool symmetric = twsim::modes.saturation == unsigned(saturation_mode::symmetric);
            lanes = clamped(lanes, symmetric ? -high : -high - 1, high);
        }
        TW_UNROLL for (auto& chunk : lanes.chunk) chunk <<= shift;
        return lanes;
    }
}

template <class To, class From, unsigned N>
TW_LANES Lanes<To, N> packed(const Lanes<From, N>& from) {
    return narrowed<To>(from, twsim::modes.saturation);
}

}  // namespace aie::host
