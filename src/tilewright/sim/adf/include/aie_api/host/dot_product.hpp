// Products of bytes with the instructions that sum four of them in each 32-bit lane: VNNI, and Arm's dots.
#pragma once

#include "lanes.hpp"

#if TW_AVX2 && defined(__AVX512VNNI__) && defined(__AVX512VL__)
#define TW_VNNI "vpdpbusd"
#elif TW_AVX2 && defined(__AVXVNNI__)
#define TW_VNNI "%{vex%} vpdpbusd"
#endif

#if defined(TW_VNNI) || (TW_NEON && defined(__ARM_FEATURE_DOTPROD))
#define TW_DOT 1
#else
#define TW_DOT 0
#endif

namespace aie::host {

template <unsigned M, unsigned K, unsigned N, class Lane, class A, class B>
inline constexpr bool fits_dot_products = TW_DOT && one_of<Lane, int32> && N == 8 && K % 4 == 0 &&
                                          one_of<A, int8, uint8> && one_of<B, int4, uint4, int8, uint8>;

using Quads = Simd<int32, chunk_bytes / 4>;  // Four bytes in each lane.

#if TW_AVX2

// Four rows of eight bytes become eight columns of four.
TW_INLINE Quads by_columns(Quads rows) {
    using namespace avx2;
    constexpr Bytes transpose = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15,
                                 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    const Ints halves = __builtin_ia32_permvarsi256(rows, Ints{0, 2, 4, 6, 1, 3, 5, 7});
    return (Quads)__builtin_ia32_pshufb256((Bytes)halves, transpose);
}

#endif

#ifdef TW_VNNI

// Whether the instruction takes the bytes of A as signed, given those of B.
template <class B>
inline constexpr bool dot_takes_signed = !has_sign<B>;

template <unsigned N>
TW_INLINE void to_columns(Lanes<int32, N>& rows) {
    TW_UNROLL for (Quads& four : rows.chunk) four = by_columns(four);
}

template <class B, unsigned N>
TW_INLINE void add_dots(Quads& sum, const Lanes<int32, N>& left, unsigned word, Quads columns) {
    const Quads factors = Quads{} + left.get(word);
    asm(TW_VNNI " %2, %1, %0"
        : "+v"(sum)
        : "v"(has_sign<B> ? factors : columns), "v"(has_sign<B> ? columns : factors));
}

#elif TW_DOT

template <class B>
inline constexpr bool dot_takes_signed = has_sign<B>;

TW_INLINE void zip_bytes(Quads& low, Quads& high) {
    const Quads first = low, second = high;
    asm("zip1 %0.16b, %1.16b, %2.16b" : "=w"(low) : "w"(first), "w"(second));
    asm("zip2 %0.16b, %1.16b, %2.16b" : "=w"(high) : "w"(first), "w"(second));
}

template <unsigned N>
TW_INLINE void to_columns(Lanes<int32, N>& rows) {
    TW_UNROLL for (unsigned i = 0; i < rows.chunks; i += 2) {
        zip_bytes(rows.chunk[i], rows.chunk[i + 1]);
        zip_bytes(rows.chunk[i], rows.chunk[i + 1]);
    }
}

template <class B, unsigned N>
TW_INLINE void add_dots(Quads& sum, const Lanes<int32, N>& left, unsigned word, Quads columns) {
#define TW_DOT_LANE(name, lane) \
    asm(name " %0.4s, %1.16b, %2.4b[" #lane "]" : "+w"(sum) : "w"(columns), "w"(left.chunk[word / 4]))
#define TW_LANE(lane)                  \
    case lane:                         \
        if constexpr (has_sign<B>) {   \
            TW_DOT_LANE("sdot", lane); \
        } else {                       \
            TW_DOT_LANE("udot", lane); \
        }                              \
        break;
    switch (word % 4) { TW_LANE(0) TW_LANE(1) TW_LANE(2) TW_LANE(3) }
#undef TW_LANE
#undef TW_DOT_LANE
}

#endif

// The instructions take only some pairs of signs. For the others, flipping the top bit of A's bytes gives
// them the other sign and adds a constant, whose product with B is taken off again.
template <unsigned M, unsigned K, class A, class B>
TW_INLINE void dot_product(Lanes<int32, M * 8>& c, const Lanes<A, M * K>& a, const Lanes<B, K * 8>& b) {
#if TW_DOT
    constexpr unsigned per_row = Lanes<int32, 8>::chunks;
    auto left = as<int32>(a);
    auto right = as<int32>(resized<Int<8, has_sign<B>>>(b));
    to_columns(right);
    if constexpr (has_sign<A> != dot_takes_signed<B>) {
        const auto top_bits = filled<int32, M * K / 4>(int32(0x80808080));
        left = each<Xor>(left, top_bits);
        Quads excess[per_row] = {};
        TW_UNROLL for (unsigned i = 0; i < right.chunks; ++i) {
            add_dots<B>(excess[i % per_row], top_bits, 0, right.chunk[i]);
        }
        TW_UNROLL for (unsigned i = 0; i < c.chunks; ++i) c.chunk[i] -= excess[i % per_row];
    }
    if constexpr (TW_AVX2) keep_in_memory(left);
    TW_UNROLL for (unsigned k = 0; k < K / 4; ++k) {
        TW_UNROLL for (unsigned i = 0; i < c.chunks; ++i) {
            add_dots<B>(c.chunk[i], left, i / per_row * (K / 4) + k, right.chunk[k * per_row + i % per_row]);
        }
    }
#endif
}

}  // namespace aie::host
