// The commonest products of bytes in AVX-512 registers, which an aie::mmul keeps until its sums are read.
#pragma once

#include "permute.hpp"

namespace aie::host {

template <unsigned M, unsigned K, unsigned N, class A, class B>
struct WideSums {
    static constexpr bool exist = false;
};

// A kernel's stack is measured in checked mode, so there an mmul holds nothing but its accumulator.
#if TW_AVX2 && defined(__AVX512VNNI__) && defined(__AVX512VBMI__) && !TILEWRIGHT_CHECKED

// A register holds four rows by four columns of C. That takes fewer shuffles of A and B than whole rows do.
template <unsigned M, class A, class B>
    requires(M % 4 == 0 && one_of<A, int8, uint8> && one_of<B, int8, uint8>)
class WideSums<M, 8, 8, A, B> {
    using Words = Simd<int32, 16>;
    using Bytes = Simd<uint8, 64>;

    // vpdpbusd takes one unsigned operand and one signed. Flipping B's top bits changes its sign and adds a
    // constant, whose product with A is taken off at the end.
    static constexpr bool flips = has_sign<A> == has_sign<B>;

  public:
    static constexpr bool exist = true;

    TW_INLINE void add(const Lanes<A, M * 8>& a, const Lanes<B, 64>& b) {
        const auto top_bits = avx2::Ints{} + int32(flips ? 0x80808080 : 0);
        const auto left = as<int32>(a);
        add_half<0>(left, widened((avx2::Ints)b.chunk[0] ^ top_bits));
        add_half<1>(left, widened((avx2::Ints)b.chunk[1] ^ top_bits));
        if constexpr (flips) {
            TW_UNROLL for (unsigned i = 0; i < M / 4; ++i) add_dots(excess_[i], left.chunk[i], top_bits);
        }
    }

    TW_INLINE Lanes<int32, M * 8> added_to(Lanes<int32, M * 8> c) const {
        TW_UNROLL for (unsigned i = 0; i < M / 4; ++i) {
            Words excess = {};
            if constexpr (flips) excess = rows<0>(excess_[i]) + rows<1>(excess_[i]);
            const Words west = sums_[i][0] - excess, east = sums_[i][1] - excess;
            add_two_rows(c.chunk + 4 * i, shuffled<WholeRows<0>>(west, east));
            add_two_rows(c.chunk + 4 * i + 2, shuffled<WholeRows<1>>(west, east));
        }
        return c;
    }

  private:
    // Half of the depth of four rows of A, for each column.
    template <unsigned Half>
    struct FromA {
        static constexpr unsigned source(unsigned lane) { return lane / 4 * 2 + Half; }
    };

    // Four rows by four columns of B, for each row of A.
    template <unsigned Side>
    struct FromB {
        static constexpr unsigned source(unsigned byte) { return byte % 4 * 8 + Side * 4 + byte / 4 % 4; }
    };

    template <unsigned Pair>
    struct WholeRows {
        static constexpr unsigned source(unsigned lane) {
            return lane % 8 / 4 * 16 + (Pair * 2 + lane / 8) * 4 + lane % 4;
        }
    };

    static TW_INLINE Words widened(avx2::Ints half) {
        return __builtin_shufflevector(half, half, 0, 1, 2, 3, 4, 5, 6, 7, -1, -1, -1, -1, -1, -1, -1, -1);
    }

    template <unsigned Half>
    static TW_INLINE Words rows(avx2::Ints four) {
        return shuffled<FromA<Half>>(widened(four), widened(four));
    }

    template <class V>
    static TW_INLINE void add_dots(V& sum, V a, V b) {
        asm("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(has_sign<A> ? b : a), "v"(has_sign<A> ? a : b));
    }

    template <unsigned Half>
    TW_INLINE void add_half(const Lanes<int32, M * 2>& left, Words right) {
        const Words west = (Words)shuffled<FromB<0>>((Bytes)right, (Bytes)right);
        const Words east = (Words)shuffled<FromB<1>>((Bytes)right, (Bytes)right);
        TW_UNROLL for (unsigned i = 0; i < M / 4; ++i) {
            const Words factors = rows<Half>(left.chunk[i]);
            add_dots(sums_[i][0], factors, west);
            add_dots(sums_[i][1], factors, east);
        }
    }

    static TW_INLINE void add_two_rows(avx2::Ints* c, Words both) {
        c[0] += __builtin_shufflevector(both, both, 0, 1, 2, 3, 4, 5, 6, 7);
        c[1] += __builtin_shufflevector(both, both, 8, 9, 10, 11, 12, 13, 14, 15);
    }

    Words sums_[M / 4][2] = {};
    avx2::Ints excess_[M / 4] = {};
};

#endif

}  // namespace aie::host
