// The multiplier's own instructions, such as mac_4x8_8x8 and mul_elem_16_2, as AMD's intrinsics guides
// define them. Each takes whole registers, and reads as many of their low lanes as its shape needs.
#pragma once

#include "../mmul.hpp"
#include "registers.hpp"

namespace aie::host {

// A rows x inner matrix times an inner x columns one. With no rows it is element-wise: each of `columns`
// lanes sums `inner` products, whose factors lie `columns` lanes apart.
struct Shape {
    unsigned rows, inner, columns;
    bool operator==(const Shape&) const = default;
};

struct Instruction {
    Shape shape;
    int a, b;  // As operand_kind.
    unsigned a_lanes, b_lanes;
    unsigned sum_bits;
};

// clang-format off
inline constexpr Instruction instructions[] = {
#if __AIE_ARCH__ == 20
    {{4, 16, 8}, 8, 4, 64, 128, 32},
    {{4, 8, 8}, 8, 8, 64, 64, 32},
    {{0, 2, 32}, 8, 8, 64, 64, 32},
    {{4, 4, 8}, 16, 8, 32, 64, 32},
    {{2, 8, 8}, 16, 8, 32, 64, 64},
    {{4, 8, 4}, 16, 8, 32, 64, 64},
    {{4, 2, 8}, 16, 16, 32, 32, 32},
    {{0, 1, 32}, 16, 16, 32, 32, 32},
    {{2, 4, 8}, 16, 16, 32, 32, 64},
    {{4, 4, 4}, 16, 16, 32, 32, 64},
    {{0, 2, 16}, 16, 16, 32, 32, 64},
    {{4, 2, 4}, 32, 16, 16, 32, 64},
    {{4, 8, 4}, -16, -16, 32, 32, 32},
    {{0, 2, 16}, -16, -16, 32, 32, 32},
    {{0, 1, 16}, -32, -32, 16, 16, 32},
    {{4, 8, 4}, -32, -32, 32, 32, 32},
#else
    {{8, 8, 8}, 8, 8, 64, 64, 32},
    {{4, 8, 16}, 8, 8, 64, 128, 32},
    {{0, 1, 64}, 8, 8, 64, 64, 32},
    {{0, 2, 64}, 8, 8, 128, 128, 32},
    {{8, 2, 8}, 16, 16, 32, 32, 32},
    {{0, 1, 64}, 16, 16, 64, 64, 32},
    {{4, 4, 8}, 16, 16, 32, 32, 64},
    {{0, 1, 32}, 16, 16, 32, 32, 64},
    {{4, 2, 8}, 32, 16, 16, 32, 64},
    {{4, 8, 8}, -16, -16, 32, 64, 32},
    {{0, 1, 32}, -16, -16, 32, 32, 32},
    {{0, 1, 64}, -16, -16, 64, 64, 32},
    {{8, 8, 8}, -8, -8, 64, 64, 32},
    {{0, 1, 32}, -32, -32, 32, 32, 32},
#endif
};
// clang-format on

// The width of the sums, or 0 if the table has no such instruction.
constexpr unsigned find_instruction(Shape shape, int a, unsigned a_lanes, int b, unsigned b_lanes) {
    for (const Instruction& row : instructions) {
        if (row.shape == shape && row.a == a && row.b == b && row.a_lanes == a_lanes &&
            row.b_lanes == b_lanes)
            return row.sum_bits;
    }
    return 0;
}

template <Shape shape, class A, unsigned ALanes, class B, unsigned BLanes>
struct SumsOf {
    static constexpr unsigned bits =
        find_instruction(shape, operand_kind<A>, ALanes, operand_kind<B>, BLanes);
    static_assert(bits,
                  "The simulator has this multiply intrinsic only for other operands or another device");
    using Tag = std::conditional_t<Floating<A>, accfloat, std::conditional_t<bits == 64, acc64, acc32>>;
    using type = accum<Tag, most(shape.rows, 1u) * shape.columns>;
};

template <class Lane, unsigned N>
TW_LANES Lanes<Lane, N> negated(const Lanes<Lane, N>& lanes) {
    return each<Subtract>(filled<Lane, N>(-Lane(0)), lanes);
}

template <Shape shape, class Lane, unsigned N, class A, unsigned ALanes, class B, unsigned BLanes>
TW_LANES void add_products(Lanes<Lane, N>& sums, const Lanes<A, ALanes>& a, const Lanes<B, BLanes>& b) {
    constexpr unsigned M = shape.rows, K = shape.inner;
    if constexpr (M > 0) {
        add_product<M, K, shape.columns>(sums, Lanes<A, M * K>::read(&a),
                                         Lanes<B, K * shape.columns>::read(&b));
    } else {
        for (unsigned k = 0; k < K; ++k) {
            sums = multiplied<Add>(&sums, Lanes<A, N>::read(a.data() + k * N * sizeof(A)),
                                   Lanes<B, N>::read(b.data() + k * N * sizeof(B)));
        }
    }
}

// One instruction: sums + a b, or sums - a b.
template <Shape shape, class Sums, class A, class B>
TW_INLINE Native<Sums> issue(Sums sums, const A& a, const B& b, bool subtract) {
    using Lane = typename Sums::lane_type;
    using Left = typename A::value_type;
    using Right = typename B::value_type;
    if constexpr (one_of<Left, float> && shape.rows > 0) {
        if (subtract) sums.lanes = negated(sums.lanes);
        mmul<shape.rows, shape.inner, shape.columns, Left> product(sums);
        product.mac(a, b);
        sums = product.to_accum();
        if (subtract) sums.lanes = negated(sums.lanes);
        return sums;
    } else if constexpr (one_of<Left, float>) {
        return subtract ? msc(sums, a, b) : mac(sums, a, b);
    } else {
        if (subtract) sums.lanes = negated(sums.lanes);
        add_products<shape>(sums.lanes, a.lanes, b.lanes);
        if (subtract) sums.lanes = negated(sums.lanes);
        trace<mac_of<Lane>, 1, 1, Share::whole>(sums.origin, a.origin, b.origin, sums.origin);
        if constexpr (shape.rows > 0) trace_work<Left, Right>(shape.rows * shape.inner * shape.columns);
        return sums;
    }
}

#define TW_OPERANDS template <class A, unsigned ALanes, class B, unsigned BLanes>
#define TW_SUMS typename SumsOf<shape, A, ALanes, B, BLanes>::type

template <Shape shape, bool Subtract>
struct RawMul {
    TW_OPERANDS TW_INLINE auto operator()(const vector<A, ALanes>& a, const vector<B, BLanes>& b) const {
        using Sums = TW_SUMS;
        return issue<shape>(Sums(splat<typename Sums::lane_type, Sums::size()>(0)), a, b, Subtract);
    }
};

template <Shape shape, bool Subtract>
struct RawMac {
    TW_OPERANDS TW_INLINE auto operator()(const vector<A, ALanes>& a, const vector<B, BLanes>& b,
                                          const TW_SUMS& sums) const {
        return issue<shape>(sums, a, b, Subtract);
    }
};

// The _conf forms, whose flags are bits of the instruction and cost nothing.
template <Shape shape, bool Subtract>
struct RawMacWithFlags {
    TW_OPERANDS
    requires Integer<A> TW_INLINE auto operator()(const vector<A, ALanes>& a, const vector<B, BLanes>& b,
                                                  TW_SUMS sums, int zero_acc, int shift16, int sub_mul,
                                                  int sub_acc) const {
        if (shift16) twsim::fail("the simulator does not implement a multiply intrinsic's shift16 flag");
        return flagged(sums, a, b, zero_acc, sub_mul, sub_acc);
    }

