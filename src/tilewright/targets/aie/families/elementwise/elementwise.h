// A formula of up to two tensors and any constants, over a block of rows.
#pragma once

#include "formula.h"

namespace tw {

template <class P, class A, class B, class Copies, class Result>
inline void elementwise(const A* __restrict a, B b, const int32* words, Copies copies, unsigned firing,
                        Result* __restrict y) {
    lanes::round_to_even_and_saturate();
    const typename P::Formula formula({words, copies});
    for (unsigned outer = 0; outer < P::kOuter; ++outer) {
        for (unsigned middle = 0; middle < P::kMiddle; ++middle) TW_PIPELINED(P::kMiddle) {
                for (unsigned row = 0; row < P::kRows; ++row) TW_PIPELINED(P::kRows) {
                        for (unsigned lane = 0; lane < P::kWidth; lane += lanes::kCount)
                            chess_prepare_for_pipelining {
                                aie::store_v(y, formula({firing, outer, middle, row, lane}, a, b));
                                y += lanes::kCount;
                            }
                    }
            }
    }
}

}  // namespace tw
