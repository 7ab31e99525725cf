// aie::mmul, with the shapes that each device has.
#pragma once

#include "matrix_product.hpp"
#include "multiply.hpp"
#include "wide_sums.hpp"

namespace aie {
namespace host {

// Operands by their width; floating-point ones are negative.
template <class T>
inline constexpr int operand_kind = Floating<T> ? -int(bits_of<T>) : int(bits_of<T>);

struct MatrixShapes {
    int a, b;
    unsigned tag_bits;  // The only width that the tag may name, or 0 for either.
    unsigned sum_bits;  // Of the sums, which does not depend on the tag.
    unsigned macs_per_cycle;
    unsigned native_lane_bits;  // Of the instruction that does the work.
    unsigned shapes[9];         // MMKKNN
};

// clang-format off
inline constexpr MatrixShapes matrix_shapes[] = {
#if __AIE_ARCH__ == 20
    {8, 4, 32, 32, 512, 32, {41608, 81608, 43208}},
    {8, 8, 32, 32, 256, 32, {40808, 20808, 80808, 11608, 21608, 41608}},
    {8, 8, 32, 32, 128, 64, {40804, 41604, 80804}},
    {16, 8, 32, 32, 128, 32, {40408, 40404, 80404, 80408}},
    {16, 8, 32, 64, 128, 64, {40804, 20808}},
    {8, 16, 32, 64, 64, 64, {40408, 40404}},
    {16, 16, 0, 64, 64, 64, {40404, 20408, 40408}},
    {16, 16, 32, 32, 64, 32, {40208, 80208, 80108}},
    {32, 16, 64, 64, 32, 64, {40204, 20408, 40404, 40408, 40108}},
    {16, 32, 64, 64, 32, 64, {20408, 40404}},
    {32, 32, 64, 64, 16, 64, {40204, 40404, 80204, 40108}},
    {-16, -16, 32, 32, 128, 64, {40804, 80804, 80808}},
    {-32, -32, 32, 32, 128 / float_product_steps, 64, {40804, 40104, 40108}},
#else
    {8, 4, 32, 32, 512, 32, {80808, 41616}},
    {8, 8, 32, 32, 512, 32, {80808, 40808}},
    {16, 8, 32, 32, 128, 32, {80208}},
    {16, 8, 32, 32, 128, 64, {80408}},
    {16, 8, 0, 64, 128, 64, {40408, 40808}},
    {8, 16, 32, 32, 128, 32, {80208}},
    {8, 16, 32, 64, 128, 32, {40408}},
    {16, 16, 32, 32, 128, 32, {80208, 40208, 80108}},
    {16, 16, 0, 64, 128, 64, {40408, 20408}},
    {32, 16, 64, 64, 64, 64, {40208, 20408, 40408, 40108}},
    {16, 32, 64, 64, 64, 64, {40408}},
    {32, 32, 64, 64, 32, 64, {40208, 40404, 40408, 80208, 40108}},
    {-16, -16, 32, 32, 256, 64, {40808, 80808, 40804, 80108}},
    {-8, -8, 32, 32, 512, 32, {80808}},
    {-32, -32, 32, 32, 256 / float_product_steps, 64, {40804}},
#endif
};
// clang-format on

// The row of the table that has this shape, or an empty one.
constexpr MatrixShapes find_shape(int a, int b, unsigned m, unsigned k, unsigned n) {
    for (const MatrixShapes& row : matrix_shapes) {
        for (unsigned shape : row.shapes) {
            if (row.a == a && row.b == b && k < 100 && n < 100 && shape == m * 10000 + k * 100 + n)
                return row;
        }
    }
    return {};
}

template <unsigned M, unsigned K, unsigned N>
[[gnu::cold, gnu::noinline]] TW_UNTRACED Lanes<float, M * N> with_split_product(Lanes<float, M * N> sums,
                                                                                const Lanes<float, M * K> a,
                                                                                const Lanes<float, K * N> b) {
    const Split<M * K> left(a);
    const Split<K * N> right(b);
    for (const auto [i, j] : kept_terms) add_product<M, K, N>(sums, left.part[i], right.part[j]);
    return sums;
}

template <unsigned M, unsigned K, unsigned N>
TW_LANES void add_float_product(Lanes<float, M * N>& sums, const Lanes<float, M * K>& a,
                                const Lanes<float, K * N>& b) {
    const Lanes<float, M * N> before = sums;
    add_product<M, K, N>(sums, a, b);
    if (any_extreme(a, b, sums)) sums = with_split_product<M, K, N>(before, a, b);
}

template <class A, class B>
TW_INLINE void trace_work([[maybe_unused]] unsigned macs) {
#if TILEWRIGHT_CHECKED
    constexpr unsigned peak = [] {
        for (const MatrixShapes& row : matrix_shapes) {
            if (row.a == operand_kind<A> && row.b == operand_kind<B>) return row.macs_per_cycle;
        }
        return matrix_shapes[0].macs_per_cycle;
    }();
    twsim::trace_work(macs, peak);
#endif
}

}  // namespace host

template <unsigned Rows, unsigned Inner, unsigned Columns, class TypeA, class TypeB = TypeA,
          class Tag = accauto>
class mmul {
    static constexpr host::MatrixShapes found =
        host::find_shape(host::operand_kind<TypeA>, host::operand_kind<TypeB>, Rows, Inner, Columns);
    static_assert(host::Real<TypeA> && host::Real<TypeB>,
                  "The simulator has a complex aie::mmul only on AIE-ML, of two complex integer operands");
    static_assert(found.macs_per_cycle, "The device has no aie::mmul of this shape for these types");

