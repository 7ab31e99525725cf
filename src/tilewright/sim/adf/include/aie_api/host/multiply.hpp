// Lane-by-lane multiplication into accumulators.
#pragma once

#include "accum.hpp"
#include "float_product.hpp"

namespace aie {
namespace host {

template <class Lane, class A, class B>
inline constexpr unsigned product_steps = one_of<float, A, B>                    ? float_product_steps
                                          : bits_of<A> == 32 && bits_of<B> == 32 ? 2
                                                                                 : 1;

template <class Lane, class A, class B>
TW_INLINE constexpr void require_product() {
    static_assert(Floating<Lane> || sizeof(Lane) == 8 || (bits_of<A> <= 16 && bits_of<B> <= 16),
                  "A product with a 32-bit operand needs acc64");
}

template <class Function, class Lane, class A, class B, unsigned N>
TW_LANES Lanes<Lane, N> multiplied(const Lanes<Lane, N>* start, const Lanes<A, N>& a, const Lanes<B, N>& b) {
    Lanes<Lane, N> result = products<Lane>(a, b);
    if constexpr (one_of<A, float> && one_of<B, float>) {
        if (any_extreme(a, b, result)) result = with_extremes_split(result, a, b);
    }
    if (start) {
        result = each<Function>(*start, result);
    } else if constexpr (one_of<Function, Subtract>) {
        result = each<Subtract>(filled<Lane, N>(-Lane(0)), result);
    }
    if constexpr (Floating<Lane>) result = flushed(result);
    return result;
}

template <class Function, class Tag, class A, class B, unsigned N>
TW_INLINE accum<Tag, N> multiply(const accum<Tag, N>* start, const vector<A, N>& a, const vector<B, N>& b) {
    using Lane = typename Tag::lane;
    require_product<Lane, A, B>();
    accum<Tag, N> result(multiplied<Function, Lane>(start ? &start->lanes : nullptr, a.lanes, b.lanes));
    if (start) alias(result.origin, start->origin);
    trace<mac_of<Lane>, ceil_div(N, lanes_per_addition<Lane>), product_steps<Lane, A, B>>(
        result.origin, a.origin, b.origin, result.origin);
    return result;
}

// An operand as a vector of N lanes.
template <unsigned N, class T>
TW_INLINE const vector<T, N>& operand(const vector<T, N>& v) {
    return v;
}

template <unsigned N, Element T>
TW_INLINE vector<T, N> operand(T scalar) {
    return broadcast<T, N>(scalar);
}

template <unsigned N, class T, unsigned Elems>
TW_INLINE vector<T, N> operand(const ElementReference<T, Elems>& element) {
    return broadcast<T, N>(element.get());
}

template <class A, class B>
constexpr unsigned lanes_of() {
    if constexpr (requires { A::size(); }) {
        return A::size();
    } else {
        return B::size();
    }
}

// AMD's header for AIE-MLv2 has these sums, but they do not compile (API 2026.1, aie2p/mul_acc64.hpp).
template <class Function, class Tag, class A, class B, unsigned N>
TW_INLINE accum<Tag, N> accumulate(const accum<Tag, N>& sums, const vector<A, N>& a, const vector<B, N>& b) {
    static_assert(!(is_v2 && sizeof(typename Tag::lane) == 8 && bits_of<A> <= 16 && bits_of<B> <= 16),
                  "On AIE-MLv2, mac and msc into acc64 need a 32-bit operand; add aie::mul<acc64> instead");
    return multiply<Function>(&sums, a, b);
}

template <class A, class B>
concept Factors = (requires { A::size(); } || requires { B::size(); });

template <class Function, class Tag, class A, class B, unsigned N>
TW_INLINE auto product(const vector<A, N>& a, const vector<B, N>& b) {
    return multiply<Function, TagFor<Tag, A, B>, A, B, N>(nullptr, a, b);
}

}  // namespace host

// Either factor may be a scalar.
template <class Tag = accauto, class A, class B>
    requires host::Factors<A, B>
TW_INLINE auto mul(const A& a, const B& b) {
    constexpr unsigned N = host::lanes_of<A, B>();
    return host::product<host::Add, Tag>(host::operand<N>(a), host::operand<N>(b));
}

template <class Tag = accauto, class A, class B>
    requires host::Factors<A, B>
TW_INLINE auto negmul(const A& a, const B& b) {
    constexpr unsigned N = host::lanes_of<A, B>();
    return host::product<host::Subtract, Tag>(host::operand<N>(a), host::operand<N>(b));
}

template <class Tag, unsigned N, class A, class B>
TW_INLINE accum<Tag, N> mac(const accum<Tag, N>& acc, const A& a, const B& b) {
    return host::accumulate<host::Add>(acc, host::operand<N>(a), host::operand<N>(b));
}

template <class Tag, unsigned N, class A, class B>
TW_INLINE accum<Tag, N> msc(const accum<Tag, N>& acc, const A& a, const B& b) {
    return host::accumulate<host::Subtract>(acc, host::operand<N>(a), host::operand<N>(b));
}

template <class Tag = accauto, class T, unsigned N>
TW_INLINE auto mul_square(const vector<T, N>& v) {
    return mul<Tag>(v, v);
}

template <class Tag, class T, unsigned N>
TW_INLINE accum<Tag, N> mac_square(const accum<Tag, N>& acc, const vector<T, N>& v) {
    return mac(acc, v, v);
}

template <class Tag, class T, unsigned N>
TW_INLINE accum<Tag, N> msc_square(const accum<Tag, N>& acc, const vector<T, N>& v) {
    return msc(acc, v, v);
}

}  // namespace aie
