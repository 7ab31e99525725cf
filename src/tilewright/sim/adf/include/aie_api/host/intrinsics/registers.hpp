// The vendor compiler's own vector types, such as v16int32, and the intrinsics that make and convert them.
//
// A family of intrinsics is one class here, and each of its names an object. Hundreds of functions would cost
// every build their compile time.
#pragma once

#include "../accum.hpp"

namespace aie::host {

// Casting one to another keeps the bits.
template <class V>
struct Native : V {
    TW_INLINE Native() {}
    TW_INLINE Native(const V& value) : V(value) {}

    template <class Other>
        requires(Other::bits() == V::bits() && !std::is_base_of_v<V, Other>)
    TW_INLINE explicit Native(const Other& other) : V(reinterpreted<typename V::lane_type>(other.lanes)) {
        if constexpr (decltype(other.origin)::file == decltype(this->origin)::file) {
            alias(this->origin, other.origin);
        } else {
            trace<Op::copy, steps(V::bits())>(this->origin, other.origin);
        }
    }
};

template <class T, unsigned N>
TW_INLINE Native<vector<T, N>> native(const vector<T, N>& v) {
    return v;
}

template <class Tag, unsigned N>
TW_INLINE Native<accum<Tag, N>> native(const accum<Tag, N>& acc) {
    return acc;
}

template <class V>
struct Undefined {
    TW_INLINE Native<V> operator()() const { return {}; }
};

template <class V>
struct Zero {
    TW_INLINE Native<V> operator()() const { return zeros<typename V::value_type, V::size()>(); }
};

template <class V>
struct Broadcast {
    TW_INLINE Native<V> operator()(auto value) const {
        static_assert(V::bits() == vector_unit_bits, "broadcast_to makes a vector of 512 bits");
        return broadcast<typename V::value_type, V::size()>(value);
    }
};

template <class V>
struct Extract {
    TW_INLINE Native<V> operator()(const auto& whole, int index) const {
        return whole.template extract<V::size()>(index);
    }
};

template <class V>
struct Set {
    TW_INLINE Native<V> operator()(int index, const auto& piece) const { return V().insert(index, piece); }
};

template <class V>
struct Ups {
    TW_INLINE Native<V> operator()(const auto& v, int shift = 0) const { return V(v, shift); }
};

template <class V>
struct Srs {
    TW_INLINE Native<V> operator()(const auto& acc, int shift = 0) const {
        return acc.template to_vector<typename V::value_type>(shift);
    }
};

}  // namespace aie::host

#define TW_REGISTER(name, ...)                                              \
    using name = aie::host::Native<__VA_ARGS__>;                            \
    inline constexpr aie::host::Undefined<__VA_ARGS__> undef_##name;        \
    inline constexpr aie::host::Zero<__VA_ARGS__> broadcast_zero_to_##name; \
    inline constexpr aie::host::Extract<__VA_ARGS__> extract_##name;        \
    inline constexpr aie::host::Set<__VA_ARGS__> set_##name;
#define TW_VECTOR(type, n)                                                               \
    TW_REGISTER(v##n##type, aie::vector<type, n>)                                        \
    inline constexpr aie::host::Broadcast<aie::vector<type, n>> broadcast_to_v##n##type; \
    inline constexpr aie::host::Srs<aie::vector<type, n>> srs_to_v##n##type, to_v##n##type;
#define TW_ACCUMULATOR(tag, n)                 \
    TW_REGISTER(v##n##tag, aie::accum<tag, n>) \
    inline constexpr aie::host::Ups<aie::accum<tag, n>> ups_to_v##n##tag, to_v##n##tag;
#define TW_SIZES(define, type, a, b, c, d) define(type, a) define(type, b) define(type, c) define(type, d)

TW_SIZES(TW_VECTOR, int4, 32, 64, 128, 256)
TW_SIZES(TW_VECTOR, uint4, 32, 64, 128, 256)
TW_SIZES(TW_VECTOR, int8, 16, 32, 64, 128)
TW_SIZES(TW_VECTOR, uint8, 16, 32, 64, 128)
TW_SIZES(TW_VECTOR, int16, 8, 16, 32, 64)
TW_SIZES(TW_VECTOR, uint16, 8, 16, 32, 64)
TW_SIZES(TW_VECTOR, int32, 4, 8, 16, 32)
TW_SIZES(TW_VECTOR, uint32, 4, 8, 16, 32)
TW_SIZES(TW_VECTOR, bfloat16, 8, 16, 32, 64)
TW_SIZES(TW_VECTOR, float, 4, 8, 16, 32)
TW_SIZES(TW_VECTOR, cint16, 4, 8, 16, 32)
#if __AIE_ARCH__ == 22
TW_SIZES(TW_VECTOR, float16, 8, 16, 32, 64)
TW_SIZES(TW_VECTOR, float8, 16, 32, 64, 128)
TW_SIZES(TW_VECTOR, bfloat8, 16, 32, 64, 128)
#endif
TW_SIZES(TW_ACCUMULATOR, acc32, 8, 16, 32, 64)
TW_SIZES(TW_ACCUMULATOR, acc64, 4, 8, 16, 32)
TW_SIZES(TW_ACCUMULATOR, accfloat, 8, 16, 32, 64)

#undef TW_REGISTER
#undef TW_VECTOR
#undef TW_ACCUMULATOR
#undef TW_SIZES

using aie::concat;

template <aie::host::Sized Whole, aie::host::Sized Piece>
TW_INLINE auto insert(Whole whole, int index, const Piece& piece) {
    return aie::host::native(whole.insert(index, piece));
}