    TW_OPERANDS
    requires Floating<A> TW_INLINE auto operator()(const vector<A, ALanes>& a, const vector<B, BLanes>& b,
                                                   TW_SUMS sums, int zero_acc, int sub_mul,
                                                   int sub_acc) const {
        return flagged(sums, a, b, zero_acc, sub_mul, sub_acc);
    }

  private:
    template <class Sums>
    static TW_INLINE auto flagged(Sums sums, const auto& a, const auto& b, int zero, int sub_mul,
                                  int sub_acc) {
        // For complex numbers, further bits of this mask negate single terms.
        if (sub_mul & ~1) twsim::fail("the simulator implements a sub_mul of 0 or 1, not %d", sub_mul);
        if (zero) sums.lanes = splat<typename Sums::lane_type, Sums::size()>(0);
        if (sub_acc) sums.lanes = negated(sums.lanes);
        return issue<shape>(sums, a, b, Subtract != bool(sub_mul));
    }
};

// The most accurate emulation of an FP32 product sums all nine products of the factors' parts.
template <class Default>
struct WithEveryTerm {
    template <unsigned N>
    TW_INLINE auto operator()(const vector<float, N>& a, const vector<float, N>& b,
                              const auto&... start) const {
        auto sums = Default()(a, b, start...);
        trace<Op::mac_float, 1, 9 - float_product_steps>(sums.origin, Nothing{}, Nothing{}, sums.origin);
        return sums;
    }
};

#undef TW_OPERANDS
#undef TW_SUMS

}  // namespace aie::host

