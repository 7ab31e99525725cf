// Conversions between fixed and floating point, and the functions that the device approximates.
#pragma once

#include "multiply.hpp"

namespace aie {
namespace host {

TW_INLINE double power_of_two(int exponent) {
    return __builtin_bit_cast(double, uint64(1023 + exponent) << 52);
}

TW_INLINE void require_point(int shift) {
    if (shift < -32 || shift > 31)
        twsim::fail("to_float and to_fixed take a shift of -32 to 31, not %d", shift);
}

template <class T>
TW_INLINE T fixed(float value, int shift, bool floor) {
    const double scaled = double(value) * power_of_two(shift);
    const double nearest = __builtin_copysign(__builtin_ceil(__builtin_fabs(scaled) - 0.5), scaled);
    const double whole = floor ? __builtin_floor(scaled) : nearest;
    return whole != whole ? T(0) : T(least(most(whole, double(lowest<T>)), double(highest<T>)));
}

template <class To, class From, unsigned N>
TW_LANES Lanes<To, N> fixed_lanes(const Lanes<From, N>& from, int shift) {
    require_point(shift);
    Lanes<To, N> to;
    for (unsigned i = 0; i < N; ++i) {
        to.set(i, fixed<To>(from.get(i), shift, one_of<From, bfloat16> && one_of<To, int16, int32>));
    }
    return to;
}

template <class To, class From, unsigned N>
TW_LANES Lanes<To, N> float_lanes(const Lanes<From, N>& from, int shift) {
    require_point(shift);
    Lanes<float, N> to;
    for (unsigned i = 0; i < N; ++i) to.set(i, float(double(from.get(i)) * power_of_two(-shift)));
    return from_floats<To>(to);
}

// The device's results are approximations, which differ between the generations. These are the nearest
// floats.
enum class Elementary { inv, invsqrt, sqrt };

template <Elementary function>
TW_INLINE float evaluate(double x) {
    if (function == Elementary::inv) return float(1 / x);
    return float(function == Elementary::sqrt ? __builtin_sqrt(x) : 1 / __builtin_sqrt(x));
}

template <Elementary function, class T, unsigned N>
TW_LANES Lanes<T, N> evaluated(const Lanes<T, N>& from) {
    Lanes<T, N> to;
    for (unsigned i = 0; i < N; ++i) to.set(i, T(evaluate<function>(float(from.get(i)))));
    return to;
}

// The scalar unit's latency for one such function or conversion.
inline constexpr unsigned scalar_function_steps = 4;

template <class T>
TW_INLINE T scalar_result(T value) {
    trace<Op::scalar, 1, scalar_function_steps>(Nothing{});
    return value;
}

// The vector forms send each lane through the scalar unit and back.
template <Elementary function, class T, unsigned N>
TW_INLINE vector<T, N> elementary(const vector<T, N>& v) {
    vector<T, N> result(evaluated<function>(v.lanes));
    for (unsigned lane = 0; TILEWRIGHT_CHECKED && lane < N; ++lane) {
        trace<Op::extract, 1>(Nothing{}, v.origin);
        trace<Op::scalar, 1>(Nothing{});
        trace<Op::insert, 1>(result.origin, result.origin);
    }
    return result;
}

// Conversions add and subtract a large constant in a float accumulator, a half of each lane at a time.
template <unsigned N, class To, class From>
TW_INLINE void trace_conversion(To& to, const From& from) {
    constexpr unsigned groups = ceil_div(N, lanes_per_addition<float>);
    Origin<File::accumulator, 32 * N> through;
    trace<Op::ups, groups>(through, from.origin);
    trace<Op::mac_float, groups, 4>(through, Nothing{}, Nothing{}, through);
    trace<Op::srs, groups>(to.origin, through);
}

}  // namespace host

#define TW_ELEMENTARY(name)                                                              \
    template <host::Floating T, unsigned N>                                              \
    TW_INLINE vector<T, N> name(const vector<T, N>& v) {                                 \
        return host::elementary<host::Elementary::name>(v);                              \
    }                                                                                    \
    template <host::Floating T>                                                          \
    TW_INLINE T name(T x) {                                                              \
        return host::scalar_result(T(host::evaluate<host::Elementary::name>(float(x)))); \
    }
TW_ELEMENTARY(inv)
TW_ELEMENTARY(invsqrt)
TW_ELEMENTARY(sqrt)
#undef TW_ELEMENTARY

// The divisor is a vector or a scalar.
template <host::Floating T, unsigned N, class Divisor>
TW_INLINE accum<accfloat, N> div(const vector<T, N>& v, const Divisor& divisor) {
    return mul(v, inv(divisor));
}

// `shift` is the number of fraction bits.
template <host::Floating To = float, host::Integer T, unsigned N>
TW_INLINE vector<To, N> to_float(const vector<T, N>& v, int shift = 0) {
    vector<To, N> result(host::float_lanes<To>(v.lanes, shift));
    host::trace_conversion<N>(result, v);
    return result;
}

template <host::Floating To = float>
TW_INLINE To to_float(int value, int shift = 0) {
    host::require_point(shift);
    return host::scalar_result(To(float(value * host::power_of_two(-shift))));
}

template <host::Integer To = int32, host::Floating T, unsigned N>
TW_INLINE vector<To, N> to_fixed(const vector<T, N>& v, int shift = 0) {
    static_assert(host::one_of<T, bfloat16, float>, "to_fixed takes bfloat16 or float");
    static_assert(host::is_v2 || sizeof(To) < 4 || N <= 32,
                  "On AIE-ML, to_fixed gives at most 32 lanes of 32 bits");
    vector<To, N> result(host::fixed_lanes<To>(v.lanes, shift));
    host::trace_conversion<N>(result, v);
    return result;
}

template <host::Integer To = int32>
TW_INLINE To to_fixed(float value, int shift = 0) {
    static_assert(host::has_sign<To>, "to_fixed of a scalar gives a signed integer");
    host::require_point(shift);
    return host::scalar_result(host::fixed<To>(value, shift, false));
}

}  // namespace aie

// The number of leading bits that equal the sign bit, that bit included.
TW_INLINE int clb(int value) { return aie::host::scalar_result(__builtin_clrsb(value) + 1); }
