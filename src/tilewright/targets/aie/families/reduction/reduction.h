// Sums, means, maxima and minima of P::kCount values each. Sums run in int32 or in float.
#pragma once

#include "rows.h"

namespace tw {

template <class P>
class Reducer {
    using Combine = typename P::Combine;
    using Work = typename P::Work;

  public:
    template <class T>
    TW_ALWAYS static lanes::Of<Work> load(const T* from) {
        return lanes::as<Work>(aie::load_v<lanes::kCount>(from));
    }

    // What the lanes start from: nothing for a sum, and otherwise a value that is among those compared.
    TW_ALWAYS static lanes::Of<Work> neutral(const lanes::Of<Work>& some) {
        return std::is_same_v<Combine, rows::Sum> ? aie::zeros<Work, lanes::kCount>() : some;
    }

    TW_ALWAYS static auto result(const lanes::Of<Work>& total) {
        if constexpr (P::kMean) {
            constexpr float kShare = 1.0f / P::kCount;
            return lanes::as<typename P::Total>(math::product<typename P::Total>(total, lanes::all(kShare)));
        } else {
            return lanes::as<typename P::Total>(total);
        }
    }
};

// Along each row, which is P::kPitch long. A result fills a row of 16.
template <class P, class T, class Copies, class Work, class Result>
inline void reduce_rows(const T* __restrict x, const int32* words, Copies copies, unsigned firing,
                        Work* partials, Result* __restrict y) {
    using namespace lanes;
    using Steps = Reducer<P>;
    round_to_even_and_saturate();
    const typename P::Formula formula({words, copies});

    for (unsigned first = 0; first < P::kRows; first += P::kGroup) {
        for (unsigned row = 0; row < P::kGroup; ++row, x += P::kPitch) TW_PIPELINED(P::kGroup) {
                const Of<Work> neutral = Steps::neutral(as<Work>(all(*x)));
                Of<Work> total = neutral;
                rows::along<P::kCount, kCount>([&](unsigned column, auto inside) TW_ALWAYS {
                    total = P::Combine::of(total, inside(Steps::load(x + column), neutral));
                });
                aie::store_v(partials + row * kCount, total);
            }
        const auto results = Steps::result(rows::by_row<typename P::Combine, P::kGroup>(partials));
        for (unsigned row = 0; row < P::kGroup; ++row) TW_PIPELINED(P::kGroup) {
                rows::finish<P>(formula, firing, first + row, y,
                                [&](unsigned) TW_ALWAYS { return all(results.get(row)); });
            }
    }
}

// Down the columns of P::kCount rows, for each row of the result.
template <class P, class T, class Copies, class Result>
inline void reduce_columns(const T* __restrict x, const int32* words, Copies copies, unsigned firing,
                           Result* __restrict y) {
    using Steps = Reducer<P>;
    lanes::round_to_even_and_saturate();
    const typename P::Formula formula({words, copies});

    for (unsigned row = 0; row < P::kRows; ++row, x += P::kCount * P::kWidth) {
        for (unsigned column = 0; column < P::kWidth; column += lanes::kCount) chess_prepare_for_pipelining {
                auto total = Steps::load(x + column);
                for (unsigned n = 1; n < P::kCount; ++n) chess_prepare_for_pipelining {
                        total = P::Combine::of(total, Steps::load(x + n * P::kWidth + column));
                    }
                aie::store_v(y + row * P::kWidth + column,
                             formula({firing, 0, 0, row, column}, Steps::result(total), nullptr));
            }
    }
}

}  // namespace tw
