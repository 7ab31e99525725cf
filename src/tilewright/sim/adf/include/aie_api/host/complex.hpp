// Complex integer accumulators, and AIE-ML's matrix products of complex integers.
#pragma once

#include "mmul.hpp"

namespace aie {
namespace host {

template <class T>
concept ComplexInteger = one_of<T, cint16, cint32>;
template <class Tag>
concept ComplexTag = one_of<Tag, cacc48, cacc64>;

// The type of a complex number's two parts.
template <class T>
using PartOf = decltype(T::real);

// Sums wrap, as the device's do.
template <unsigned M, unsigned K, unsigned N, class A, class B>
TW_LANES void add_complex_product(Lanes<int64, 2 * M * N>& c, const Lanes<A, M * K>& a,
                                  const Lanes<B, K * N>& b) {
    for (unsigned i = 0; i < M * N; ++i) {
        uint64 real = c.get(2 * i), imag = c.get(2 * i + 1);
        for (unsigned k = 0; k < K; ++k) {
            const A left = a.get(i / N * K + k);
            const B right = b.get(k * N + i % N);
            real += uint64(left.real) * right.real - uint64(left.imag) * right.imag;
            imag += uint64(left.real) * right.imag + uint64(left.imag) * right.real;
        }
        c.set(2 * i, real);
        c.set(2 * i + 1, imag);
    }
}

constexpr bool has_complex_shape(unsigned a_bits, unsigned b_bits, unsigned m, unsigned k, unsigned n) {
    if (a_bits == 32) return b_bits == 32 && m <= 2 && k == 4 && n == 8;
    if (b_bits == 64) return m == 1 && k == 2 && n == 8;
    return (m <= 2 && (k == 2 || k == 4) && n == 8) || (m == 1 && k == 2 && n == 4);
}

}  // namespace host

// Real and imaginary parts alternate, in a real accumulator of twice the lanes.
template <host::ComplexTag Tag, unsigned Elems>
class accum<Tag, Elems> : accum<acc64, 2 * Elems> {
    using Parts = accum<acc64, 2 * Elems>;

  public:
    using value_type = Tag;
    using Parts::bits;
    using Parts::lanes;
    using Parts::origin;

    static constexpr unsigned size() { return Elems; }
    static constexpr bool is_real() { return false; }
    static constexpr bool is_complex() { return true; }

    TW_INLINE accum() {}
    TW_INLINE explicit accum(const Parts& parts) : Parts(parts) {}

    template <host::ComplexTag Other>
    TW_INLINE accum(const accum<Other, Elems>& other) : Parts(other.parts()) {}

    template <host::ComplexInteger T>
    TW_INLINE explicit accum(const vector<T, Elems>& v, int shift = 0)
        : Parts(v.template cast_to<host::PartOf<T>>(), shift) {}

    template <host::ComplexInteger T>
    TW_INLINE void from_vector(const vector<T, Elems>& v, int shift = 0) {
        *this = accum(v, shift);
    }

    template <host::ComplexInteger T>
    TW_INLINE vector<T, Elems> to_vector(int shift = 0) const {
        return parts().template to_vector<host::PartOf<T>>(shift).template cast_to<T>();
    }

    TW_INLINE const Parts& parts() const { return *this; }
};

template <host::ComplexTag Tag, unsigned Elems>
TW_INLINE accum<Tag, Elems> zeros() {
    return accum<Tag, Elems>(zeros<acc64, 2 * Elems>());
}

template <unsigned Rows, unsigned Inner, unsigned Columns, host::ComplexInteger TypeA,
          host::ComplexInteger TypeB, class Tag>
    requires(!host::is_v2)
class mmul<Rows, Inner, Columns, TypeA, TypeB, Tag> {
    static_assert(host::has_complex_shape(host::bits_of<TypeA>, host::bits_of<TypeB>, Rows, Inner, Columns),
                  "The device has no aie::mmul of this shape for these types");
    static_assert(host::ComplexTag<Tag> || host::one_of<Tag, accauto>, "A complex product needs cacc64");

  public:
    static constexpr unsigned M = Rows, K = Inner, N = Columns;
    static constexpr unsigned size_A = M * K, size_B = K * N, size_C = M * N;
    static constexpr unsigned size() { return size_C; }
    using accum_type = accum<cacc64, size_C>;

    TW_INLINE mmul() : sum_(accum<acc64, 2 * size_C>(host::splat<int64, 2 * size_C>(0))) {}

    template <host::ComplexTag Other>
    TW_INLINE mmul(const accum<Other, size_C>& start) : sum_(start) {}

    template <class T>
    TW_INLINE mmul(const vector<T, size_C>& start, int shift = 0) : sum_(start, shift) {}

    TW_INLINE accum_type to_accum() const { return sum_; }
    TW_INLINE operator accum_type() const { return sum_; }

    template <class T>
    TW_INLINE vector<T, size_C> to_vector(int shift = 0) const {
        return sum_.template to_vector<T>(shift);
    }

    TW_INLINE void mul(const vector<TypeA, size_A>& a, const vector<TypeB, size_B>& b) {
        *this = mmul();
        mac(a, b);
    }

    // The multiplier takes complex numbers only lane by lane, so each step spreads a part of A's row first.
    TW_INLINE void mac(const vector<TypeA, size_A>& a, const vector<TypeB, size_B>& b) {
        host::add_complex_product<M, K, N>(sum_.lanes, a.lanes, b.lanes);
        constexpr bool is_narrow = host::one_of<TypeA, cint16>;
        constexpr unsigned steps = is_narrow ? K / 2 : K * host::bits_of<TypeB> / 32;
        TW_UNROLL for (unsigned step = 0; step < steps; ++step) {
            host::Origin<host::File::vector, 512 * M> spread;
            host::trace<host::Op::move, M, 1 + is_narrow>(spread, a.origin);
            host::trace<host::Op::mac, M>(sum_.origin, spread, b.origin, sum_.origin);
        }
    }

  private:
    accum_type sum_;
};

}  // namespace aie
