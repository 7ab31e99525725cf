// C += A x B on the host, where a simulated network spends nearly all of its time.
#pragma once

#include "dot_product.hpp"
#include "permute.hpp"

namespace aie::host {

// Any shape and type: a row of C at a time, summed in the order of k.
template <unsigned M, unsigned K, unsigned N, class Lane, class A, class B>
TW_INLINE void portable_product(Lanes<Lane, M * N>& c, const Lanes<A, M * K>& a, const Lanes<B, K * N>& b) {
    using Row = Lanes<Lane, N>;
    const auto left = promoted<Lane>(a);
    const auto right = promoted<Lane>(b);
    for (unsigned m = 0; m < M; ++m) {
        Row sum = Row::read(c.data() + m * Row::bytes);
        TW_UNROLL for (unsigned k = 0; k < K; ++k) {
            const Row row = Row::read(right.data() + k * Row::bytes);
            const Row factor = filled<Lane, N>(left.get(m * K + k));
#if TW_AVX2
            if constexpr (one_of<Lane, int64> && !one_of<uint32, A, B>) {
                TW_UNROLL for (unsigned i = 0; i < Row::chunks; ++i) {
                    sum.chunk[i] += (typename Row::Chunk)__builtin_ia32_pmuldq256((avx2::Ints)factor.chunk[i],
                                                                                  (avx2::Ints)row.chunk[i]);
                }
                continue;
            }
#endif
            sum = each<Add>(sum, each<Multiply>(factor, row));
        }
        sum.write(c.data() + m * Row::bytes);
    }
    if constexpr (Floating<Lane>) c = flushed(c);
}

// Whether 16-bit multiplies with 32-bit sums give this product, eight columns at a time.
template <unsigned K, unsigned N, class Lane, class A, class B>
inline constexpr bool fits_short_multiplies =
    one_of<Lane, int32> && N == 8 && K % 2 == 0 && one_of<A, int8, uint8, int16> &&
    one_of<B, int4, uint4, int8, uint8, int16>;

#if TW_AVX2

template <unsigned Low, unsigned High>
struct Halves {
    static constexpr unsigned source(unsigned lane) { return (lane < 4 ? Low : High) * 4 + lane % 4; }
};

template <unsigned Which>
struct WithinHalves {
    static constexpr unsigned source(unsigned lane) { return lane / 4 * 4 + Which; }
};

// Four columns of floats fill half a register, so two rows of C share one. The sums are in the same order.
template <unsigned M, class A, class B>
TW_INLINE void paired_rows_product(Lanes<float, M * 4>& c, const Lanes<A, M * 8>& a, const Lanes<B, 32>& b) {
    const auto left = promoted<float>(a);
    const auto right = promoted<float>(b);
    Simd<float, 8> rows[8];
    TW_UNROLL for (unsigned k = 0; k < 8; k += 2) {
        rows[k] = shuffled<Halves<0, 0>>(right.chunk[k / 2], right.chunk[k / 2]);
        rows[k + 1] = shuffled<Halves<1, 1>>(right.chunk[k / 2], right.chunk[k / 2]);
    }
    TW_UNROLL for (unsigned m = 0; m < M; m += 2) {
        TW_UNROLL for (unsigned k = 0; k < 8; k += 4) {
            const auto four = k ? shuffled<Halves<1, 3>>(left.chunk[m], left.chunk[m + 1])
                                : shuffled<Halves<0, 2>>(left.chunk[m], left.chunk[m + 1]);
            auto& sum = c.chunk[m / 2];
            sum += shuffled<WithinHalves<0>>(four, four) * rows[k];
            sum += shuffled<WithinHalves<1>>(four, four) * rows[k + 1];
            sum += shuffled<WithinHalves<2>>(four, four) * rows[k + 2];
            sum += shuffled<WithinHalves<3>>(four, four) * rows[k + 3];
        }
    }
    c = flushed(c);
}

// vpmaddwd sums two 16-bit products in each 32-bit lane; the quicker vpmaddubsw would saturate. Each of
// `pairs` holds two rows of B, interleaved, and meets the two factors of A that `Place` finds.
template <unsigned M, unsigned K, class Place>
TW_INLINE void add_pairs(Lanes<int32, M * 8>& c, Lanes<int16, M * K>& left,
                         const avx2::Shorts (&pairs)[K / 2]) {
    using namespace avx2;
    keep_in_memory(left);
    TW_UNROLL for (unsigned m = 0; m < M; ++m) {
        Ints sum = (Ints)c.chunk[m];
        TW_UNROLL for (unsigned k = 0; k < K / 2; ++k) {
            int pair;
            __builtin_memcpy(&pair, left.data() + Place::of(m * K / 2 + k) * sizeof pair, sizeof pair);
            sum += __builtin_ia32_pmaddwd256((Shorts)(Ints{} + pair), pairs[k]);
        }
        c.chunk[m] = sum;
    }
}

struct InOrder {
    static constexpr unsigned of(unsigned pair) { return pair; }
};

// A chunk of bytes has become a chunk of its even ones and a chunk of its odd ones.
struct EvenThenOdd {
    static constexpr unsigned of(unsigned pair) { return pair / 16 * 16 + pair % 2 * 8 + pair % 16 / 2; }
};

template <class Byte>
TW_INLINE void split_bytes(avx2::Shorts both, avx2::Shorts& even, avx2::Shorts& odd) {
    using Words = Simd<Wider<Byte>, 16>;
    using Bits = Simd<uint16, 16>;
    even = (avx2::Shorts)(one_of<Byte, int8> ? (Words)((Bits)both << 8) >> 8 : (Words)both & 0xff);
    odd = (avx2::Shorts)((Words)both >> 8);
}

// Widening in order moves bytes between a register's halves, which is slow. Bytes are split where they stand
// instead, so that rows k and k + 2 make a pair.
template <unsigned M, unsigned K, class A, class B>
TW_INLINE void byte_product(Lanes<int32, M * 8>& c, const Lanes<A, M * K>& a, const Lanes<B, K * 8>& b) {
    using namespace avx2;
    Lanes<int16, M * K> left;
    TW_UNROLL for (unsigned i = 0; i < a.chunks; ++i) {
        split_bytes<A>((Shorts)a.chunk[i], left.chunk[2 * i], left.chunk[2 * i + 1]);
    }
    Shorts pairs[K / 2];
    TW_UNROLL for (unsigned i = 0; i < b.chunks; ++i) {
        split_bytes<B>((Shorts)by_columns((Ints)b.chunk[i]), pairs[2 * i], pairs[2 * i + 1]);
    }
    add_pairs<M, K, EvenThenOdd>(c, left, pairs);
}

template <unsigned M, unsigned K, class A, class B>
TW_INLINE void short_product(Lanes<int32, M * 8>& c, const Lanes<A, M * K>& a, const Lanes<B, K * 8>& b) {
    using namespace avx2;
    if constexpr (bits_of<A> == 8 && bits_of<B> == 8 && K % 4 == 0 && M * K % chunk_bytes == 0) {
        byte_product<M, K>(c, a, b);
    } else {
        auto left = resized<int16>(a);
        const auto right = resized<int16>(b);
        constexpr Bytes interleave = {0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15,
                                      0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15};
        Shorts pairs[K / 2];
        TW_UNROLL for (unsigned k = 0; k < K / 2; ++k) {
            pairs[k] = (Shorts)__builtin_ia32_pshufb256(
                (Bytes)__builtin_ia32_permdi256((Longs)right.chunk[k], 0xd8), interleave);
        }
        add_pairs<M, K, InOrder>(c, left, pairs);
    }
}

#elif TW_NEON

// smlal multiplies a row of B by one lane of A and widens as it adds.
template <unsigned M, unsigned K, class A, class B>
TW_INLINE void short_product(Lanes<int32, M * 8>& c, const Lanes<A, M * K>& a, const Lanes<B, K * 8>& b) {
    const auto left = resized<int16>(a);
    const auto right = resized<int16>(b);
    TW_UNROLL for (unsigned i = 0; i < M * K; ++i) {
        const unsigned m = i / K;
#define TW_LANE(lane)                                           \
    case lane:                                                  \
        asm("smlal %0.4s, %2.4h, %3.h[" #lane                   \
            "]\n\t"                                             \
            "smlal2 %1.4s, %2.8h, %3.h[" #lane "]"              \
            : "+&w"(c.chunk[2 * m]), "+&w"(c.chunk[2 * m + 1])  \
            : "w"(right.chunk[i % K]), "x"(left.chunk[i / 8])); \
        break;
        switch (i % 8) {
            TW_LANE(0) TW_LANE(1) TW_LANE(2) TW_LANE(3) TW_LANE(4) TW_LANE(5) TW_LANE(6) TW_LANE(7)
        }
#undef TW_LANE
    }
}

#endif

template <unsigned M, unsigned K, unsigned N, class Lane, class A, class B>
TW_LANES void add_product(Lanes<Lane, M * N>& c, const Lanes<A, M * K>& a, const Lanes<B, K * N>& b) {
#if TW_AVX2
    if constexpr (Floating<Lane> && K == 8 && N == 4) return paired_rows_product<M>(c, a, b);
#endif
#if TW_AVX2 || TW_NEON
    if constexpr (fits_dot_products<M, K, N, Lane, A, B>) {
        dot_product<M, K>(c, a, b);
    } else if constexpr (fits_short_multiplies<K, N, Lane, A, B>) {
        short_product<M, K>(c, a, b);
    } else if constexpr (one_of<Lane, int64> && bits_of<B> <= 8 && fits_short_multiplies<K, N, int32, A, B>) {
        // One block's sums of 16 x 8 bits fit 32 bits.
        auto block = filled<int32, M * N>(0);
        short_product<M, K>(block, a, b);
        c = each<Add>(c, resized<int64>(block));
    } else
#endif
        portable_product<M, K, N>(c, a, b);
}

}  // namespace aie::host
