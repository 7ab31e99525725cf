// Products of two tensors that both arrive at run time: y = finish((a - za) (b - zb)), kItems times over.
//
// Each matrix comes as panels: strips that are one aie::mmul block wide, from left to right. An operand that
// is flipped comes as the panels of its transpose, since a DMA cannot transpose bytes and a shuffle can.
#pragma once

#include "epilogue.h"

namespace tw {

// Block (row, column) of a matrix of Rows x Columns blocks, each Height x Width.
template <unsigned Height, unsigned Width, unsigned Rows, unsigned Columns, bool kFlipped, class T>
TW_ALWAYS inline aie::vector<T, Height * Width> block_at(const T* matrix, unsigned row, unsigned column) {
    constexpr unsigned kSize = Height * Width;
    if constexpr (kFlipped) {
        return aie::transpose(aie::load_v<kSize>(matrix + (row * Columns + column) * kSize), Width, Height);
    } else {
        return aie::load_v<kSize>(matrix + (column * Rows + row) * kSize);
    }
}

// The lanes of a block that lie in its first Used columns.
template <unsigned Size, unsigned Width, unsigned Used>
TW_ALWAYS inline aie::mask<Size> first_columns() {
    constexpr uint64 kBits = ~uint64(0) / ((1 << Width) - 1) * ((1 << Used) - 1);
    if constexpr (Size == 64) {
        return aie::mask<Size>::from_uint64(kBits);
    } else {
        return aie::mask<Size>::from_uint32(uint32(kBits));
    }
}

template <class P, class Left, class Right, class ZeroPoints, class Bias>
inline void matmul(const Left* __restrict a, const Right* __restrict b, ZeroPoints zero_points, Bias bias,
                   const int32* scaling, typename P::Result* __restrict y) {
    using Product = MatrixProduct<P, Left, Right>;
    using Sums = aie::accum<typename P::Sum, Product::size_C>;
    constexpr unsigned kRows = P::kRows / P::kM, kColumns = P::kWidth / P::kN;
    constexpr unsigned kWholeSteps = P::kDepth / P::kK, kRest = P::kDepth % P::kK,
                       kSteps = kWholeSteps + (kRest > 0);
    const Epilogue<P, Product::size_C> epilogue(scaling);

    auto left_zeros = aie::zeros<Left, Product::size_A>();
    auto right_zeros = aie::zeros<Right, Product::size_B>();
    if constexpr (P::kLeftZero) left_zeros = aie::broadcast<Left, Product::size_A>(Left(zero_points[0]));
    if constexpr (P::kRightZero) right_zeros = aie::broadcast<Right, Product::size_B>(Right(zero_points[1]));

    // The sum of left(step) (right(step) - zb) down the depth. Padding in the depth counts as za.
    const auto down = [&](auto left, auto right) TW_ALWAYS {
        Product sums, of_zeros;
        const auto add = [&](const auto& block, unsigned step) TW_ALWAYS {
            sums.mac(block, right(step));
            if constexpr (P::kRightZero) of_zeros.mac(block, right_zeros);
        };
        for (unsigned step = 0; step < kWholeSteps; ++step)
            chess_prepare_for_pipelining add(left(step), step);
        if constexpr (kRest > 0) {
            add(aie::select(left_zeros, left(kWholeSteps), first_columns<Product::size_A, P::kK, kRest>()),
                kWholeSteps);
        }
        return P::kRightZero ? aie::sub(sums.to_accum(), of_zeros.to_accum()) : sums.to_accum();
    };

    for (unsigned item = 0; item < P::kItems; ++item) {
        for (unsigned column = 0; column < kColumns; ++column) TW_PIPELINED(kColumns) {
                const auto right = [&](unsigned step) TW_ALWAYS {
                    return block_at<P::kK, P::kN, kSteps, kColumns, P::kRightFlipped>(b, step, column);
                };
                Sums excess;
                if constexpr (P::kLeftZero)
                    excess = down([&](unsigned) TW_ALWAYS { return left_zeros; }, right);
                for (unsigned row = 0; row < kRows; ++row, y += Product::size_C) TW_PIPELINED(kRows) {
                        const auto left = [&](unsigned step) TW_ALWAYS {
                            return block_at<P::kM, P::kK, kRows, kSteps, P::kLeftFlipped>(a, row, step);
                        };
                        Sums total = down(left, right);
                        if constexpr (P::kLeftZero) total = aie::sub(total, excess);
                        if constexpr (given<Bias>)
                            total = aie::add(total, biased<typename P::Sum, Product::size_C>(bias, column));
                        epilogue.store(y, total, column);
                    }
            }
        a += kRows * kSteps * Product::size_A;
        b += kSteps * kColumns * Product::size_B;
    }
}

}  // namespace tw
