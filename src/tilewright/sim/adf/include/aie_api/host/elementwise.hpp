// Lane-by-lane operations on vectors that need no multiplier.
#pragma once

#include "accum.hpp"
#include "mask.hpp"

namespace aie {
namespace host {

template <class T, unsigned N>
TW_INLINE Lanes<T, N> mirrored(Lanes<T, N> lanes) {
    TW_UNROLL for (auto& chunk : lanes.chunk) chunk ^= (chunk < 0) & T(highest<T>);
    return lanes;
}

template <class Function, class T, unsigned N>
TW_LANES Lanes<T, N> combined(const Lanes<T, N>& a, const Lanes<T, N>& b) {
    if constexpr (one_of<Function, And, Or, Xor>) {
        return as<T>(each<Function>(as<uint8>(a), as<uint8>(b)));
    } else if constexpr (NarrowFloat<T>) {
        static_assert(one_of<Function, Min, Max>, "maxdiff takes integers");
        // Floats order as integers once the negative ones are mirrored.
        return as<T>(
            mirrored(each<Function>(mirrored(as<Int<bits_of<T>>>(a)), mirrored(as<Int<bits_of<T>>>(b)))));
    } else {
        static_assert(std::is_arithmetic_v<T>,
                      "Arithmetic on 4-bit or complex vectors is not implemented by the simulator");
        return each<Function>(a, b);
    }
}

template <class Function, class T, unsigned N>
TW_INLINE vector<T, N> combine(const vector<T, N>& a, const vector<T, N>& b) {
    if constexpr (Floating<T> && one_of<Function, Add, Subtract>) {
        using Sum = accum<accfloat, N>;
        return in_accumulators<Function>(Sum(a), Sum(b)).template to_vector<T>();
    } else {
        // The vector ALU compares 32-bit floats as integers, with two more steps for their signs.
        constexpr unsigned depth = one_of<T, float> && one_of<Function, Min, Max> ? 3 : 1;
        vector<T, N> result(combined<Function>(a.lanes, b.lanes));
        trace<Op::move, steps(result.bits()), depth>(result.origin, a.origin, b.origin);
        return result;
    }
}

template <class Function, class T, unsigned N>
TW_INLINE vector<T, N> bitwise(const vector<T, N>& a, const vector<T, N>& b) {
    static_assert(!Floating<T>, "Bit operations take integers; use cast_to");
    return combine<Function>(a, b);
}

template <class Function, class T, unsigned N>
TW_INLINE vector<T, N> saturating(const vector<T, N>& a, const vector<T, N>& b) {
    static_assert(Integer<T>, "saturating_add and saturating_sub take integers of 8 to 32 bits");
    static_assert(!is_v2 || bits_of<T> < 32 || N <= 32,
                  "AIE-MLv2 multiplies at most 32 lanes of 32 by 32 bits");
    using Sum = accum<DefaultTag<T>, N>;
    return in_accumulators<Function>(Sum(a), Sum(b)).template to_vector<T>();
}

template <class Function, class T, unsigned N>
TW_LANES void compared(int8* lanes, const Lanes<T, N>& a, const Lanes<T, N>& b) {
    if constexpr (one_of<T, float>) {
        // The device tests the difference (Xilinx/llvm-aie, aiev2_vadd.h), so an infinity does not equal
        // itself.
        resized<int8>(as<int32>(each<Function>(accumulated<Subtract>(a, b), filled<float, N>(0.0f))))
            .write(lanes);
    } else if constexpr (Floating<T>) {
        resized<int8>(as<int32>(each<Function>(floats(a), floats(b)))).write(lanes);
    } else {
        static_assert(Integer<T>, "Comparing 4-bit or complex vectors is not implemented by the simulator");
        resized<int8>(each<Function>(a, b)).write(lanes);
    }
}

template <class Function, bool Swap, class T, unsigned N>
TW_INLINE mask<N> compare(const vector<T, N>& a, const vector<T, N>& b) {
    mask<N> result;
    compared<Function>(result.lane, Swap ? b.lanes : a.lanes, Swap ? a.lanes : b.lanes);
    constexpr unsigned depth = steps(N * bits_of<T>) * (one_of<T, float>                  ? 3
                                                        : one_of<Function, Less, AtLeast> ? 1
                                                                                          : 2);
    trace<Op::move, 1, depth>(result.origin, a.origin, b.origin);
    return result;
}

template <class T, unsigned N>
TW_LANES Lanes<T, N> selected(const Lanes<T, N>& a, const Lanes<T, N>& b, const int8* lanes) {
    using Word = Int<bits_of<T>>;
    const auto chosen = as<uint8>(resized<Word>(Lanes<int8, N>::read(lanes)));
    const auto first = as<uint8>(a);
    return as<T>(each<Xor>(first, each<And>(each<Xor>(first, as<uint8>(b)), chosen)));
}

// A floating-point vector's sign bits, combined with each lane.
template <class Function, class T, unsigned N>
TW_INLINE vector<T, N> with_sign_bits(const vector<T, N>& v) {
    using Word = Int<bits_of<T>, false>;
    constexpr Word sign = Word(1) << (bits_of<T> - 1);
    const Word operand = one_of<Function, And> ? Word(~sign) : sign;
    return combine<Function>(v.template cast_to<Word>(), broadcast<Word, N>(operand)).template cast_to<T>();
}

}  // namespace host

// Each of these takes two vectors, or a scalar and a vector. All but the bit operations take either order.
#define TW_SCALAR_FIRST(name, ...)                                      \
    template <class T, unsigned N>                                      \
    TW_INLINE auto name(const vector<T, N>& a, const vector<T, N>& b) { \
        return __VA_ARGS__;                                             \
    }                                                                   \
    template <class T, unsigned N>                                      \
    TW_INLINE auto name(host::Scalar<T> a, const vector<T, N>& b) {     \
        return name(broadcast<T, N>(a.value), b);                       \
    }
#define TW_BINARY(name, ...)                                        \
    TW_SCALAR_FIRST(name, __VA_ARGS__)                              \
    template <class T, unsigned N>                                  \
    TW_INLINE auto name(const vector<T, N>& a, host::Scalar<T> b) { \
        return name(a, broadcast<T, N>(b.value));                   \
    }

TW_BINARY(add, host::combine<host::Add>(a, b))
TW_BINARY(sub, host::combine<host::Subtract>(a, b))
TW_BINARY(min, host::combine<host::Min>(a, b))
TW_BINARY(max, host::combine<host::Max>(a, b))
TW_BINARY(maxdiff, host::combine<host::MaxDiff>(a, b))
TW_BINARY(lt, host::compare<host::Less, false>(a, b))
TW_BINARY(gt, host::compare<host::Less, true>(a, b))
TW_BINARY(ge, host::compare<host::AtLeast, false>(a, b))
TW_BINARY(le, host::compare<host::AtLeast, true>(a, b))
TW_BINARY(eq, host::compare<host::Equal, false>(a, b))
TW_BINARY(neq, host::compare<std::conditional_t<host::Floating<T>, host::Apart, host::Unequal>, false>(a, b))
TW_BINARY(equal, eq(a, b).full())
TW_BINARY(not_equal, !eq(a, b).full())
TW_BINARY(saturating_add, host::saturating<host::Add>(a, b))
TW_BINARY(saturating_sub, host::saturating<host::Subtract>(a, b))
TW_SCALAR_FIRST(bit_and, host::bitwise<host::And>(a, b))
TW_SCALAR_FIRST(bit_or, host::bitwise<host::Or>(a, b))
TW_SCALAR_FIRST(bit_xor, host::bitwise<host::Xor>(a, b))
#undef TW_BINARY
#undef TW_SCALAR_FIRST

// Takes `b` where the mask is set.
template <class T, unsigned N>
TW_INLINE vector<T, N> select(const vector<T, N>& a, const vector<T, N>& b, const mask<N>& m) {
    vector<T, N> result(host::selected(a.lanes, b.lanes, m.lane));
    host::trace<host::Op::move, host::steps(result.bits())>(result.origin, a.origin, b.origin, m.origin);
    return result;
}

template <class T, unsigned N>
TW_INLINE vector<T, N> select(const vector<T, N>& a, host::Scalar<T> b, const mask<N>& m) {
    return select(a, broadcast<T, N>(b.value), m);
}

template <class T, unsigned N>
TW_INLINE vector<T, N> select(host::Scalar<T> a, const vector<T, N>& b, const mask<N>& m) {
    return select(broadcast<T, N>(a.value), b, m);
}

template <host::Element T, unsigned N>
TW_INLINE vector<T, N> select(T a, T b, const mask<N>& m) {
    return select(broadcast<T, N>(a), broadcast<T, N>(b), m);
}

template <class T, unsigned N, class Low, class High>
TW_INLINE vector<T, N> clamp(const vector<T, N>& v, const Low& low, const High& high) {
    static_assert(
        requires { low.lanes; } == requires { high.lanes; }, "clamp takes two scalars or two vectors");
    return aie::min(aie::max(v, low), high);
}

template <class T, unsigned N>
TW_INLINE vector<T, N> bit_not(const vector<T, N>& v) {
    static_assert(!host::Floating<T>, "Bit operations take integers; use cast_to");
    return bit_xor(v.template cast_to<int8>(), broadcast<int8, N * host::bits_of<T> / 8>(-1))
        .template cast_to<T>();
}

template <class T, unsigned N>
TW_INLINE vector<T, N> neg(const vector<T, N>& v) {
    if constexpr (host::Floating<T>) {
        static_assert(host::one_of<T, bfloat16, float>, "Of floats, neg takes only bfloat16 and float");
        return host::with_sign_bits<host::Xor>(v);
    } else {
        return sub(T(0), v);
    }
}

template <class T, unsigned N>
TW_INLINE vector<T, N> abs(const vector<T, N>& v) {
    if constexpr (host::Floating<T>) {
        return host::with_sign_bits<host::And>(v);
    } else if constexpr (host::has_sign<T>) {
        const auto negated = host::combined<host::Subtract>(host::splat<T, N>(0), v.lanes);
        vector<T, N> result(host::combined<host::Max>(v.lanes, negated));
        host::trace<host::Op::move, host::steps(result.bits())>(result.origin, v.origin);
        return result;
    } else {
        return v;
    }
}

// Shifts pass through an accumulator, so they obey the rounding and saturation modes.
template <host::Integer T, unsigned N>
TW_INLINE vector<T, N> upshift(const vector<T, N>& v, unsigned shift) {
    return accum<host::DefaultTag<T>, N>(v, shift).template to_vector<T>();
}

template <host::Integer T, unsigned N>
TW_INLINE vector<T, N> downshift(const vector<T, N>& v, unsigned shift) {
    return accum<host::DefaultTag<T>, N>(v).template to_vector<T>(shift);
}

template <host::Integer T, unsigned N>
TW_INLINE vector<T, N> logical_downshift(const vector<T, N>& v, unsigned shift) {
    return downshift(v.template cast_to<host::Int<host::bits_of<T>, false>>(), shift).template cast_to<T>();
}

}  // namespace aie