#define TW_INSTRUCTION(name, ...)                                                                        \
    inline constexpr aie::host::RawMul<aie::host::Shape{__VA_ARGS__}, false> mul_##name;                 \
    inline constexpr aie::host::RawMul<aie::host::Shape{__VA_ARGS__}, true> negmul_##name;               \
    inline constexpr aie::host::RawMac<aie::host::Shape{__VA_ARGS__}, false> mac_##name;                 \
    inline constexpr aie::host::RawMac<aie::host::Shape{__VA_ARGS__}, true> msc_##name;                  \
    inline constexpr aie::host::RawMacWithFlags<aie::host::Shape{__VA_ARGS__}, false> mac_##name##_conf; \
    inline constexpr aie::host::RawMacWithFlags<aie::host::Shape{__VA_ARGS__}, true> msc_##name##_conf;
#define TW_ACCURACY(name)                              \
    inline constexpr auto name##_accuracy_fast = name; \
    inline constexpr aie::host::WithEveryTerm<decltype(name)> name##_accuracy_safe;
#define TW_EMULATED(name) \
    TW_ACCURACY(mul_##name) TW_ACCURACY(negmul_##name) TW_ACCURACY(mac_##name) TW_ACCURACY(msc_##name)
#define TW_MATRIX(m, k, n) TW_INSTRUCTION(m##x##k##_##k##x##n, m, k, n)

TW_MATRIX(4, 2, 8)
TW_MATRIX(4, 4, 8)
TW_MATRIX(4, 8, 8)
TW_INSTRUCTION(elem_32, 0, 1, 32)
#if __AIE_ARCH__ == 20
TW_MATRIX(2, 4, 8)
TW_MATRIX(2, 8, 8)
TW_MATRIX(4, 2, 4)
TW_MATRIX(4, 4, 4)
TW_MATRIX(4, 8, 4)
TW_MATRIX(4, 16, 8)
TW_INSTRUCTION(elem_16, 0, 1, 16)
TW_INSTRUCTION(elem_16_2, 0, 2, 16)
TW_INSTRUCTION(elem_32_2, 0, 2, 32)
TW_EMULATED(4x8_8x4)
TW_EMULATED(elem_16)
#else
TW_MATRIX(4, 8, 16)
TW_MATRIX(8, 2, 8)
TW_MATRIX(8, 8, 8)
TW_INSTRUCTION(elem_64, 0, 1, 64)
TW_INSTRUCTION(elem_64_2, 0, 2, 64)
#endif

#undef TW_INSTRUCTION
#undef TW_ACCURACY
#undef TW_EMULATED
#undef TW_MATRIX
