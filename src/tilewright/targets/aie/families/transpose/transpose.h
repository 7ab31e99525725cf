// Transposes matrices in square blocks whose rows are 16 bytes.
#pragma once

#include "common.h"

namespace tw {

// `load(n)` gives row n of the block, and `store(n, row)` takes row n of its transpose.
template <class T, class Load, class Store>
TW_ALWAYS inline void transpose_block(Load load, Store store) {
    constexpr unsigned kSide = 16 / sizeof(T), kParts = kSide / 4;
    aie::vector<T, 4 * kSide> parts[kParts], zipped[kParts];
    unrolled<kParts>([&](unsigned n) TW_ALWAYS {
        parts[n] = aie::transpose(aie::concat(load(4 * n), load(4 * n + 1), load(4 * n + 2), load(4 * n + 3)),
                                  4, kSide);
    });
    unrolled<kParts / 2>([&](unsigned) TW_ALWAYS {
        unrolled<kParts / 2>([&](unsigned n) TW_ALWAYS {
            const auto [low, high] = aie::interleave_zip(parts[n], parts[n + kParts / 2], 4);
            zipped[2 * n] = low;
            zipped[2 * n + 1] = high;
        });
        unrolled<kParts>([&](unsigned n) TW_ALWAYS { parts[n] = zipped[n]; });
    });
    unrolled<kSide>([&](unsigned n) TW_ALWAYS { store(n, parts[n / 4].template extract<kSide>(n % 4)); });
}

// Each matrix has kRows rows that are kRowStep apart, and its transpose kColumns rows that are kColumnStep
// apart. The matrices form a grid of kCounts, with kSteps between them in x and kResultSteps in y.
template <class P, class T>
inline void transpose(const T* __restrict x, T* __restrict y) {
    using Bits = typename P::Bits;
    constexpr unsigned kSide = 16 / sizeof(T);
    for (unsigned matrix = 0; matrix < P::kMatrices; ++matrix) {
        const Bits* from = reinterpret_cast<const Bits*>(x);
        Bits* to = reinterpret_cast<Bits*>(y);
        unsigned rest = matrix;
        unrolled<P::kAxes>([&](unsigned axis) TW_ALWAYS {
            from += rest % P::kCounts[axis] * P::kSteps[axis];
            to += rest % P::kCounts[axis] * P::kResultSteps[axis];
            rest /= P::kCounts[axis];
        });
        for (unsigned column = 0; column < P::kColumns; column += kSide) chess_prepare_for_pipelining {
                for (unsigned row = 0; row < P::kResultWidth; row += kSide) chess_prepare_for_pipelining {
                        // Past the last row it repeats that row, and past the last column it keeps nothing.
                        transpose_block<Bits>(
                            [&](unsigned n) TW_ALWAYS {
                                const bool inside = P::kRows == P::kResultWidth || row + n < P::kRows;
                                return aie::load_v<kSide>(
                                    from + (inside ? row + n : P::kRows - 1) * P::kRowStep + column);
                            },
                            [&](unsigned n, const auto& values) TW_ALWAYS {
                                if (P::kColumns % kSide == 0 || column + n < P::kColumns) {
                                    aie::store_v(to + (column + n) * P::kColumnStep + row, values);
                                }
                            });
                    }
            }
    }
}

}  // namespace tw
