// One tile's share of a dense layer: y = finish(x w + what the tile to the west has summed).
//
// x is kRows x kDepth and y is kRows x kWidth, both as row-major grids of the blocks that aie::mmul takes.
// w holds, for each group of block columns in turn, their blocks from top to bottom.
#pragma once

#include "epilogue.h"

namespace tw {

template <class P>
using DenseProduct = MatrixProduct<P, typename P::Input, typename P::Factor>;

template <class P>
inline constexpr unsigned kWeightsPerBlock =
    P::kK * P::kN / (std::is_same_v<typename P::Factor, int4> ? 2 : 1);

inline constexpr unsigned kCascadeBits = 4 * 512;

// The weights. Where loading them is the limit, the halves of each block lie in two banks.
template <class P, class Upper>
struct Weights {
    static constexpr unsigned kStep = kWeightsPerBlock<P> / (given<Upper> ? 2 : 1);
    const typename P::Weight* lower;
    Upper upper;

    TW_ALWAYS aie::vector<typename P::Factor, P::kK * P::kN> block(unsigned n) const {
        const auto first = aie::load_v<kStep, kWeightBank>(lower + n * kStep);
        if constexpr (given<Upper>) {
            return aie::concat(first, aie::load_v<kStep, kUpperWeightBank>(upper + n * kStep))
                .template cast_to<typename P::Factor>();
        } else {
            return first.template cast_to<typename P::Factor>();
        }
    }
};

// Keeps kBlockRows x Columns blocks of sums in the accumulators while it runs down the depth.
template <class P, unsigned Columns, class W, class Bias, class From, class To, class Finish>
TW_ALWAYS inline void dense_blocks(const typename P::Input* __restrict x, W w, Bias bias, From from, To to,
                                   unsigned column, Finish finish) {
    using Product = DenseProduct<P>;
    constexpr unsigned kRows = P::kBlockRows, kSteps = P::kDepth / P::kK;
    constexpr bool kFromZero = !given<Bias>;

    Product sums[kRows * Columns];
    unsigned block = column * kSteps;
    const auto step = [&](bool first) TW_ALWAYS {
        aie::vector<typename P::Input, Product::size_A> a[kRows];
        unrolled<kRows>([&](unsigned r) TW_ALWAYS {
            a[r] = aie::load_v<Product::size_A, kInputBank>(x + r * kSteps * Product::size_A);
        });
        x += Product::size_A;
        unrolled<Columns>([&](unsigned c) TW_ALWAYS {
            const auto b = w.block(block++);
            unrolled<kRows>([&](unsigned r) TW_ALWAYS {
                if (first) {
                    sums[c * kRows + r].mul(a[r], b);
                } else {
                    sums[c * kRows + r].mac(a[r], b);
                }
            });
        });
    };

    if constexpr (kFromZero) {
        step(true);
    } else {
        unrolled<kRows * Columns>([&](unsigned n) TW_ALWAYS {
            sums[n] = Product(biased<typename P::Sum, Product::size_C>(bias, column + n / kRows));
        });
    }
    if constexpr (P::kUnrolled) {
        for (unsigned k = kFromZero; k < kSteps; ++k) chess_unroll_loop(*) step(false);
    } else if constexpr (kSteps > kFromZero) {
        for (unsigned k = kFromZero; k < kSteps; ++k) TW_PIPELINED(kSteps - kFromZero) step(false);
    }
    // Sums from the west are added last, so that the tiles of a chain work side by side. If the cascade's
    // FIFO cannot hold them all, a read that the compiler moved up would make the tiles take turns.
    if constexpr (given<From> && kRows * Columns * Product::accum_type::bits() > kCascadeBits) {
        chess_separator_scheduler();
    }
    unrolled<kRows * Columns>([&](unsigned n) TW_ALWAYS {
        aie::accum<typename P::Sum, Product::size_C> total = sums[n].to_accum();
        if constexpr (given<From>) total = aie::add(total, readincr_v<Product::size_C>(from));
        if constexpr (given<To>) {
            writeincr(to, total);
        } else {
            finish(total, n % kRows, column + n / kRows);
        }
    });
}

template <class P, class W, class Bias, class From, class To, class Finish>
TW_ALWAYS inline void dense_rows(const typename P::Input* x, W w, Bias bias, From from, To to,
                                 Finish finish) {
    constexpr unsigned kColumns = P::kWidth / P::kN, kLeftOver = kColumns % P::kBlockColumns;
    constexpr unsigned kWhole = kColumns - kLeftOver, kGroups = kWhole / P::kBlockColumns;
    constexpr unsigned kBands = P::kRows / P::kM / P::kBlockRows;

    const auto blocks = [&](auto columns, unsigned row, unsigned column) TW_ALWAYS {
        dense_blocks<P, decltype(columns)::value>(x + row * P::kM * P::kDepth, w, bias, from, to, column,
                                                  [&](const auto& sums, unsigned r, unsigned at) TW_ALWAYS {
                                                      finish(sums, (row + r) * kColumns + at, at);
                                                  });
    };
    constexpr std::integral_constant<unsigned, P::kBlockColumns> kGroup{};

    if constexpr (kLeftOver == 0 && !P::kUnrolled) {
        // With the loop down the depth there would be three, and the pipeline would drain after each row.
        for (unsigned pass = 0, row = 0, column = 0; pass < kBands * kGroups; ++pass)
            TW_PIPELINED(kBands * kGroups) {
                blocks(kGroup, row, column);
                const bool ends_row = column + P::kBlockColumns == kWhole;
                row += ends_row ? P::kBlockRows : 0;
                column = ends_row ? 0 : column + P::kBlockColumns;
            }
    } else {
        for (unsigned row = 0; row < P::kRows / P::kM; row += P::kBlockRows) chess_prepare_for_pipelining {
                if constexpr (kGroups > 0) {
                    for (unsigned column = 0; column < kWhole; column += P::kBlockColumns)
                        TW_PIPELINED(kGroups) blocks(kGroup, row, column);
                }
                if constexpr (kLeftOver > 0)
                    blocks(std::integral_constant<unsigned, kLeftOver>(), row, kWhole);
            }
    }
}

// A tile that passes its sums east.
template <class P, class Upper, class Bias, class From>
inline void dense_part(const typename P::Input* x, const typename P::Weight* w, Upper upper, Bias bias,
                       From from, output_cascade<typename P::Sum>* to) {
    dense_rows<P>(x, Weights<P, Upper>{w, upper}, bias, from, to, [](const auto&, unsigned, unsigned) {});
}

// The last tile of a cascade, or the only one.
template <class P, class Upper, class Bias, class From>
inline void dense(const typename P::Input* x, const typename P::Weight* w, Upper upper, Bias bias, From from,
                  const int32* scaling, typename P::Result* __restrict y) {
    constexpr unsigned kLanes = P::kM * P::kN;
    const Epilogue<P, kLanes> epilogue(scaling);
    dense_rows<P>(x, Weights<P, Upper>{w, upper}, bias, from, nullptr,
                  [&](const auto& sums, unsigned block, unsigned column)
                      TW_ALWAYS { epilogue.store(y + block * kLanes, sums, column); });
}

}  // namespace tw