    using NamedTag = host::TagFor<Tag, TypeA, TypeB>;
    static_assert(!found.tag_bits || found.tag_bits == host::bits_of<typename NamedTag::lane>,
                  "The device has this aie::mmul shape only with the other accumulator width as its tag");

    using ChosenTag = std::conditional_t<found.sum_bits == 64, acc64, NamedTag>;
    using Lane = typename ChosenTag::lane;
    using Wide = host::WideSums<Rows, Inner, Columns, TypeA, TypeB>;

  public:
    static constexpr unsigned M = Rows, K = Inner, N = Columns;
    static constexpr unsigned size_A = M * K, size_B = K * N, size_C = M * N;
    static constexpr unsigned size() { return size_C; }
    using accum_type = accum<ChosenTag, size_C>;

    // The first mac on a new mmul starts from zero.
    TW_INLINE mmul() : sum_(host::splat<Lane, size_C>(0)) {}

    template <class Other>
    TW_INLINE mmul(const accum<Other, size_C>& start) : sum_(start) {}

    template <class T>
    TW_INLINE mmul(const vector<T, size_C>& start, int shift = 0) : sum_(start, shift) {}

    // Without this, assigning sums to a class derived from this one would be ambiguous.
    template <class Other>
    TW_INLINE mmul& operator=(const accum<Other, size_C>& sums) {
        return *this = mmul(sums);
    }

    TW_INLINE accum_type to_accum() const {
        if constexpr (Wide::exist) return accum_type(wide_.added_to(sum_.lanes));
        return sum_;
    }
    TW_INLINE operator accum_type() const { return to_accum(); }

    template <class T>
    TW_INLINE vector<T, size_C> to_vector(int shift = 0) const {
        if constexpr (Wide::exist) return to_accum().template to_vector<T>(shift);
        return sum_.template to_vector<T>(shift);
    }

    TW_INLINE void mul(const vector<TypeA, size_A>& a, const vector<TypeB, size_B>& b) {
        *this = mmul();
        mac(a, b);
    }

    TW_INLINE void mac(const vector<TypeA, size_A>& a, const vector<TypeB, size_B>& b) {
        if constexpr (Wide::exist) {
            wide_.add(a.lanes, b.lanes);
        } else if constexpr (host::one_of<float, TypeA, TypeB>) {
            host::add_float_product<M, K, N>(sum_.lanes, a.lanes, b.lanes);
        } else {
            host::add_product<M, K, N>(sum_.lanes, a.lanes, b.lanes);
        }
        constexpr unsigned groups = host::steps(size_C * found.native_lane_bits, host::accumulator_bits);
        constexpr unsigned rate = host::one_of<float, TypeA, TypeB> ? (host::is_v2 ? 256 : 128)
                                                                    : host::most(found.macs_per_cycle, 1u);
        host::trace<host::product_of<Lane, TypeA, TypeB>, groups, host::ceil_div(M * K * N, groups * rate),
                    host::Share::matrix>(sum_.origin, a.origin, b.origin, sum_.origin);
        host::trace_work<TypeA, TypeB>(M * K * N);
    }

  private:
    accum_type sum_;
    [[no_unique_address]] Wide wide_;
};

}  // namespace aie
