// Elementary functions of 16 floats, from multiplies, adds and integer steps on their bits.
//
// Each is as accurate as its type parameter needs: a few units in the last place of float, or well under
// one of bfloat16. Denormal numbers count as zero, as they do in the device. Each takes any float: `times`
// and its two relatives do not (see product.h), so their operands are clamped or their results are selected
// away.
#pragma once

#include "lanes.h"
#include "product.h"

namespace tw::math {

using lanes::all;
using lanes::Floats;
using lanes::Words;

template <class T>
inline constexpr bool kPrecise = sizeof(T) == 4;

inline constexpr int32 kNanBits = 0x7fc00000;

// Adding this leaves a number's nearest integer in the low bits of the sum, up to a magnitude of 2^22.
inline constexpr float kIntegerMagic = 0x1.8p23f;
inline constexpr int32 kIntegerMagicBits = 0x4b400000;

TW_ALWAYS inline Words bits(const Floats& x) { return x.cast_to<int32>(); }
TW_ALWAYS inline Floats from_bits(const Words& x) { return x.cast_to<float>(); }
TW_ALWAYS inline Floats times(const Floats& a, const Floats& b) { return aie::mul(a, b).to_vector<float>(); }

// c + a b
TW_ALWAYS inline Floats plus_product(const Floats& c, const Floats& a, const Floats& b) {
    return aie::mac(lanes::FloatSums(c), a, b).to_vector<float>();
}

// c - a b
TW_ALWAYS inline Floats minus_product(const Floats& c, const Floats& a, const Floats& b) {
    return aie::msc(lanes::FloatSums(c), a, b).to_vector<float>();
}

// The coefficients start with the constant term.
template <class... Rest>
TW_ALWAYS inline Floats polynomial(const Floats& x, float first, Rest... rest) {
    if constexpr (sizeof...(Rest) == 0) {
        return all(first);
    } else {
        return plus_product(all(first), x, polynomial(x, rest...));
    }
}

TW_ALWAYS inline Floats with_sign_of(const Floats& magnitude, const Floats& x) {
    return from_bits(aie::bit_xor(bits(magnitude), aie::bit_and(bits(x), all(int32(0x80000000)))));
}

// Floats of one sign are ordered as their bits are, and integers are cheaper to compare.
TW_ALWAYS inline auto is_below(const Floats& magnitude, float limit) {
    return aie::lt(bits(magnitude), bits(all(limit)));
}

TW_ALWAYS inline Floats nearest_size(const Floats& magnitude) {
    const Floats rounded = aie::sub(aie::add(magnitude, all(0x1p23f)), all(0x1p23f));
    return aie::select(magnitude, rounded, is_below(magnitude, 0x1p23f));
}

TW_ALWAYS inline Floats nearest(const Floats& x) { return with_sign_of(nearest_size(math::abs(x)), x); }

TW_ALWAYS inline Floats floor(const Floats& x) {
    const Floats near = nearest(x);
    return aie::select(near, aie::sub(near, all(1.0f)), aie::gt(near, x));
}

template <class T>
TW_ALWAYS inline Floats reciprocal(const Floats& x) {
    const Floats magnitude = math::abs(x);
    Floats guess = from_bits(aie::sub(all(0x7ef311c7), bits(magnitude)));
    unrolled<kPrecise<T> ? 3 : 2>([&](unsigned) TW_ALWAYS {
        guess = plus_product(guess, guess, minus_product(all(1.0f), magnitude, guess));
    });
    guess = aie::select(all(0.0f), guess, is_below(magnitude, 0x1p125f));
    guess = aie::select(guess, from_bits(all(kInfinityBits)), is_below(magnitude, 0x1p-126f));
    return with_sign_of(guess, x);
}

// x - a b. Halves of 12 bits multiply exactly, so it needs no fused multiply-add.
TW_ALWAYS inline Floats residue(const Floats& x, const Floats& a, const Floats& b) {
    const auto upper = [](const Floats& v) TW_ALWAYS { return from_bits(aie::bit_and(bits(v), all(-4096))); };
    const Floats a_high = upper(a), b_high = upper(b);
    const Floats a_low = aie::sub(a, a_high), b_low = aie::sub(b, b_high);
    const Floats rest = minus_product(minus_product(x, a_high, b_high), a_high, b_low);
    return minus_product(minus_product(rest, a_low, b_high), a_low, b_low);
}

// x / y as a division rounds it, from `guess`, which is x times the inverse of y.
TW_ALWAYS inline Floats corrected(const Floats& guess, const Floats& x, const Floats& y,
                                  const Floats& inverse) {
    return plus_product(guess, residue(x, guess, y), inverse);
}

// The same for any floats. Where the correction overflows, the plain product stays.
TW_ALWAYS inline Floats quotient(const Floats& x, const Floats& y, const Floats& inverse) {
    const Floats guess = product<float>(x, inverse), better = corrected(guess, x, y, inverse);
    return aie::select(guess, better, is_finite(better));
}

// For positive x from 2^-125.
TW_ALWAYS inline Floats halved(const Floats& x) { return from_bits(aie::sub(bits(x), all(1 << 23))); }

// What a root or a logarithm gives for zero and for a negative number.
TW_ALWAYS inline Floats unless_not_positive(const Floats& result, const Floats& x, int32 bits_at_zero) {
    // Read as unsigned, the bits of negative numbers and of NaN are all above those of infinity.
    const auto is_undefined = aie::gt(x.cast_to<uint32>(), aie::broadcast<uint32, 16>(kInfinityBits));
    const Floats checked = aie::select(result, from_bits(all(kNanBits)), is_undefined);
    return aie::select(checked, from_bits(all(bits_at_zero)), is_below(math::abs(x), 0x1p-126f));
}

// The same, and for infinity.
TW_ALWAYS inline Floats with_limits(const Floats& result, const Floats& x, int32 at_zero, int32 at_infinity) {
    const Words checked = aie::select(bits(result), all(at_infinity), aie::eq(bits(x), all(kInfinityBits)));
    return unless_not_positive(from_bits(checked), x, at_zero);
}

// For positive x.
template <class T>
TW_ALWAYS inline Floats inverse_root(const Floats& x) {
    Floats guess = from_bits(aie::sub(all(0x5f375a86), aie::downshift(bits(x), 1)));
    const Floats half = halved(x);
    unrolled<kPrecise<T> ? 3 : 2>([&](unsigned) TW_ALWAYS {
        guess = times(guess, minus_product(all(1.5f), times(half, guess), guess));
    });
    return guess;
}

// The root of a positive x, given its inverse.
TW_ALWAYS inline Floats root_from(const Floats& x, const Floats& inverse) {
    return times(halved(x), from_bits(aie::add(bits(inverse), all(1 << 23))));
}

// 2^x, for x from -126 to just under 128.
template <class T>
TW_ALWAYS inline Floats power_of_two(const Floats& x) {
    const Floats magic = aie::add(x, all(kIntegerMagic));
    const Floats rest = aie::sub(x, aie::sub(magic, all(kIntegerMagic)));
    Floats power;
    if constexpr (kPrecise<T>) {
        power = polynomial(rest, 1.0f, 0.693147181f, 0.240226507f, 0.0555033f, 0.00961806f, 0.00134004f,
                           0.00015461f);
    } else {
        // Products of bfloat16 take a sixth of the time. The 1 is added last and in float, so that a result
        // near 1, such as a slow decay, keeps its distance from 1.
        const auto small = lanes::as<bfloat16>(rest);
        const auto step = [&](float constant, const lanes::Of<bfloat16>& inner)
                              TW_ALWAYS { return aie::mac(lanes::FloatSums(all(constant)), small, inner); };
        const auto inner = step(0.2422f, lanes::as<bfloat16>(all(0.0557f))).template to_vector<bfloat16>();
        power = step(1.0f, step(0.693147f, inner).template to_vector<bfloat16>()).template to_vector<float>();
    }
    return from_bits(aie::add(bits(power), aie::upshift(aie::sub(bits(magic), all(kIntegerMagicBits)), 23)));
}

template <class T>
TW_ALWAYS inline Floats exp(const Floats& x) {
    const Floats within = aie::min(aie::max(x, all(-87.0f)), all(88.7228f));
    // Beyond the clamp the result is infinite or zero, and a mask needs exactly zero.
    const Words beyond = aie::select(all(kInfinityBits), all(0), aie::lt(bits(x), all(0)));
    const Words inside = bits(power_of_two<T>(times(within, all(1.44269504f))));
    return from_bits(aie::select(inside, beyond, aie::neq(bits(within), bits(x))));
}

// log((1 + s) / (1 - s)), for |s| up to 1/3.
template <class T>
TW_ALWAYS inline Floats log_ratio(const Floats& s) {
    const Floats square = times(s, s);
    if constexpr (kPrecise<T>) {
        return times(s,
                     polynomial(square, 2.0f, 2 / 3.0f, 2 / 5.0f, 2 / 7.0f, 2 / 9.0f, 2 / 11.0f, 2 / 13.0f));
    } else {
        return times(s, polynomial(square, 2.0f, 2 / 3.0f, 0.43f));
    }
}

template <class T>
TW_ALWAYS inline Floats log(const Floats& x) {
    // The exponent that leaves the rest between the roots of 1/2 and 2, in the place of a float's.
    const Words exponent = aie::bit_and(aie::sub(bits(x), all(0x3f3504f3)), all(int32(0xff800000)));
    const Floats rest = from_bits(aie::sub(bits(x), exponent));
    const Floats ratio = times(aie::sub(rest, all(1.0f)), reciprocal<T>(aie::add(rest, all(1.0f))));
    const Floats result =
        plus_product(log_ratio<T>(ratio), aie::to_float<float>(exponent, 23), all(0.693147181f));
    return unless_not_positive(aie::select(result, x, aie::ge(bits(x), all(kInfinityBits))), x,
                               int32(0xff800000));
}

template <class T>
TW_ALWAYS inline Floats sigmoid(const Floats& x) {
    return reciprocal<T>(aie::add(exp<T>(aie::neg(x)), all(1.0f)));
}

template <class T>
TW_ALWAYS inline Floats softplus(const Floats& x) {
    const Floats tail = exp<T>(aie::neg(math::abs(x)));
    return aie::add(aie::max(x, all(0.0f)),
                    log_ratio<T>(times(tail, reciprocal<T>(aie::add(tail, all(2.0f))))));
}

// Near zero, where the general form cancels, tanh and erf take their series.
template <class T>
TW_ALWAYS inline Floats tanh(const Floats& x) {
    const Floats magnitude = math::abs(x), square = times(x, x);
    const Floats far =
        minus_product(all(1.0f), all(2.0f), sigmoid<T>(aie::neg(aie::add(magnitude, magnitude))));
    const Floats near = times(magnitude, polynomial(square, 1.0f, -1 / 3.0f, 2 / 15.0f, -17 / 315.0f));
    return with_sign_of(aie::select(far, near, is_below(magnitude, 0.25f)), x);
}

// 1 - erf(x), for x from 0 to 8: Abramowitz and Stegun's formula 7.1.26.
template <class T>
TW_ALWAYS inline Floats erf_complement(const Floats& x) {
    const Floats t = reciprocal<T>(plus_product(all(1.0f), x, all(0.3275911f)));
    const Floats factor =
        polynomial(t, 0.254829592f, -0.284496736f, 1.421413741f, -1.453152027f, 1.061405429f);
    return times(times(t, factor), exp<T>(aie::neg(times(x, x))));
}

template <class T>
TW_ALWAYS inline Floats erf(const Floats& x) {
    const Floats magnitude = aie::min(math::abs(x), all(8.0f)), square = times(magnitude, magnitude);
    const Floats far = aie::sub(all(1.0f), erf_complement<T>(magnitude));
    const Floats near =
        times(magnitude, polynomial(square, 1.12837917f, -0.37612639f, 0.11283792f, -0.02686617f));
    return with_sign_of(aie::select(far, near, is_below(magnitude, 0.25f)), x);
}

template <class T>
TW_ALWAYS inline Floats gelu(const Floats& x) {
    const Floats scaled = times(aie::min(math::abs(x), all(11.3137085f)), all(0.707106781f));
    return minus_product(aie::max(x, all(0.0f)), times(scaled, all(0.707106781f)), erf_complement<T>(scaled));
}

// x sigmoid(gate), for a gate that is far from zero, on x's side, wherever x is huge.
template <class T>
TW_ALWAYS inline Floats gated(const Floats& x, const Floats& gate) {
    // As integers, the negative floats lie below the negative NaNs.
    const auto vanishes = aie::lt(bits(x), all(int32(0xff800001)));
    return aie::select(aie::select(x, all(0.0f), vanishes), times(x, sigmoid<T>(gate)),
                       is_below(math::abs(x), 0x1p127f));
}

template <class T>
TW_ALWAYS inline Floats gelu_tanh(const Floats& x) {
    const Floats within = aie::min(aie::max(x, all(-16.0f)), all(16.0f));
    return gated<T>(x, times(within, polynomial(times(within, within), 1.59576912f, 0.0713548163f)));
}

// sin(x + pi * half_turns), for a phase of 0 or 1/2. From |x| = 2^20, where the multiples of pi below stop
// being exact, it is NaN.
TW_ALWAYS inline Floats sine(const Floats& x, float half_turns) {
    const Floats magic = aie::add(plus_product(all(half_turns), x, all(0.318309886f)), all(kIntegerMagic));
    const Floats whole = aie::sub(aie::sub(magic, all(kIntegerMagic)), all(half_turns));
    const auto flip = aie::upshift(aie::bit_and(bits(magic), all(1)).cast_to<uint32>(), 31);
    // Pi is taken in three parts, the first two short enough that their multiples are exact.
    Floats rest = aie::select(from_bits(all(kNanBits)), x, is_below(math::abs(x), 0x1p20f));
    rest = minus_product(rest, whole, all(3.125f));
    rest = minus_product(minus_product(rest, whole, all(0.0166015625f)), whole, all(-8.90891021e-6f));
    const Floats ratio = polynomial(times(rest, rest), 1.0f, -1 / 6.0f, 1 / 120.0f, -1 / 5040.0f,
                                    1 / 362880.0f, -1 / 39916800.0f);
    return times(from_bits(aie::bit_xor(bits(rest), flip.cast_to<int32>())), ratio);
}

TW_ALWAYS inline Floats power(const Floats& x, const Floats& exponent) {
    const auto within = [](const Floats& v)
                            TW_ALWAYS { return aie::min(aie::max(v, all(-0x1p60f)), all(0x1p60f)); };
    const Floats logarithm = within(log<float>(math::abs(x))), y = within(exponent);
    const Floats magnitude = exp<float>(times(logarithm, y)), half = times(y, all(0.5f));
    const Floats of_odd = aie::select(from_bits(all(kNanBits)), aie::neg(magnitude), aie::eq(nearest(y), y));
    return aie::select(magnitude, of_odd, aie::lt(x, all(0.0f)) & aie::neq(nearest(half), half));
}

}  // namespace tw::math
